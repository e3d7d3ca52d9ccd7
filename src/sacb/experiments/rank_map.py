"""Features in any units, mapped onto the unit cube by rank."""

import numpy as np

from sacb.arrays import Floats


class RankMap:
    """Sends each feature to its mid-rank in a reference sample. Missing values go to 0, below all others."""

    def __init__(self, reference: Floats) -> None:
        self._knots = []
        for column in reference.T:
            missing = np.isnan(column)
            values, counts = np.unique(column[~missing], return_counts=True)
            ranks = (missing.sum() + np.cumsum(counts) - counts / 2) / len(column)
            self._knots.append((values, ranks) if len(values) else (np.zeros(1), np.zeros(1)))

    def __call__(self, x: Floats) -> Floats:
        ranks = [np.interp(column, *knots) for column, knots in zip(x.T, self._knots, strict=True)]
        return np.where(np.isnan(x), 0.0, np.column_stack(ranks))
