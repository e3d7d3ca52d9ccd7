"""A policy over a bandit's arms and features."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sacb import specs
from sacb.arguments import call_with_accepted
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.errors import InputError
from sacb.experiments.factories import SUPPLIED
from sacb.live import attributes
from sacb.live.setup import CATEGORY, FEW_ARMS, NUMBER, Setup
from sacb.policies import POLICIES, Multiscale, Policy
from sacb.policies.core import hosting
from sacb.policies.multiscale.categories import code
from sacb.policies.multiscale.policy import MAX_ARMS, MAX_DIM
from sacb.policies.multiscale.summary import Summary

_SUPPLIED = (*SUPPLIED, "floor", "attributes", "costs")


class Question(NamedTuple):
    """Contexts, and the store's `arms` to score. `allowed` has a row for each context, or one for all."""

    contexts: Sequence[Sequence[Any]]
    arms: Ints
    allowed: Mask
    slots: int
    random_states: Array


class ArmScores(NamedTuple):
    """For the arms in question that the model `knows`: weights (n, S, A), estimates and deviations (n, A).

    `chosen` (n, S) is the policy's own slate, as columns. It is −1 where the model knows too few of the arms.
    """

    knows: Mask
    weights: Floats
    estimates: Floats
    deviations: Floats
    chosen: Ints


class Rewards(NamedTuple):
    """Lessons as the policies take them, with the model's own arms. A withdrawn one's `after` is NaN.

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


def _room(setup: Setup) -> int:
    """The most arms that a model keeps, retired ones included."""
    return min(2 * max(len(setup.active), FEW_ARMS), MAX_ARMS) if setup.is_catalogue else FEW_ARMS


@lru_cache(maxsize=16)
def _policy(spec: str) -> tuple[Any, dict[str, Any]]:
    return specs.resolve(spec, "policy", POLICIES, _SUPPLIED)


@dataclass(frozen=True)
class Model:
    """`arms` are the store's numbers of the policy's arms, and `described` their attributes as it has them.

    `reward_model` gives the estimates, and is the policy itself if that is a Multiscale. If it `tells_past`,
    its last feature is 1 for a warm-start row that is no anchor, and otherwise 0. A model that was restored
    may be older than its setup, and is then not `current`.
    """

    setup: Setup
    arms: list[int]
    described: list[Any]
    policy: Policy
    reward_model: Multiscale
    tells_past: bool
    is_current: bool = True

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
        if not is_multiscale and (setup.attributes or setup.is_catalogue):
            raise InputError(f"the policy {setup.policy} takes no attributes, and at most {FEW_ARMS} arms")
        # The latest retired arms are kept while there is room, since they may come back or teach of others.
        retired = np.flatnonzero(~setup.in_use)[::-1][: is_multiscale * (_room(setup) - len(setup.active))]
        # A policy needs two arms, so a single one is listed twice.
        arms = np.resize(known := np.union1d(setup.active, retired), max(len(known), 2)).tolist()
        shape: dict[str, Any] = {"arms": len(arms), "dim": len(kinds), "seed": 0}
        shape["categories"] = [position for position, kind in enumerate(kinds) if kind == CATEGORY]
        shape["costs"] = setup.arm_costs[arms]
        shape["attributes"], described = attributes.for_model(setup, arms), setup.described(arms)
        policy = call_with_accepted(factory, options, horizon=setup.horizon, **shape)
        return cls(
            setup, arms, described, policy, policy if is_multiscale else Multiscale(**shape), tells_past
        )

    @classmethod
    def restored(cls, setup: Setup, saved: dict[str, Any]) -> "Model":
        policies: list[Any] = [hosting.restored(policy) for policy in saved["policies"]]
        return cls(
            setup, saved["arms"], saved["described"], policies[0], policies[-1], saved["tells_past"], False
        )

    def saved(self) -> dict[str, Any]:
        policies = [hosting.saved(policy) for policy in self._policies]
        return {
            "arms": self.arms,
            "described": self.described,
            "policies": policies,
            "tells_past": self.tells_past,
        }

    def copied(self) -> "Model":
        policy, reward_model = copy.deepcopy((self.policy, self.reward_model))
        return replace(self, policy=policy, reward_model=reward_model)

    def following(self, setup: Setup) -> "Model | None":
        """This model with the arms of another setup, or None if it must be rebuilt."""
        if setup.revision != self.setup.revision:
            return None
        if setup is self.setup and self.is_current:
            return self
        new = sorted(set(setup.active.tolist()) - set(self.arms))
        if not self.policy.can_revise:
            is_same = set(setup.active.tolist()) == set(self.arms)
            return replace(self, setup=setup, is_current=True) if is_same else None
        if new and new[0] < max(self.arms) and not setup.is_catalogue:
            return None  # An arm has come back whose rewards this model lacks.
        if max(self.arms) >= len(setup.arms):
            return None  # A snapshot that is newer than this setup.
        return self._with_arms(setup, new)

    def _with_arms(self, setup: Setup, new: list[int]) -> "Model":
        """Where there is no room, new arms take the places of the oldest retired ones."""
        changed = [
            place for place, row in enumerate(setup.described(self.arms)) if row != self.described[place]
        ]
        model, arms = self.copied() if new or changed else self, dict(enumerate(self.arms))
        columns = partial(attributes.for_model, setup)
        if changed:
            model.reward_model.set_attributes(changed, columns([arms[place] for place in changed]))
        if new:
            retired = sorted(
                (place for place, arm in arms.items() if not setup.in_use[arm]), key=arms.__getitem__
            )
            model.reward_model.retire_arms(
                retired[: np.clip(len(arms) + len(new) - _room(setup), 0, len(new))]
            )
            places = model.reward_model.add_arms(len(new), columns(new), setup.arm_costs[new])
            arms |= zip(places.tolist(), new, strict=True)
        listed = list(arms.values())
        return replace(model, setup=setup, arms=listed, described=setup.described(listed), is_current=True)

    def rewards(self, lessons: Array, x: Floats, times: Floats) -> Rewards:
        """Leaves out the lessons for retired arms that this model has no room for."""
        arms = self._places[lessons["arm"]]
        return Rewards(x, arms, times, lessons["before"], lessons["after"]).take(arms >= 0)

    def needs_refit(self, rewards: Floats) -> bool:
        return any(hosting.needs_refit(policy, rewards) for policy in self._policies)

    def learn(self, rewards: Rewards) -> None:
        x, arms, times, _, earned = rewards
        hosting.update(self.reward_model, x, arms, earned, times)
        if self.policy is not self.reward_model:  # Only Multiscale is told the costs.
            net = earned - self.setup.arm_costs[self.arms][arms]
            hosting.update(self.policy, self._scaled_for(self.policy, x), arms, net, times)

    def revise(self, rewards: Rewards) -> None:
        x, arms, times, before, after = rewards
        values = np.array([before, np.where(np.isnan(after), before, after)])
        hosting.revise(self.reward_model, x, arms, times, values, 1.0 - np.isnan([before, after]))

    def refit(self, _: Rewards) -> None:
        hosting.refit(self.reward_model)

    def arm_scores(self, question: Question) -> ArmScores:
        contexts, arms, allowed, slots, random_states = question
        x, places = self.encode(contexts), self._places.take(arms, mode="clip")
        knows = places >= 0
        if self.policy is self.reward_model and knows.all():
            chosen, weights, *moments = hosting.scores(self.policy, x, places, allowed, slots, random_states)
            return ArmScores(knows, weights, moments[0], moments[1], chosen)
        shape, own = (len(x), len(arms)), np.ascontiguousarray(allowed[:, knows])
        weights, unchosen = np.ones((len(x), slots, len(arms))), np.full((len(x), slots), -1)
        found = ArmScores(knows, weights, np.zeros(shape), np.zeros(shape), unchosen)
        if knows.sum() < slots:
            return found
        # The policy needs enough arms, even where only arms newer than the model are eligible.
        own[is_short := own.sum(axis=1) < slots] = True
        chosen, weights, *moments = hosting.scores(
            self.reward_model, x, places[knows], own, slots, random_states
        )
        if self.policy is not self.reward_model:
            mask = np.zeros((len(own), self.policy.arms), dtype=np.bool_)
            mask[:, places[knows]] = own
            weights = hosting.weights(self.policy, self._scaled_for(self.policy, x), mask)[
                :, None, places[knows]
            ]
        found.weights[..., knows], found.estimates[:, knows], found.deviations[:, knows] = weights, *moments
        found.chosen[:] = np.where(is_short[:, None], -1, np.flatnonzero(knows)[chosen])
        return found

    def summary(self) -> Summary:
        """The reward model knows the features only as x1, x2, ..."""
        found = self.reward_model.summary()
        names = {f"x{position}": name for position, name in enumerate(self.setup.features, 1)}
        features, choice = (
            {names.get(key, "the warm start"): share for key, share in shares.items()}
            for shares in (found.features, found.choice)
        )
        return replace(found, features=features, choice=choice)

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
