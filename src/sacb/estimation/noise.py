"""The noise at each row, from differences between neighbours."""

import numpy as np

from sacb.arrays import Floats


def noise_variances(x: Floats, y: Floats) -> Floats:
    """A rough variance for each row of the unit cube. Only means over many rows are of use."""
    rows, dim = x.shape
    if rows < 3:
        return np.zeros(rows)
    # Rows with one x may come sorted by value, which would hide their noise.
    shuffled = np.random.default_rng(0).permutation(rows)
    order = shuffled[np.argsort(_path(x, max(round(rows ** (1 / dim) / 1.5), 1))[shuffled])]
    steps = np.diff(y[order]) ** 2 / 2
    variances = np.empty(rows)
    variances[order] = (np.append(steps[0], steps) + np.append(steps, steps[-1])) / 2
    return variances


def _path(x: Floats, lanes: int) -> Floats:
    """Each row's position on a path that snakes through the cube, so that neighbours on it are close."""
    position = x[:, 0]
    for axis in range(1, x.shape[1]):
        lane = np.minimum(np.floor(x[:, axis] * lanes), lanes - 1)
        position = (lane + np.where(lane % 2, 1 - position, position)) / lanes
    return position
