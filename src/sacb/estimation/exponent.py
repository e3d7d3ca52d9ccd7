"""From curves of bias against scale to one exponent and its interval.

The bias of degree k falls as side^min(β, k + 1). Where roughness sits in a few places, only the worst
windows show that. Where it is everywhere, the average over windows shows it better: the worst ones also
collect the kinks of all coarser scales, and approach their slope slowly.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.bias import Curve, Profile
from sacb.estimation.polynomials import degree_for
from sacb.estimation.slopes import slope_density

_LEAST_SCALES = 3
_COVERAGE = 0.9
# Exponents this far outside the range are considered, so that the range's ends can win outright.
_MARGIN = 0.5
# The density left for any exponent, so that one misleading curve cannot veto the others.
_DOUBT = 0.01
# A feature counts as narrow if the bias peaks at a side below this.
_NARROW = 0.1


class Exponent(NamedTuple):
    value: float
    interval: tuple[float, float]
    doubt: str | None  # Why the interval is the whole range.
    degree: int
    averaged: bool  # Whether the average curve of `degree` led to the value, and not the worst.


def find_exponent(profile: Profile, dim: int, low: float, high: float) -> Exponent:
    if not profile.worst[0]:
        doubt = "the rows fill no window, as when one feature repeats another"
        return Exponent((low + high) / 2, (low, high), doubt, 0, False)
    worst = [_clear(curve) for curve in profile.worst]
    spread_degree, spread = _spread(profile, dim)
    if spread < 0.5 and any(map(_has_narrow_peak, worst)):
        doubt = "the bias grows at fine scales, as with narrow bumps, so it follows no straight line"
        return Exponent(low, (low, high), doubt, 0, False)
    tails = {degree: tail for degree, curve in enumerate(worst) if (tail := _tail(curve, _NARROW))}
    if not tails and spread < 0.5:
        if not any(worst + [_clear(curve) for curve in profile.average]):
            doubt = "no variation stands clear of the noise: the values are flat, or the rows too few"
            return Exponent(high, (low, high), doubt, 0, False)
        doubt = "too few scales stand clear of the noise to draw a line: more rows are needed"
        return Exponent((low + high) / 2, (low, high), doubt, 0, False)

    grid = np.linspace(low - _MARGIN, high + _MARGIN, 150 * math.ceil(high + 1))
    belief = np.ones(len(grid))
    for degree, tail in tails.items():
        belief *= slope_density(tail, np.minimum(grid, degree + 1), 0.015) + _DOUBT
    belief *= (1 - spread) / belief.sum()
    if spread:
        belief += spread * _belief_from_average(profile.average[spread_degree], spread_degree, grid)
    shares = [(1 - _COVERAGE) / 2, 0.5, (1 + _COVERAGE) / 2]
    below, value, above = np.interp(shares, belief.cumsum() - belief / 2, grid).clip(low, high).tolist()
    averaged = spread >= 0.5
    degree = spread_degree if averaged else max(tails)
    if value > degree + 1:  # Every curve falls as fast as it can, and nothing rougher is in sight.
        value = above = high
    if not averaged:
        degree = min(degree, degree_for(value))
    return Exponent(value, (below, above), None, degree, averaged)


def _belief_from_average(curve: Curve, degree: int, grid: Floats) -> Floats:
    tail = _tail(_clear(curve), 0)
    # The widest windows are too few to average out where the function's features happen to lie.
    tail = tail[min(sum(bias.side > 0.4 for bias in tail), max(len(tail) - 5, 0)) :]
    # The smoother a function, the longer its coarse terms linger, and they tend to flatten the curve.
    lingering = np.clip(grid, 0, 1) ** 2
    density = slope_density(tail, np.minimum(grid - 0.03 * lingering, degree + 1), 0.01 + 0.04 * lingering)
    # A slope beyond either end of the grid belongs to that end.
    missing = max(1 - float(density.sum() * (grid[1] - grid[0])), 1e-9) / (grid[1] - grid[0])
    finest, coarser = tail[-1], tail[-_LEAST_SCALES]
    steep = math.log(finest.size / coarser.size) / math.log(finest.side / coarser.side) > grid.mean()
    density[-1 if steep else 0] += missing
    return density / density.sum()


def _clear(curve: Curve) -> Curve:
    return [bias for bias in curve if bias.clear]


def _tail(curve: Curve, least_side: float) -> Curve:
    """The scales from the peak down, if there are enough. Wider windows outgrow the function's features."""
    wide = [index for index, bias in enumerate(curve) if bias.side >= least_side]
    tail = curve[max(wide, key=lambda index: curve[index].size, default=0) :]
    return tail if len(tail) >= _LEAST_SCALES else []


def _has_narrow_peak(curve: Curve) -> bool:
    """Whether the bias falls and then doubles at a fine scale, or appears only there."""
    least = math.inf
    for bias in curve:
        if bias.side < _NARROW / 2 and bias.size > 2 * least:
            return True
        if bias.side < 2 * _NARROW:
            least = min(least, bias.size)
    return bool(curve) and curve[0].side < _NARROW / 2


def _spread(profile: Profile, dim: int) -> tuple[int, float]:
    """The highest degree that can tell, and the chance that roughness is everywhere.

    The average holds a share of the worst window's energy. With one cusp or ridge the share is about half
    the side, and with roughness everywhere it levels off. The bar lies between the two.
    """
    for degree in range(len(profile.worst) - 1, 0, -1):
        shares = [
            (average.side, (average.size / worst.size) ** 2)
            for average, worst in zip(profile.average[degree], profile.worst[degree], strict=True)
            if average.clear and worst.clear
        ]
        if len(shares) > _LEAST_SCALES and shares[-1][0] < 0.3 and _tail(_clear(profile.average[degree]), 0):
            bar = 0.62 if dim == 1 else 0.45
            margins = [math.log(share / max(bar * side**0.75, 0.025)) for side, share in shares[-3:]]
            return degree, (1 + math.tanh(5 * sum(margins) / len(margins))) / 2
    return 0, 0.0
