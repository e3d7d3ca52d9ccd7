"""Dyadic cells of the unit cube that split into 2^d children, for kernels.

A child is made only when its first reward comes, so that a high dimension costs no memory. Until then
its parent, emptied by the split, stands in for it. The path to a child halves one axis at a time, and
a fixed grid of shortcuts saves walking the top of that path. A policy's state starts with the tree.
"""

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, inlined, kernel
from sacb.estimation import lattice
from sacb.policies.core import inputs
from sacb.policies.core.compiled import CompiledPolicy, State, doubled, record
from sacb.policies.papers.common import elimination

MAX_DEPTH = 50
_SHORTCUT_BITS = 10
_TREE = np.dtype([("nodes", "i8"), ("cells", "i8"), ("bins", "i8")])
_SHORTCUT = np.dtype([("node", "u4"), ("cell", "u4")])
# A node's row holds its two halves, with 0 for none, and then its cell if it has one.
_CELL = 2


def new_tree(arms: int, dim: int, ahead: float = 0.0) -> dict[str, Array]:
    bins = 2 ** (_SHORTCUT_BITS // dim)
    return {
        "tree": record(_TREE, nodes=1, cells=1, bins=bins),
        "shortcuts": np.zeros(bins**dim, dtype=_SHORTCUT),
        "nodes": np.zeros((16 * dim, 3), dtype=np.uint32),
        **elimination.new_cells(16, arms, ahead),
    }


def bytes_per_cell(arms: int, dim: int) -> int:
    return elimination.CELL.itemsize + arms * elimination.ARM.itemsize + 12 * dim


@inlined
def is_full(state: State, cell: elimination.Record, dim: int) -> bool:
    """Whether `cell`, if it is new, took the last of the room."""
    tree, _, nodes, cells = state[:4]
    return cell.rounds == 0 and (tree[0].nodes + dim > len(nodes) or tree[0].cells == len(cells))


@inlined
def _half(coordinate: float, depth: int) -> int:
    return (min(int(coordinate * 2**MAX_DEPTH), 2**MAX_DEPTH - 1) >> (MAX_DEPTH - 1 - depth)) & 1


@inlined
def _shortcut(state: State, x: Floats) -> elimination.Record:
    return state[1][np.uint32(lattice.cell_of(x, state[0][0].bins))]


@inlined
def _descend(state: State, node: int, x: Floats) -> int:
    """From the node of a cell that holds `x`, to that of the deepest one."""
    nodes, cells = state[2:4]
    below, depth = node, cells[nodes[node, _CELL]].depth
    while True:
        for axis in range(len(x)):
            below = nodes[below, _half(x[axis], depth)]
            if below == 0:
                return node
        node, depth = below, depth + 1


@inlined
def find_cell(state: State, x: Floats) -> int:
    nodes, cells = state[2:4]
    shortcut = _shortcut(state, x)
    return nodes[_descend(state, shortcut.node, x), _CELL] if cells[shortcut.cell].split else shortcut.cell


@inlined
def own_cell(state: State, x: Floats) -> int:
    """The unsplit cell that holds `x`, made now if need be."""
    tree, _, nodes, cells = state[:4]
    shortcut = _shortcut(state, x)
    if not cells[shortcut.cell].split:
        return shortcut.cell
    node = _descend(state, shortcut.node, x)
    cell = nodes[node, _CELL]
    if 1 << cells[cell].depth <= tree[0].bins:
        shortcut.node, shortcut.cell = node, cell
    return _add_child(state, node, x) if cells[cell].split else cell


@helper
def _add_child(state: State, node: int, x: Floats) -> int:
    tree, _, nodes, cells, tallies = state[:5]
    parent, child = nodes[node, _CELL], np.uint32(tree[0].cells)
    tree[0].cells += 1
    for axis in range(len(x)):
        half = _half(x[axis], cells[parent].depth)
        if nodes[node, half] == 0:
            nodes[node, half] = tree[0].nodes
            tree[0].nodes += 1
        node = nodes[node, half]
    nodes[node, _CELL] = child
    cells[child] = cells[parent]
    cells[child].depth += 1
    cells[child].split = 0
    for arm in range(tallies.shape[1]):
        tallies[child, arm] = tallies[parent, arm]
    return child  # type: ignore[return-value]


@inlined
def pick(state: State, x: Floats, bits: int) -> int:
    cell = find_cell(state, x)
    return elimination.pick(state[3][cell], state[4][cell], bits)


@inlined
def weigh(state: State, x: Floats, eligible: Array, weights: Floats) -> None:
    cell = find_cell(state, x)
    elimination.weigh(state[3][cell], state[4][cell], eligible, weights)


@kernel
def _find_depths(tree: State, contexts: Floats, depths: Ints) -> None:
    for row in range(len(contexts)):
        cell = tree[3][find_cell(tree, contexts[row])]
        depths[row] = cell.depth + cell.split


class TreePolicy(CompiledPolicy):
    needs_cube = True

    def depths(self, contexts: Floats) -> Ints:
        """The depth of the cell around each point (n, d) of the unit cube. Its side is 2^−depth."""
        points = np.clip(inputs.contexts(contexts, self.dim)[0], 0, 1)
        depths = np.empty(len(points), dtype=np.int64)
        _find_depths(self._packed[:4], np.nan_to_num(points), depths)
        return depths

    def _maintain(self) -> None:
        arrays = self._arrays
        if arrays["tree"]["nodes"][0] + self.dim > len(arrays["nodes"]):
            self._hold(nodes=doubled(arrays["nodes"]))
        if arrays["tree"]["cells"][0] == len(arrays["cells"]):
            self._hold(cells=doubled(arrays["cells"]), tallies=doubled(arrays["tallies"]))
