"""The smoothness of a function, from noisy values of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.estimation.bias import MAX_JOINT_DIM, BiasProfile, measure_bias, roughest
from sacb.estimation.estimate import SmoothnessEstimate
from sacb.estimation.exponent import find_exponent
from sacb.estimation.polynomials import degree_for
from sacb.estimation.samples import checked_sample

__all__ = ["SmoothnessEstimate", "estimate_jointly", "estimate_smoothness"]

_LEAST_ROWS = 50
_LEAST_DISTINCT = 48


def estimate_smoothness(x: Any, y: Any, smoothness: tuple[float, float] = (0.1, 1.0)) -> SmoothnessEstimate:
    """Estimate the Hölder exponent β of the mean of `y` as a function of `x`.

    Args:
        x: Features of shape (n,) or (n, d), in any units. Each is rescaled linearly by its range.
        y: Values of shape (n,), in any units.
        smoothness: The range in which to look for β.
    """
    bounds = arguments.smoothness_range(smoothness)
    x, y = checked_sample(x, y)
    if len(x):
        extent = np.ptp(x, axis=0)
        x = (x - x.min(axis=0)) / np.where(extent > 0, extent, 1.0)
    return estimate_jointly([(x, y)], bounds)


def estimate_jointly(
    samples: Sequence[tuple[Floats, Floats]], smoothness: tuple[float, float]
) -> SmoothnessEstimate:
    """One estimate for the roughest of several functions, from finite samples (x, y) on the unit cube.

    The noise is that of the noisiest.
    """
    low, high = map(float, smoothness)
    # Dividing by the range first keeps the squares of tiny values from vanishing.
    unit = max((float(np.ptp(y)) for _, y in samples if len(y)), default=0.0) or 1.0
    scaled = [(x.reshape(len(y), -1), (y - y[0]) / unit) for x, y in samples if len(y)]
    usable = [(x, y) for x, y in scaled if len(y) >= _LEAST_ROWS]
    axes = [
        axis
        for axis in range(usable[0][0].shape[1] if usable else 0)
        if _has_distinct_values(usable, axis, 2)
    ]
    if not axes:
        why = "no feature varies" if usable else f"there are fewer than {_LEAST_ROWS} rows"
        noise = unit * max((float(y.std()) for _, y in scaled), default=0.0)
        return SmoothnessEstimate(high, (low, high), 0.0, noise, False, why)

    not_joint = _why_not_jointly(usable, axes)
    # Averaging over the other features can only overstate β, but no better estimate is available.
    axis_groups = [[axis] for axis in axes] if not_joint else [axes]
    profiles = [
        [measure_bias(np.ascontiguousarray(x[:, group]), y) for group in axis_groups] for x, y in usable
    ]
    variance = max(min(profile.variance for profile in sample) for sample in profiles)
    profile = roughest([profile for sample in profiles for profile in sample])
    exponent = find_exponent(profile, len(axis_groups[0]), low, high)
    reason = not_joint or exponent.reason
    curve = (profile.average if exponent.averaged else profile.worst)[exponent.degree]
    return SmoothnessEstimate(
        smoothness=exponent.value,
        interval=(low, high) if not_joint else exponent.interval,
        lipschitz=unit * _lipschitz(profile, exponent.value),
        noise=unit * math.sqrt(variance) if any(y.any() for _, y in usable) else 0.0,
        conclusive=reason is None,
        reason=reason,
        degree=exponent.degree,
        averaged=exponent.averaged,
        scales=tuple(bias.side for bias in curve),
        bias=tuple(unit * bias.size for bias in curve),
        floor=tuple(unit * bias.floor for bias in curve),
        clear=tuple(bias.significant for bias in curve),
    )


def _why_not_jointly(samples: Sequence[tuple[Floats, Floats]], axes: list[int]) -> str | None:
    """Why these features cannot be analysed jointly, if they cannot."""
    if len(axes) > MAX_JOINT_DIM:
        return (
            f"{len(axes)} features are too many for windows to shrink (the limit is {MAX_JOINT_DIM}), "
            "so each was looked at alone"
        )
    if not all(_has_distinct_values(samples, axis, _LEAST_DISTINCT) for axis in axes):
        return f"a feature has fewer than {_LEAST_DISTINCT} distinct values, too few to show fine scales"
    return None


def _has_distinct_values(samples: Sequence[tuple[Floats, Floats]], axis: int, count: int) -> bool:
    """Whether a feature has this many distinct values in some sample. The first rows usually settle it."""
    return any(len(np.unique(x[:rows, axis])) >= count for rows in (100, None) for x, _ in samples)


def _lipschitz(profile: BiasProfile, exponent: float) -> float:
    degree = min(degree_for(exponent), len(profile.worst) - 1)
    # L is the bias times the ratio of range to root mean square: that of x^β for degree 0, and between a
    # parabola's and a cusp's above. β is floored at 0.3, below which an unresolved spike sets the ratio.
    shape = max(exponent, 0.3)
    ratio = (1 + shape) * math.sqrt(1 + 2 * shape) / shape if exponent <= 1 else 4.0
    worst = [bias for bias in profile.worst[degree] if bias.significant]
    average = [bias for bias in profile.average[degree] if bias.significant]
    sizes = (max(bias.size - bias.error, 0) / bias.side**exponent for bias in worst + average)
    return ratio * max(sizes, default=0.0)
