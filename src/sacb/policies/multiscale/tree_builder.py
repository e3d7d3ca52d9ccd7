"""Grows one tree on some of the rows, and sends the other rows down it too."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper, inlined, kernel
from sacb.policies.core.randomness import BITS, bits
from sacb.policies.core.state import record_type
from sacb.policies.multiscale.forest import MAX_DEPTH, NODE
from sacb.policies.multiscale.history import Rows

# A node's range of the in-bag rows, its range of the out-of-bag rows, its split's gain and its variance.
_SPAN = record_type(
    start="i8", stop="i8", other_start="i8", other_stop="i8", depth="i8", gain="f8", variance="f8"
)
_SMALL_NODE = 24
# A node's variance is shrunk towards its parent's, which counts as this many rows. It is at least this
# share of the parent's, since the arm that varied there may just have no rows in the node.
_PRIOR_ROWS, _MIN_VARIANCE_RATIO = 4.0, 0.6


class Tree(NamedTuple):
    nodes: Array
    shares: Floats  # Each node's share of the rows.
    gains: Floats  # The sum of squares that each node's split explains.
    variances: Floats  # The rewards' variance within each node's parent.
    leaves: Ints  # Each row's leaf.
    in_bag: Mask  # Whether each row helped to choose the splits.


class SplitCandidates(NamedTuple):
    columns: Ints
    thresholds: Floats
    sums: Floats  # For each arm, the weights and the weighted rewards to the left of each candidate.


def grow(
    rows: Rows, in_bag: Mask, arms: int, generator: np.random.Generator, *, least: int, mass: float = 0.0
) -> Tree:
    """A node splits if it has `least` of the rows `in_bag`, and they weigh more than `mass`."""
    count, width = rows.z.shape
    order = np.concatenate([np.flatnonzero(in_bag), np.flatnonzero(~in_bag)])
    bagged = int(in_bag.sum())
    room = min(2 * bagged, 6 * bagged // least) + 3
    nodes, spans = np.zeros(room, dtype=NODE), np.zeros(room, dtype=_SPAN)
    spans[0] = 0, bagged, bagged, count, 0, 0.0, (rows.weight * rows.y**2).sum() / max(count, 1) + 1e-12
    tries = 3 + min(width, 10 + width // 3)
    scratch = SplitCandidates(
        np.tile(np.arange(width), -(-tries // width)), np.empty(tries), np.empty((arms, 2, tries + 2))
    )
    leaves, stream = np.empty(count, dtype=np.int64), generator.integers(2**63, size=1, dtype=np.uint64)
    size = _grow(rows, order, int(least), float(mass), stream, scratch, nodes, spans, leaves)
    spans = spans[:size]
    held = spans["stop"] - spans["start"] + spans["other_stop"] - spans["other_start"]
    return Tree(
        nodes[:size], np.maximum(held, 1) / max(count, 1), spans["gain"], spans["variance"], leaves, in_bag
    )


@kernel
def _grow(
    rows: Rows,
    order: Ints,
    least: int,
    mass: float,
    stream: Array,
    scratch: SplitCandidates,
    nodes: Array,
    spans: Array,
    leaves: Ints,
) -> int:
    size = 1
    for index in range(len(nodes)):
        if index == size:
            break
        node, span = nodes[index], spans[index]
        bagged, others = order[span.start : span.stop], order[span.other_start : span.other_stop]
        gain = -1.0
        if len(bagged) >= least and span.depth < MAX_DEPTH - 1 and size + 2 <= len(nodes):
            tries = _sum_candidates(rows, bagged, stream, scratch)
            node.column, node.threshold, gain = _best_split(scratch, tries, mass)
        if gain < 0.0:
            for row in bagged:
                leaves[row] = index
            for row in others:
                leaves[row] = index
            continue
        node.left, span.gain = size, gain
        left, right = spans[size], spans[size + 1]
        left.start, right.stop = span.start, span.stop
        left.stop = right.start = span.start + _partition(rows.z, node.column, node.threshold, bagged)
        left.other_start, right.other_stop = span.other_start, span.other_stop
        left.other_stop = right.other_start = span.other_start + _partition(
            rows.z, node.column, node.threshold, others
        )
        left.depth = right.depth = span.depth + 1
        left.variance = right.variance = _largest_variance(scratch, tries, span.variance)
        size += 2
    return size


@helper
def _partition(z: Floats, column: int, threshold: float, members: Ints) -> int:
    lefts = 0
    for place in range(len(members)):
        row = members[place]
        members[place] = members[np.uint32(lefts)]
        members[np.uint32(lefts)] = row
        lefts += z[np.uint32(row), np.uint32(column)] <= threshold
    return lefts


@helper
def _sum_candidates(rows: Rows, members: Ints, stream: Array, scratch: SplitCandidates) -> int:
    """Draw a few splits, and sum each arm's weights and rewards to the left of each and then in all.

    Returns the number of splits. After all those sums come the arm's rows and squared rewards.
    """
    z, arms, y, weight = rows.z, rows.arm, rows.y, rows.weight
    columns, thresholds, sums = scratch.columns, scratch.thresholds, scratch.sums
    tries = len(thresholds) if len(members) > _SMALL_NODE else min(len(thresholds), z.shape[1])
    for attempt in range(tries):
        other = attempt + _random_below(stream, len(columns) - attempt)
        columns[attempt], columns[other] = columns[other], columns[attempt]
        thresholds[attempt] = _threshold(z, columns[attempt], members, stream)
    sums[:] = 0.0
    for place in range(len(members)):
        row = np.uint32(members[place])
        tally, mass = sums[np.uint32(arms[row])], weight[row]
        value = mass * y[row]
        tally[0, tries + 1] += 1.0
        tally[1, tries + 1] += value * y[row]
        tally[0, tries] += mass
        tally[1, tries] += value
        for attempt in range(tries):
            left = 1.0 * (z[row, np.uint32(columns[attempt])] <= thresholds[attempt])
            tally[0, attempt] += left * mass
            tally[1, attempt] += left * value
    return tries


@inlined
def _largest_variance(scratch: SplitCandidates, tries: int, above: float) -> float:
    """The largest variance of any arm in a node, so that the variation of a rarely played arm counts."""
    sums, largest = scratch.sums, _MIN_VARIANCE_RATIO * above
    for arm in range(len(sums)):
        if sums[arm, 0, tries + 1] > 1.0:
            squares = max(sums[arm, 1, tries + 1] - sums[arm, 1, tries] ** 2 / sums[arm, 0, tries], 0.0)
            largest = max(
                largest, (squares + _PRIOR_ROWS * above) / (sums[arm, 0, tries + 1] - 1 + _PRIOR_ROWS)
            )
    return largest


@helper
def _best_split(scratch: SplitCandidates, tries: int, least_mass: float) -> tuple[int, float, float]:
    """The column, threshold and gain summed over arms. The gain is below 0 if no split will do."""
    columns, thresholds, sums = scratch.columns, scratch.thresholds, scratch.sums
    best, highest = 0, -1.0
    for attempt in range(tries):
        gain = lefts = rights = 0.0
        for arm in range(len(sums)):
            mass, left = sums[arm, 0, tries], sums[arm, 0, attempt]
            lefts, rights = lefts + left, rights + mass - left
            if 0.0 < left < mass:
                imbalance = sums[arm, 1, attempt] * mass - sums[arm, 1, tries] * left
                gain += imbalance * imbalance / (mass * left * (mass - left))
        if lefts > 0.0 and rights > 0.0 and lefts + rights > least_mass and gain > highest:
            best, highest = attempt, gain
    return columns[best], thresholds[best], highest


@inlined
def _threshold(z: Floats, column: int, members: Ints, stream: Array) -> float:
    """Midway between two random rows that differ, which favours the middle and may fall in a gap."""
    one = z[members[_random_below(stream, len(members))], column]
    first = _random_below(stream, len(members))
    for place in range(first, first + len(members)):
        other = z[members[place - len(members) * (place >= len(members))], column]
        if other != one:
            return (one + other) / 2
    return one


@inlined
def _random_below(stream: Array, limit: int) -> int:
    return ((bits(stream) >> (BITS - 32)) * limit) >> 32
