"""Multiscale: fits at every scale at once, and forgets as fast as the evidence says."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.errors import InputError
from sacb.policies.core import inputs
from sacb.policies.core.compiled import CompiledPolicy, Loops
from sacb.policies.core.policy import Options, Policy, Scores
from sacb.policies.core.state import flattened, record, replaced
from sacb.policies.multiscale import (
    categories,
    exploration,
    forgetting,
    format_1,
    likelihood,
    online,
    revising,
    reward_model,
    slates,
    summary,
)
from sacb.policies.multiscale.arms import with_new_arms
from sacb.policies.multiscale.catalogue import attributes as attribute_input
from sacb.policies.multiscale.catalogue import ledger
from sacb.policies.multiscale.catalogue import model as catalogue
from sacb.policies.multiscale.catalogue import online as catalogue_online
from sacb.policies.multiscale.catalogue.fitting import Items
from sacb.policies.multiscale.catalogue.model import FEW_ARMS, CatalogueModel
from sacb.policies.multiscale.history import ROW, History
from sacb.policies.multiscale.refitting import Refitter

MAX_ARMS, MAX_DIM = arguments.MAX_CATALOGUE, 1000
# Each kind of model has its own kernels, which are compiled when they are first called.
_LOOPS = Loops(online.weigh, online.update, cube=False)
_CATALOGUE_LOOPS = Loops(catalogue_online.weigh, catalogue_online.update, cube=False)
_SCORES = slates.scorer(online.rank)
_CATALOGUE_SCORES = slates.scorer(catalogue_online.rank, catalogue.estimate)
_TIMED_ROWS = 2 * forgetting.INTERVAL


class Prediction(NamedTuple):
    """Each arm's predicted mean reward, and the standard deviation of that prediction."""

    mean: Floats
    sd: Floats


class Multiscale(CompiledPolicy):
    """The default policy: any units, no horizon, no tuning.

    Each arm's payoff is modelled as a sum of parts from constant to rough, and the rewards decide the prior
    variance of each. They also decide when payoffs have changed, and how much to forget. Features may be
    skewed, constant or missing (NaN), and `dim` may be 0. `learn` on old rows is a warm start.

    Args:
        attributes: What is known of the arms, as an array, a frame or a dict of columns with a row for each
            arm: numbers, text and missing values. Arms then learn from each other, as far as the rewards
            show that similar ones pay alike.
        floor: The least probability of each eligible arm, up to an even share. It keeps a log fit
            for later evaluation.
        categories: The positions, or the names in `features`, of features whose numbers are only codes.
            Text and categorical columns are found without it.
    """

    name = "multiscale"
    takes_missing = takes_text = can_revise = True
    _min_dim, _max_arms = 0, MAX_ARMS
    _arrays: online.MultiscaleState
    _retired: tuple[int, ...] = ()
    _unsaved = ("arrivals", "estimates", *reward_model.SCRATCH, *catalogue.SCRATCH)

    def __init__(
        self,
        arms: int,
        dim: int,
        *,
        attributes: Any = None,
        floor: float = 0.0,
        categories: Sequence[int | str] = (),
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            arguments.whole("arms", arms, 2, MAX_ARMS), arguments.whole("dim", dim, 0, MAX_DIM), **options
        )
        self.floor = arguments.number("floor", floor, 0.0, 1.0)
        listed = [categories] if isinstance(categories, str | int) else categories
        self.categories = tuple(sorted({self._position(feature) for feature in listed}))
        values, self._schema = attribute_input.first_read(attributes, self.arms)
        has_catalogue = bool(self._schema.names) or self.arms > FEW_ARMS
        self._refitter = Refitter(forgetting.Changes.none(ledger.groups(self.arms)))
        self._arrays = self._refitter.refit(
            History.empty(self.dim + has_catalogue * (values.shape[1] + 1)),
            record(online.PROGRESS),
            record(likelihood.LIKELIHOOD),
            self.floor,
            np.zeros(self.arms, dtype=exploration.ARM),
            self.categories,
            Items(values, self._schema.categories) if has_catalogue else None,
        )

    @property
    def attributes(self) -> Any:
        """Each attribute's column by name, with a category as its codes. None if there are none."""
        return (
            attribute_input.as_columns(self._arrays.model.attributes, self._schema)
            if self._schema.names
            else None
        )

    @property
    def retired(self) -> tuple[int, ...]:
        """The arms that are never chosen, in the order in which `add_arms` will hand out their numbers."""
        return self._retired

    def choose(self, x: Any, eligible: Any = None, *, slots: int | None = None) -> Any:
        """Draw an arm for one context of shape (d,), or an array of arms for a batch (n, d).

        `eligible` lists the arms allowed, or holds one such list for each row. With `slots`, it draws that
        many distinct arms, the first slot first, with shape (S,) or (n, S).
        """
        if slots is None:
            return Policy.choose(self, x, eligible)
        contexts, single, schema = self._contexts(x)
        stream = self._stream.copy()  # A refused call leaves the stream as it was.
        chosen = self._slates(contexts, eligible, slots, stream, whole=False).chosen
        self._stream[:] = stream
        self._keep_schema(schema)
        return chosen[0] if single else chosen

    def probabilities(self, x: Any, eligible: Any = None, *, slots: int | None = None) -> Floats:
        """What `choose` would draw from now, with shape (K,) or (n, K). Changes nothing.

        With `slots`, each arm's probability in each slot, with shape (S, K) or (n, S, K).
        """
        if slots is None:
            return super().probabilities(x, eligible)
        contexts, single, _ = self._contexts(x)
        probabilities = self._slates(contexts, eligible, slots, self._stream.copy(), whole=True).probabilities
        return probabilities[0] if single else probabilities

    def learn(self, x: Any, arms: Any, rewards: Any, *, times: Any = None) -> None:
        """Learn the reward of one decision or of many.

        Args:
            times: When each decision was made, as numbers in any one unit, such as seconds. A late reward
                then counts at its decision's time. By default, rewards count in the order of learning.
        """
        if times is None:
            super().learn(x, arms, rewards)
            return
        contexts, pulled, earned, schema = self._checked_rewards(x, arms, rewards)
        when = inputs.times(times, len(pulled))
        self._keep_schema(schema)
        self._update_at(contexts, pulled, earned, when)
        self._has_learned = True

    def predict(self, x: Any) -> Prediction:
        """Each arm's mean reward and its uncertainty, with shape (K,) or (n, K). Changes nothing."""
        contexts, single, _ = self._contexts(x)
        state = self._arrays
        means, variances = catalogue.standardised(state.model, contexts, np.arange(self.arms))
        variances += exploration.jump_variances(state.tuning[0], state.arm_stats, state.progress["steps"][0])
        means, deviations = likelihood.all_moments(state.likelihood, means, variances)
        return Prediction(means[0], deviations[0]) if single else Prediction(means, deviations)

    def add_arm(self) -> int:
        """Add an arm, of which nothing is known yet, and return its number."""
        return int(self.add_arms(1)[0])

    def add_arms(self, count: int, attributes: Any = None) -> Ints:
        """Add arms that have no rewards yet, and return their numbers. Those of retired arms are used first.

        `attributes` has a row for each, and is by default all missing. Only passing 100 arms causes a refit.
        """
        count = arguments.whole("count", count, 0)
        new = Items(attribute_input.read(attributes, count, self._schema), self._schema.categories)
        reused, grown = self._retired[:count], copy.copy(self)
        grown.arms = arguments.whole("arms", self.arms + count - len(reused), 2, MAX_ARMS)
        arms = np.array([*reused, *range(self.arms, grown.arms)], dtype=np.int64)
        if count:
            grown._retired = self._retired[count:]
            grown._allocate_scratch()
            grown._arrays, grown._refitter = with_new_arms(
                self._arrays, self._refitter, arms, new, self.categories
            )
            # One step, so that Ctrl-C leaves the policy with all of the new arms or none of them.
            vars(self).update(vars(grown))
        return arms

    def set_attributes(self, arms: Any, attributes: Any) -> None:
        """Change these arms' attributes. Each keeps its own part, and its past rewards keep the old ones."""
        changed = inputs.distinct_arms(arms, self.arms)
        values = attribute_input.read(attributes, len(changed), self._schema)
        if self._schema.names:
            self._arrays = self._arrays._replace(
                model=catalogue.with_attributes(self._arrays.model, changed, values)
            )

    def retire_arms(self, arms: Any) -> None:
        """Never choose these arms again. Their late rewards count until `add_arms` reuses their numbers."""
        self._retired = tuple(
            dict.fromkeys([*self._retired, *inputs.distinct_arms(arms, self.arms).tolist()])
        )
        self._allocate_scratch()

    def summary(self) -> summary.Summary:
        """Which scale is winning, which features matter, how much it remembers, and when payoffs changed."""
        names = self.features or [f"x{feature + 1}" for feature in range(self.dim)]
        return summary.summarise(self._arrays, self._history(), self._refitter.changes, names)

    def __repr__(self) -> str:
        settings = self.settings | {"attributes": list(self._schema.names) or None}
        given = ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)
        return f"{type(self).__name__}({given})"

    @property
    def loops(self) -> Loops:  # type: ignore[override]
        return _CATALOGUE_LOOPS if type(self._arrays.model) is CatalogueModel else _LOOPS

    def _scores(
        self, contexts: Floats, arms: Ints, eligible: Mask, slots: int, streams: Array, whole: bool = True
    ) -> Scores:
        scores = _CATALOGUE_SCORES if type(self._arrays.model) is CatalogueModel else _SCORES
        return scores(self._arrays, contexts, arms, eligible, slots, streams, whole)

    def _slates(self, contexts: Floats, eligible: Any, slots: int, stream: Array, whole: bool) -> Scores:
        allowed = self._in_use(inputs.eligibility(eligible, self.arms, len(contexts)))
        slots = arguments.whole("slots", slots, 1, self.arms)
        return self._scores(contexts, np.arange(self.arms), allowed, slots, stream, whole)

    def _allocate_scratch(self) -> None:
        super()._allocate_scratch()
        self._all_arms[list(self._retired)] = False

    def _in_use(self, eligible: Mask) -> Mask:
        if self._retired and not (eligible := eligible & self._all_arms).any(axis=1).all():
            raise InputError("all eligible arms are retired: list another, or add one with add_arms")
        return eligible

    def _choose_row(self, row: Floats) -> int:
        if len(self._retired) == self.arms:
            return -1
        return CompiledPolicy._choose_row(self, row)

    def _choose(self, contexts: Floats, eligible: Mask) -> Ints:
        return super()._choose(contexts, self._in_use(eligible))

    def _weights(self, contexts: Floats, eligible: Mask) -> Floats:
        return super()._weights(contexts, self._in_use(eligible))

    def _play(self, contexts: Floats, rewards: Floats, batch: int, arms: Ints) -> None:
        self._in_use(self._all_arms[None])
        super()._play(contexts, rewards, batch, arms)

    def _history(self) -> History:
        return self._arrays.history.take(slice(self._arrays.progress["kept"][0]))

    def _update_at(self, contexts: Floats, arms: Ints, rewards: Floats, times: Floats) -> None:
        done = 0
        while done < len(arms):
            # A refit may find a change, which alters the weights of the rows after it.
            weights, shifts = self._refitter.changes.applied_to(
                times[done:][:_TIMED_ROWS], arms[done:][:_TIMED_ROWS]
            )
            rows = slice(done, done + len(weights))
            self._arrays.progress["timed"] = 0
            state = self._arrays._replace(arrivals=np.column_stack([times[rows], weights, shifts]))
            count, paused = self.loops.learn_rows(contexts[rows], arms[rows], rewards[rows], 0, state)
            done += count
            if paused:
                self._maintain()

    def _assume_balanced(self) -> None:
        self._refitter.is_balanced = True

    def _revise(self, contexts: Floats, arms: Ints, times: Floats, before: Floats, after: Floats) -> None:
        revising.revise(self._arrays, self._refitter.changes, contexts, arms, times, before, after)

    def _needs_refit(self, rewards: Floats) -> bool:
        progress = self._arrays.progress[0]
        # The next test of change may call for a refit, which then comes one interval later.
        earliest = (progress["steps"] // forgetting.INTERVAL + 2) * forgetting.INTERVAL
        is_due = progress["steps"] + len(rewards) >= min(progress["due"], earliest)
        return is_due or likelihood.changes_kind(self._arrays.likelihood[0], rewards)

    def _maintain(self) -> None:
        if self._arrays.progress["steps"][0] >= self._arrays.progress["due"][0]:
            self._refit(self._history(), self._arrays.arm_stats)
        else:
            self._refitter.review(self._arrays)

    def _refit(self, history: History, arm_stats: Array) -> None:
        state = self._arrays
        items = (
            Items(state.model.attributes, self._schema.categories)
            if type(state.model) is CatalogueModel
            else None
        )
        # The counts are copied, so that they still match the old history if the refit is interrupted.
        self._arrays = self._refitter.refit(
            history, state.progress.copy(), state.likelihood, self.floor, arm_stats, self.categories, items
        )

    def _fit_afresh(self, contexts: Floats, arms: Ints, rewards: Floats, weights: Floats) -> None:
        rows = np.zeros(len(arms), dtype=ROW)
        rows["arm"], rows["reward"], rows["weight"] = arms, rewards, weights
        rows["time"] = np.arange(len(arms))
        fresh, hyperparameters = Multiscale(self.arms, self.dim), self._refitter.hyperparameters
        self._arrays, self._refitter = fresh._arrays, fresh._refitter
        self._refitter.hyperparameters = hyperparameters
        self._arrays.progress["steps"] = self._arrays.progress["clock"] = len(arms)
        self._arrays.arm_stats["played"] = len(arms)
        self._arrays.arm_stats["pulls"] = np.bincount(arms, minlength=self.arms)
        for reward in np.unique(rewards)[: likelihood.MANY]:
            likelihood.note_value(self._arrays.likelihood[0], reward)
        self._refit(History(contexts, rows), self._arrays.arm_stats)

    def _position(self, feature: int | str) -> int:
        if not isinstance(feature, str):
            return arguments.whole("each of categories", feature, 0, self.dim - 1)
        if feature not in (self.features or ()):
            raise InputError(f"categories names {feature!r}, which must then be one of features=[...]")
        return list(self.features or ()).index(feature)

    def _contexts(self, x: Any) -> tuple[Floats, bool, inputs.Schema]:
        if self.dim == 0 and inputs.named_columns(x) == {}:
            # There are no names to match, and only its shape tells how many rows a frame has.
            x = np.zeros(getattr(x, "shape", 0))
        return super()._contexts(x)

    def _encode(self, columns: Sequence[Any], names: Sequence[Any]) -> tuple[Floats, frozenset[int]]:
        encoded = catalogue.own_part(self._arrays.model).encoding.columns
        numeric = encoded["feature"][encoded["knots"] > 0].tolist()
        read = [
            categories.as_numbers(f"feature {name!r}", column, feature in self.categories, feature in numeric)
            for feature, (name, column) in enumerate(zip(names, columns, strict=True))
        ]
        text = frozenset(feature for feature, (_, is_text) in enumerate(read) if is_text)
        return inputs.stack([values for values, _ in read]), text

    def _keep_schema(self, schema: inputs.Schema) -> None:
        super()._keep_schema(schema)
        self.categories = tuple(sorted({*self.categories, *schema.text}))

    def _state(self) -> dict[str, Any]:
        shapes = {
            name: array.shape for name, array in flattened(self._arrays).items() if name in self._unsaved
        }
        arms = {"retired": self._retired, "attribute_categories": self._schema.categories}
        return super()._state() | {"refitter": self._refitter.saved(), "shapes": shapes} | arms

    def _restore(self, state: dict[str, Any]) -> None:
        if "refitter" not in state:
            history = format_1.restore(state, self._arrays)
            self._refitter.interval = float(history.rows["weight"].sum())
            self._refit(history, self._arrays.arm_stats)
            return
        super()._restore(state)
        self._refitter = Refitter.restored(state["refitter"])
        fresh = flattened(self._arrays)
        scratch = {name: np.zeros(shape, fresh[name].dtype) for name, shape in state["shapes"].items()}
        self._arrays = replaced(self._arrays, **scratch)
        self._retired = tuple(state.get("retired", ()))
        self._schema = self._schema._replace(categories=tuple(state.get("attribute_categories", ())))
        self._allocate_scratch()
