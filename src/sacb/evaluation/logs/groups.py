"""Groups of rows, by ranges of a column or by equal values, and sums within them."""

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from sacb.arrays import Array, Floats, Ints

# Groups' means are taken to differ if the p-value of `anova` is below this.
SIGNIFICANT = 0.001
_MAX_LEVELS = 30
_QUANTILE_SAMPLE = 20_000


def bins(values: Floats, count: int, is_category: bool = False) -> Ints:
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


def groups_of(values: Array) -> Ints:
    """A code for each value. A row whose value is missing is a group by itself."""
    found = pd.factorize(values)[0]
    return codes(np.where(found < 0, -1 - np.arange(len(found)), found)) if (found < 0).any() else found


def first_rows(groups: Ints) -> Ints:
    """The first row of each group, whose codes must leave no gap."""
    firsts = np.full(groups.max() + 1, len(groups))
    np.minimum.at(firsts, groups, np.arange(len(groups)))
    return firsts


def earlier_sums(groups: Ints, values: Array) -> Array:
    """For each row of `values` (n, C), the sum of the earlier rows of its group."""
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")
    ordered = values.take(order, axis=0)
    sums = np.cumsum(ordered, axis=0) - ordered
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sums -= sums[starts].repeat(np.diff(starts, append=len(groups)), axis=0)
    ordered[order] = sums
    return ordered


def are_distinct(lines: Ints) -> bool:
    return bool(lines.max() + 1 == len(lines))


def joint_codes(count: int, *columns: Array) -> Ints:
    """A code for each distinct combination of the columns' values, in `count` rows."""
    joint = np.zeros(count, dtype=np.int64)
    for column in columns:
        joint = codes(joint * count + codes(column))
    return joint


def anova(groups: Ints, values: Floats) -> tuple[float, float]:
    """The F statistic of one-way analysis of variance, and its p-value."""
    sizes = np.bincount(groups)
    means, df = np.bincount(groups, values) / sizes, (len(sizes) - 1, len(values) - len(sizes))
    between = sizes @ (means - values.mean()) ** 2
    if min(df) < 1 or between <= 1e-12 * (values @ values):
        return 0.0, 1.0
    ratio = between / df[0] / max(((values - means[groups]) ** 2).sum() / df[1], 1e-12 * between)
    return float(ratio), float(fdtrc(*df, ratio))


def group_means(groups: Ints, values: Floats) -> Floats:
    """For each row, the mean of its group."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]


def totals(cells: Ints, arms: Ints, count: int, weights: Floats | None = None) -> Floats:
    """Sums of `weights` with one row for each cell and one column for each of `count` arms."""
    sums = np.bincount(cells * count + arms, weights, (cells.max() + 1) * count)
    return sums.reshape(-1, count).astype(np.float64)
