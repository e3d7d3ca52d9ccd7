"""Radial basis functions ("bumps") centred on the data, in levels that each have more and narrower ones."""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import inlined, kernel

SIZES = (4, 12, 24, 44)
# A bump's width, in units of the distance between neighbouring centres.
_WIDTH = 0.95
CANDIDATES = 512


class Basis(NamedTuple):
    stretch: Floats  # Each column is multiplied by this before distances are taken.
    centres: Floats  # A row for each column, and a column for each bump.
    sharpness: Floats  # 1 / (2 width²), for each bump.


def fit(z: Floats, stretch: Floats) -> Basis:
    points = z * stretch
    centres, sharpness = [np.zeros((0, len(stretch)))], [np.zeros(0)]
    for size in SIZES:
        level, sharp = place(points, size)
        if not len(level):
            break
        centres.append(level)
        sharpness.append(np.full(size, sharp))
    return Basis(stretch, np.concatenate(centres).T.copy(), np.concatenate(sharpness))


def place(points: Floats, size: int, refinements: int = 0) -> tuple[Floats, float]:
    """The centres of one level and their sharpness. There are none if too few points differ."""
    centres, owners = np.zeros((size, points.shape[1])), np.zeros(len(points), dtype=np.int64)
    if len(points) < 2 * size:
        return centres[:0], 0.0
    gap = _cluster(points, centres, np.empty(len(points)), owners, refinements)
    return (centres[:0], 0.0) if gap < 1e-9 else (centres, 1 / (2 * _WIDTH**2 * gap))


def with_terms(basis: Basis, kept: Ints) -> Basis:
    """The basis with only the bumps among these terms."""
    first = (levels(basis) < 2).sum()
    bumps = kept[kept >= first] - first
    return Basis(basis.stretch, basis.centres.take(bumps, axis=1), basis.sharpness[bumps])


def levels(basis: Basis) -> Ints:
    """Each term's level: 0 for the constant, 1 for the columns, and then the bumps' from the widest."""
    columns, count = basis.centres.shape
    columns |= 3  # Padded so that, with the constant, they are a multiple of four.
    return np.repeat(np.arange(2 + len(SIZES)), [1, columns, *SIZES])[: 1 + columns + count]


@inlined
def _distance(one: Floats, other: Floats) -> float:
    total = 0.0
    for column in range(len(one)):
        total += (one[column] - other[column]) ** 2
    return total


@kernel
def _cluster(points: Floats, centres: Floats, distances: Floats, owners: Ints, refinements: int) -> float:
    """Take farthest points as centres, and move each to the mean of the points nearest to it, once and then
    `refinements` more times, which draws them to where the points are dense.

    Returns the mean squared distance between neighbouring centres, or 0 if the points are too few.
    """
    distances[:] = math.inf
    farthest, longest = 0, 0.0
    for centre in range(len(centres)):
        chosen, longest = points[farthest], -1.0
        for point in range(len(points)):
            distance = _distance(points[point], chosen)
            if distance < distances[point]:
                distances[point], owners[point] = distance, centre
            if distances[point] > longest:
                farthest, longest = point, distances[point]
    if longest == 0.0:
        return 0.0
    members = distances
    for refinement in range(refinements + 1):
        members[:] = 0.0
        for point in range(len(points) if refinement else 0):
            nearest = math.inf
            for centre in range(len(centres)):
                distance = _distance(points[point], centres[centre])
                if distance < nearest:
                    nearest, owners[point] = distance, centre
        for point in range(len(points)):
            owner = owners[point]
            members[owner] += 1.0
            for column in range(points.shape[1]):
                centres[owner, column] += (points[point, column] - centres[owner, column]) / members[owner]
    total = 0.0
    for centre in range(len(centres)):
        nearest = math.inf
        for other in range(len(centres)):
            if other != centre:
                nearest = min(nearest, _distance(centres[centre], centres[other]))
        total += nearest
    return total / len(centres)
