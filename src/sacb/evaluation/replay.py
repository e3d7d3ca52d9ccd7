"""A learning policy played over a log by rejection sampling."""

import math
from numbers import Integral

import numpy as np

from sacb.arrays import Ints
from sacb.errors import InputError
from sacb.evaluation.log import Log
from sacb.experiments.factories import PolicyFactory
from sacb.experiments.rank_map import RankMap

_MIN_DECISIONS = 20


def acceptance_rate(log: Log) -> float:
    """The smallest probability: a policy's chance of learning from a row, whatever it picks there."""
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
    # If every arm had at least that probability everywhere, its inverse probabilities average about 1.
    covered = np.bincount(log.arms, log.inverse_probabilities) / len(log)
    least = 0.98 - 3 * math.sqrt(max(1 / acceptance_rate(log) - 1, 0) / len(log))
    for arm in log.estimable:
        if covered[arm] < least or (log.chances is not None and not log.chances[:, arm].all()):
            return f"“{log.arm_names[arm]}” had no chance in some rows"
    return None


def play(log: Log, name: str, factory: PolicyFactory, seed: int) -> tuple[Ints, int]:
    """The arm that a policy picks in each row, and the number of rows that it learned from.

    It sees the rows in random order, and learns from some of those where it picks the logged arm. The
    overall chance of that is the same for every context and arm, so it gets the data it would get online.
    """
    arms, contexts = log.estimable, log.contexts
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

    earned = (-1 if log.minimise else 1) * log.rewards - log.standard_costs[log.arms] * abs(log.scale)
    choices, decisions = np.empty(len(log), dtype=np.int64), 0
    for row, context in zip(order, contexts[order], strict=True):
        pick = policy.choose(context)
        if not isinstance(pick, Integral) or not 0 <= int(pick) < len(arms):
            raise InputError(f"{name} chose {pick!r}, not an arm from 0 to {len(arms) - 1}")
        choices[row] = arms[pick]
        if accepted[row] and arms[pick] == log.arms[row]:
            policy.learn(context, int(pick), float(earned[row]))
            decisions += 1
    return choices, decisions
