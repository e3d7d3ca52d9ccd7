"""A small tree that cuts the contexts into regions, with each arm's residuals added up in each.

It does not rest on the model's smoothness. The test of change and the search for surprises both read it.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, inlined
from sacb.policies.core.state import Record
from sacb.policies.multiscale.history import with_recent
from sacb.policies.multiscale.levels import splitting
from sacb.policies.multiscale.levels.splitting import Rows

# Arms whose numbers differ by a multiple of this are tested and discounted together.
GROUPS = 64
_REGIONS, _TREE_ROWS = 24, 1000
# Residuals are cut at this many standard deviations.
_REACH = 4.0
# Residuals that are alike within runs of this many rewards count for less as evidence of a change.
_RUN_LENGTH = 32
# In standard deviations of the noise: the least lead that exploration looks for, and the misfit that calls
# for an early refit.
_CLEARLY, _SURPRISE = 0.2, 0.7
# A node with a smaller share of the rows than the first is checked less, and below the second more again.
_LARGE, _TINY = 1 / 4, 1 / 64
WEIGHT, SUM, SQUARES, FREEDOM = range(4)


class Regions(NamedTuple):
    nodes: Array
    steps: Floats  # Each node's share of a change's variance.
    totals: Floats  # WEIGHT, SUM, SQUARES and FREEDOM of the residuals, for each node and group of arms.
    dispersions: Floats  # For each node and group. See `noise`.
    within: Floats  # WEIGHT and SUM over all the leaves below each node.
    log_shares: Floats  # Of the rows in each node.
    log_worths: Floats  # What it is worth to check an arm in each node.
    design_effect: Floats  # One number: how many successive rewards say as much as one independent one.


def lay_regions(
    rows: Rows, recent: int, groups: int, generator: np.random.Generator
) -> tuple[Array, Floats, Ints]:
    """The nodes, their `steps`, and each row's leaf. `recent` rows and rare arms are oversampled."""
    if not len(rows.arms):
        return np.zeros(1, splitting.NODE), np.ones(1), rows.arms
    in_bag = generator.random(len(rows.arms)) * np.bincount(rows.arms)[rows.arms] * groups < _TREE_ROWS / 2
    in_bag[with_recent(len(in_bag), recent, _TREE_ROWS)] = True
    tree = splitting.grow(rows, in_bag, groups, generator, max(2 * in_bag.sum() // _REGIONS, 16))
    # The steps along a path add up to a variance of about 1.
    return tree.nodes, 0.3 * np.sqrt(tree.shares), tree.leaves


def regions(nodes: Array, steps: Floats, dispersions: Floats, rows: Array) -> Regions:
    effect = design_effect(rows["residual"][rows["merged"] == 0])
    sums = totals(rows, dispersions.shape)
    within = sums[:, :, :SQUARES].copy()
    for node, left in reversed(list(enumerate(nodes["left"].tolist()))):
        within[node] += within[left : left + 2 * bool(left)].sum(axis=0)
    shares = (steps / steps[0]) ** 2
    # A small node has less to gain. But one with hardly any rows, as new customers make, may soon be large.
    worths = np.minimum(shares / _LARGE, 1.0) * np.maximum(_TINY / shares, 1.0) ** 2
    log_shares, log_worths = np.log(shares), np.log(worths)
    return Regions(nodes, steps, sums, dispersions, within, log_shares, log_worths, np.array([effect]))


def clipped(residuals: Floats) -> Floats:
    return np.clip(residuals, -_REACH, _REACH)


def design_effect(residuals: Floats) -> float:
    """The variance inflation from errors that come in runs, as when one customer stays a while.

    Each run is compared only with the next, so that a lasting change of payoffs hardly counts.
    """
    runs = residuals[len(residuals) % _RUN_LENGTH :].reshape(-1, _RUN_LENGTH)
    squares = (runs**2).sum()
    return max((np.diff(runs.sum(axis=1)) ** 2).sum() / 2 / squares, 1.0) if squares else 1.0


def totals(rows: Array, shape: tuple[int, ...]) -> Floats:
    (nodes, groups, *_), weights, residuals = shape, rows["weight"], rows["residual"]
    cells = rows["region"] * groups + rows["arm"] % groups
    terms = weights, weights * residuals, weights * residuals**2, np.minimum(weights, 1.0)
    sums = np.column_stack([np.bincount(cells, term, nodes * groups) for term in terms])
    return sums.reshape(nodes, groups, 4).astype(np.float64)


@inlined
def region_of(nodes: Array, z: Array) -> int:
    index = 0
    while nodes[index].left:
        index = splitting.child(nodes, index, z)
    return index


@helper
def observe(regions: Regions, z: Array, row: Record, residual: float) -> None:
    """Count a new row, whose residual is in standard deviations of the noise."""
    row.residual, index, group = min(max(residual, -_REACH), _REACH), 0, row.arm % regions.totals.shape[1]
    add(regions.totals, row)
    while True:
        regions.within[index, group, WEIGHT] += row.weight
        regions.within[index, group, SUM] += row.weight * row.residual
        if not regions.nodes[index].left:
            return
        index = splitting.child(regions.nodes, index, z)


@helper
def surprise_log_odds(regions: Regions, z: Array, arm: int, gap: float) -> float:
    """The log odds that in some node which holds `z`, an arm pays enough to overcome the `gap` clearly.

    The gap is in standard deviations of the noise. The odds are 1 for no gap and no rewards.
    """
    index, best, group = 0, -math.inf, arm % regions.within.shape[1]
    while True:
        weight, total = regions.within[index, group, WEIGHT], regions.within[index, group, SUM]
        size = max(gap + _CLEARLY, total / (weight + 2))
        # The prior is Gaussian, but for a floor: a large untried region is worth a pull at any gap.
        log_prior = max(-(size**2), regions.log_shares[index] - 2)
        log_prior += regions.log_worths[index]
        best = max(best, log_prior + size * (total - size * weight / 2))
        if not regions.nodes[index].left:
            return best
        index = splitting.child(regions.nodes, index, z)


def surprise(regions: Regions) -> float:
    """The highest log odds that an arm pays more in some region than the model thinks."""
    weights, sums = regions.within[:, :, WEIGHT], regions.within[:, :, SUM]
    return float((_SURPRISE * (sums - _SURPRISE / 2 * weights)).max())


@inlined
def add(totals: Floats, row: Record) -> None:
    sums = totals[row.region, row.arm % totals.shape[1]]
    sums[WEIGHT] += row.weight
    sums[SUM] += row.weight * row.residual
    sums[SQUARES] += row.weight * row.residual**2
    sums[FREEDOM] += min(row.weight, 1.0)
