"""Plain parts of the context space, in which to compare what an arm got with what it was due."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.evaluation.log import Log

_COMMON_LEVELS = 30
_MOST_PAIRED = 12
_RANKED_ROWS = 20_000
# An arm is absent from a cell if it has no row there though its overall share would give it this many.
_DUE = 10


class Grid(NamedTuple):
    """Each row's cell, among those that one or two features make."""

    features: tuple[int, ...]
    cells: Ints


def bins(values: Floats, count: int, is_category: bool) -> Ints:
    """Bins of about equal size, or one for each common value. Bin 0 holds the missing values."""
    known = values[:: len(values) // _RANKED_ROWS + 1]
    levels, sizes = np.unique(known[~np.isnan(known)], return_counts=True)
    if is_category:
        edges = np.sort(levels[np.argsort(-sizes, kind="stable")[:_COMMON_LEVELS]])
        found = np.where(np.isin(values, edges), edges.searchsorted(values), len(edges))
    elif len(levels) <= count:
        found = levels[1:].searchsorted(values, "right")
    else:
        edges = levels[np.cumsum(sizes).searchsorted(np.arange(1, count) * sizes.sum() / count)]
        # A value that fills several bins, such as a spend of 0, gets a bin of its own.
        heavy = edges[1:][np.diff(edges) == 0]
        found = np.union1d(edges, np.nextafter(heavy, -np.inf)).searchsorted(values)
    return np.where(np.isnan(values), 0, found + 1)


def grids(log: Log, rows: Ints | slice) -> Iterator[Grid]:
    """Each feature in halves, quarters and tenths, and then pairs of features in quarters."""
    quarters = []
    for feature in range(len(log.features.names)):
        values, is_category = log.features.values[rows, feature], feature in log.features.categories
        quarters.append(bins(values, 4, is_category).astype(np.int8))
        yield Grid((feature,), quarters[-1].astype(np.int64))
        for count in () if is_category else (2, 10):
            yield Grid((feature,), bins(values, count, is_category))
    for one, other in combinations(range(len(quarters)), 2) if len(quarters) <= _MOST_PAIRED else ():
        yield Grid((one, other), quarters[one].astype(np.int64) * (_COMMON_LEVELS + 2) + quarters[other])


def totals(cells: Ints, arms: Ints, count: int, weights: Floats | None = None) -> Floats:
    """Sums of `weights` with one row for each cell and one column for each of `count` arms."""
    sums = np.bincount(cells * count + arms, weights, (cells.max() + 1) * count)
    return sums.reshape(-1, count).astype(np.float64)


def untried(log: Log) -> Mask:
    """For each row and arm, whether the row lies in a region from which the arm is absent."""
    absent = np.zeros((len(log), len(log.counts)), dtype=bool)
    if log.is_fixed:
        return absent
    for grid in grids(log, slice(None)):
        counts = totals(grid.cells, log.arms, len(log.counts))
        empty = (counts == 0) & (np.outer(counts.sum(axis=1), log.counts / len(log)) >= _DUE)
        if empty.any():
            absent |= empty[grid.cells]
    # The cell in which an arm's range ends has some of its rows, yet a part of it has none.
    for feature, values in enumerate(log.features.values.T):
        for arm in () if feature in log.features.categories else log.estimable:
            own = values[log.arms == arm]
            for beyond in (values < np.fmin.reduce(own), values > np.fmax.reduce(own)):
                if beyond.mean() * log.counts[arm] >= _DUE:
                    absent[beyond, arm] = True
    return absent
