"""Simulating several slots. Each is seen with its own chance, and pays 0 if it is not."""

import inspect
import threading
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats, Ints
from sacb.errors import InputError, argument
from sacb.experiments.factories import learn
from sacb.policies import Policy
from sacb.problems import Problem


def seen_chances(slots: Any, arms: int) -> tuple[float, ...]:
    """The chance that each slot is seen. Empty for an ordinary bandit, whose one slot is always seen."""
    name = argument("slots")
    if slots is None:
        return ()
    if isinstance(slots, str) or not isinstance(slots, Iterable):
        slots = [1.0] * arguments.whole(name, slots, 1, arms)
    seen = tuple(arguments.positive(f"each chance in {name}", one, 1.0) for one in islice(slots, arms + 1))
    if not 1 <= len(seen) <= arms:
        raise InputError(f"{name} must list from 1 to {arms:,} chances, since no arm may fill two slots")
    return () if seen == (1.0,) else seen


def draw_rewards(
    problem: Problem, generator: np.random.Generator, x: Floats, means: Floats, seen: tuple[float, ...]
) -> Floats:
    """Every arm's reward in every slot, with shape (n, S, K). Each slot has its own noise."""
    rewards = np.stack([problem.draw_rewards_at(generator, x, means) for _ in seen], axis=1)
    rewards[generator.random(rewards.shape[:2]) >= seen] = 0.0
    return rewards


def play(policy: Any, contexts: Floats, rewards: Floats, batch: int, stop: threading.Event) -> Ints:
    """The slates (n, S) that a policy chooses. It learns each slot's reward, and not which slot that was."""
    count, slots, arms = rewards.shape
    contexts, slates = contexts.copy(), np.zeros((count, slots), dtype=np.int64)  # Others share the rows.
    takes_slots = "slots" in inspect.signature(policy.choose).parameters
    if not takes_slots and not isinstance(policy, Policy):
        raise InputError(f"{type(policy).__name__} needs a method choose(x, slots) to fill several slots")
    for start in range(0, count, batch):
        if stop.is_set():
            break
        rows = slice(start, start + batch)
        x = contexts[rows]
        if not isinstance(policy, Policy):
            slates[rows] = [_checked(policy, policy.choose(row, slots=slots), (slots,), arms) for row in x]
        else:
            choose: Any = policy.choose
            chosen = choose(x, slots=slots) if takes_slots else _one_at_a_time(policy, x, slots)
            slates[rows] = _checked(policy, chosen, (len(x), slots), arms)
        earned = np.take_along_axis(rewards[rows], slates[rows, :, None], axis=2).ravel()
        learn(policy, x.repeat(slots, axis=0), slates[rows].flatten(), earned)
    return slates


def values(means: Floats, slates: Ints, seen: tuple[float, ...]) -> Floats:
    """Two columns: each slate's mean payoff, and that of the best arms in the slots that are seen most."""
    best = np.sort(np.partition(means, -len(seen))[:, -len(seen) :]) @ np.sort(seen)
    return np.column_stack([np.take_along_axis(means, slates, axis=1) @ seen, best])


def _one_at_a_time(policy: Policy, x: Floats, slots: int) -> Ints:
    """Each slot gets the policy's choice among the arms that are left."""
    left, slates = np.ones((len(x), policy.arms), dtype=np.bool_), np.empty((len(x), slots), dtype=np.int64)
    for slot in range(slots):
        slates[:, slot] = policy.choose(x, left)
        left[np.arange(len(x)), slates[:, slot]] = False
    return slates


def _checked(policy: Any, chosen: Any, shape: tuple[int, ...], arms: int) -> Ints:
    slates = np.asarray(chosen)
    is_whole = slates.shape == shape and slates.dtype.kind in "iu"
    if not (is_whole and 0 <= slates.min() <= slates.max() < arms and np.diff(np.sort(slates)).all()):
        raise InputError(
            f"{type(policy).__name__} chose {chosen!r}, not {shape[-1]} distinct arms from 0 to {arms - 1}"
        )
    return slates
