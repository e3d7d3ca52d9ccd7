"""The posterior density of the slope of log bias against log scale, by generalised least squares."""

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.bias import Curve

SLOPES = np.linspace(-1, 5, 601)

# A curve departs from its line by independent scatter at each scale, and by a bend at its coarse end. Their
# standard deviations, in natural logarithms, are unknown: each pair is weighted by its marginal likelihood.
_SCATTERS, _BENDS = (
    sizes.reshape(-1, 1, 1, 1)
    for sizes in np.meshgrid(np.geomspace(0.005, 0.2, 4), np.geomspace(0.015, 0.5, 3))
)
# A bend is a term linear in the side plus a random walk. This is the ratio of their standard deviations.
_LINEAR_BEND_RATIO = 2.5
# A trend or an edge may dominate the coarsest scales. So each of these points is tried as a knee, above which
# the curve is not held to the line. A knee must leave some points below it.
_KNEES, _POINTS_BELOW_KNEE = np.array([0, 2, 4, 6]), 3
# Windows half an octave apart share their rows, and so their errors.
_CORRELATION_PER_OCTAVE = 0.25
# A bias at the noise floor is significant only if noise has inflated it. These are the mean and the standard
# deviation of that inflation, in logarithms.
_INFLATION_AT_FLOOR, _ERROR_AT_FLOOR = 0.1, 0.25
# A window whose rows are unevenly spread acts as a narrower one, and understates the bias. These are the mean
# and the standard deviation of that loss for a unit of unevenness, and its correlation between scales.
_LOSS_IF_UNEVEN, _ERROR_IF_UNEVEN, _UNEVEN_CORRELATION_PER_OCTAVE = 0.7, 0.8, 0.7


def slope_density(curve: Curve, systematic: float) -> Floats:
    """The density at each of `SLOPES`. `systematic` is the standard deviation of a systematic error."""
    sides, sizes, errors, floors, _, unevenness = np.array(curve).T
    scale = np.log(sides)
    octaves = abs(scale[:, None] - scale) / np.log(2)
    near_floor = np.minimum(floors / sizes, 2) ** 2
    from_noise = np.hypot(errors / sizes, _ERROR_AT_FLOOR * near_floor)
    from_design = _ERROR_IF_UNEVEN * unevenness
    knees = _KNEES[: max((len(curve) - _POINTS_BELOW_KNEE + 1) // 2, 1)]
    above_knee = scale - scale[knees, None]
    past_knee, relative_side = np.maximum(above_knee, 0), np.exp(np.minimum(above_knee, 0))
    covariances = (
        np.outer(from_noise, from_noise) * _CORRELATION_PER_OCTAVE**octaves
        + np.outer(from_design, from_design) * _UNEVEN_CORRELATION_PER_OCTAVE**octaves
        + _drift(past_knee, past_knee / 4)
        + _BENDS**2 * _drift(_LINEAR_BEND_RATIO * relative_side, relative_side**2)
        + _SCATTERS**2 * np.eye(len(curve))
    )
    heights = np.log(sizes) - _INFLATION_AT_FLOOR * near_floor + _LOSS_IF_UNEVEN * unevenness
    best, variance, evidence = _fit_lines(scale, heights, covariances.reshape(-1, len(curve), len(curve)))
    deviation = np.sqrt(variance + (0.2 * _SCATTERS.repeat(len(knees))) ** 2 + systematic**2)
    weights = np.exp(evidence - evidence.max())
    # The cap keeps the exponential from underflowing, which is slow.
    squares = np.minimum(((SLOPES[:, None] - best) / deviation) ** 2, 100)
    return np.exp(-squares / 2) @ (weights / weights.sum() / (deviation * np.sqrt(2 * np.pi)))


def _drift(shape: Floats, walk: Floats) -> Floats:
    """For each row: the covariance of a random multiple of `shape`, plus a random walk of variance `walk`."""
    return shape[:, :, None] * shape[:, None] + np.minimum(walk[:, :, None], walk[:, None])


def _fit_lines(x: Floats, y: Floats, covariances: Floats) -> tuple[Floats, Floats, Floats]:
    """For each covariance: the generalised least-squares slope, its variance, and the log evidence."""
    columns = np.column_stack([np.ones(len(x)), x - x.mean(), y - y.mean()])
    products = columns.T @ np.linalg.solve(covariances, columns[None])
    total = products[:, 0, 0]
    centred = products[:, 1:, 1:] - products[:, 1:, :1] * products[:, :1, 1:] / total[:, None, None]
    precision = centred[:, 0, 0]
    slope = centred[:, 0, 1] / precision
    residual = centred[:, 1, 1] - slope**2 * precision
    evidence = -(residual + np.linalg.slogdet(covariances)[1] + np.log(total * precision)) / 2
    return slope, 1 / precision, evidence
