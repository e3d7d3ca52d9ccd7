"""A policy, and how far it has read the store. It can always be rebuilt from the store."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sacb import specs
from sacb.arguments import call_with_accepted
from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError
from sacb.experiments.factories import SUPPLIED
from sacb.live.setup import CATEGORY, NUMBER, Setup
from sacb.policies import POLICIES, Multiscale, Policy
from sacb.policies.core import hosting
from sacb.policies.multiscale.categories import code
from sacb.policies.multiscale.forgetting import INTERVAL
from sacb.policies.multiscale.summary import Summary

_SUPPLIED = (*SUPPLIED, "floor")


class ArmScores(NamedTuple):
    """Each row's weight, estimate and standard deviation for the `arms` that the model knows."""

    arms: Ints
    weights: Floats
    estimates: Floats
    deviations: Floats


NO_SCORES = ArmScores(np.zeros(0, dtype=np.int64), *np.zeros((3, 0, 0)))


class TrainingBatch(NamedTuple):
    """Rows to learn, and the model's cursor once they are learned.

    A row's time is its decision's number, which unlike the clock also orders the decisions of one batch.
    """

    x: Floats
    arms: Ints
    rewards: Floats
    times: Floats
    cursor: int


@dataclass
class Model:
    """The policy's arms are the active ones. `cursor` is the number of the last training row learned.

    `reward_model` gives the estimates. It is the policy itself if that is a Multiscale.
    """

    setup: Setup
    policy: Policy
    reward_model: Multiscale
    cursor: int = 0

    @classmethod
    def untrained(cls, setup: Setup) -> "Model":
        categories = [position for position, kind in enumerate(setup.features.values()) if kind == CATEGORY]
        shape: dict[str, Any] = {"arms": max(len(setup.active), 2), "dim": len(setup.features), "seed": 0}
        factory, options = specs.resolve(setup.policy, "policy", POLICIES, _SUPPLIED)
        if not setup.features and not issubclass(factory, Multiscale):
            raise InputError(f"the policy {setup.policy} needs at least one feature")
        unbounded = [n for n, kind in setup.features.items() if kind == NUMBER and n not in setup.bounds]
        if factory.needs_cube and (unbounded or setup.horizon is None):
            needs = [*["a horizon"] * (setup.horizon is None), *(f"bounds for {n!r}" for n in unbounded)]
            raise InputError(f"the policy {setup.policy} needs {' and '.join(needs)}")
        policy = call_with_accepted(factory, options, horizon=setup.horizon, categories=categories, **shape)
        if isinstance(policy, Multiscale):
            return cls(setup, policy, reward_model=policy)
        return cls(setup, policy, reward_model=Multiscale(categories=categories, **shape))

    @classmethod
    def from_bytes(cls, setup: Setup, cursor: int, saved: bytes) -> "Model":
        policies: list[Any] = hosting.from_bytes(saved)
        return cls(setup, policies[0], policies[-1], cursor)

    def to_bytes(self) -> bytes:
        return hosting.to_bytes(self._policies)

    def training_batches(self, rows: Sequence[Sequence[Any]]) -> Iterator[TrainingBatch]:
        """The rows in batches so short that Multiscale can tell beforehand whether one needs a refit."""
        for start in range(0, len(rows), INTERVAL):
            yield self._training_batch(rows[start : start + INTERVAL])

    def _training_batch(self, rows: Sequence[Sequence[Any]]) -> TrainingBatch:
        """A row is (cursor, arm, reward, time, *features). Void rewards and retired arms are skipped."""
        positions = {arm: position for position, arm in enumerate(self.setup.active)}
        kept = [row for row in rows if row[2] is not None and row[1] in positions]
        arms = np.array([positions[row[1]] for row in kept], dtype=np.int64)
        rewards, times = np.array([row[2:4] for row in kept], dtype=np.float64).reshape(-1, 2).T.copy()
        return TrainingBatch(self._encode([row[4:] for row in kept]), arms, rewards, times, rows[-1][0])

    def needs_refit(self, batch: TrainingBatch) -> bool:
        return any(hosting.needs_refit(policy, batch.rewards) for policy in self._policies)

    def learn(self, batch: TrainingBatch) -> None:
        for policy in self._policies:
            hosting.update(policy, self._scaled_for(policy, batch.x), batch.arms, batch.rewards, batch.times)
        self.cursor = batch.cursor

    def arm_scores(self, contexts: Sequence[Sequence[Any]], eligible: Mask) -> ArmScores:
        x, allowed = self._encode(contexts), eligible.take(self._arms, axis=1)
        # The policy needs some arm, even where only arms newer than the model are eligible.
        allowed[:, 0] |= ~allowed.any(axis=1)
        return ArmScores(
            self._arms,
            hosting.weights(self.policy, self._scaled_for(self.policy, x), allowed),
            *self.reward_model.predict(x),
        )

    def summary(self) -> Summary:
        """The reward model knows the features only as x1, x2, ..."""
        found = self.reward_model.summary()
        names = {f"x{position}": name for position, name in enumerate(self.setup.features, 1)}
        return replace(found, features={names[key]: share for key, share in found.features.items()})

    @cached_property
    def _arms(self) -> Ints:
        """A policy needs two arms, so a single active arm is listed twice."""
        return np.resize(self.setup.active, self.policy.arms)

    @property
    def _policies(self) -> list[Policy]:
        return [self.policy] if self.policy is self.reward_model else [self.policy, self.reward_model]

    def _encode(self, contexts: Sequence[Sequence[Any]]) -> Floats:
        cells = chain.from_iterable(contexts)
        numbers = [_category_code(cell) if isinstance(cell, str) else cell for cell in cells]
        return np.array(numbers, dtype=np.float64).reshape(len(contexts), len(self.setup.features))

    def _scaled_for(self, policy: Policy, x: Floats) -> Floats:
        """For a policy on the unit cube: numbers are scaled, categories hashed, and missing values 0."""
        if not policy.needs_cube:
            return x
        lows, highs = np.array([self.setup.bounds.get(name, (0, 1)) for name in self.setup.features]).T
        is_category = [kind == CATEGORY for kind in self.setup.features.values()]
        return np.nan_to_num(np.where(is_category, x / 2**48 % 1, np.clip((x - lows) / (highs - lows), 0, 1)))


@lru_cache(maxsize=4096)
def _category_code(category: str) -> float:
    """pandas writes the code 7 as 7.0 in any file where one is missing."""
    return code(category[:-2] if re.fullmatch(r"-?\d+\.0", category) else category)
