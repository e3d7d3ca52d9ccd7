"""How likely each slope is for a curve of log bias against log scale."""

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.bias import Curve

# A curve strays from its line by scatter between scales and by a bend at its coarse end. Their sizes, in
# natural logarithms, are unknown: each pair is tried, and weighed by how well it explains the curve.
_SCATTERS, _BENDS = (
    sizes.reshape(-1, 1, 1) for sizes in np.meshgrid(np.geomspace(0.004, 0.25, 5), np.geomspace(0.02, 5, 6))
)
# How much of a bend fades steadily with the side, against how much wanders.
_STEADINESS = 2.5
# Windows half an octave apart share their rows, and so their errors.
_CORRELATION_PER_OCTAVE = 0.25
# Near the floor, a bias is seen only when noise adds to it. This is the relative error at the floor.
_ERROR_AT_FLOOR = 0.25


def slope_density(curve: Curve, slopes: Floats, leeway: float | Floats) -> Floats:
    """The density at each of `slopes`. `leeway` is an error in the slope that no curve can reveal."""
    sides, sizes, errors, floors, _ = np.array(curve).T
    scale = np.log(sides)
    relative = np.hypot(errors / sizes, _ERROR_AT_FLOOR * np.minimum(floors / sizes, 2) ** 2)
    octaves = abs(scale[:, None] - scale) / np.log(2)
    reach = sides / sides[0]
    covariances = (
        np.outer(relative, relative) * _CORRELATION_PER_OCTAVE**octaves
        + _SCATTERS**2 * np.eye(len(curve))
        + _BENDS**2 * (np.minimum.outer(reach, reach) ** 2 + _STEADINESS**2 * np.outer(reach, reach))
    )
    best, variance, evidence = _fit_lines(scale, np.log(sizes), covariances)
    spread = np.sqrt(variance + (0.2 * _SCATTERS.ravel()) ** 2 + np.reshape(leeway, (-1, 1)) ** 2)
    densities = np.exp(-(((slopes[:, None] - best) / spread) ** 2) / 2) / (spread * np.sqrt(2 * np.pi))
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
