"""The noise at each row, from differences between neighbours."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats

_SEGMENTS = 8
_REGION_ROWS = 100


class Noise(NamedTuple):
    variance: Floats  # Each row's difference-based estimate, which is useful only when averaged.
    regional_variance: Floats  # The mean of `variance` over about 100 rows around each.
    mean_variance: float
    outlier_square: float  # The squared size of outliers that occur everywhere, beyond Gaussian tails.


def measure_noise(x: Floats, y: Floats) -> Noise:
    """The noise in a sample of at least nine rows on the unit cube."""
    rows, dim = x.shape
    # Rows with one x may come sorted by value, which would hide their noise.
    shuffled = np.random.default_rng(0).permutation(rows)
    order = shuffled[np.argsort(_snake_position(x, max(round(rows ** (1 / dim) / 1.5), 1))[shuffled])]
    half_squares = np.diff(y[order]) ** 2 / 2
    own = (np.append(half_squares[0], half_squares) + np.append(half_squares, half_squares[-1])) / 2
    starts = np.arange(max(rows // _REGION_ROWS, 1)) * _REGION_ROWS
    lengths = np.diff(starts, append=rows)
    variance, regional = np.empty((2, rows))
    variance[order] = own
    regional[order] = np.repeat(np.add.reduceat(own, starts) / lengths, lengths)
    # Rare rewards and heavy tails give large differences in most segments, and a narrow bump in only one.
    largest = float(np.median([segment.max() for segment in np.array_split(half_squares, _SEGMENTS)]))
    mean = float(np.column_stack([variance, regional]).mean())
    return Noise(variance, regional, mean, 2 * max(largest - 16 * float(half_squares.mean()), 0.0))


def _snake_position(x: Floats, lanes: int) -> Floats:
    """Each row's position on a path that snakes through the cube, so that neighbours on it are close."""
    position = x[:, 0]
    for axis in range(1, x.shape[1]):
        lane = np.minimum(np.floor(x[:, axis] * lanes), lanes - 1)
        position = (lane + np.where(lane % 2, 1 - position, position)) / lanes
    return position
