"""Random effects of categories: for all arms, for each group of arms with like attributes, and for each arm.

Every category of a feature is a cell. The first cell holds all customers, so that a brand has a worth of its
own. A category that was never seen has the prior, and takes a spare cell with its first reward.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper
from sacb.policies.core.state import record_type
from sacb.policies.multiscale import constants
from sacb.policies.multiscale.levels import cells
from sacb.policies.multiscale.levels.cells import FIRST_COLUMN, MEAN, SHARED, VARIANCE

# The most cells of one feature and of all, and the most effects in the table.
MAX_LEVELS, _MAX_CELLS, _MAX_EFFECTS = 2**14, 2**17, 2**21
_SPARE = 64
# A feature's codes are sorted from `first` to `fitted`, and newer ones run on to `stop`, at most to `end`.
_FEATURE = record_type(feature="i8", first="i8", fitted="i8", stop="i8", end="i8")


class Categories(NamedTuple):
    features: Array
    codes: Floats  # For each cell.
    table: Array  # See `cells`.


def lay_out(contexts: Floats, weights: Floats, features: tuple[int, ...]) -> tuple[Categories, list[Ints]]:
    """Cells for the commonest categories, with no table yet. Also each row's cell in each feature, or −1."""
    records, codes, of_rows, first = np.zeros(len(features), _FEATURE), [np.zeros(1)], [], 1
    for index, feature in enumerate(features):
        known, places = np.unique(contexts[:, feature], return_inverse=True)
        mass = np.where(np.isnan(known), 0.0, np.bincount(places, weights, len(known)))
        most = min(np.count_nonzero(mass), MAX_LEVELS, _MAX_CELLS // len(features))
        kept, renumbered = np.sort(np.argsort(-mass, kind="stable")[:most]), np.full(len(known), -1)
        renumbered[kept] = np.arange(most)
        of_rows.append(renumbered[places])
        codes.append(np.append(known[kept], np.zeros(_SPARE + 1)))
        records[index] = feature, first, first + most, first + most, first + most + _SPARE
        first += len(codes[-1])
    return Categories(records, np.concatenate(codes), np.zeros((0, 2, 0), np.float32)), of_rows


def most_columns(categories: Categories, groupings: int) -> int:
    return max(_MAX_EFFECTS // (len(categories.codes) * groupings), 2)


def fit(
    categories: Categories,
    of_rows: list[Ints],
    columns: Ints,
    starts: Ints,
    precisions: Floats,
    scores: Floats,
    unit: float,
) -> tuple[Categories, Floats, Floats]:
    """Fit each feature and grouping in turn. Also returns their part of each predictor, and its variance.

    `columns` has each row's column in each grouping, whose own run from its entry of `starts` to the next.
    The last grouping is by arm.
    """
    table = np.zeros((len(categories.codes), 2, starts[-1]), np.float32)
    fitted, variances, groupings = np.zeros(len(scores)), np.zeros(len(scores)), len(starts) - 1
    # The smooth terms have each arm's constant already.
    jobs = [(0, 1, np.zeros(len(scores), np.int64), grouping) for grouping in range(groupings - 1)]
    for record, cell_of in zip(categories.features, of_rows, strict=True):
        jobs += [(record["first"], record["end"] + 1, cell_of, grouping) for grouping in range(groupings)]
    for first, end, cell_of, grouping in jobs:
        own, entries = slice(starts[grouping], starts[grouping + 1]), table[first:end]
        rows = np.flatnonzero((cell_of >= 0) & (columns[:, grouping] >= FIRST_COLUMN))
        shape, cell, column = (own.stop - own.start, end - first), cell_of[rows], columns[rows, grouping] - own.start
        weight, score = (
            np.bincount(column * shape[1] + cell, part[rows], math.prod(shape)).astype(float).reshape(shape)
            for part in (precisions, scores - precisions * fitted)
        )
        zeros = np.zeros(shape[1], np.int64)
        prior = cells.Prior(zeros, np.full(shape[1], unit * constants.CELL_VARIANCE / len(jobs)), zeros[:1])
        average, contrast = cells.fit_variances(weight, score, (prior, prior), 0.0)
        score = cells.solve(weight, score, average.likely, contrast.likely)[0]
        shared = np.array([average.likely * score.sum(axis=0), 1 / (1 / average.likely + weight.sum(axis=0))])
        entries[:, MEAN, own], entries[:, VARIANCE, own] = (contrast.likely * score).T, 1 / (1 / contrast.plausible + weight).T
        entries[:, :, SHARED] += shared.T
        fitted[rows] += shared[MEAN, cell] + entries[cell, MEAN, own.start + column]
        variances[rows] += shared[VARIANCE, cell] + entries[cell, VARIANCE, own.start + column]
    return categories._replace(table=table), fitted, variances


@helper
def find_cells(categories: Categories, x: Floats, is_learning: bool, found: Ints) -> tuple[int, bool]:
    """Write a context's cells. Return their number, and whether it has a new category."""
    codes, count, is_new = categories.codes, 1, False
    found[0] = 0
    for index in range(len(categories.features)):
        record = categories.features[index]
        code, cell, above = x[record.feature], record.first, record.fitted
        while cell < above:
            middle = (cell + above) // 2
            cell, above = (middle + 1, above) if codes[middle] < code else (cell, middle)
        if cell == record.fitted or codes[cell] != code:
            cell = record.fitted
            while cell < record.stop and codes[cell] != code:
                cell += 1
        if math.isnan(code):
            continue
        is_new |= cell == record.stop
        if is_learning and cell == record.stop:
            if cell == record.end:
                continue  # The last cell keeps the prior, for all further new categories.
            codes[cell], record.stop = code, cell + 1
        found[count], count = cell, count + 1
    return count, is_new
