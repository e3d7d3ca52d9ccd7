"""Turns specs, classes and policy objects into factories that make a new policy for each run."""

import copy
import random
import threading
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from sacb import specs
from sacb.arguments import call_with_accepted
from sacb.arrays import Floats, Ints
from sacb.errors import InputError
from sacb.policies import POLICIES, Policy
from sacb.policies.core import hosting

# Arguments that a spec may not set: the simulator supplies them, or they cannot be written as text.
SUPPLIED = ("arms", "dim", "horizon", "seed", "categories", "attributes", "family")
PolicyFactory = Callable[..., Any]


class Log(NamedTuple):
    """Past decisions and their rewards."""

    contexts: Floats
    arms: Ints
    rewards: Floats


def policy_factories(policies: Any) -> dict[str, PolicyFactory]:
    """By name, a function that makes each policy from the `SUPPLIED` arguments."""
    if isinstance(policies, Mapping):
        named = [(str(name), policy) for name, policy in policies.items()]
    else:
        listed = policies if isinstance(policies, list | tuple) else [policies]
        named = [(_name(policy), policy) for policy in listed]
    if not named:
        raise InputError("give at least one policy")
    factories: dict[str, PolicyFactory] = {}
    for name, policy in named:
        unique, copies = name, 1
        while unique in factories:
            copies += 1
            unique = f"{name} ({copies})"
        factories[unique] = _factory(policy)
    return factories


def _name(policy: Any) -> str:
    if isinstance(policy, str):
        return policy
    return getattr(policy, "name", "") or getattr(policy, "__name__", type(policy).__name__)


def _factory(given: Any) -> PolicyFactory:
    policy, options = given, None
    if isinstance(given, str):
        policy, options = specs.resolve(given, "policy", POLICIES, SUPPLIED, importing=True)
    if not isinstance(policy, type) and hasattr(policy, "choose"):
        return partial(_copy, policy)
    if not callable(policy):
        raise InputError(f"{given!r} is no policy: give a name, a class, or an object with choose and learn")
    return partial(_make, given if isinstance(given, str) else "", policy, options or {})


def _make(spec: str, factory: PolicyFactory, options: Mapping[str, Any], **offered: Any) -> Any:
    with specs.reporting_user_errors("making", spec):
        return call_with_accepted(factory, options, **offered)


def copies_an_object(factory: PolicyFactory) -> bool:
    return isinstance(factory, partial) and factory.func is _copy


def _copy(policy: Any, *, seed: int, **_: Any) -> Any:
    """A reseeded copy. Without reseeding, all runs would share their draws and the interval be too narrow."""
    copied: dict[int, Any] = {}
    clone = copy.deepcopy(policy, copied)
    seeds = random.Random(seed)
    for part in list(copied.values()):
        if isinstance(part, Policy):
            hosting.reseed(part, seed if part is clone else seeds.getrandbits(32))
        elif isinstance(part, random.Random | np.random.RandomState):
            part.seed(seeds.getrandbits(32))
        elif isinstance(part, np.random.Generator):
            part.bit_generator.state = type(part.bit_generator)(seeds.getrandbits(32)).state
    return clone


def learn_source(policy: Any, contexts: Floats, arms: Ints, rewards: Floats) -> None:
    """A policy without a `learn_source` takes the source's rows as its own."""
    rows = contexts.copy(), arms.copy(), rewards.copy()  # The other policies share these.
    if hasattr(policy, "learn_source"):
        policy.learn_source(*rows)
    else:
        learn(policy, *rows)


def learn(policy: Any, contexts: Floats, arms: Ints, rewards: Floats) -> None:
    """An object that is not a `Policy` learns one row at a time."""
    if isinstance(policy, Policy):
        policy.learn(contexts, arms, rewards)
    else:
        for x, arm, reward in zip(contexts, arms.tolist(), rewards.tolist(), strict=True):
            policy.learn(x, arm, reward)


def play(policy: Any, contexts: Floats, rewards: Floats, batch: int, stop: threading.Event) -> Ints:
    """The arms that a policy chooses. One that is not a `Policy` is called one row at a time."""
    if isinstance(policy, Policy):
        return policy.play(contexts, rewards, batch)
    contexts = contexts.copy()  # The other policies share these rows.
    arms = np.zeros(len(contexts), dtype=np.int64)
    count = rewards.shape[1]
    for start in range(0, len(arms), batch):
        if stop.is_set():
            break
        rows = range(start, min(start + batch, len(arms)))
        for row in rows:
            arm = policy.choose(contexts[row])
            if not isinstance(arm, Integral | np.bool_) or not 0 <= int(arm) < count:
                raise InputError(f"{type(policy).__name__} chose {arm!r}, not an arm from 0 to {count - 1}")
            arms[row] = arm
        for row in rows:
            policy.learn(contexts[row], int(arms[row]), float(rewards[row, arms[row]]))
    return arms
