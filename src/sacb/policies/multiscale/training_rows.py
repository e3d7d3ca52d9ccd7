"""The rows that Multiscale refits on: with outlying rewards clipped, and merged when there are too many."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints

MAX_ROWS = 2**16
# A reward is clipped if it lies this many ranges beyond all the others but two.
_OUTLIER_RANGES = 10.0
_EXTREMES = 3


class Rows(NamedTuple):
    """Encoded contexts, arms, standardised rewards, and how many rewards each row is the mean of."""

    z: Floats
    arm: Ints
    y: Floats
    weight: Floats

    def thinned(self, most: int) -> "Rows":
        kept = np.arange(0, len(self.y), len(self.y) // most + 1)
        return Rows(self.z[kept], self.arm[kept], self.y[kept], self.weight[kept])


def extremes(known: Floats, rewards: Floats) -> Floats:
    """The few lowest and the few highest of some rewards and of the extremes of earlier ones."""
    ordered = np.sort(np.concatenate([known, rewards]))
    return np.delete(ordered, slice(_EXTREMES, max(len(ordered) - _EXTREMES, 0)))


def clipping_range(known: Floats) -> tuple[float, float]:
    """One or two outliers would dominate the fit, so they are clipped. A third widens the range."""
    low, high = known[_EXTREMES - 1 : _EXTREMES + 1] if len(known) == 2 * _EXTREMES else (0.0, 0.0)
    return (
        (low - _OUTLIER_RANGES * (high - low), high + _OUTLIER_RANGES * (high - low))
        if low < high
        else (-np.inf, np.inf)
    )


def merged(
    samples: Floats, weights: Floats, groups: Ints, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """One row for each group, with its mean reward and a member's context: codes cannot be averaged."""
    _, group = np.unique(groups, return_inverse=True)
    weighted_order = np.argsort(generator.exponential(size=len(weights)) / weights)
    kept = samples[weighted_order[np.unique(group[weighted_order], return_index=True)[1]]]
    masses = np.bincount(group, weights).astype(np.float64)
    kept[:, -1] = np.bincount(group, weights * samples[:, -1]) / masses
    order = generator.permutation(len(kept))  # Later fits thin the rows by taking every so many.
    return kept[order], masses[order]
