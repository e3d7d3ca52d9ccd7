"""Multiscale: fits at every scale at once, and forgets as fast as the evidence says."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints
from sacb.errors import InputError
from sacb.policies.core import inputs
from sacb.policies.core.compiled import CompiledPolicy, Loops
from sacb.policies.core.policy import Options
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
    summary,
)
from sacb.policies.multiscale.history import History, evenly_spaced, with_zeros
from sacb.policies.multiscale.refitting import Refitter

MAX_ARMS, MAX_DIM = 100, 1000
_SUMMARISED_CELLS = 30_000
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
        floor: The least probability of each eligible arm, up to an even share. It keeps a log fit
            for later evaluation.
        categories: The positions, or the names in `features`, of features whose numbers are only codes.
            Text and categorical columns are found without it.
    """

    name = "multiscale"
    takes_missing = takes_text = can_revise = True
    _min_dim = 0
    loops = Loops(online.weigh, online.update, cube=False)
    _arrays: online.MultiscaleState
    _unsaved = ("arrivals", "estimates", *reward_model.SCRATCH)

    def __init__(
        self,
        arms: int,
        dim: int,
        *,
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
        self._refitter = Refitter(forgetting.Changes.none(self.arms))
        self._arrays = self._refitter.refit(
            History.empty(self.dim),
            record(online.PROGRESS),
            record(likelihood.LIKELIHOOD),
            exploration.settings(self.floor),
            np.zeros(self.arms, dtype=exploration.ARM),
            self.categories,
        )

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
        state, (means, variances) = self._arrays, self._standardised(contexts)
        variances += exploration.jump_variances(state.tuning[0], state.arm_stats, state.progress["steps"][0])
        means, deviations = likelihood.moments(state.likelihood[0], means, variances)
        return Prediction(means[0], deviations[0]) if single else Prediction(means, deviations)

    def add_arm(self) -> int:
        """Add an arm, of which nothing is known yet, and return its number. It causes no refit."""
        state, grown = self._arrays, copy.copy(self)
        grown.arms = arguments.whole("arms", self.arms + 1, 2, MAX_ARMS)
        grown._allocate_scratch()
        grown._refitter = dataclasses.replace(self._refitter, changes=self._refitter.changes.with_new_arm())
        grown._arrays = state._replace(
            model=reward_model.with_new_arm(state.model),
            regions=state.regions._replace(region_totals=with_zeros(state.regions.region_totals, 1)),
            arm_stats=np.append(state.arm_stats, record(exploration.ARM, noise=1.0, is_new=True)),
            estimates=np.zeros((grown.arms, 2)),
        )
        # One step, so that Ctrl-C leaves the policy with all of the new arm or none of it.
        vars(self).update(vars(grown))
        return self.arms - 1

    def summary(self) -> summary.Summary:
        """Which scale is winning, which features matter, how much it remembers, and when payoffs changed."""
        state, history, changes = self._arrays, self._history(), self._refitter.changes
        sample = history.take(evenly_spaced(len(history.rows), _SUMMARISED_CELLS // max(self.dim, 30)))
        arms, parts = sample.rows["arm"].copy(), np.zeros((len(sample.rows), len(summary.SCALES)))
        reward_model.split_by_level(state.model, sample.contexts, arms, parts)
        scale, scales = summary.scale_shares(parts, arms, state.likelihood["noise"][0])
        names = self.features or [f"x{feature + 1}" for feature in range(self.dim)]
        features = dict.fromkeys(names, 0.0)
        if scale != summary.SCALES[0]:
            features = summary.feature_shares(sample.contexts, names, lambda x: self._standardised(x)[0])
        return summary.Summary(
            rewards=tuple(state.arm_stats["pulls"].tolist()),
            noise=likelihood.noise_sd(state.likelihood[0]),
            scale=scale,
            scales=scales,
            features=features,
            memory=float(state.progress["memory"][0]),
            changes=tuple(changes.times[(changes.discounts < 1).any(axis=1)].tolist()),
            shifts=tuple(changes.times[changes.shifts != 0].tolist()),
        )

    def _standardised(self, contexts: Floats) -> tuple[Floats, Floats]:
        means, variances = np.empty((2, len(contexts), self.arms))
        reward_model.predict(self._arrays.model, contexts, means, variances)
        return means, variances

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
        # The counts are copied, so that they still match the old history if the refit is interrupted.
        self._arrays = self._refitter.refit(
            history, state.progress.copy(), state.likelihood, state.tuning, arm_stats, self.categories
        )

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
        encoded = self._arrays.model.encoding.columns
        numeric = encoded["feature"][encoded["knots"] > 0].tolist()
        read = [
            categories.as_numbers(repr(name), column, feature in self.categories, feature in numeric)
            for feature, (name, column) in enumerate(zip(names, columns, strict=True))
        ]
        text = frozenset(feature for feature, (_, is_text) in enumerate(read) if is_text)
        return inputs.stack([values for values, _ in read]), text

    def _keep_schema(self, schema: inputs.Schema) -> None:
        super()._keep_schema(schema)
        self.categories = tuple(sorted({*self.categories, *schema.text}))

    def _state(self) -> dict[str, Any]:
        shapes = {name: flattened(self._arrays)[name].shape for name in self._unsaved}
        return super()._state() | {"refitter": self._refitter.saved(), "shapes": shapes}

    def _restore(self, state: dict[str, Any]) -> None:
        if "refitter" not in state:
            history = format_1.restore(state, self._arrays)
            self._refitter.interval = float(history.rows["weight"].sum())
            self._refit(history, self._arrays.arm_stats)
            return
        super()._restore(state)
        self._refitter = Refitter.restored(state["refitter"])
        fresh = flattened(self._arrays)
        scratch = {name: np.zeros(state["shapes"][name], fresh[name].dtype) for name in self._unsaved}
        self._arrays = replaced(self._arrays, **scratch)
