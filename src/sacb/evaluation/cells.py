"""Ways to cut the rows into cells: by ranges of a column, and by equal values."""

import numpy as np
import pandas as pd

from sacb.arrays import Array, Floats, Ints

_MAX_LEVELS = 30
_QUANTILE_SAMPLE = 20_000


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


def codes(values: Array) -> Ints:
    """A code from 0 up for each distinct value, in order of first appearance. Missing values share one."""
    return pd.factorize(values, use_na_sentinel=False)[0]


def joint_codes(count: int, *columns: Array) -> Ints:
    """A code for each distinct combination of the columns' values, in `count` rows."""
    joint = np.zeros(count, dtype=np.int64)
    for column in columns:
        joint = codes(joint * count + codes(column))
    return joint


def totals(cells: Ints, arms: Ints, count: int, weights: Floats | None = None) -> Floats:
    """Sums of `weights` with one row for each cell and one column for each of `count` arms."""
    sums = np.bincount(cells * count + arms, weights, (cells.max() + 1) * count)
    return sums.reshape(-1, count).astype(np.float64)
