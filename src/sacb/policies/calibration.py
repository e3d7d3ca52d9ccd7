"""Elimination that measures the rewards' noise and scale, where the papers assume them. For kernels."""

import math

import numpy as np

from sacb.arrays import Array
from sacb.compiling import helper, inlined
from sacb.policies import elimination
from sacb.policies.compiled import record
from sacb.policies.elimination import Record

# The rewards' extremes, and their squared deviations pooled within cells and arms.
# `sigma` is NaN unless it is given.
NOISE = np.dtype([(name, "f8") for name in ("low", "high", "squares", "freedom", "sigma")])
# A cell's variance leans on the pooled one as if that came from this many rewards.
_PRIOR_REWARDS = 8.0
# A few like rewards in a row must not pass for low noise: an arm dropped near the root is lost for good.
_TRUSTED_FREEDOM = 40.0


def new_noise(sigma: float | None) -> Array:
    return record(NOISE, low=np.inf, high=-np.inf, sigma=np.nan if sigma is None else sigma)


@inlined
def observe(noise: Record, tally: Record, reward: float) -> None:
    """Note a reward's deviation, before it is added to its tally."""
    noise.low, noise.high = min(noise.low, reward), max(noise.high, reward)
    if tally.pulls > 0:
        deviation = reward * tally.pulls - tally.total
        square = deviation * deviation / (tally.pulls * (tally.pulls + 1.0))
        tally.squares += square
        noise.squares += square
        noise.freedom += 1.0


@inlined
def spread(noise: Record) -> float:
    return max(noise.high - noise.low, 0.0)


@inlined
def pooled_variance(noise: Record) -> float:
    """Starts from the most that rewards of the range seen could vary."""
    doubt = 1.0 / (1.0 + (noise.freedom / _TRUSTED_FREEDOM) ** 2)
    return doubt * spread(noise) ** 2 / 4 + (1.0 - doubt) * noise.squares / max(noise.freedom, 1.0)


@inlined
def shrunk_variance(noise: Record, squares: float, freedom: float) -> float:
    if not math.isnan(noise.sigma):
        return noise.sigma**2
    return (squares + _PRIOR_REWARDS * pooled_variance(noise)) / (freedom + _PRIOR_REWARDS)


@inlined
def mean_variance(noise: Record, tally: Record) -> float:
    """The variance of a tally's mean."""
    return shrunk_variance(noise, tally.squares, tally.pulls - 1.0) / tally.pulls


@helper
def drop_trailing(cell: Record, row: Array, noise: Record, horizon: float, tolerance: float) -> float:
    """Drop the arms that trail by more than the noise and `tolerance` allow. Return the widest width left.

    With equal noise and pulls the width of a gap is σ √(4 max(ln(n/τ), 1) / τ).
    """
    if spread(noise) == 0.0:
        return math.inf
    best = 0
    for place in range(1, cell.active):
        if elimination.mean_at(row, place) > elimination.mean_at(row, best):
            best = place
    leader, lead = row[best].queued, elimination.mean_at(row, best)
    lead_variance = mean_variance(noise, row[leader])
    confidence = 2.0 * elimination.log_term(cell.rounds, horizon)
    widest = 0.0
    for place in range(cell.active - 1, -1, -1):
        if row[place].queued != leader:
            width = math.sqrt(confidence * (lead_variance + mean_variance(noise, row[row[place].queued])))
            if lead - elimination.mean_at(row, place) > max(width, tolerance):
                elimination.drop(cell, row, place)
            else:
                widest = max(widest, width)
    return widest
