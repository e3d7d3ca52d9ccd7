"""Multiscale: fits at every scale at once, and forgets as fast as the evidence says."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.errors import InputError
from sacb.policies.core import inputs
from sacb.policies.core.policy import Options
from sacb.policies.multiscale import attributes as attribute_input
from sacb.policies.multiscale import (
    categories,
    online,
    summary,
)
from sacb.policies.multiscale.engine import Engine
from sacb.policies.multiscale.fitted import Memory
from sacb.policies.multiscale.history import History, evenly_spaced, new_rows
from sacb.policies.multiscale.refitting import Refitter

MAX_ARMS, MAX_DIM = arguments.MAX_CATALOGUE, 1000
_MAX_WEIGHT, _RECENT_ROWS, _TRIAL_ROWS = 1e12, 1000, 2000
_COSTS = (-arguments.MAX_MAGNITUDE, arguments.MAX_MAGNITUDE)


class Prediction(NamedTuple):
    """Each arm's predicted mean reward less its cost, and the standard deviation of that prediction."""

    mean: Floats
    sd: Floats


class Multiscale(Engine):
    """The default policy: any units, no horizon, no tuning.

    The reward is modelled as a sum of parts from constant to rough, which the arms share or have on their
    own, and the rewards decide the prior variance of each. They also decide when payoffs have changed, and
    how much to forget. Features may be skewed, constant or missing (NaN), and `dim` may be 0. `learn` on old
    rows is a warm start.

    Args:
        attributes: What is known of the arms, as an array, a frame or a dict of columns with a row for each
            arm: numbers, text and missing values. Arms then learn from each other, as far as the rewards
            show that similar ones pay alike.
        costs: What choosing each arm costs, in the rewards' units. Rewards are given before costs.
        floor: The least probability of each eligible arm, up to an even share. It keeps a log fit
            for later evaluation.
        categories: The positions, or the names in `features`, of features whose numbers are only codes.
            Text and categorical columns are found without it.
    """

    name = "multiscale"
    takes_missing = takes_text = can_revise = True
    _min_dim, _max_arms = 0, MAX_ARMS

    def __init__(
        self,
        arms: int,
        dim: int,
        *,
        attributes: Any = None,
        costs: Any = None,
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
        self._refitter = Refitter()
        self._refit(Memory.empty(self.dim, values, _numbers("costs", costs, self.arms, _COSTS, default=0.0)))

    @property
    def attributes(self) -> Any:
        """Each attribute's column by name, with a category as its codes. None if there are none."""
        return attribute_input.as_columns(self._fitted.attributes, self._schema) or None

    @property
    def costs(self) -> Floats | None:
        """Each arm's cost. None if all are 0."""
        costs = self._fitted.state.arm_stats["cost"]
        return costs.copy() if costs.any() else None

    @property
    def retired(self) -> tuple[int, ...]:
        """The arms that are never chosen, in the order in which `add_arms` will hand out their numbers."""
        return self._retired

    def choose(
        self, x: Any, eligible: Any = None, *, slots: int | None = None, attributes: Any = None
    ) -> Any:
        """Draw an arm for one context of shape (d,), or an array of arms for a batch (n, d).

        Args:
            eligible: The arms allowed, or one such list for each row.
            slots: Draw so many distinct arms, the first slot first, with shape (S,) or (n, S).
            attributes: Those that differ for this decision, such as today's prices: a dict of some
                attributes' values for all the arms, each with shape (K,) or (n, K). Give the chosen arm's to
                `learn`.
        """
        if slots is None and attributes is None:
            return super().choose(x, eligible)
        contexts, single, schema = self._contexts(x)
        allowed = self._allowed(eligible, contexts)
        chosen = self._ask(contexts, allowed, slots, self._stream, attributes).chosen
        self._keep_schema(schema)
        if slots is None:
            return int(chosen[0, 0]) if single else chosen[:, 0]
        return chosen[0] if single else chosen

    def probabilities(
        self, x: Any, eligible: Any = None, *, slots: int | None = None, attributes: Any = None
    ) -> Floats:
        """What `choose` would draw from now, with shape (K,) or (n, K). Changes nothing.

        With `slots`, each arm's probability in each slot, with shape (S, K) or (n, S, K).
        """
        contexts, single, _ = self._contexts(x)
        allowed, stream = self._allowed(eligible, contexts), self._stream.copy()
        found = self._ask(contexts, allowed, slots, stream, attributes, (True, False)).probabilities
        found = found[:, 0] if slots is None else found
        return found[0] if single else found

    def predict(self, x: Any, *, attributes: Any = None) -> Prediction:
        """Each arm's mean reward and its uncertainty, with shape (K,) or (n, K). Changes nothing."""
        contexts, single, _ = self._contexts(x)
        everyone = np.ones((1, self.arms), np.bool_)
        _, _, means, sds = self._ask(contexts, everyone, None, self._stream.copy(), attributes, (False, True))
        return Prediction(means[0], sds[0]) if single else Prediction(means, sds)

    def learn(
        self,
        x: Any,
        arms: Any,
        rewards: Any,
        *,
        times: Any = None,
        weights: Any = None,
        attributes: Any = None,
    ) -> None:
        """Learn the reward of one decision or of many.

        Args:
            times: When each decision was made, as numbers in any one unit, such as seconds. A late reward
                then counts at its decision's time. By default, rewards count in the order of learning.
            weights: How many rewards each row stands for: a part of one, or many of which it is the mean.
            attributes: Those that the chosen arms had at their decisions, where they differ from today's:
                a dict of some attributes' values, with one for each row.
        """
        if times is None and weights is None and attributes is None:
            super().learn(x, arms, rewards)
            return
        contexts, lessons, values = self._lessons(x, arms, rewards, times, weights, attributes)
        usual = max(self._fitted.history.rows["weight"][-_RECENT_ROWS:].sum() / _RECENT_ROWS, 1.0)
        self._learn(contexts, lessons, None if attributes is None else values)
        # A row that is heavier than usual brings the next refit as much nearer.
        if self._fitted.hasten_refit(int(np.maximum(lessons["weight"] / usual - 1, 0).sum())):
            self._maintain()
        self._has_learned = True

    def fit(self, x: Any, arms: Any, rewards: Any, *, weights: Any = None, attributes: Any = None) -> None:
        """Forget all rewards, and learn these at once. The arguments are those of `learn`.

        It is several times faster than `learn`, which refits each time that the rows have grown. It follows
        at most one change of payoffs among the rows.
        """
        contexts, lessons, values = self._lessons(x, arms, rewards, None, weights, attributes)
        fresh, count = copy.copy(self), min(len(lessons), 2 * self._fitted.history.capacity)
        fresh._refitter = Refitter()
        # A fit starts from the last one's variances, so a small one goes first.
        for rows in (evenly_spaced(count, _TRIAL_ROWS), np.arange(count)):
            part = lessons[rows]
            fresh._refitter = Refitter(strengths=fresh._refitter.strengths)
            kept = new_rows(part["arm"], part["reward"], part["weight"], np.arange(len(rows)))
            history = History(np.hstack([contexts[rows], values[rows]]), kept)
            pulls = np.bincount(part["arm"], minlength=self.arms)
            fresh._refit(self._fitted.memory.afresh(history, part["reward"], pulls, len(rows), len(rows)))
        fresh._learn(contexts[count:], lessons[count:], values[count:])
        vars(self).update(vars(fresh), _has_learned=True)

    def add_arm(self) -> int:
        """Add an arm, of which nothing is known yet, and return its number."""
        return int(self.add_arms(1)[0])

    def add_arms(self, count: int, attributes: Any = None, costs: Any = None) -> Ints:
        """Add arms that have no rewards yet, and return their numbers. Those of retired arms are used first.

        `attributes` has a row for each, and is by default all missing.
        """
        count = arguments.whole("count", count, 0)
        reused, grown = self._retired[:count], copy.copy(self)
        grown.arms = arguments.whole("arms", self.arms + count - len(reused), 2, MAX_ARMS)
        values = attribute_input.read(attributes, count, self._schema)
        costs = _numbers("costs", costs, count, _COSTS, default=0.0)
        arms = np.array([*reused, *range(self.arms, grown.arms)], dtype=np.int64)
        if count:
            grown._retired = self._retired[count:]
            grown._fitted = self._fitted.with_new_arms(arms, values, costs)
            totals = self._refitter.totals
            of_others = totals.take(~np.isin(totals.arms, arms))
            grown._refitter = dataclasses.replace(self._refitter, totals=of_others)
            # One step, so that Ctrl-C leaves the policy with all of the new arms or none of them.
            vars(self).update(vars(grown))
        return arms

    def set_attributes(self, arms: Any, attributes: Any) -> None:
        """Change these arms' attributes. Each keeps its own part, and its past rewards keep the old ones."""
        changed = inputs.distinct_arms(arms, self.arms)
        values = attribute_input.read(attributes, len(changed), self._schema)
        self._fitted = self._fitted.with_attributes(changed, values, self.arms)

    def retire_arms(self, arms: Any) -> None:
        """Never choose these arms again. Their late rewards count until `add_arms` reuses their numbers."""
        listed = inputs.distinct_arms(arms, self.arms).tolist()
        self._retired = tuple(dict.fromkeys([*self._retired, *listed]))
        self._fitted.question.eligible[0, list(self._retired)] = False

    def summary(self) -> summary.Summary:
        """Which features decide the choice and which predict the reward, at what scale, and its memory."""
        names = self.features or [f"x{feature + 1}" for feature in range(self.dim)]
        return summary.summarise(self._fitted, self._refitter.changes, names)

    def __repr__(self) -> str:
        costs = None if self.costs is None else self.costs.tolist()
        settings = self.settings | {"attributes": list(self._schema.names) or None, "costs": costs}
        given = ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)
        return f"{type(self).__name__}({given})"

    def _lessons(
        self, x: Any, arms: Any, rewards: Any, times: Any, weights: Any, attributes: Any
    ) -> tuple[Floats, Array, Floats]:
        """Check the arguments of `learn`. Return the contexts, lessons and attributes of rows with weight."""
        contexts, pulled, earned, schema = self._checked_rewards(x, arms, rewards)
        when = np.nan if times is None else inputs.times(times, len(pulled))
        weights = _numbers("weights", weights, len(pulled), (0.0, _MAX_WEIGHT), default=1.0)
        values = attribute_input.changed(self._fitted.attributes[pulled], attributes, self._schema)
        self._keep_schema(schema)
        counts = weights > 0
        return contexts[counts], online.lessons(pulled, earned, when, weights)[counts], values[counts]

    def _allowed(self, eligible: Any, contexts: Floats) -> Mask:
        return self._in_use(inputs.eligibility(eligible, self.arms, len(contexts)))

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
        encoded = self._fitted.state.model.encoding.columns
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


def _numbers(name: str, given: Any, count: int, bounds: tuple[float, float], default: float) -> Floats:
    """One for each of `count`, from as many or from one for all."""
    values = arguments.floats(name, default if given is None else given)
    if values.shape not in ((), (1,), (count,)) or not arguments.all_within(values, *bounds):
        raise InputError(f"{name} must be {count} numbers, each from {bounds[0]:g} to {bounds[1]:g}")
    return np.broadcast_to(values, count)
