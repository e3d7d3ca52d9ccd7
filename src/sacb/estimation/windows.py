"""How much each degree improves a polynomial fit, in overlapping windows of one size.

Rows are pooled into tiles, and a window is a block of tiles, so the cost of a window does not grow with
its rows.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import kernel
from sacb.estimation.lattice import cell_of
from sacb.estimation.noise import Noise
from sacb.estimation.polynomials import add_sample, factorise, fill_terms

# The columns of `sums`, which has a row for each tile. The position takes one for each axis.
_ROWS, _VALUE, _NOISE, _NOISE_AROUND, _POSITION = range(5)
# Windows start at every tile while there are at most this many tiles, and then at every second one.
_DENSE_TILES = 200


class Windows(NamedTuple):
    """One entry for each window whose rows determine the whole polynomial."""

    rows: Floats
    unevenness: Floats  # The squared coefficient of variation of the rows' density. Noise can put it below 0.
    noise: Floats  # The mean of the rows' noise variances.
    noise_around: Floats  # The same for the rows' surroundings, which varies less in a small window.
    residual: Floats  # The sum of squares that the whole polynomial leaves among the tiles' means.
    freedom: Floats  # The residual's degrees of freedom.
    expected: Floats  # The residual that the noise of these tiles would leave.
    gains: Floats  # (windows, monomials): the sum of squares that each monomial adds to the earlier ones.
    overlap: float  # How many windows share a point.


def fit_windows(x: Floats, y: Floats, noise: Noise, table: Ints, tiles: int, span: int) -> Windows:
    """Fit windows of `span` tiles an axis, out of `tiles`. They reach both edges and never cross one."""
    dim, monomials = x.shape[1], len(table)
    sums = np.zeros((tiles**dim, _POSITION + dim))
    _pool(x, y, noise.variance, noise.regional_variance, tiles, sums)
    stride = 1 if tiles**dim <= _DENSE_TILES else 2
    starts = np.append(np.arange(0, tiles - span, stride), tiles - span)
    corners, members = _block(starts, tiles, dim), _block(np.arange(span), tiles, dim)
    single_columns = Windows._fields.index("gains")
    fits = np.zeros((len(corners), single_columns + monomials))

    def first(count: int) -> Windows:
        columns, gains = fits[:count, :single_columns].T, fits[:count, single_columns:]
        return Windows._make([*columns, gains, (span / stride) ** dim])

    terms, (window, factor) = np.empty(monomials + 1), np.empty((2, monomials + 1, monomials + 1))
    return first(_fit(sums, corners, members, span / tiles, table, terms, window, factor, first(len(fits))))


def _block(positions: Ints, tiles: int, dim: int) -> Ints:
    """The numbers of the tiles that have one of these positions on every axis."""
    numbers = positions
    for _ in range(dim - 1):
        numbers = (numbers[:, None] * tiles + positions).ravel()
    return numbers


@kernel
def _pool(x: Floats, y: Floats, noise: Floats, noise_around: Floats, tiles: int, sums: Floats) -> None:
    """Write each tile's count, mean value, mean position, and total noise."""
    for row in range(len(x)):
        tile = cell_of(x[row], tiles)
        sums[tile, _ROWS] += 1.0
        sums[tile, _VALUE] += y[row]
        sums[tile, _NOISE] += noise[row]
        sums[tile, _NOISE_AROUND] += noise_around[row]
        for axis in range(x.shape[1]):
            sums[tile, _POSITION + axis] += x[row, axis]
    for tile in range(len(sums)):
        share = 1.0 / max(sums[tile, _ROWS], 1.0)
        sums[tile, _VALUE] *= share
        for axis in range(x.shape[1]):
            sums[tile, _POSITION + axis] *= share


@kernel
def _fit(
    sums: Floats,
    corners: Ints,
    members: Ints,
    side: float,
    table: Ints,
    terms: Floats,
    window: Floats,
    factor: Floats,
    fits: Windows,
) -> int:
    """Write to `fits` the windows that determine a polynomial, and return their number."""
    last, kept = len(table), 0
    for corner in corners:
        window[:] = 0.0
        noise, around, by_tile, pairs, filled, anchor = 0.0, 0.0, 0.0, 0.0, 0, -1
        for member in members:
            tile = corner + member
            if sums[tile, _ROWS] > 0.0:
                anchor = tile if anchor < 0 else anchor
                value = sums[tile, _VALUE] - sums[anchor, _VALUE]
                fill_terms(table, sums[tile, _POSITION:], sums[anchor, _POSITION:], side, value, terms)
                add_sample(window, terms, sums[tile, _ROWS])
                noise += sums[tile, _NOISE]
                around += sums[tile, _NOISE_AROUND]
                by_tile += sums[tile, _NOISE] / sums[tile, _ROWS]
                pairs += sums[tile, _ROWS] * (sums[tile, _ROWS] - 1)
                filled += 1
        rows = window[0, 0]
        if rows >= last + 3 and filled > last and factorise(window, factor) == last:
            fits.rows[kept] = rows
            fits.unevenness[kept] = len(members) * pairs / (rows * (rows - 1)) - 1
            fits.noise[kept] = noise / rows
            fits.noise_around[kept] = around / rows
            fits.residual[kept] = factor[last, last] ** 2
            fits.freedom[kept] = filled - last
            fits.expected[kept] = (filled - last) * by_tile / filled
            for monomial in range(last):
                fits.gains[kept, monomial] = factor[last, monomial] ** 2
            kept += 1
    return kept
