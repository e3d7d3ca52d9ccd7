"""From curves of bias against scale to one exponent and its interval.

The bias of degree k falls as side^min(β, k + 1). If the function is rough in a few places, only the worst
window shows that slope. If it is rough everywhere, the average over windows shows it better, since the worst
window also sums the kinks of all coarser scales and reaches its slope only slowly.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.bias import BiasProfile, Curve
from sacb.estimation.polynomials import degree_for
from sacb.estimation.slopes import slope_density

_LEAST_SCALES = 3
_COVERAGE = 0.9
# The grid of exponents extends this far beyond the range, so that the clipped median can equal an end.
_GRID_PADDING = 0.5
# Added to each curve's likelihood, so that one misleading curve cannot rule out an exponent.
_LIKELIHOOD_FLOOR = 0.01
# A feature counts as narrow if the bias peaks at a side below this.
_NARROW = 0.1


class ExponentFit(NamedTuple):
    value: float
    interval: tuple[float, float]
    reason: str | None  # Why the interval is the whole range.
    degree: int
    averaged: bool  # Whether the average curve of `degree` led to the value, and not the worst.


def find_exponent(profile: BiasProfile, dim: int, low: float, high: float) -> ExponentFit:
    if not profile.worst[0]:
        reason = "the rows fill no window, as when one feature repeats another"
        return ExponentFit((low + high) / 2, (low, high), reason, 0, False)
    worst = [_significant(curve) for curve in profile.worst]
    average_degree, p_everywhere = _rough_everywhere(profile, dim)
    if p_everywhere < 0.5 and any(map(_has_narrow_peak, worst)):
        reason = "the bias grows at fine scales, as with narrow bumps, so it follows no straight line"
        return ExponentFit(low, (low, high), reason, 0, False)
    tails = {degree: tail for degree, curve in enumerate(worst) if (tail := _tail(curve, _NARROW))}
    if not tails and p_everywhere < 0.5:
        if not any(worst + [_significant(curve) for curve in profile.average]):
            reason = "no variation stands clear of the noise: the values are flat, or the rows too few"
            return ExponentFit(high, (low, high), reason, 0, False)
        reason = "too few scales stand clear of the noise to draw a line: more rows are needed"
        return ExponentFit((low + high) / 2, (low, high), reason, 0, False)

    grid = np.linspace(low - _GRID_PADDING, high + _GRID_PADDING, 150 * math.ceil(high + 1))
    posterior = np.ones(len(grid))
    for degree, tail in tails.items():
        posterior *= slope_density(tail, np.minimum(grid, degree + 1), 0.015) + _LIKELIHOOD_FLOOR
    posterior *= (1 - p_everywhere) / posterior.sum()
    if p_everywhere:
        posterior += p_everywhere * _posterior_from_average(
            profile.average[average_degree], average_degree, grid
        )
    shares = [(1 - _COVERAGE) / 2, 0.5, (1 + _COVERAGE) / 2]
    below, value, above = np.interp(shares, posterior.cumsum() - posterior / 2, grid).clip(low, high).tolist()
    averaged = p_everywhere >= 0.5
    degree = average_degree if averaged else max(tails)
    if value > degree + 1:  # Every curve has its greatest possible slope, k + 1, so β is only bounded below.
        value = above = high
    if not averaged:
        degree = min(degree, degree_for(value))
    return ExponentFit(value, (below, above), None, degree, averaged)


def _posterior_from_average(curve: Curve, degree: int, grid: Floats) -> Floats:
    tail = _tail(_significant(curve), 0)
    # The widest windows are too few to average out where the function's features happen to lie.
    tail = tail[min(sum(bias.side > 0.4 for bias in tail), max(len(tail) - 5, 0)) :]
    # Coarse terms flatten the curve of a smoother function: allow for a slope 0.03·min(β, 1)² too low.
    flattening = np.clip(grid, 0, 1) ** 2
    density = slope_density(tail, np.minimum(grid - 0.03 * flattening, degree + 1), 0.01 + 0.04 * flattening)
    # A slope beyond either end of the grid belongs to that end.
    missing = max(1 - float(density.sum() * (grid[1] - grid[0])), 1e-9) / (grid[1] - grid[0])
    finest, coarser = tail[-1], tail[-_LEAST_SCALES]
    steep = math.log(finest.size / coarser.size) / math.log(finest.side / coarser.side) > grid.mean()
    density[-1 if steep else 0] += missing
    return density / density.sum()


def _significant(curve: Curve) -> Curve:
    return [bias for bias in curve if bias.significant]


def _tail(curve: Curve, least_side: float) -> Curve:
    """The scales from the curve's peak down, if there are enough. Above the peak the bias has saturated."""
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


def _rough_everywhere(profile: BiasProfile, dim: int) -> tuple[int, float]:
    """The highest degree with enough significant scales, and the probability that roughness is everywhere.

    The ratio of average to worst squared bias is about side/2 for one cusp or ridge, and levels off if the
    function is rough everywhere. The threshold, a multiple of side^0.75, lies between the two.
    """
    for degree in range(len(profile.worst) - 1, 0, -1):
        shares = [
            (average.side, (average.size / worst.size) ** 2)
            for average, worst in zip(profile.average[degree], profile.worst[degree], strict=True)
            if average.significant and worst.significant
        ]
        if (
            len(shares) > _LEAST_SCALES
            and shares[-1][0] < 0.3
            and _tail(_significant(profile.average[degree]), 0)
        ):
            threshold = 0.62 if dim == 1 else 0.45
            margins = [math.log(share / max(threshold * side**0.75, 0.025)) for side, share in shares[-3:]]
            return degree, (1 + math.tanh(5 * sum(margins) / len(margins))) / 2
    return 0, 0.0
