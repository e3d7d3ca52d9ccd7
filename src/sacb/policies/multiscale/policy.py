"""Multiscale: fits at every scale at once, weighed by the evidence, and refitted as the rewards grow."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper
from sacb.errors import InputError
from sacb.policies.core import inputs, sample_buffer
from sacb.policies.core.compiled import CompiledPolicy, Loops
from sacb.policies.core.policy import Options
from sacb.policies.core.sample_buffer import SampleBuffer
from sacb.policies.core.state import flattened, record, record_type, replaced
from sacb.policies.multiscale import (
    categories,
    encoding,
    exploration,
    reward_model,
    summary,
    training_rows,
    tree_builder,
)

MAX_ARMS, MAX_DIM = 100, 100
# `low` and `high` clip the rewards. `ceiling` and `noise`, a variance, are standardised.
# `varied` is whether two rewards have differed.
_HEAD = record_type(
    **dict.fromkeys(("centre", "scale", "low", "high", "ceiling", "noise", "floor", "varied"), "f8")
)
# A refit is due when the rewards have grown by this share. Small problems refit less often after the start.
_GROWTH, _SLOW_GROWTH, _EARLY_REWARDS, _SMALL_PROBLEM = 0.5, 1.0, 2000, 4
_MIN_REFIT_INTERVAL = 8
_SUMMARISED_ROWS = 1000


class MultiscaleState(NamedTuple):
    buffer: SampleBuffer
    head: Array
    pulls: Floats
    values: Floats  # Working space for each arm's mean and variance.
    model: reward_model.RewardModel


class Prediction(NamedTuple):
    """Each arm's predicted mean reward, and the standard deviation of that prediction."""

    mean: Floats
    sd: Floats


@helper
def _weigh(state: MultiscaleState, x: Floats, eligible: Mask, weights: Floats) -> None:
    head, pulls, values = state.head[0], state.pulls, state.values
    volatility = reward_model.set_context(state.model, x)
    for arm in range(len(weights)):
        if eligible[arm]:
            values[arm, 0], values[arm, 1] = reward_model.estimate(state.model, arm)
    exploration.weigh(head, values, pulls, volatility, eligible, weights)


@helper
def _update(state: MultiscaleState, x: Floats, arm: int, reward: float) -> bool:
    log, head = state.buffer.log[0], state.head[0]
    state.pulls[arm] += 1
    if not head.varied and (log.steps == 0 or reward != head.centre):
        log.due = log.steps + 1  # The first reward that differs sets the scale, so refit now.
    else:
        y = (min(max(reward, head.low), head.high) - head.centre) / head.scale
        head.ceiling = head.ceiling if y <= head.ceiling else math.inf
        reward_model.learn(state.model, x, arm, y)
    return sample_buffer.append(state.buffer, x, arm, reward)


class Multiscale(CompiledPolicy):
    """The default policy: any units, no horizon, no tuning.

    Each arm's payoff is modelled as a sum of parts from constant to rough, and the rewards decide the prior
    variance of each. Features may be skewed, constant or missing (NaN). `learn` on old rows is a warm start.

    Args:
        floor: The least probability of each eligible arm, up to an even share. It keeps a log fit
            for later evaluation.
        categories: The positions, or the names in `features`, of features whose numbers are only codes.
            Text and categorical columns are found without it.
    """

    name = "multiscale"
    takes_missing = takes_text = True
    loops = Loops(_weigh, _update, cube=False)
    _arrays: MultiscaleState
    _unsaved = ("values", *reward_model.SCRATCH)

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
            arguments.whole("arms", arms, 2, MAX_ARMS), arguments.whole("dim", dim, 1, MAX_DIM), **options
        )
        self.floor = arguments.number("floor", floor, 0.0, 1.0)
        listed = [categories] if isinstance(categories, str | int) else categories
        self.categories = tuple(sorted({self._position(feature) for feature in listed}))
        self._hyperparameters = reward_model.Hyperparameters()
        # The weights of the merged rows, which come first in the buffer, and the extremes of their rewards.
        self._masses, self._extremes = np.zeros(0), np.zeros(0)
        self._refit(SampleBuffer.empty(self.dim, due=0), record(_HEAD, floor=self.floor), np.zeros(self.arms))

    def predict(self, x: Any) -> Prediction:
        """Each arm's mean reward and its uncertainty, with shape (K,) or (n, K). Changes nothing."""
        contexts, single, _ = self._contexts(x)
        head = self._arrays.head[0]
        means, deviations = self._standardised(contexts)
        means = head["centre"] + head["scale"] * means
        deviations *= self._noise() or math.inf
        return Prediction(means[0], deviations[0]) if single else Prediction(means, deviations)

    def add_arm(self) -> int:
        """Add an arm, of which nothing is known yet, and return its number."""
        self.arms = arguments.whole("arms", self.arms + 1, 2, MAX_ARMS)
        self._allocate_scratch()
        self._refit(self._arrays.buffer, self._arrays.head, np.append(self._arrays.pulls, 0.0))
        return self.arms - 1

    def summary(self) -> summary.Summary:
        """Which scale is winning, and which features matter."""
        stride = len(self._arrays.buffer.rows) // _SUMMARISED_ROWS + 1
        contexts, arms, _ = self._arrays.buffer.columns()
        contexts, arms = contexts[::stride].copy(), arms[::stride].copy()
        names = self.features or [f"x{feature + 1}" for feature in range(self.dim)]
        scale, scales = summary.scale_shares(self._parts(contexts, arms), arms, self._arrays.head["noise"][0])
        features = summary.feature_shares(contexts, names, lambda rows: self._standardised(rows)[0])
        return summary.Summary(
            tuple(self._arrays.pulls.astype(int).tolist()),
            self._noise(),
            scale,
            scales,
            dict.fromkeys(names, 0.0) if scale == summary.SCALES[0] else features,
        )

    def _noise(self) -> float:
        """In the rewards' units, which are unknown until two rewards differ."""
        head = self._arrays.head[0]
        return float(head["varied"] * head["scale"] * math.sqrt(head["noise"]))

    def _standardised(self, contexts: Floats) -> tuple[Floats, Floats]:
        means, deviations = np.empty((2, len(contexts), self.arms))
        reward_model.predict(self._arrays.model, contexts, means, deviations)
        return means, deviations

    def _parts(self, contexts: Floats, arms: Ints) -> Floats:
        parts = np.zeros((len(contexts), len(summary.SCALES)))
        reward_model.split_by_level(self._arrays.model, contexts, arms, parts)
        return parts

    def _needs_refit(self, rewards: Floats) -> bool:
        head = self._arrays.head[0]
        has_room = len(self._arrays.buffer.rows) + len(rewards) < training_rows.MAX_ROWS
        keeps_scale = head["varied"] or (rewards == head["centre"]).all()
        return not (has_room and keeps_scale) or self._arrays.buffer.falls_due_within(len(rewards))

    def _maintain(self) -> None:
        buffer = self._arrays.buffer
        is_full = len(buffer.rows) == training_rows.MAX_ROWS
        if is_full or buffer.is_due():
            self._refit(buffer, self._arrays.head, self._arrays.pulls)
        if is_full:
            self._merge_rows()
        self._arrays = self._arrays._replace(buffer=buffer.with_room())

    def _row_weights(self, buffer: SampleBuffer) -> Floats:
        return np.concatenate([self._masses, np.ones(len(buffer.rows) - len(self._masses))])

    def _refit(self, buffer: SampleBuffer, heads: Array, pulls: Floats) -> None:
        """A refit's draws depend on the number of rewards alone, so equal rewards give an equal model."""
        contexts, arms, rewards = buffer.columns()
        steps, weights, head = buffer.steps, self._row_weights(buffer), heads[0]
        head["low"], head["high"] = training_rows.clipping_range(
            training_rows.extremes(self._extremes, rewards[len(self._masses) :])
        )
        rewards = np.clip(rewards, head["low"], head["high"])
        head["varied"] = steps and rewards.min() < rewards.max()
        head["centre"], head["scale"] = rewards[0] if steps else 0.0, 1.0
        if head["varied"]:
            unit = np.ptp(rewards)  # Squares of tiny rewards would vanish.
            head["centre"] = np.average(rewards, weights=weights)
            head["scale"] = unit * math.sqrt((weights * ((rewards - head["centre"]) / unit) ** 2).mean())
        y = (rewards - head["centre"]) / head["scale"]
        # The top reward is taken for a ceiling, such as the 1 of a success, once two arms have reached it.
        head["ceiling"] = y.max() if head["varied"] and np.ptp(arms[y == y.max()]) else math.inf
        coding = encoding.fit(contexts, self.categories)
        rows = training_rows.Rows(encoding.apply(coding, contexts), arms, y, weights)
        model, head["noise"], self._hyperparameters = reward_model.fit(
            coding, rows, self.arms, self._hyperparameters, np.random.default_rng(steps)
        )
        self._arrays = MultiscaleState(buffer, heads, pulls, np.zeros((self.arms, 2)), model)
        # Refits are most of the cost of a small problem, and little of that of a large one.
        is_small = self.arms * len(coding.columns) <= _SMALL_PROBLEM
        growth = _SLOW_GROWTH if is_small and steps > _EARLY_REWARDS else _GROWTH
        buffer.log["due"] = steps + max(int(growth * steps), _MIN_REFIT_INTERVAL)

    def _merge_rows(self) -> None:
        """Halve the buffer by merging each arm's rows within small cells where the predictions agree."""
        contexts, arms, rewards = self._arrays.buffer.columns()
        weights, head, samples = (
            self._row_weights(self._arrays.buffer),
            self._arrays.head[0],
            self._arrays.buffer.samples,
        )
        generator = np.random.default_rng(self._arrays.buffer.steps)
        z = encoding.apply(self._arrays.model.encoding, contexts)
        rows = training_rows.Rows(z, arms, self._parts(contexts, arms).sum(axis=1), weights)
        mass = 4 * weights.sum() / training_rows.MAX_ROWS
        while True:
            groups = (
                tree_builder.grow(rows, self.arms, generator, least=2, mass=mass).leaves * self.arms + arms
            )
            if len(np.unique(groups)) <= training_rows.MAX_ROWS // 2:
                break
            mass *= 1.5
        self._extremes = training_rows.extremes(self._extremes, rewards[len(self._masses) :])
        samples[:, -1] = np.clip(rewards, head["low"], head["high"])
        kept, self._masses = training_rows.merged(samples, weights, groups, generator)
        samples[: len(kept)], samples[len(kept) :] = kept, 0.0
        self._arrays.buffer.log["kept"] = len(kept)

    def _position(self, feature: int | str) -> int:
        if not isinstance(feature, str):
            return arguments.whole("each of categories", feature, 0, self.dim - 1)
        if feature not in (self.features or ()):
            raise InputError(f"categories names {feature!r}, which must then be one of features=[...]")
        return list(self.features or ()).index(feature)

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
        extras = {
            "masses": self._masses,
            "extremes": self._extremes,
            "tuning": self._hyperparameters._asdict(),
        }
        shapes = {name: flattened(self._arrays)[name].shape for name in self._unsaved}
        return super()._state() | extras | {"shapes": shapes}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._masses, self._extremes = state["masses"], state["extremes"]
        self._hyperparameters = reward_model.Hyperparameters(**state["tuning"])
        fresh = flattened(self._arrays)
        scratch = {name: np.zeros(state["shapes"][name], fresh[name].dtype) for name in self._unsaved}
        self._arrays = replaced(self._arrays, **scratch)
