"""The noise at each row, from differences between neighbours."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats

_STRETCHES = 8
_REGION_ROWS = 100


class Noise(NamedTuple):
    # (n, 2): each row's own rough variance, of use only in means, and the mean of those around it.
    variances: Floats
    spike: float  # The square of the outliers that occur everywhere, beyond those of Gaussian noise.


def measure_noise(x: Floats, y: Floats) -> Noise:
    """The noise in a sample of at least nine rows on the unit cube."""
    rows, dim = x.shape
    # Rows with one x may come sorted by value, which would hide their noise.
    shuffled = np.random.default_rng(0).permutation(rows)
    order = shuffled[np.argsort(_path(x, max(round(rows ** (1 / dim) / 1.5), 1))[shuffled])]
    steps = np.diff(y[order]) ** 2 / 2
    own = (np.append(steps[0], steps) + np.append(steps, steps[-1])) / 2
    starts = np.arange(max(rows // _REGION_ROWS, 1)) * _REGION_ROWS
    lengths = np.diff(starts, append=rows)
    variances = np.empty((rows, 2))
    variances[order, 0] = own
    variances[order, 1] = np.repeat(np.add.reduceat(own, starts) / lengths, lengths)
    # Rare rewards and heavy tails give large steps in most stretches, and a narrow bump in only one.
    largest = float(np.median([stretch.max() for stretch in np.array_split(steps, _STRETCHES)]))
    return Noise(variances, 2 * max(largest - 16 * float(steps.mean()), 0.0))


def _path(x: Floats, lanes: int) -> Floats:
    """Each row's position on a path that snakes through the cube, so that neighbours on it are close."""
    position = x[:, 0]
    for axis in range(1, x.shape[1]):
        lane = np.minimum(np.floor(x[:, axis] * lanes), lanes - 1)
        position = (lane + np.where(lane % 2, 1 - position, position)) / lanes
    return position
