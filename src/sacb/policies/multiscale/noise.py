"""The rewards' dispersion: their variance over that which the link implies, by arm and region."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.policies.multiscale.likelihood import LOGIT

# The weights of the priors, in rows: for the overall dispersion, and for a cell's if the noise is Gaussian.
_PRIOR_ROWS, _CELL_ROWS = 2.0, 100.0


class Noise(NamedTuple):
    link: int
    y: Floats
    weights: Floats
    regions: Ints
    groups: Ints  # Of arms.
    shape: tuple[int, int]

    def dispersions(self, slopes: Floats, curvatures: Floats, freedom: float) -> Floats:
        """For each region and group, after a fit with so many degrees of `freedom`.

        A cell is shrunk towards its group, and that towards all rows. With heavy tails a cell needs more
        rows to be believed, or else the cells that hold the large rewards would count for less.
        """
        if self.link == LOGIT or not len(slopes):
            return np.ones(self.shape)
        # A mean of many rewards has only one degree of freedom.
        counts, squares = np.minimum(self.weights, 1.0), self.weights * slopes**2
        unit, count = np.average(curvatures, weights=counts), counts.sum()
        squares = squares / unit * count / max(count - freedom, count / 4)
        overall = (squares.sum() + _PRIOR_ROWS * (self.y.var() or 1.0)) / (count + _PRIOR_ROWS)
        prior_rows = _CELL_ROWS * max(np.mean((squares / overall) ** 2) / 3, 1.0)
        cells = self.regions * self.shape[1] + self.groups
        sums, counts = (
            np.bincount(cells, part, self.shape[0] * self.shape[1]).reshape(self.shape)
            for part in (squares, counts * curvatures / unit)
        )
        of_groups = (sums.sum(axis=0) + _CELL_ROWS * overall) / (counts.sum(axis=0) + _CELL_ROWS)
        # With heavy tails, a quiet arm may only have yet to pay a large reward, so it is shrunk further.
        cautious = (sums.sum(axis=0) + prior_rows * overall) / (counts.sum(axis=0) + prior_rows)
        return (sums + prior_rows * np.maximum(of_groups, cautious)) / (counts + prior_rows)
