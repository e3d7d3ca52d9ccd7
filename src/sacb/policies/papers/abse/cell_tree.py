"""Dyadic cells of the unit cube that split into 2^d children, for kernels.

A child is made only when its first reward comes, so that a high dimension costs no memory. Until then its
parent decides for it. The tree is binary: the path of d nodes from a cell to a child halves one axis at a
time. A fixed grid of shortcuts points into the tree, so that a search need not start at the root.
"""

from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, inlined, kernel
from sacb.estimation import lattice
from sacb.policies.core.state import Record, doubled, record, record_type, replaced
from sacb.policies.papers.common import elimination
from sacb.policies.papers.common.bases import KnownSmoothnessPolicy

MAX_DEPTH = 50
_SHORTCUT_BITS = 10
# The nodes and cells in use, and the shortcuts per axis.
_SIZES = record_type(nodes="i8", cells="i8", bins="i8")
_SHORTCUT = record_type(node="u4", cell="u4")
# A node's row holds its two halves, with 0 for none, and then its cell if it has one.
_CELL = 2


class Partition(NamedTuple):
    tree: Array
    shortcuts: Array
    nodes: Array
    cells: Array
    tallies: Array

    @classmethod
    def whole_cube(cls, arms: int, dim: int, ahead: float = 0.0) -> "Partition":
        bins = 2 ** (_SHORTCUT_BITS // dim)
        return cls(
            record(_SIZES, nodes=1, cells=1, bins=bins),
            np.zeros(bins**dim, dtype=_SHORTCUT),
            np.zeros((16 * dim, 3), dtype=np.uint32),
            *elimination.new_cells(16, arms, ahead),
        )

    def parents(self) -> Ints:
        """Each cell's parent. The root is its own."""
        owners, parents = (np.zeros(self.tree[count][0], dtype=np.int64) for count in ("nodes", "cells"))
        _find_parents(self, owners, parents)
        return parents


def bytes_per_cell(arms: int, dim: int) -> int:
    return elimination.bytes_per_cell(arms) + 12 * dim


@inlined
def is_full(partition: Partition, cell: Record, dim: int) -> bool:
    """Whether `cell` is new and left no room for another."""
    used = partition.tree[0]
    return cell.rounds == 0 and (
        used.nodes + dim > len(partition.nodes) or used.cells == len(partition.cells)
    )


@inlined
def _half(coordinate: float, depth: int) -> int:
    """0 if the coordinate is in the lower half of its cell at this depth, and 1 in the upper."""
    return (min(int(coordinate * 2**MAX_DEPTH), 2**MAX_DEPTH - 1) >> (MAX_DEPTH - 1 - int(depth))) & 1


@inlined
def _shortcut(partition: Partition, x: Floats) -> Record:
    return partition.shortcuts[np.uint32(lattice.cell_of(x, partition.tree[0].bins))]


@inlined
def _descend(partition: Partition, node: int, x: Floats) -> int:
    """The node of the deepest cell that holds `x`, starting from the node of any cell that does."""
    nodes, cells = partition.nodes, partition.cells
    below, depth = node, cells[nodes[node, _CELL]].depth
    while True:
        for axis in range(len(x)):
            below = nodes[below, _half(x[axis], depth)]
            if below == 0:
                return node
        node, depth = below, depth + 1


@inlined
def find_cell(partition: Partition, x: Floats) -> int:
    nodes, cells = partition.nodes, partition.cells
    shortcut = _shortcut(partition, x)
    return (
        nodes[_descend(partition, shortcut.node, x), _CELL] if cells[shortcut.cell].split else shortcut.cell
    )


@inlined
def find_or_add_leaf(partition: Partition, x: Floats) -> int:
    """The unsplit cell that holds `x`, made now if need be."""
    tree, nodes, cells = partition.tree, partition.nodes, partition.cells
    shortcut = _shortcut(partition, x)
    if not cells[shortcut.cell].split:
        return shortcut.cell
    node = _descend(partition, shortcut.node, x)
    cell = nodes[node, _CELL]
    if 1 << cells[cell].depth <= tree[0].bins:
        shortcut.node, shortcut.cell = node, cell
    return _add_child(partition, node, x) if cells[cell].split else cell


@helper
def _add_child(partition: Partition, node: int, x: Floats) -> int:
    tree, nodes, cells, tallies = partition.tree, partition.nodes, partition.cells, partition.tallies
    parent, child = nodes[node, _CELL], np.uint32(tree[0].cells)
    tree[0].cells += 1
    for axis in range(len(x)):
        half = _half(x[axis], cells[parent].depth)
        if nodes[node, half] == 0:
            nodes[node, half] = tree[0].nodes
            tree[0].nodes += 1
        node = nodes[node, half]
    nodes[node, _CELL] = child
    cells[child].depth, cells[child].ahead = cells[parent].depth + 1, cells[parent].ahead
    elimination.inherit_arms(cells[child], tallies[child], cells[parent], tallies[parent])
    return child  # type: ignore[return-value]


@inlined
def pick(state: Any, x: Floats, bits: int) -> int:
    cell = find_cell(state.partition, x)
    return elimination.pick(state.partition.cells[cell], state.partition.tallies[cell], bits)


@inlined
def weigh(state: Any, x: Floats, eligible: Array, weights: Floats) -> None:
    cell = find_cell(state.partition, x)
    elimination.weigh(state.partition.cells[cell], state.partition.tallies[cell], eligible, weights)


@helper
def write_finest_means(partition: Partition, x: Floats, means: Floats) -> None:
    """Write each arm's mean in the smallest cell around `x` that has rewards of it."""
    node, depth = 0, 0
    while True:
        elimination.write_means(partition.tallies[partition.nodes[node, _CELL]], means)
        for axis in range(len(x)):
            node = partition.nodes[node, _half(x[axis], depth)]
            if node == 0:
                return
        depth += 1


@kernel
def _find_parents(partition: Partition, owners: Ints, parents: Ints) -> None:
    """`owners` gets the nearest cell above each node. A node always comes before its halves."""
    nodes = partition.nodes
    for node in range(partition.tree[0].nodes):
        cell = nodes[node, _CELL]
        if cell > 0:
            parents[cell] = owners[node]
        for half in range(2):
            if nodes[node, half] > 0:
                owners[nodes[node, half]] = cell if cell > 0 else owners[node]


@kernel
def _find_cells(partition: Partition, points: Floats, cells: Ints) -> None:
    for row in range(len(points)):
        cells[row] = find_cell(partition, points[row])


class TreePolicy(KnownSmoothnessPolicy):
    """A policy whose state has a `partition`."""

    def _look_up(self, points: Floats) -> tuple[Array, Array]:
        """The cell around each point (n, d), and its arms' tallies."""
        partition, found = self._arrays.partition, np.empty(len(points), dtype=np.int64)
        _find_cells(partition, points, found)
        return partition.cells[found], partition.tallies[found]

    def _active_arms(self, points: Floats) -> Array:
        cells, tallies = self._look_up(points)
        return tallies["place"] < cells["active"][:, None]

    def _cells(self, points: Floats) -> tuple[Ints, Ints]:
        """For each point (n, d): a label that tells its cell from the neighbours, and the cell's depth."""
        cells, _ = self._look_up(points)
        depths = (cells["depth"] + cells["split"]).astype(np.int64)
        positions = np.floor(points * 2.0 ** depths[:, None]).astype(np.int64)
        return positions.sum(axis=1) * MAX_DEPTH + depths, depths

    def _maintain(self) -> None:
        partition, used = self._arrays.partition, self._arrays.partition.tree[0]
        if used.nodes + self.dim > len(partition.nodes):
            self._arrays = replaced(self._arrays, nodes=doubled(partition.nodes))
        if used.cells == len(partition.cells):
            self._arrays = replaced(
                self._arrays, cells=doubled(partition.cells), tallies=doubled(partition.tallies)
            )
