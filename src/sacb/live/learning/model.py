"""A policy over a bandit's arms and features."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sacb import specs
from sacb.arguments import call_with_accepted
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.errors import InputError
from sacb.experiments.factories import SUPPLIED
from sacb.live.setup import CATEGORY, NUMBER, Setup
from sacb.policies import POLICIES, Multiscale, Policy
from sacb.policies.core import hosting
from sacb.policies.multiscale.categories import code
from sacb.policies.multiscale.policy import MAX_ARMS, MAX_DIM
from sacb.policies.multiscale.summary import Summary

_SUPPLIED = (*SUPPLIED, "floor")


class ArmScores(NamedTuple):
    """Each row's weight, estimate and standard deviation for each arm in use that the model `knows`."""

    knows: Mask
    weights: Floats
    estimates: Floats
    deviations: Floats


class Rewards(NamedTuple):
    """Lessons as the policies take them: with the model's own arms, and rewards less their costs.

    A row's time is its decision's number, which unlike the clock also orders the decisions of one batch.
    """

    x: Floats
    arms: Ints
    times: Floats
    before: Floats
    after: Floats

    def take(self, rows: slice | Mask) -> "Rewards":
        return Rewards._make(part[rows] for part in self)


def can_revise(setup: Setup) -> bool:
    """Whether the policy can follow a changed reward or a new arm. If not, it is rebuilt."""
    return _policy(setup.policy)[0].can_revise


@lru_cache(maxsize=16)
def _policy(spec: str) -> tuple[Any, dict[str, Any]]:
    return specs.resolve(spec, "policy", POLICIES, _SUPPLIED)


@dataclass(frozen=True)
class Model:
    """`arms` are the store's numbers of the policy's arms, in its order.

    `reward_model` gives the estimates, and is the policy itself if that is a Multiscale. If it `tells_past`,
    its last feature is 1 for a warm-start row that is no anchor, and otherwise 0.
    """

    setup: Setup
    arms: list[int]
    policy: Policy
    reward_model: Multiscale
    tells_past: bool

    @classmethod
    def untrained(cls, setup: Setup, tells_past: bool = False) -> "Model":
        factory, options = _policy(setup.policy)
        is_multiscale = issubclass(factory, Multiscale)
        if not setup.features and not is_multiscale:
            raise InputError(f"the policy {setup.policy} needs at least one feature")
        unbounded = [n for n, kind in setup.features.items() if kind == NUMBER and n not in setup.bounds]
        if factory.needs_cube and (unbounded or setup.horizon is None):
            needs = [*["a horizon"] * (setup.horizon is None), *(f"bounds for {n!r}" for n in unbounded)]
            raise InputError(f"the policy {setup.policy} needs {' and '.join(needs)}")
        tells_past = tells_past and is_multiscale and len(setup.features) < MAX_DIM
        kinds = [*setup.features.values(), *[CATEGORY] * tells_past]
        # A policy needs two arms, so a single one is listed twice.
        arms = np.resize(setup.active, max(len(setup.active), 2)).tolist()
        shape: dict[str, Any] = {"arms": len(arms), "dim": len(kinds), "seed": 0}
        shape["categories"] = [position for position, kind in enumerate(kinds) if kind == CATEGORY]
        policy = call_with_accepted(factory, options, horizon=setup.horizon, **shape)
        return cls(setup, arms, policy, policy if is_multiscale else Multiscale(**shape), tells_past)

    @classmethod
    def restored(cls, setup: Setup, saved: dict[str, Any]) -> "Model":
        policies: list[Any] = [hosting.restored(policy) for policy in saved["policies"]]
        return cls(setup, saved["arms"], policies[0], policies[-1], saved["tells_past"])

    def saved(self) -> dict[str, Any]:
        policies = [hosting.saved(policy) for policy in self._policies]
        return {"arms": self.arms, "policies": policies, "tells_past": self.tells_past}

    def copied(self) -> "Model":
        policy, reward_model = copy.deepcopy((self.policy, self.reward_model))
        return replace(self, policy=policy, reward_model=reward_model)

    def following(self, setup: Setup) -> "Model | None":
        """This model with the arms of another setup, or None if it must be rebuilt."""
        if setup.revision != self.setup.revision:
            return None
        if setup is self.setup and self._knows_every_arm:
            return self
        new = sorted(set(setup.active.tolist()) - set(self.arms))
        if not self.policy.can_revise:
            return None if set(setup.active.tolist()) != set(self.arms) else replace(self, setup=setup)
        if len(self.arms) + len(new) > MAX_ARMS:
            return None
        model = self.copied() if new else self
        for _ in new:
            model.reward_model.add_arm()
        return replace(model, setup=setup, arms=self.arms + new)

    def rewards(self, lessons: Array, x: Floats, times: Floats) -> Rewards:
        """Leaves out the lessons for arms that were retired before this model was made."""
        arms, costs = self._places[lessons["arm"]], self.setup.arm_costs[lessons["arm"]]
        return Rewards(x, arms, times, lessons["before"] - costs, lessons["after"] - costs).take(arms >= 0)

    def needs_refit(self, rewards: Floats) -> bool:
        return any(hosting.needs_refit(policy, rewards) for policy in self._policies)

    def learn(self, rewards: Rewards) -> None:
        for policy in self._policies:
            hosting.update(
                policy, self._scaled_for(policy, rewards.x), rewards.arms, rewards.after, rewards.times
            )

    def revise(self, rewards: Rewards) -> None:
        hosting.revise(self.reward_model, *rewards)

    def refit(self, _: Rewards) -> None:
        hosting.refit(self.reward_model)

    def arm_scores(self, contexts: Sequence[Sequence[Any]], arms: Ints, allowed: Mask) -> ArmScores:
        """`allowed` has a column for each of these `arms`, and a row for each context or one for all."""
        x, places = self.encode(contexts), self._places.take(arms, mode="clip")
        knows = places >= 0
        own = np.zeros((len(allowed), self.policy.arms), dtype=np.bool_)
        own[:, places[knows]] = allowed[:, knows]
        # The policy needs some arm, even where only arms newer than the model are eligible.
        own[:, 0] |= ~own.any(axis=1)
        weights = hosting.weights(self.policy, self._scaled_for(self.policy, x), own)
        return ArmScores(
            knows, *(part.take(places, axis=1) for part in (weights, *self.reward_model.predict(x)))
        )

    def summary(self) -> Summary:
        """The reward model knows the features only as x1, x2, ..."""
        found = self.reward_model.summary()
        names = {f"x{position}": name for position, name in enumerate(self.setup.features, 1)}
        features = {names.get(key, "the warm start"): share for key, share in found.features.items()}
        return replace(found, features=features)

    def encode(self, contexts: Sequence[Sequence[Any]], is_past: Mask | bool = False) -> Floats:
        """While the model is being replaced, the store may have more features than it, or fewer."""
        count = len(self.setup.features)
        cells = chain.from_iterable(
            [*context[:count], *[None] * (count - len(context))] for context in contexts
        )
        numbers = [_category_code(cell) if isinstance(cell, str) else cell for cell in cells]
        x = np.array(numbers, dtype=np.float64).reshape(len(contexts), count)
        return np.column_stack([x, np.broadcast_to(is_past, len(x))]) if self.tells_past else x

    @cached_property
    def _knows_every_arm(self) -> bool:
        """A model that was restored may be older than its setup."""
        return self.policy.can_revise and bool((self._places[self.setup.active] >= 0).all())

    @cached_property
    def _places(self) -> Ints:
        """The policy's arm for each of the store's, or −1. The last entry stands for any newer arm."""
        places = np.full(max(len(self.setup.arms), max(self.arms) + 1) + 1, -1)
        places[self.arms[::-1]] = np.arange(len(self.arms))[::-1]
        return places

    @property
    def _policies(self) -> list[Policy]:
        return [self.policy] if self.policy is self.reward_model else [self.policy, self.reward_model]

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
