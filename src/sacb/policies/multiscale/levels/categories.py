"""Random effects of categories: for all arms, for each group of arms with like attributes, and for each arm.

Every category of a feature is a cell. The first cell holds all customers, so that a brand has a worth of its
own. A category that was never seen has the prior, and takes a spare cell with its first reward.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper
from sacb.policies.core.state import record_type
from sacb.policies.multiscale import constants
from sacb.policies.multiscale.levels import cells
from sacb.policies.multiscale.levels.cells import FIRST_COLUMN, MEAN, SHARED, VARIANCE

# The most cells of one feature and of all, and the most effects in the table.
MAX_LEVELS, _MAX_CELLS, _MAX_EFFECTS = 2**14, 2**17, 2**21
_SPARE, _MAX_TOTALS = 64, 2**18
# A feature's codes are sorted from `first` to `fitted`, and newer ones run on to `stop`, at most to `end`.
_FEATURE = record_type(feature="i8", first="i8", fitted="i8", stop="i8", end="i8")


class Categories(NamedTuple):
    features: Array
    codes: Floats  # Each cell's category.
    shares: Floats  # Each cell's share of the rows.
    table: Array  # See `cells`.


class Totals(NamedTuple):
    """What the merged rewards said of each category and arm. Merged rows are net of these effects."""

    features: Ints
    codes: Floats
    arms: Ints
    weights: Floats
    rewards: Floats  # Their mean.
    expected: Floats  # Their estimate without this feature's effect.

    @classmethod
    def none(cls) -> "Totals":
        return cls(*(np.zeros(0, kind) for kind in (np.int64, float, np.int64, float, float, float)))

    def take(self, chosen: Ints | Mask) -> "Totals":
        return Totals._make(part[chosen] for part in self)

    def added(self, *more: "Totals") -> "Totals":
        """The lightest give way if there are too many."""
        every = Totals(*map(np.concatenate, zip(self, *more, strict=True)))
        every = every.take((every.arms >= 0) & (every.weights > 0) & ~np.isnan(every.codes))
        every = every.take(np.lexsort(every[:3]))
        is_first = np.diff(np.column_stack(every[:3]), axis=0, prepend=np.nan).astype(bool).sum(axis=1) > 0
        weights = np.bincount(places := np.cumsum(is_first) - 1, every.weights).astype(float)
        means = (np.bincount(places, every.weights * part) / weights for part in every[4:])
        heaviest = np.argsort(-weights, kind="stable")[:_MAX_TOTALS]
        return Totals(*every.take(is_first)[:3], weights, *means).take(heaviest)


class Observations(NamedTuple):
    """The rows and then the totals, for the effects of one feature."""

    places: Ints
    cells: Ints  # Counted from the feature's first.


def lay_out(
    contexts: Floats, weights: Floats, totals: Totals, features: tuple[int, ...]
) -> tuple[Categories, list[Observations]]:
    """Cells for the commonest categories, with no table yet. Rows of weight 0 get no cell."""
    records, codes, observed, first = np.zeros(len(features), _FEATURE), [np.zeros(1)], [], 1
    shares = [np.zeros(1)]
    for index, feature in enumerate(features):
        values = np.append(contexts[:, feature], np.where(totals.features == feature, totals.codes, np.nan))
        places = np.flatnonzero(~np.isnan(values) & ((every := np.append(weights, totals.weights)) > 0))
        known, which = np.unique(values[places], return_inverse=True)
        most = min(len(known), MAX_LEVELS, _MAX_CELLS // len(features))
        counts = np.bincount(which, every[places])
        kept = np.sort(np.argsort(-counts, kind="stable")[:most])
        shares.append(np.append(counts[kept] / counts.sum(), np.zeros(_SPARE + 1)))
        renumbered = np.full(len(known), -1)
        renumbered[kept] = np.arange(most)
        has_cell = renumbered[which] >= 0
        observed.append(Observations(places[has_cell], renumbered[which][has_cell]))
        codes.append(np.append(known[kept], np.zeros(_SPARE + 1)))
        records[index] = feature, first, first + most, first + most, first + most + _SPARE
        first += len(codes[-1])
    table = np.zeros((0, 2, 0), np.float32)
    return Categories(records, np.concatenate(codes), np.concatenate(shares), table), observed


def most_columns(categories: Categories, groupings: int) -> int:
    return max(_MAX_EFFECTS // (len(categories.codes) * groupings), 2)


class Groupings(NamedTuple):
    columns: Ints  # For each row and grouping.
    loadings: Array  # What each effect is multiplied by: an attribute for a slope, and otherwise 1.
    slopes: int  # How many of the first groupings are slopes.
    starts: Ints  # Where each grouping's columns start, and where the last end.
    prior: float  # The centre of each one's variances.


def fit(
    entries: Array, cell: Ints, groupings: Groupings, precisions: Floats, scores: Floats, parts: Floats
) -> None:
    """Fit one feature's `entries` for each grouping in turn, given the others.

    `parts` has each grouping's MEAN and VARIANCE for each row. The `scores` are those with these means.
    """
    columns, loadings, slopes, starts, prior = groupings
    entries[:] = 0.0
    for grouping, part in enumerate(parts):
        (start, stop), column, loading = starts[grouping:][:2], columns[:, grouping], loadings[:, grouping]
        rows, shape = np.flatnonzero(column >= FIRST_COLUMN), (stop - start, len(entries))
        places, scores = (column[rows] - start) * len(entries) + cell[rows], scores + precisions * part[MEAN]
        weight, score = (
            np.bincount(places, summed[rows], math.prod(shape)).reshape(shape).astype(float)
            for summed in (precisions * loading**2, scores * loading)
        )
        score, of_shared, of_own = cells.fit(weight, score, prior, has_shared=grouping >= slopes)
        shared = np.array(
            [of_shared.likely * score.sum(axis=0), 1 / (1 / of_shared.likely + weight.sum(axis=0))]
        )
        # A column that has not been seen where the shared effect is large may not follow it there.
        doubt = constants.BASELINE_DOUBT * shared[MEAN] ** 2
        variance = 1 / (1 / of_own.plausible + weight) + doubt / (1 + weight @ doubt)[:, None]
        entries[:, MEAN, start:stop], entries[:, VARIANCE, start:stop] = (of_own.likely * score).T, variance.T
        entries[:, :, SHARED] += shared.T
        part[:, rows] = shared[:, cell[rows]] + entries[cell[rows], :, column[rows]].T
        part *= [loading, loading**2]
        scores -= precisions * part[MEAN]


@helper
def find_cells(categories: Categories, x: Floats, is_learning: bool, found: Ints) -> tuple[int, bool]:
    """Write a context's cells. Return their number, and whether a category is newer than the fit."""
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
        is_new |= cell >= record.fitted
        if is_learning and cell == record.stop:
            if cell == record.end:
                continue  # The last cell keeps the prior, for all further new categories.
            codes[cell], record.stop = code, cell + 1
        found[count], count = cell, count + 1
    return count, is_new


@helper
def learn(categories: Categories, found: Ints, column: int, step: float, precision: float) -> None:
    """The cell of all customers moves the other way, so that their mean is left to the smooth terms."""
    table = categories.table
    for cell in found:
        table[0, MEAN, column] -= categories.shares[cell] * step * table[cell, VARIANCE, column]
    cells.learn(table, found, column, step, precision)
