"""Adaptively binned successive elimination, as Perchet and Rigollet (2013) give it."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats
from sacb.compiling import inlined
from sacb.policies.core.compiled import Loops
from sacb.policies.core.state import record_type
from sacb.policies.papers.abse import cell_tree
from sacb.policies.papers.common import elimination
from sacb.policies.papers.common.bases import setting

# For the cells at one depth: n, γ, and the rounds after which they split.
_LEVEL = record_type(horizon="f8", gamma="f8", budget="i8")
_NEVER = 2**62


class PublishedABSEState(NamedTuple):
    partition: cell_tree.Partition
    levels: Array


def _deepest_level(arms: int, dim: int, horizon: int, smoothness: float) -> int:
    """k₀, refusing a tree that could outgrow the limit on memory."""
    depth = max(math.ceil(math.log2(horizon / (arms * math.log(arms))) / (dim + 2 * smoothness)), 0)
    depth = min(depth, cell_tree.MAX_DEPTH - 1)
    # A bound on the cells at the last level. Real trees are far smaller.
    cells = min(horizon, 2 ** (depth * dim)) // 2
    remedy = "shorten the horizon, raise the smoothness or use fewer features"
    arguments.refuse_large_state(cells * cell_tree.bytes_per_cell(arms, dim), "the tree of cells", remedy)
    return depth


@inlined
def _update(state: PublishedABSEState, x: Floats, arm: int, reward: float) -> bool:
    index = cell_tree.find_or_add_leaf(state.partition, x)
    cell, row = state.partition.cells[index], state.partition.tallies[index]
    if elimination.is_undecided(cell, row, arm):
        elimination.add_reward(cell, row, arm, reward)
        level = state.levels[np.uint32(cell.depth)]
        spent = cell.rounds >= level.budget
        if (spent or not elimination.skip_published_test(cell, reward)) and cell.due == 0:
            elimination.eliminate_as_published(cell, row, level.horizon, level.gamma)
            if spent and cell.active > 1:
                cell.split = 1
                elimination.reset_tallies(cell, row)
            elimination.next_round(cell, row)
    return cell_tree.is_full(state.partition, cell, len(x))


@dataclass(eq=False, repr=False, kw_only=True)
class PublishedABSE(cell_tree.TreePolicy):
    """Adaptively binned successive elimination with its paper's constants.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: β, the Hölder exponent that the policy assumes, at most 1.
        lipschitz: L, the Hölder constant.
        gamma: An arm is dropped when it trails by more than `gamma` times U(τ, n).
        c0: A cell of side s splits once U(τ, n) ≤ 2 c₀ s^β. By default 2 L d^(β/2).
        depth: k₀, the deepest level. By default ⌈log₂(T / (K ln K)) / (d + 2β)⌉.
    """

    name = "abse-published"
    loops = Loops(cell_tree.weigh, _update, pick=cell_tree.pick)

    lipschitz: float = setting(1.0, arguments.positive)
    gamma: float = setting(2.0, arguments.positive)
    c0: float = setting(None, arguments.positive)
    depth: int | None = setting(None, arguments.whole, 0, cell_tree.MAX_DEPTH - 1)

    def _set_up(self) -> None:
        self.c0 = self.c0 or 2 * self.lipschitz * self.dim ** (self.smoothness / 2)
        if self.depth is None:
            self.depth = _deepest_level(self.arms, self.dim, self.horizon, self.smoothness)
        levels = np.array([self._level(depth) for depth in range(self.depth + 1)], dtype=_LEVEL)
        self._arrays = PublishedABSEState(cell_tree.Partition.whole_cube(self.arms, self.dim), levels)

    def _level(self, depth: int) -> tuple[float, float, int]:
        side = 2.0**-depth
        horizon = max(self.horizon * side**self.dim, 1.0)
        if depth == self.depth:
            return horizon, self.gamma, _NEVER
        tolerance = 2 * self.c0 * side**self.smoothness

        def is_precise_enough(rounds: int) -> bool:
            return elimination.published_width(rounds, horizon) <= tolerance

        return horizon, self.gamma, bisect_left(range(_NEVER), True, 1, key=is_precise_enough)
