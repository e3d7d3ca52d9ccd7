"""A k-d tree that grows as contexts come, for kernels.

A leaf is cut near the middle of its contexts, on the axis along which near neighbours differ least. So the
cells shrink with the dimension of the set that the contexts lie on, and not with the number of features, and
a curve is cut into arcs. Uniform contexts give dyadic cells, but for a few.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, inlined, kernel
from sacb.policies.core.state import record, record_type

LEVELS = 40
# A leaf keeps this many of its latest contexts, to choose its cut. It is not cut before it has them all.
_KEPT = 16
_LEAST_SPREAD = 2.0 ** (1 - LEVELS)
# A node is split at `cut` on `axis`. Its children are `lower` and `lower` + 1, and `lower` is 0 in a
# leaf. `seen` counts the contexts that it got while it was a leaf. `level` gives its size: its parent's
# contexts spanned between 2^−(level + 1) and 2^−level on their widest axis.
_NODE = record_type(cut="f8", axis="u4", lower="u4", parent="u4", level="u2", depth="u2", seen="i8")
_SIZE = record_type(nodes="i8")


class KDTree(NamedTuple):
    used: Array
    nodes: Array
    latest: Floats  # Each leaf's latest contexts.

    @classmethod
    def whole_cube(cls, dim: int, room: int) -> "KDTree":
        return cls(record(_SIZE, nodes=1), np.zeros(room, dtype=_NODE), np.zeros((room, _KEPT, dim)))

    @property
    def size(self) -> int:
        return int(self.used["nodes"][0])

    def leaves(self, points: Floats) -> Ints:
        """The leaf that holds each point."""
        leaves = np.empty(len(points), dtype=np.int64)
        _find_leaves(self, points, leaves)
        return leaves


@inlined
def find_leaf(tree: KDTree, x: Floats) -> int:
    node = np.uint32(0)
    while tree.nodes[node].lower:
        own = tree.nodes[node]
        node = np.uint32(own.lower + (x[own.axis] >= own.cut))
    return node  # type: ignore[return-value]


@inlined
def add_context(tree: KDTree, leaf: int, x: Floats) -> None:
    own = tree.nodes[leaf]
    for axis in range(len(x)):
        tree.latest[leaf, np.uint32(own.seen % _KEPT), axis] = x[axis]
    own.seen += 1


@inlined
def has_room(tree: KDTree) -> bool:
    return tree.used[0].nodes + 2 <= len(tree.nodes)


@helper
def split(tree: KDTree, leaf: int) -> bool:
    """Cut a leaf in two, unless it has too few contexts, they are all but equal, or the tree is full."""
    own, points = tree.nodes[leaf], tree.latest[leaf]
    if own.seen < _KEPT or not has_room(tree):
        return False
    spread = 0.0
    for axis in range(points.shape[1]):
        low, high = _extent(points, axis)
        spread = max(spread, high - low)
    if spread < _LEAST_SPREAD:
        return False
    own.axis = _slowest_axis(points)
    low, high = _extent(points, own.axis)
    own.cut = _coarsest_dyadic(low + (high - low) / 4, high - (high - low) / 4)
    own.lower = tree.used[0].nodes
    tree.used[0].nodes += 2
    for child in tree.nodes[own.lower : own.lower + 2]:
        child.parent, child.depth, child.level = leaf, own.depth + 1, int(-math.log2(spread))
    return True


@inlined
def _extent(points: Floats, axis: int) -> tuple[float, float]:
    low, high = math.inf, -math.inf
    for point in points:
        low, high = min(low, point[axis]), max(high, point[axis])
    return low, high


@helper
def _slowest_axis(points: Floats) -> int:
    """The axis on which nearest neighbours differ least, for the points' spread on it."""
    nearest = np.uint64(0)  # Kernels cannot allocate, so each point's neighbour takes four bits of this.
    for row in range(_KEPT):
        nearest |= np.uint64(_nearest(points, row)) << np.uint64(4 * row)
    slowest, least = 0, math.inf
    for axis in range(points.shape[1]):
        low, high = _extent(points, axis)
        squares = 0.0
        for row in range(_KEPT):
            squares += (points[row, axis] - points[nearest >> np.uint64(4 * row) & np.uint64(15), axis]) ** 2
        if high - low >= _LEAST_SPREAD and squares < least * (high - low) ** 2:
            slowest, least = axis, squares / (high - low) ** 2
    return slowest


@inlined
def _nearest(points: Floats, row: int) -> int:
    nearest, least = 0, math.inf
    for other in range(len(points)):
        squares = 0.0
        for axis in range(points.shape[1]):
            squares += (points[row, axis] - points[other, axis]) ** 2
        if other != row and squares < least:
            nearest, least = other, squares
    return nearest


@inlined
def _coarsest_dyadic(low: float, high: float) -> float:
    """The fraction k/2^j from `low` to `high` that has the least j."""
    step = 0.5
    while math.ceil(low / step) * step > high:
        step /= 2
    return math.ceil(low / step) * step


@kernel
def _find_leaves(tree: KDTree, points: Floats, leaves: Ints) -> None:
    for row in range(len(points)):
        leaves[row] = find_leaf(tree, points[row])
