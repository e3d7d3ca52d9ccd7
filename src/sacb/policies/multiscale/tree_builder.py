"""Grows one tree on a random share of the rows, and sends the other rows down it too."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper, inlined, kernel
from sacb.policies.core.compiled import State
from sacb.policies.core.randomness import BITS, bits
from sacb.policies.multiscale.forest import MAX_DEPTH, NODE
from sacb.policies.multiscale.training_rows import Rows

# A node's stretch of the rows that shape the tree, its stretch of the others, and what its split found.
_SPAN = np.dtype(
    [(name, "i8") for name in ("start", "stop", "other_start", "other_stop", "depth")]
    + [("gain", "f8"), ("spread", "f8")]
)
_TRIES = 5
_SMALL_NODE = 24
_VOLATILE = 10.0
# A node's spread leans on its parent's as if that came from this many rows.
# It keeps this share at least, since an arm that varied above may just be absent below.
_PRIOR_ROWS, _LEAST_KEPT = 4.0, 0.6


class Tree(NamedTuple):
    nodes: Array
    shares: Floats  # Each node's share of the rows.
    gains: Floats  # The sum of squares that each node's split explains.
    spreads: Floats  # The rewards' variance within each node's parent.
    leaves: Ints  # Each row's leaf.
    shaping: Mask  # Whether each row helped to choose the splits.


def grow(
    rows: Rows, arms: int, generator: np.random.Generator, *, least: int, bag: float = 1.0, mass: float = 0.0
) -> Tree:
    """A node splits if it has `least` of the `bag` share of rows, and they weigh more than `mass`."""
    count, width = rows.z.shape
    shaping = np.less(generator.random((count,)), bag)
    order = np.concatenate([np.flatnonzero(shaping), np.flatnonzero(~shaping)])
    shapers = int(shaping.sum())
    room = min(2 * shapers, 6 * shapers // least) + 3
    nodes, spans = np.zeros(room, dtype=NODE), np.zeros(room, dtype=_SPAN)
    spans[0] = 0, shapers, shapers, count, 0, 0.0, (rows.weight * rows.y**2).sum() / max(count, 1) + 1e-12
    tries = _TRIES + width // 3
    scratch = np.tile(np.arange(width), -(-tries // width)), np.empty(tries), np.empty((arms, 2, tries + 2))
    leaves, stream = np.empty(count, dtype=np.int64), generator.integers(2**63, size=1, dtype=np.uint64)
    size = _grow(tuple(rows), order, least, mass, stream, scratch, nodes, spans, leaves)
    spans = spans[:size]
    held = spans["stop"] - spans["start"] + spans["other_stop"] - spans["other_start"]
    return Tree(
        nodes[:size], np.maximum(held, 1) / max(count, 1), spans["gain"], spans["spread"], leaves, shaping
    )


@kernel
def _grow(
    rows: State,
    order: Ints,
    least: int,
    mass: float,
    stream: Array,
    scratch: State,
    nodes: Array,
    spans: Array,
    leaves: Ints,
) -> int:
    size = 1
    for index in range(len(nodes)):
        if index == size:
            break
        node, span = nodes[index], spans[index]
        shapers, others = order[span.start : span.stop], order[span.other_start : span.other_stop]
        gain = -1.0
        if len(shapers) >= least and span.depth < MAX_DEPTH - 1 and size + 2 <= len(nodes):
            tries = _tally(rows, shapers, stream, scratch)
            node.column, node.threshold, gain = _best_split(scratch, tries, mass)
        if gain < 0.0:
            for row in shapers:
                leaves[row] = index
            for row in others:
                leaves[row] = index
            continue
        node.left, span.gain = size, gain
        left, right = spans[size], spans[size + 1]
        left.start, right.stop = span.start, span.stop
        left.stop = right.start = span.start + _partition(rows[0], node.column, node.threshold, shapers)
        left.other_start, right.other_stop = span.other_start, span.other_stop
        left.other_stop = right.other_start = span.other_start + _partition(
            rows[0], node.column, node.threshold, others
        )
        left.depth = right.depth = span.depth + 1
        left.spread = right.spread = _spread(scratch, tries, span.spread)
        nodes[size].volatile = nodes[size + 1].volatile = (
            node.volatile or left.spread > _VOLATILE * spans[0].spread
        )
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
def _tally(rows: State, members: Ints, stream: Array, scratch: State) -> int:
    """Draw a few splits, and sum each arm's weights and rewards to the left of each and then in all.

    Returns the number of splits. After all those sums come the arm's rows and squared rewards.
    """
    z, arms, y, weight = rows
    columns, thresholds, sums = scratch
    tries = len(thresholds) if len(members) > _SMALL_NODE else min(len(thresholds), z.shape[1])
    for attempt in range(tries):
        other = attempt + _below(stream, len(columns) - attempt)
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
def _spread(scratch: State, tries: int, above: float) -> float:
    """The largest variance of any arm: a rarely played arm that varies is a reason to look closer."""
    sums, largest = scratch[2], _LEAST_KEPT * above
    for arm in range(len(sums)):
        if sums[arm, 0, tries + 1] > 1.0:
            squares = max(sums[arm, 1, tries + 1] - sums[arm, 1, tries] ** 2 / sums[arm, 0, tries], 0.0)
            largest = max(
                largest, (squares + _PRIOR_ROWS * above) / (sums[arm, 0, tries + 1] - 1 + _PRIOR_ROWS)
            )
    return largest


@helper
def _best_split(scratch: State, tries: int, least_mass: float) -> tuple[int, float, float]:
    """The column, threshold and gain summed over arms. The gain is below 0 if no split will do."""
    columns, thresholds, sums = scratch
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
    one = z[members[_below(stream, len(members))], column]
    first = _below(stream, len(members))
    for place in range(first, first + len(members)):
        other = z[members[place - len(members) * (place >= len(members))], column]
        if other != one:
            return (one + other) / 2
    return one


@inlined
def _below(stream: Array, limit: int) -> int:
    return ((bits(stream) >> (BITS - 32)) * limit) >> 32
