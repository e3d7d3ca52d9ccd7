"""The smooth terms: a constant, the trend, slopes, additive curves, ever narrower bumps, and pairs.

Customers' features and arms' attributes each have such a basis. A bump is (1 − d²/16)⁸ at the scaled distance
d, which is close to exp(−d²/2). An additive curve is made of bumps whose distance has only one column.
A pair is the product of two columns.
Each level is centred, and scaled so that its terms' variances add up to 1.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, kernel
from sacb.policies.multiscale import constants

# The families of levels. Each further size of bumps is a further family.
CONSTANT, TREND, LINEAR, ADDITIVE, PAIRS, BUMPS = range(6)
FIRST_SLOPE = 2
_ADDITIVE_COLUMNS, _KNOTS = 12, np.array([-1.5, -0.5, 0.5, 1.5])
_PAIRED_COLUMNS, _LLOYD_STEPS = 10, 3
BUMP_SIZES = (8, 24, 64, 96)


class Basis(NamedTuple):
    order: Ints  # The columns, the most relevant first.
    pairs: Ints  # Of columns whose products are terms.
    stretches: Array  # For each column and bump: the distance adds up (stretch · value − shift)².
    shifts: Array
    offsets: Array  # Each term is lowered by its offset, and then multiplied by its gain.
    gains: Array


class Layout(NamedTuple):
    """Each term's level, and each level's family."""

    levels: Ints
    families: Ints


def place(
    z: Array, relevance: Array, weights: Floats, sizes: list[int], generator: np.random.Generator
) -> tuple[Basis, Layout]:
    """A basis for a sample of encoded rows, with more bumps near the rows that have more weight."""
    width, order = z.shape[1], np.argsort(-relevance, kind="stable")
    curved = [column for column in order[: 4 * _ADDITIVE_COLUMNS] if len(np.unique(z[:64, column])) > 2]
    curved = curved[: _ADDITIVE_COLUMNS if sizes else 0]
    stretches = [np.repeat(np.eye(width)[curved], len(_KNOTS), axis=0) / 0.8]
    shifts = [stretches[0] * np.tile(_KNOTS, len(curved))[:, None]]
    for size in sizes:
        centres, widths = _clusters(z * relevance, weights, size, generator)
        stretches.append(relevance / widths[:, None])
        shifts.append(centres / widths[:, None])
    pairs = order[np.column_stack(np.tril_indices(min(width, _PAIRED_COLUMNS) if sizes else 0, -1))]
    counts = [1] * (FIRST_SLOPE + width) + [len(_KNOTS)] * len(curved) + [len(part) for part in shifts[1:]]
    families = [CONSTANT, TREND] + [LINEAR] * width + [ADDITIVE] * len(curved)
    families += range(BUMPS, BUMPS + len(sizes))
    if len(pairs):
        counts, families = [*counts, len(pairs)], [*families, PAIRS]
    layout = Layout(np.repeat(np.arange(len(counts)), counts), np.array(families))
    stretch, shift = (np.concatenate(part).T[order].astype(np.float32, "C") for part in (stretches, shifts))
    gains = np.ones(len(layout.levels), np.float32)
    basis = Basis(order, pairs, stretch, shift, np.zeros_like(gains), gains)
    if len(z):
        terms, bumps = apply(basis, z), slice(FIRST_SLOPE + width, None)
        basis.offsets[FIRST_SLOPE:] = terms[:, FIRST_SLOPE:].mean(axis=0)
        totals = np.bincount(layout.levels, terms.var(axis=0))
        basis.gains[bumps] = (totals[layout.levels[bumps]] + 1e-3) ** -0.5
    return basis, layout


def _clusters(
    points: Floats, weights: Floats, size: int, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Weighted k-means. A cluster's width comes from its two nearest neighbours."""
    drawn = points[np.argsort(generator.exponential(size=len(points)) / weights)]
    # A random projection finds the distinct points faster than comparing whole rows does.
    distinct = np.unique(drawn @ generator.random(points.shape[1]), return_index=True)[1]
    centres = drawn[np.sort(distinct)[:size]]
    for _ in range(_LLOYD_STEPS):
        distances = _squared_distances(points, centres)
        members = (distances.argmin(axis=1) == np.arange(len(centres))[:, None]) * weights
        centres = (members @ points + 1e-9 * centres) / (members.sum(axis=1, keepdims=True) + 1e-9)
    nearest = np.sort(_squared_distances(centres, centres), axis=1)[:, :3]
    spacing = nearest.sum(axis=1) / max(nearest.shape[1] - 1, 1)
    return centres, np.sqrt(spacing / 2**0.5 + 1e-6)


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    return np.maximum((points**2).sum(axis=1)[:, None] - 2 * points @ centres.T + (centres**2).sum(axis=1), 0)


def prior_shares(layout: Layout) -> Floats:
    """Each level's share of a prior variance. A family's levels split it, and rougher families get less."""
    roughness = np.searchsorted([ADDITIVE, BUMPS], layout.families, "right")
    return constants.DECAY**roughness / np.bincount(layout.families)[layout.families]


@helper
def expand(basis: Basis, z: Array, terms: Array) -> None:
    """Write the terms of one encoded row, with a trend of 0."""
    order, bumps = basis.order, terms[FIRST_SLOPE + len(basis.order) : len(terms) - len(basis.pairs)]
    terms[CONSTANT], terms[TREND] = 1.0, 0.0
    for bump in range(len(bumps)):
        bumps[bump] = 0.0
    for place in range(len(order)):
        value, stretches, shifts = z[order[place]], basis.stretches[place], basis.shifts[place]
        terms[FIRST_SLOPE + place] = value
        for bump in range(len(bumps)):
            distance = stretches[bump] * value - shifts[bump]
            bumps[bump] += distance * distance
    for bump in range(len(bumps)):
        height = max(np.float32(1.0) - bumps[bump] * np.float32(1 / 16), np.float32(0.0))
        height *= height
        height *= height
        bumps[bump] = height * height
    for pair in range(len(basis.pairs)):
        terms[len(terms) - len(basis.pairs) + pair] = z[basis.pairs[pair, 0]] * z[basis.pairs[pair, 1]]
    for term in range(len(terms)):
        terms[term] = (terms[term] - basis.offsets[term]) * basis.gains[term]


def apply(basis: Basis, z: Array, spare: int = 0) -> Array:
    """The terms of many rows, followed by `spare` columns for the caller to fill."""
    terms = np.empty((len(z), len(basis.gains) + spare), np.float32)
    if len(z):
        _expand_rows(basis, z, terms)
    return terms


@kernel
def _expand_rows(basis: Basis, z: Array, terms: Array) -> None:
    for row in range(len(z)):
        expand(basis, z[row], terms[row][: len(basis.gains)])
