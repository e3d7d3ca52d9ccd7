"""Partitions of the rows by one or two features, for comparing an arm's observed and expected counts."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.evaluation.log import Log

_MAX_LEVELS = 30
_MAX_FEATURES_TO_PAIR = 12
_QUANTILE_SAMPLE = 20_000
# An arm is absent from a cell if it has no row there though its overall share would give it this many.
_MIN_EXPECTED_ROWS = 10


class Partition(NamedTuple):
    """Each row's cell in a partition by one or two features."""

    features: tuple[int, ...]
    cells: Ints


def bins(values: Floats, count: int, is_category: bool) -> Ints:
    """Bins of about equal size, or one for each common value. Bin 0 holds the missing values."""
    known = values[:: len(values) // _QUANTILE_SAMPLE + 1]
    levels, sizes = np.unique(known[~np.isnan(known)], return_counts=True)
    if is_category:
        edges = np.sort(levels[np.argsort(-sizes, kind="stable")[:_MAX_LEVELS]])
        found = np.where(np.isin(values, edges), edges.searchsorted(values), len(edges))
    elif len(levels) <= count:
        found = levels[1:].searchsorted(values, "right")
    else:
        edges = levels[np.cumsum(sizes).searchsorted(np.arange(1, count) * sizes.sum() / count)]
        # A value that fills several bins, such as a spend of 0, gets a bin of its own.
        heavy = edges[1:][np.diff(edges) == 0]
        found = np.union1d(edges, np.nextafter(heavy, -np.inf)).searchsorted(values)
    return np.where(np.isnan(values), 0, found + 1)


def partitions(log: Log, rows: Ints | slice) -> Iterator[Partition]:
    """Each feature in halves, quarters and tenths, and then pairs of features in quarters."""
    quarters = []
    for feature in range(len(log.features.names)):
        values, is_category = log.features.values[rows, feature], feature in log.features.categories
        quarters.append(bins(values, 4, is_category).astype(np.int8))
        yield Partition((feature,), quarters[-1].astype(np.int64))
        for count in () if is_category else (2, 10):
            yield Partition((feature,), bins(values, count, is_category))
    for one, other in combinations(range(len(quarters)), 2) if len(quarters) <= _MAX_FEATURES_TO_PAIR else ():
        yield Partition((one, other), quarters[one].astype(np.int64) * (_MAX_LEVELS + 2) + quarters[other])


def totals(cells: Ints, arms: Ints, count: int, weights: Floats | None = None) -> Floats:
    """Sums of `weights` with one row for each cell and one column for each of `count` arms."""
    sums = np.bincount(cells * count + arms, weights, (cells.max() + 1) * count)
    return sums.reshape(-1, count).astype(np.float64)


def unsupported(log: Log) -> Mask:
    """A mask (n, K) of where overlap fails: the row lies in a region from which the arm is absent."""
    absent = np.zeros((len(log), len(log.counts)), dtype=bool)
    if log.has_fixed_shares:
        return absent
    for partition in partitions(log, slice(None)):
        counts = totals(partition.cells, log.arms, len(log.counts))
        empty = (counts == 0) & (np.outer(counts.sum(axis=1), log.counts / len(log)) >= _MIN_EXPECTED_ROWS)
        if empty.any():
            absent |= empty[partition.cells]
    # An arm's range may end inside a cell, so also mark the rows beyond its lowest and highest values.
    for feature, values in enumerate(log.features.values.T):
        for arm in () if feature in log.features.categories else log.estimable:
            arm_values = values[log.arms == arm]
            for beyond in (values < np.fmin.reduce(arm_values), values > np.fmax.reduce(arm_values)):
                if beyond.mean() * log.counts[arm] >= _MIN_EXPECTED_ROWS:
                    absent[beyond, arm] = True
    return absent
