"""Grows one tree on some of the rows, and sends the other rows down it too."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper, inlined, kernel
from sacb.policies.core.randomness import BITS, bits
from sacb.policies.core.state import record_type

# `left` is 0 in a leaf. A node's two children are neighbours, and come after it.
# `odds` are its rows over its sibling's, and negative if it is the right child.
NODE = record_type(column="u4", left="u4", threshold="f4", odds="f4")
MAX_DEPTH = 32
# A node's range of the in-bag rows, its range of the out-of-bag rows, and its split's gain.
_SPAN = record_type(start="i8", stop="i8", other_start="i8", other_stop="i8", depth="i8", gain="f8")


class Rows(NamedTuple):
    """Encoded contexts, and each row's arm, precision and score. A residual is a score over a precision."""

    z: Array
    arms: Ints
    precisions: Floats
    scores: Floats


class Tree(NamedTuple):
    nodes: Array
    shares: Floats  # Each node's share of the rows.
    gains: Floats  # The sum of squares that each node's split explains.
    leaves: Ints  # Each row's leaf.
    order: Ints  # The rows in the bag from the leftmost leaf to the rightmost, and then the others.


def grow(rows: Rows, in_bag: Mask, arms: int, generator: np.random.Generator, least: int) -> Tree:
    """A node with `least` of the rows `in_bag` takes the best of a few random splits."""
    count, width = rows.z.shape
    order = np.concatenate([np.flatnonzero(in_bag), np.flatnonzero(~in_bag)])
    bagged = int(in_bag.sum())
    room = min(2 * bagged, 6 * bagged // least) + 3
    nodes, spans = np.zeros(room, dtype=NODE), np.zeros(room, dtype=_SPAN)
    spans[0] = 0, bagged, bagged, count, 0, 0.0
    tries = 3 + min(width, 10 + width // 3)
    columns = np.tile(np.arange(width), -(-tries // width))
    scratch = columns, np.empty(tries, np.float32), np.empty((arms, 2, tries + 1))
    leaves, stream = np.empty(count, dtype=np.int64), generator.integers(2**63, size=1, dtype=np.uint64)
    size = _grow(rows, order, int(least), stream, *scratch, nodes, spans, leaves)
    spans = spans[:size]
    held = spans["stop"] - spans["start"] + spans["other_stop"] - spans["other_start"]
    return Tree(nodes[:size], np.maximum(held, 1) / max(count, 1), spans["gain"], leaves, order)


@inlined
def child(nodes: Array, index: int, z: Array) -> int:
    node = nodes[index]
    return np.int64(node.left) + (z[node.column] > node.threshold)


@kernel
def _grow(
    rows: Rows,
    order: Ints,
    least: int,
    stream: Array,
    columns: Ints,
    thresholds: Array,
    sums: Floats,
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
        best, gain = 0, -1.0
        if len(bagged) >= least and span.depth < MAX_DEPTH and size + 2 <= len(nodes):
            best, gain = _best_split(rows, bagged, stream, columns, thresholds, sums)
        if gain < 0.0:
            for row in bagged:
                leaves[row] = index
            for row in others:
                leaves[row] = index
            continue
        node.column, node.threshold, node.left, span.gain = columns[best], thresholds[best], size, gain
        left, right = spans[size], spans[size + 1]
        left.start, right.stop = span.start, span.stop
        left.stop = right.start = span.start + _partition(rows.z, node.column, node.threshold, bagged)
        left.other_start, right.other_stop = span.other_start, span.other_stop
        lefts = _partition(rows.z, node.column, node.threshold, others)
        left.other_stop = right.other_start = span.other_start + lefts
        left.depth = right.depth = span.depth + 1
        size += 2
    return size


@helper
def _partition(z: Array, column: int, threshold: float, members: Ints) -> int:
    """Lomuto's partition with no branch. Unsigned indices spare Numba's check for negative ones."""
    lefts = 0
    for place in range(len(members)):
        row = members[place]
        members[place] = members[np.uint32(lefts)]
        members[np.uint32(lefts)] = row
        lefts += z[np.uint32(row), np.uint32(column)] <= threshold
    return lefts


@helper
def _best_split(
    rows: Rows, members: Ints, stream: Array, columns: Ints, thresholds: Array, sums: Floats
) -> tuple[int, float]:
    """Draw a few splits. Return the best and its gain summed over arms, which is below 0 if none will do.

    `sums` gets each arm's precision and score to the left of each split, and last in the whole node.
    """
    z, tries = rows.z, len(thresholds)
    for attempt in range(tries):
        other = attempt + _random_below(stream, len(columns) - attempt)
        columns[attempt], columns[other] = columns[other], columns[attempt]
        thresholds[attempt] = _threshold(z, columns[attempt], members, stream)
    for arm in range(len(sums)):
        for attempt in range(tries + 1):
            sums[arm, 0, attempt] = sums[arm, 1, attempt] = 0.0
    for place in range(len(members)):
        row = np.uint32(members[place])
        tally, precision, score = sums[np.uint32(rows.arms[row])], rows.precisions[row], rows.scores[row]
        tally[0, tries] += precision
        tally[1, tries] += score
        for attempt in range(tries):
            is_left = 1.0 * (z[row, np.uint32(columns[attempt])] <= thresholds[attempt])
            tally[0, attempt] += is_left * precision
            tally[1, attempt] += is_left * score
    best, highest = 0, -1.0
    for attempt in range(tries):
        gain = lefts = rights = 0.0
        for arm in range(len(sums)):
            whole, left = sums[arm, 0, tries], sums[arm, 0, attempt]
            lefts, rights = lefts + left, rights + whole - left
            if 0.0 < left < whole * (1 - 1e-9):
                imbalance = sums[arm, 1, attempt] * whole - sums[arm, 1, tries] * left
                gain += imbalance * imbalance / (whole * left * (whole - left))
        if lefts > 0.0 and rights > 1e-9 * lefts and gain > highest:
            best, highest = attempt, gain
    return best, highest


@inlined
def _threshold(z: Array, column: int, members: Ints, stream: Array) -> float:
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
