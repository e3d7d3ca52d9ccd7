"""A learning policy played over a log by rejection sampling."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.errors import InputError
from sacb.evaluation.logs.log import Log
from sacb.experiments.factories import PolicyFactory
from sacb.experiments.rank_map import RankMap
from sacb.policies import Policy

_MIN_DECISIONS = 20
# A built-in policy chooses for this share of the rows so far at once, which is far faster than one by one.
_BATCH_SHARE = 0.01


def acceptance_rate(log: Log) -> float:
    """A policy's chance of learning from a row, whatever it picks there: the smallest logged probability."""
    return float(log.probabilities[np.isin(log.arms, log.estimable)].min())


def _expected_decisions(log: Log) -> int:
    return int(acceptance_rate(log) * (len(log) if log.units is None else log.units.max() + 1))


def why_impossible(log: Log) -> str | None:
    """Why a replay would be too short or biased, if it would."""
    if (log.weights != 1).any():
        return "its rows have weights"
    if _expected_decisions(log) < _MIN_DECISIONS:
        return (
            f"its smallest probability, {acceptance_rate(log):.2g}, leaves under {_MIN_DECISIONS} decisions"
        )
    # An arm's inverse probabilities sum to about the number of rows in which it had a chance.
    covered = np.bincount(log.arms, 1 / log.probabilities) / len(log)
    least = 0.98 - 3 * math.sqrt(max(1 / acceptance_rate(log) - 1, 0) / len(log))
    for arm in log.estimable:
        if covered[arm] < least or not log.offers(arm).all():
            return f"“{log.arm_names[arm]}” had no chance in some rows"
    return None


def play(log: Log, name: str, factory: PolicyFactory, seed: int) -> tuple[Ints, int]:
    """The arm that a policy picks in each row, and the number of rows that it learned from.

    It sees the rows in random order, and learns from some of those where it picks the logged arm. The
    overall chance of that is the same for every context and arm, so it gets the data it would get online.
    """
    arms, contexts = np.array(log.estimable), log.contexts
    try:
        policy = factory(
            arms=len(arms),
            dim=contexts.shape[1],
            horizon=max(_expected_decisions(log), _MIN_DECISIONS),
            seed=seed,
            categories=tuple(log.features.categories),
        )
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if getattr(policy, "needs_cube", False) and policy.bounds is None:
        contexts = RankMap(contexts)(contexts)

    generator = np.random.default_rng([seed, 1])
    order = generator.permutation(len(log))
    accepted = generator.random(len(log)) * log.probabilities < acceptance_rate(log)
    if log.units is not None:
        # A unit's rows share their arm, so the policy may learn only from each unit's last row.
        order = order[np.argsort(generator.permutation(len(log))[log.units[order]], kind="stable")]
        accepted[order[:-1][np.diff(log.units[order]) == 0]] = False

    earned = (-1 if log.minimise else 1) * log.net_rewards
    choices, start = np.empty(len(log), dtype=np.int64), 0
    while start < len(log):
        rows = order[start : start + 1 + isinstance(policy, Policy) * int(_BATCH_SHARE * start)]
        picks = _picks(name, policy, contexts[rows], len(arms))
        choices[rows], start = arms[picks], start + len(rows)
        accepted[rows] &= choices[rows] == log.arms[rows]
        if len(taught := rows[accepted[rows]]) == 1:
            policy.learn(contexts[taught[0]], int(picks[accepted[rows]][0]), float(earned[taught[0]]))
        elif len(taught):
            policy.learn(contexts[taught], picks[accepted[rows]], earned[taught])
    return choices, int(accepted.sum())


def _picks(name: str, policy: Any, contexts: Floats, arms: int) -> Ints:
    if len(contexts) > 1:
        return policy.choose(contexts)
    if not isinstance(pick := policy.choose(contexts[0]), Integral) or not 0 <= int(pick) < arms:
        raise InputError(f"{name} chose {pick!r}, not an arm from 0 to {arms - 1}")
    return np.array([pick])
