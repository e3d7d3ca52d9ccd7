"""The posterior density of the slope of log bias against log scale, by generalised least squares."""

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.bias import Curve

# A curve departs from its line by independent scatter at each scale, and by a bend at its coarse end. Their
# standard deviations, in natural logarithms, are unknown: each pair is weighted by its marginal likelihood.
_SCATTERS, _BENDS = (
    sizes.reshape(-1, 1, 1) for sizes in np.meshgrid(np.geomspace(0.004, 0.25, 5), np.geomspace(0.02, 5, 6))
)
# A bend is a term linear in the side plus a random walk. This is the ratio of their standard deviations.
_LINEAR_BEND_RATIO = 2.5
# Windows half an octave apart share their rows, and so their errors.
_CORRELATION_PER_OCTAVE = 0.25
# The relative error at the noise floor, where a bias is significant only if noise has inflated it.
_ERROR_AT_FLOOR = 0.25


def slope_density(curve: Curve, slopes: Floats, systematic: float | Floats) -> Floats:
    """The density at each of `slopes`. `systematic` is the standard deviation of a systematic error."""
    sides, sizes, errors, floors, _ = np.array(curve).T
    scale = np.log(sides)
    relative = np.hypot(errors / sizes, _ERROR_AT_FLOOR * np.minimum(floors / sizes, 2) ** 2)
    octaves = abs(scale[:, None] - scale) / np.log(2)
    relative_side = sides / sides[0]
    covariances = (
        np.outer(relative, relative) * _CORRELATION_PER_OCTAVE**octaves
        + _SCATTERS**2 * np.eye(len(curve))
        + _BENDS**2
        * (
            np.minimum.outer(relative_side, relative_side) ** 2
            + _LINEAR_BEND_RATIO**2 * np.outer(relative_side, relative_side)
        )
    )
    best, variance, evidence = _fit_lines(scale, np.log(sizes), covariances)
    deviation = np.sqrt(variance + (0.2 * _SCATTERS.ravel()) ** 2 + np.reshape(systematic, (-1, 1)) ** 2)
    densities = np.exp(-(((slopes[:, None] - best) / deviation) ** 2) / 2) / (deviation * np.sqrt(2 * np.pi))
    weights = np.exp(evidence - evidence.max())
    return densities @ (weights / weights.sum())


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
