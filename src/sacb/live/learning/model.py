"""A policy over a bandit's arms and features. Once a model serves, only a copy of it is ever changed."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from sacb import specs
from sacb.arguments import MAX_CATALOGUE, call_with_accepted
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.errors import InputError
from sacb.experiments.factories import SUPPLIED
from sacb.live.learning import encoding
from sacb.live.learning.screening import Screen
from sacb.live.names import CATEGORY, NUMBER
from sacb.live.setup import FEW_ARMS, Arm, Setup
from sacb.live.storage.schema import Candidates, as_cells
from sacb.policies import POLICIES, Multiscale, Policy
from sacb.policies.core import hosting
from sacb.policies.core.inputs import CategoricalColumn
from sacb.policies.core.policy import Scores
from sacb.policies.multiscale.policy import MAX_DIM
from sacb.policies.multiscale.summary import Summary


@lru_cache(maxsize=16)
def _policy(spec: str) -> tuple[Any, dict[str, Any]]:
    set_by_the_store = *SUPPLIED, "floor", "costs", "rewards", "features", "bounds"
    return specs.resolve(spec, "policy", POLICIES, set_by_the_store)


def can_revise(setup: Setup) -> bool:
    """Whether the policy can follow a changed reward or a new arm. If not, it is rebuilt."""
    return _policy(setup.policy)[0].can_revise


@dataclass
class Model:
    """`arms` has the store's arm for each of the policy's.

    `reward_model` gives the estimates, and is the policy itself if that is a Multiscale. If it `tells_past`,
    its last feature is 1 for the part of a warm start that does not count as live, and otherwise 0.
    `screen` has the tags and words that it sees.
    """

    setup: Setup
    arms: list[Arm]
    policy: Policy
    reward_model: Multiscale
    tells_past: bool
    screen: Screen

    def __post_init__(self) -> None:
        self._index()

    @classmethod
    def untrained(cls, setup: Setup, tells_past: bool = False, screen: Screen | None = None) -> "Model":
        factory, options = _policy(setup.policy)
        is_multiscale = issubclass(factory, Multiscale)
        if not setup.features and not is_multiscale:
            raise InputError(f"the policy {setup.policy} needs at least one feature")
        if not is_multiscale and (setup.limits or setup.arm_features or encoding.has_words(setup.features)):
            raise InputError(f"the policy {setup.policy} takes no limits, arm features, tags, text or times")
        unbounded = [n for n, kind in setup.features.items() if kind == NUMBER and n not in setup.bounds]
        if factory.needs_cube and (unbounded or setup.horizon is None):
            needs = [*["a horizon"] * (setup.horizon is None), *(f"bounds for {n!r}" for n in unbounded)]
            raise InputError(f"the policy {setup.policy} needs {' and '.join(needs)}")
        if not is_multiscale and (setup.attributes or setup.is_catalogue):
            raise InputError(f"the policy {setup.policy} takes no attributes, and at most {FEW_ARMS} arms")
        screen = screen or Screen()
        kinds = [kind for _, kind in encoding.columns(setup.features, screen.vocabulary)]
        tells_past = tells_past and is_multiscale and len(kinds) < MAX_DIM
        kinds += [CATEGORY] * tells_past
        # A policy needs two arms, so a single one is listed twice.
        arms = setup.in_use * (1 if len(setup.in_use) > 1 else 2)
        shape: dict[str, Any] = {"arms": len(arms), "dim": len(kinds), "seed": 0}
        shape["categories"] = [position for position, kind in enumerate(kinds) if kind == CATEGORY]
        shape["costs"] = [arm.cost for arm in arms]
        shape["attributes"] = _attributes(setup.all_attributes, [arm.attributes for arm in arms])
        policy = call_with_accepted(factory, options, horizon=setup.horizon, **shape)
        reward_model = policy if is_multiscale else Multiscale(**shape)
        if setup.silent_reward is not None:
            hosting.assume_balanced(reward_model)
        return cls(setup, arms, policy, reward_model, tells_past, screen)

    @classmethod
    def restored(cls, setup: Setup, saved: dict[str, Any]) -> "Model | None":
        policies: list[Any] = [hosting.restored(policy) for policy in saved["policies"]]
        arms = list(map(Arm._make, saved["arms"]))
        seen = saved["tells_past"], Screen._make(saved["screen"])
        return cls(replace(setup), arms, policies[0], policies[-1], *seen).for_setup(setup)

    def saved(self) -> dict[str, Any]:
        policies = [self.policy] if self.policy is self.reward_model else [self.policy, self.reward_model]
        return {
            "arms": self.arms,
            "policies": list(map(hosting.saved, policies)),
            "tells_past": self.tells_past,
            "screen": self.screen,
        }

    def copied(self) -> "Model":
        twin = copy.copy(self)
        twin.policy, twin.reward_model = copy.deepcopy((self.policy, self.reward_model))
        return twin

    def for_setup(self, setup: Setup) -> "Model | None":
        """This model with the arms that are in use now, or None if it cannot take them."""
        if setup is self.setup:
            return self
        places = self.places(setup.active).tolist()
        new = [arm for arm, at in zip(setup.in_use, places, strict=True) if at < 0]
        changed = {
            at: arm
            for arm, at in zip(setup.in_use, places, strict=True)
            if at >= 0 and arm.attributes != self.arms[at].attributes
        }
        if setup.all_attributes != self.setup.all_attributes or (new and not self.policy.can_revise):
            return None
        model = self.copied() if new or changed else copy.copy(self)
        # While the model is being rebuilt, the store may have other features than it.
        model.setup = setup if setup.revision == self.setup.revision else replace(self.setup, arms=setup.arms)
        if changed:
            described = _attributes(setup.all_attributes, [arm.attributes for arm in changed.values()])
            model.reward_model.set_attributes(list(changed), described)
            model.arms = [changed.get(at, arm) for at, arm in enumerate(self.arms)]
        model.add_arms(new)
        return model

    def add_arms(self, arms: list[Arm], needed: Iterable[int] = ()) -> None:
        """Where room is short, they take the places of the oldest arms that are neither in use nor `needed`.

        The replaced arms' rewards go on teaching the terms that all arms share.
        """
        if not arms or not self.policy.can_revise:
            return
        busy, room = {*needed, *self.setup.active.tolist()}, 2 * max(len(self.setup.active), FEW_ARMS)
        idle = sorted((arm.number, at) for at, arm in enumerate(self.arms) if arm.number not in busy)
        arms = arms[: len(idle) + MAX_CATALOGUE - len(self.arms)]
        surplus = np.clip(len(self.arms) + len(arms) - min(room, MAX_CATALOGUE), 0, len(arms))
        self.reward_model.retire_arms([at for _, at in idle[:surplus]])
        described = _attributes(self.setup.all_attributes, [arm.attributes for arm in arms])
        places = self.reward_model.add_arms(len(arms), described, [arm.cost for arm in arms])
        by_place = dict(enumerate(self.arms)) | dict(zip(places.tolist(), arms, strict=True))
        self.arms = list(by_place.values())
        self._index()

    def places(self, numbers: Ints) -> Ints:
        """The policy's arm for each of the store's, or −1."""
        found = self._numbers.searchsorted(numbers)
        return np.where(self._numbers[found] == numbers, self._places[found], -1)

    def _index(self) -> None:
        numbers, places = np.unique([arm.number for arm in self.arms], return_index=True)
        self._numbers, self._places = np.append(numbers, np.iinfo(np.int64).max), np.append(places, -1)

    def learn(
        self, x: Floats, places: Ints, times: Floats, lessons: Floats, described: Sequence[Any]
    ) -> None:
        """`lessons` has the rewards and the weights, and `described` the arms' attributes at the time."""
        attributes = _attributes(self.setup.all_attributes, described)
        self.reward_model.learn(x, places, lessons[0], times=times, weights=lessons[1], attributes=attributes)
        if self.policy is not self.reward_model:  # Only Multiscale is told the costs.
            net = lessons[0] - np.array([arm.cost for arm in self.arms])[places]
            hosting.update(self.policy, self._for_policy(x), places, net, times)

    def revise(self, x: Floats, places: Ints, times: Floats, before: Floats, after: Floats) -> None:
        rewards = np.array([before[0], np.where(after[1] > 0, after[0], before[0])])
        hosting.revise(self.reward_model, x, places, times, rewards, np.array([before[1], after[1]]))

    def refit_if_due(self) -> None:
        if hosting.needs_refit(self.reward_model, np.zeros(0)):
            hosting.refit(self.reward_model)

    def scores(
        self,
        contexts: Sequence[Any],
        arms: Ints,
        allowed: Mask,
        slots: int,
        streams: Array,
        candidates: Sequence[Candidates] | None,
        prices: Floats | None,
    ) -> Scores:
        """See `hosting.scores`. Any policy but Multiscale gives only probabilities, and `chosen` is −1."""
        x, places = self.encode(contexts), self.places(arms)
        described = self._described(candidates, places) if candidates else None
        found = hosting.scores(self.reward_model, x, places, allowed, slots, streams, described, prices)
        if self.policy is self.reward_model:
            return found
        mask = np.zeros((len(allowed), self.policy.arms), dtype=np.bool_)
        mask[:, places] = allowed
        weights = hosting.weights(self.policy, self._for_policy(x), mask)[:, None, places]
        return Scores(np.full((len(x), 1), -1), weights / weights.sum(axis=2, keepdims=True), *found[2:])

    def _described(self, candidates: Sequence[Candidates], places: Ints) -> Floats:
        """The attributes (n, A, F) that each request gave these arms, and NaN for the others."""
        kinds, names = self.setup.all_attributes, [self.arms[place].name for place in places.tolist()]
        given = [own.get(name, {}) for own in candidates for name in names]
        found = np.full((len(given), len(kinds)), np.nan)
        columns = [at for at, name in enumerate(kinds) if name in self.setup.arm_features]
        keys = [name for name in kinds if name in self.setup.arm_features]
        found[:, columns] = encoding.as_numbers([list(map(own.get, keys)) for own in given])
        return found.reshape(len(candidates), len(names), len(kinds))

    def summary(self) -> Summary:
        """The reward model knows the features only as x1, x2, ..."""
        found = self.copied().reward_model.summary()
        columns = encoding.columns(self.setup.features, self.screen.vocabulary)
        names = {f"x{position}": name for position, (name, _) in enumerate(columns, 1)}
        features, choice = (
            {names.get(key, "the warm start"): share for key, share in shares.items()}
            for shares in (found.features, found.choice)
        )
        return replace(found, features=features, choice=choice)

    def encode(self, contexts: Sequence[Sequence[Any]], is_past: Floats | float = 0.0) -> Floats:
        width = len(self.setup.features)
        if len(contexts[0]) != width:
            contexts = [[*context, *[None] * width][:width] for context in contexts]
        x = encoding.encode(self.setup.features, self.screen.vocabulary, contexts)
        return np.column_stack([x, np.broadcast_to(is_past, len(x))]) if self.tells_past else x

    def _for_policy(self, x: Floats) -> Floats:
        """For a policy on the unit cube: numbers are scaled, categories hashed, and missing values 0."""
        if not self.policy.needs_cube:
            return x
        lows, highs = np.array([self.setup.bounds.get(name, (0, 1)) for name in self.setup.features]).T
        is_category = [kind == CATEGORY for kind in self.setup.features.values()]
        return np.nan_to_num(np.where(is_category, x / 2**48 % 1, np.clip((x - lows) / (highs - lows), 0, 1)))


def _attributes(kinds: Mapping[str, str], texts: Sequence[str | None]) -> dict[str, Floats] | None:
    if not kinds:
        return None
    columns = zip(kinds.items(), encoding.as_numbers(as_cells(texts, len(kinds))).T.copy(), strict=True)
    return {name: own.view(CategoricalColumn) if kind == CATEGORY else own for (name, kind), own in columns}
