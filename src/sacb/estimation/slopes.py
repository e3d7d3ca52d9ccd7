"""How well each exponent explains a curve of bias against scale."""

from collections.abc import Sequence

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.bias import Bias

# How far a curve may stray from a line, in natural logarithms. Each is as likely as the others beforehand.
_MISFITS = np.geomspace(0.005, 0.5, 9)
P = dict(bend=4.0, decay=0.75, sys=0.3, corr=0.5, sat=0.1, temper=1.0)


def slope_likelihood(curve: Sequence[Bias], slopes: Floats) -> Floats:
    """The likelihood of each slope of log bias on log side, up to a factor."""
    sides, sizes, errors = np.array([(bias.side, bias.size, bias.error) for bias in curve]).T
    scale, height = np.log(sides), np.log(sizes)
    apart = abs(scale[:, None] - scale)
    relative = errors / sizes
    noise = np.outer(relative, relative) * P["corr"] ** (apart / np.log(2) * 2)
    # The power law holds only in the limit: a curve may bend, most of all at its coarse end.
    bend = P["bend"] ** 2 * np.minimum.outer(sides, sides) ** (2 * P["decay"])
    covariances = noise + _MISFITS[:, None, None] ** 2 * (np.eye(len(curve)) + bend)
    columns = np.column_stack([np.ones(len(curve)), scale, height])
    products = columns.T @ np.linalg.solve(covariances, columns[None])
    level = products[:, 0, 0]
    centred = products[:, 1:, 1:] - products[:, 1:, :1] * products[:, :1, 1:] / level[:, None, None]
    precision = centred[:, 0, 0]
    best = centred[:, 0, 1] / precision
    residual = centred[:, 1, 1] - best**2 * precision
    evidence = -(residual + np.linalg.slogdet(covariances)[1] + np.log(level * precision)) / 2
    spread = np.sqrt(1 / precision + (P["sys"] * _MISFITS) ** 2 + 0.01**2)
    densities = np.exp(-(((slopes[:, None] - best) / spread) ** 2) / 2) / spread
    weights = np.exp(evidence - evidence.max())
    return densities @ (weights / weights.sum())
