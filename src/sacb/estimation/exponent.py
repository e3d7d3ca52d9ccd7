"""From curves of bias against scale to one exponent and its interval.

The bias of degree k falls as side^min(β, k + 1). If the function is rough in a few places, only the worst
window shows that slope. If it is rough everywhere, the average over windows shows it better, since the worst
window also sums the kinks of all coarser scales and reaches its slope only slowly.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.estimation.bias import BiasProfile, Curve
from sacb.estimation.polynomials import degree_for
from sacb.estimation.posterior import from_average, from_worst
from sacb.estimation.slopes import SLOPES

_LEAST_SCALES = 3
_COVERAGE = 0.9
# The prior on β is flat from a little below 0 to `_PRIOR_PADDING` above the range, so that the clipped median
# can equal an end of the range. Beyond that its density falls to `_PRIOR_BEYOND` of the flat part's.
_PRIOR_PADDING, _PRIOR_BEYOND = 0.5, 0.05
# A conclusive interval is at most this wide, or this share of β̂ where that is above 1.
_MAX_CONCLUSIVE_WIDTH = 0.4
# A feature counts as narrow if the bias peaks at a side below this.
_NARROW = 0.1


class ExponentFit(NamedTuple):
    value: float
    interval: tuple[float, float]
    reason: str | None  # Why the data do not determine the value.
    degree: int
    averaged: bool  # Whether the average curve of `degree` led to the value, and not the worst.


def find_exponent(profile: BiasProfile, dim: int, low: float, high: float) -> ExponentFit:
    if not profile.worst[0]:
        reason = "the rows fill no window, as when one feature repeats another"
        return ExponentFit((low + high) / 2, (low, high), reason, 0, False)
    worst = [_significant(curve) for curve in profile.worst]
    average_tails = {
        degree: tail
        for degree, curve in enumerate(profile.average)
        if degree and (tail := _average_tail(curve))
    }
    p_everywhere = _rough_everywhere(profile, list(average_tails), dim)
    # An average curve falls short of a β near its degree + 1, so degrees that the range reaches are left out.
    least_degree = min(int(high), max(average_tails, default=0))
    average_tails = {degree: tail for degree, tail in average_tails.items() if degree >= least_degree}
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

    prior = np.where(high + _PRIOR_PADDING < SLOPES, _PRIOR_BEYOND, SLOPES > -0.1)
    # The grid ends at 5. Its last half unit stands for all of a range that goes further.
    prior[SLOPES > 4.5] *= max(2 * (high - 4), 1)
    averaged = p_everywhere >= 0.5
    likelier, other = (from_average, from_worst) if averaged else (from_worst, from_average)
    likelier_tails, other_tails = (average_tails, tails) if averaged else (tails, average_tails)
    mass, trusted_degree = likelier(likelier_tails, prior)
    doubt = min(p_everywhere, 1 - p_everywhere)
    if other_tails and doubt > 0.01:
        mass = (1 - doubt) * mass + doubt * other(other_tails, prior).mass
    shares = [(1 - _COVERAGE) / 2, 0.5, (1 + _COVERAGE) / 2]
    quantiles = np.interp(shares, mass.cumsum() - mass / 2, SLOPES)
    below, value, above = quantiles.clip(low, high).tolist()

    top_degree = max(likelier_tails)
    # No curve can be steeper than its degree + 1, so a slope beyond that only bounds β from below.
    ceiling = min(high, top_degree + 1)
    above = high if above > ceiling else above
    why = None
    if quantiles[1] > ceiling and quantiles[2] > ceiling + _MAX_CONCLUSIVE_WIDTH / 2:
        value = above = high
        why = "no roughness shows in this range, though a cusp too faint for these rows is possible"
    elif above - below > _MAX_CONCLUSIVE_WIDTH * max(value, 1):
        why = "the scales that stand clear of the noise are too few, or too far from a straight line"
    degree = max(trusted_degree, min(degree_for(value), top_degree))
    return ExponentFit(value, (below, above), why, degree, averaged)


def _significant(curve: Curve) -> Curve:
    return [bias for bias in curve if bias.significant]


def _tail(curve: Curve, least_side: float) -> Curve:
    """The scales from the curve's peak down, if there are enough. Above the peak the bias has saturated."""
    wide = [index for index, bias in enumerate(curve) if bias.side >= least_side]
    tail = curve[max(wide, key=lambda index: curve[index].size, default=0) :]
    return tail if len(tail) >= _LEAST_SCALES else []


def _average_tail(curve: Curve) -> Curve:
    """The tail less the widest windows, which are too few to average out where the features lie."""
    tail = _tail(_significant(curve), 0)
    return tail[min(sum(bias.side > 0.4 for bias in tail), max(len(tail) - 5, 0)) :]


def _has_narrow_peak(curve: Curve) -> bool:
    """Whether the bias falls and then doubles at a fine scale, or appears only there."""
    least = math.inf
    for bias in curve:
        if bias.side < _NARROW / 2 and bias.size > 2 * least:
            return True
        if bias.side < 2 * _NARROW:
            least = min(least, bias.size)
    return bool(curve) and curve[0].side < _NARROW / 2


def _rough_everywhere(profile: BiasProfile, degrees: list[int], dim: int) -> float:
    """The probability that roughness is everywhere, judged at the finest scales of these degrees.

    The ratio of average to worst squared bias is about side/2 for one cusp or ridge, and levels off if the
    function is rough everywhere. The threshold, a multiple of side^0.75, lies between the two.
    """
    threshold = 0.56 if dim == 1 else 0.41
    margins = []
    for degree in degrees:
        shares = [
            (average.side, (average.size / worst.size) ** 2)
            for average, worst in zip(profile.average[degree], profile.worst[degree], strict=True)
            if average.significant and worst.significant
        ]
        if len(shares) > _LEAST_SCALES and shares[-1][0] < 0.3:
            margins += [math.log(share / max(threshold * side**0.75, 0.023)) for side, share in shares[-3:]]
    return (1 + math.tanh(5 * sum(margins) / len(margins))) / 2 if margins else 0.0
