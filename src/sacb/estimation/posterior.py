"""The posterior of β, on the grid `SLOPES`, from the curves of several degrees.

A smooth trend adds a bias of side^(k + 1) at degree k, which can hide a rough function's side^β at every
scale above the noise. The trend fades as the degree rises. So each degree is tried as the lowest that is free
of it, and the curves below that degree only bound β from above.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.bias import Curve
from sacb.estimation.slopes import SLOPES, slope_density

# The prior odds that a trend hides the curves below a given degree, against no trend at all.
_ODDS_OF_TREND = 0.3
# The odds that a degree is free of a trend are multiplied by this if a higher degree shows one.
_FREE_DESPITE_TREND = 0.03
# A trend shows as a fall that is too steep by this margin, over this many half octaves.
_TREND_MARGIN, _TREND_SPAN = 0.1, 3
# Added to each curve's likelihood, so that one misleading curve cannot rule out an exponent.
_LIKELIHOOD_FLOOR = 0.01
# The curves share their rows and terms, so each after the first has its likelihood raised to this power.
_WORST_POWER, _AVERAGE_POWER = 0.6, 0.2
# Where the kinks of all scales pile up, as in the blancmange curve, the average curve is straight but too
# flat. The shortfall of its slope is min(β, 1)² times one of these: quantiles of an exponential distribution.
_FLATTENINGS = -0.05 * np.log(np.linspace(0.025, 0.975, 20)) - 0.025


class Posterior(NamedTuple):
    mass: Floats
    degree: int  # The lowest that is probably free of a trend.


def from_worst(tails: dict[int, Curve], prior: Floats) -> Posterior:
    weights = [_FREE_DESPITE_TREND if _trend_shows_above(degree, tails) else 1.0 for degree in tails]
    return _combine(tails, np.outer(weights, prior), 0.015, _WORST_POWER)


def from_average(tails: dict[int, Curve], prior: Floats) -> Posterior:
    mass, degree = _combine(tails, prior, 0.01, _AVERAGE_POWER)
    slopes = SLOPES - _FLATTENINGS[:, None] * SLOPES.clip(0, 1) ** 2
    return Posterior(np.diff(np.interp(slopes, SLOPES, mass.cumsum()).mean(axis=0), prepend=0), degree)


def _trend_shows_above(degree: int, tails: dict[int, Curve]) -> bool:
    """Whether a higher degree's curve somewhere falls faster, beyond its errors, than this degree's can.

    Such a fall comes from a part that is smooth at this degree. That part gives this degree's curve a
    slope near degree + 1, which would otherwise be strong evidence of a β as high.
    """
    too_steep = degree + 1 + _TREND_MARGIN
    return any(
        coarse.size - 2 * coarse.error > (fine.size + 2 * fine.error) * (coarse.side / fine.side) ** too_steep
        for higher, tail in tails.items()
        if higher > degree
        for coarse, fine in zip(tail, tail[_TREND_SPAN:], strict=False)
    )


def _combine(tails: dict[int, Curve], prior: Floats, systematic: float, power: float) -> Posterior:
    """`prior` may have a row for each degree, as the lowest that is free of a trend."""
    free, hidden = np.array([_likelihoods(*item, systematic) for item in tails.items()]).swapaxes(0, 1)
    cases = [
        (_ODDS_OF_TREND if first else 1.0)
        * hidden[:first].prod(axis=0)
        * free[first]
        * free[first + 1 :].prod(axis=0) ** power
        for first in range(len(tails))
    ]
    joint = prior * np.array(cases)
    return Posterior(joint.sum(axis=0) / joint.sum(), list(tails)[joint.sum(axis=1).argmax()])


def _likelihoods(degree: int, tail: Curve, systematic: float) -> Floats:
    """The likelihood of each β if the curve is free of a trend, and if it is hidden by one."""
    # A design that stays uneven down to the finest scales tilts the whole curve, the more so at high degrees.
    unevenness = float(np.median([bias.unevenness for bias in tail[len(tail) // 2 :]]))
    density = slope_density(tail, math.hypot(systematic, (0.2 + 0.3 * degree) * unevenness))
    steepest = degree + 1
    # A smoother function's curve nears the steepest slope from below, and slowly if the degree is high.
    smooth = np.interp(np.linspace(steepest - 0.2 * degree, steepest, 5), SLOPES, density).max()
    free = np.where(steepest > SLOPES, density, smooth)
    # Under a trend, the slope is equally likely to be anywhere from β to the steepest.
    steeper = density[::-1].cumsum()[::-1] * (SLOPES[1] - SLOPES[0])
    hidden = np.where(steepest > SLOPES, steeper / np.maximum(steepest - SLOPES, 0.3), free)
    return np.array([free, hidden]) + _LIKELIHOOD_FLOOR
