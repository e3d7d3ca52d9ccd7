"""The policies in a comparison: however they were given, each can be made afresh for a run and played."""

import copy
import random
import threading
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from sacb import specs
from sacb.arguments import call_with_accepted
from sacb.arrays import Floats, Ints
from sacb.errors import InputError
from sacb.policies import POLICIES, Policy
from sacb.policies.core import hosting

# Arguments that the simulator gives, or that no text can, and which are therefore no keys of a spec.
SUPPLIED = ("arms", "dim", "horizon", "seed", "categories", "family")
Maker = Callable[..., Any]


def entrants(policies: Any) -> dict[str, Maker]:
    """Names, each with a function that makes the policy from any of the `SUPPLIED` arguments."""
    if isinstance(policies, Mapping):
        named = [(str(name), policy) for name, policy in policies.items()]
    else:
        listed = policies if isinstance(policies, list | tuple) else [policies]
        named = [(_name(policy), policy) for policy in listed]
    if not named:
        raise InputError("give at least one policy")
    makers: dict[str, Maker] = {}
    for name, policy in named:
        unique, copies = name, 1
        while unique in makers:
            copies += 1
            unique = f"{name} ({copies})"
        makers[unique] = _maker(policy)
    return makers


def _name(policy: Any) -> str:
    if isinstance(policy, str):
        return policy
    return getattr(policy, "name", "") or getattr(policy, "__name__", type(policy).__name__)


def _maker(given: Any) -> Maker:
    named = isinstance(given, str)
    policy, options = (
        specs.resolve(given, "policy", POLICIES, SUPPLIED, importing=True) if named else (given, {})
    )
    if not isinstance(policy, type) and hasattr(policy, "choose"):
        return partial(_copy, policy)
    if callable(policy):
        return partial(_make, given, policy, options) if named else partial(call_with_accepted, policy, {})
    raise InputError(f"{given!r} is no policy: give a name, a class, or an object with choose and learn")


def _make(spec: str, factory: Maker, options: Mapping[str, Any], **offered: Any) -> Any:
    with specs.blaming("making", spec):
        return call_with_accepted(factory, options, **offered)


def copies_an_object(maker: Maker) -> bool:
    return isinstance(maker, partial) and maker.func is _copy


def _copy(policy: Any, *, seed: int, **_: Any) -> Any:
    """A copy with new random streams, lest every run repeat the same draws and the interval be too narrow."""
    parts: dict[int, Any] = {}
    twin = copy.deepcopy(policy, parts)
    seeds = random.Random(seed)
    for part in list(parts.values()):
        if isinstance(part, Policy):
            hosting.reseed(part, seed if part is twin else seeds.getrandbits(32))
        elif isinstance(part, random.Random | np.random.RandomState):
            part.seed(seeds.getrandbits(32))
        elif isinstance(part, np.random.Generator):
            part.bit_generator.state = type(part.bit_generator)(seeds.getrandbits(32)).state
    return twin


def play(policy: Any, contexts: Floats, rewards: Floats, batch: int, stop: threading.Event) -> Ints:
    """The arms that a policy chooses. One with no `play` of its own is called one row at a time."""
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
