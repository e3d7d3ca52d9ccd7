"""Noise estimates, and elimination with confidence widths that use them, for the calibrated policies."""

import math
from typing import Any

import numpy as np

from sacb.arrays import Array, Floats
from sacb.compiling import helper, inlined, kernel
from sacb.estimation.estimate import SmoothnessEstimate
from sacb.policies.core.state import Record, record_type
from sacb.policies.papers.common import elimination

# A record for each arm, with its within-cell sum of squares and degrees of freedom. The first also holds
# the rewards' range, `sigma`, which is NaN unless it is given, and `patience`, the pulls before elimination.
NOISE = record_type(squares="f8", freedom="f8", low="f8", high="f8", sigma="f8", patience="f8")
# A cell's variance is shrunk towards the arm's pooled variance, which counts as this many rewards.
_PRIOR_REWARDS = 8.0
# The pooled variance gets half the weight at these degrees of freedom: a few equal rewards prove nothing.
_TRUSTED_FREEDOM = 40.0
# No arm is dropped before it has had this many rewards, so that rare large ones can show themselves.
_MIN_PULLS = 100.0
# Forced exploration: an elimination stands only if the arm has 3 ln(n / 50) pulls, where the leader has n.
# A handful of rewards can hide most of an arm's variance, and the more a cell is played, the more that costs.
_FORCED_PULLS, _FORCED_FROM = 3.0, 50.0
# Why an estimate from a policy's own decisions is never conclusive.
SEEN_ONLY_WHERE_PLAYED = "an arm's payoff is seen only where it is still played, and may be rougher elsewhere"


def new_noise(arms: int, sigma: float | None, rewards: tuple[float, float] | None, horizon: int = 0) -> Array:
    noise = np.zeros(arms, dtype=NOISE)
    noise["low"], noise["high"] = rewards if rewards and np.isfinite(rewards).all() else (np.inf, -np.inf)
    noise["sigma"] = np.nan if sigma is None else sigma
    noise["patience"] = min(_MIN_PULLS, horizon / (50 * arms)) if sigma is None else 0.0
    return noise


@inlined
def _added_square(tally: Record, reward: float) -> float:
    """What a reward adds to a tally's sum of squared deviations (Welford)."""
    deviation = reward * tally.pulls - tally.total
    return deviation * deviation / max(tally.pulls * (tally.pulls + 1.0), 1.0)


@inlined
def observe(noise: Array, row: Array, arm: int, reward: float) -> None:
    """Update the range and the sums of squares. Call it before the reward is added to its tally."""
    shared, tally = noise[0], row[arm]
    shared.low, shared.high = min(shared.low, reward), max(shared.high, reward)
    if tally.pulls > 0:
        square = _added_square(tally, reward)
        tally.squares += square
        noise[arm].squares += square
        noise[arm].freedom += 1.0


@inlined
def add_after_elimination(tally: Record, reward: float) -> None:
    """Count the reward of a cell's winner or of an eliminated arm, for when the cell is tested again.

    It stays out of the pooled variance, since a decided cell can be wide and its payoff vary much.
    """
    tally.squares += _added_square(tally, reward)
    tally.pulls += 1
    tally.total += reward


@inlined
def reward_range(noise: Array) -> float:
    return max(noise[0].high - noise[0].low, 0.0)


@inlined
def shrunk_variance(noise: Array, arm: int, squares: float, freedom: float) -> float:
    """An arm's variance in a cell. The pooled variance starts at range²/4, the most that the range allows."""
    if not math.isnan(noise[0].sigma):
        return noise[0].sigma ** 2
    own = noise[arm]
    prior_weight = 1.0 / (1.0 + (own.freedom / _TRUSTED_FREEDOM) ** 2)
    pooled = prior_weight * reward_range(noise) ** 2 / 4
    pooled += (1.0 - prior_weight) * own.squares / max(own.freedom, 1.0)
    return (squares + _PRIOR_REWARDS * pooled) / (freedom + _PRIOR_REWARDS)


@inlined
def mean_variance(noise: Array, row: Array, arm: int) -> float:
    """The variance of an arm's mean in a cell."""
    return shrunk_variance(noise, arm, row[arm].squares, row[arm].pulls - 1.0) / row[arm].pulls


@kernel
def scales(noise: Array) -> tuple[float, float]:
    """The rewards' range, and σ as a root mean square over the arms."""
    variance = 0.0
    for arm in range(len(noise)):
        variance += shrunk_variance(noise, arm, 0.0, 0.0) / len(noise)
    return reward_range(noise), math.sqrt(variance)


def estimate_in_use(state: Any, levels: Array, smoothness: float, z: Floats) -> SmoothnessEstimate:
    """A policy's current β and L. A contrast in `levels` counts from `z` standard errors."""
    head = state.head[0]
    seen = np.flatnonzero(np.isfinite(levels["error"]) & (levels["error"] > 0))
    sides, contrasts = 0.5**seen, levels["contrast"][seen]
    # A payoff varies across a cell by about twice its contrast, and by half of it as a root mean square.
    return SmoothnessEstimate(
        smoothness=smoothness,
        interval=(float(head.low), float(head.high)),
        lipschitz=float(2 * np.max(contrasts / sides**smoothness, initial=0.0)),
        noise=scales(state.noise)[1],
        conclusive=False,
        reason=SEEN_ONLY_WHERE_PLAYED,
        scales=tuple(sides.tolist()),
        bias=tuple((contrasts / 2).tolist()),
        floor=tuple((z[seen] * levels["error"][seen] / 2).tolist()),
        clear=tuple((contrasts > 0).tolist()),
    )


@helper
def eliminate_trailing(cell: Record, row: Array, noise: Array, horizon: float, bias: float) -> float:
    """Eliminate the arms that trail by more than both the confidence width and `bias`.

    With equal noise and τ pulls each, the width of a gap is σ √(4 max(ln(n/τ), 1) / τ). Returns the largest
    width among the arms left.
    """
    leader, lead = -1, -math.inf
    for place in range(cell.active):
        if row[row[place].queued].pulls > 0 and elimination.mean_at(row, place) > lead:
            leader, lead = row[place].queued, elimination.mean_at(row, place)
    if leader < 0 or reward_range(noise) == 0.0 or noise[leader].freedom < noise[0].patience:
        return math.inf
    lead_variance = mean_variance(noise, row, leader)
    least_pulls = max(_FORCED_PULLS * math.log(row[leader].pulls / _FORCED_FROM), 1.0)
    widest = 0.0
    for place in range(cell.active - 1, -1, -1):
        arm = row[place].queued
        if row[arm].pulls < least_pulls or noise[arm].freedom < noise[0].patience:
            widest = math.inf
        elif arm != leader:
            confidence = 2.0 * elimination.log_term(min(row[arm].pulls, row[leader].pulls), horizon)
            width = math.sqrt(confidence * (lead_variance + mean_variance(noise, row, arm)))
            if lead - elimination.mean_at(row, place) > max(width, bias):
                elimination.drop(cell, row, place)
            else:
                widest = max(widest, width)
    return widest
