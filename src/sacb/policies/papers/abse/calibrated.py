"""Adaptively binned successive elimination, with widths that follow the measured noise."""

import math
from typing import NamedTuple, Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints
from sacb.compiling import inlined
from sacb.policies.core.compiled import Loops
from sacb.policies.core.policy import Options
from sacb.policies.core.state import record_type
from sacb.policies.papers.abse import cell_tree
from sacb.policies.papers.abse.published import PublishedABSE, deepest_level
from sacb.policies.papers.common import calibration, elimination

# `decay` is s^β for the level's side s. `lipschitz` is NaN where the rewards' range stands in for it.
_LEVEL = record_type(horizon="f8", decay="f8", lipschitz="f8")
_LEAST_ROUNDS = 4


class ABSEState(NamedTuple):
    partition: cell_tree.Partition
    levels: Array
    noise: Array


@inlined
def _update(state: ABSEState, x: Floats, arm: int, reward: float) -> bool:
    levels, noise = state.levels, state.noise
    index = cell_tree.find_or_add_leaf(state.partition, x)
    cell, row = state.partition.cells[index], state.partition.tallies[index]
    if elimination.is_undecided(cell, row, arm):
        calibration.observe(noise, row, arm, reward)
        if elimination.add_reward(cell, row, arm, reward):
            level = levels[cell.depth]
            lipschitz = calibration.reward_range(noise) if math.isnan(level.lipschitz) else level.lipschitz
            tolerance = lipschitz * level.decay
            width = calibration.eliminate_trailing(cell, row, noise, level.horizon, tolerance)
            if width <= tolerance and cell.active > 1 and cell.depth < len(levels) - 1:
                cell.split = 1
                elimination.reset_tallies(cell, row)
            elimination.next_round(cell, row)
    return cell_tree.is_full(state.partition, cell, len(x))


class ABSE(cell_tree.TreePolicy):
    """Adaptively binned successive elimination for a known β ≤ 1, calibrated to the measured noise.

    A cell of side s drops an arm that trails by more than both the noise and L s^β allow, and splits when
    the noise allows less than L s^β. `ABSE.published` has the paper's constants.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: β, the Hölder exponent that the policy assumes.
        lipschitz: L, in the rewards' units. By default the range of the rewards seen.
        noise: σ. By default it is measured, for each cell and arm.
    """

    name = "abse"
    published = PublishedABSE
    loops = Loops(cell_tree.weigh, _update, pick=cell_tree.pick)

    def __init__(
        self,
        arms: int,
        dim: int,
        horizon: int,
        smoothness: float = 1.0,
        *,
        lipschitz: float | None = None,
        noise: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(arms, dim, horizon, smoothness, options)
        self.lipschitz = None if lipschitz is None else arguments.positive("lipschitz", lipschitz)
        self.noise = None if noise is None else arguments.number("noise", noise)
        # In many dimensions k₀ would leave cells with too few rewards to decide anything.
        max_depth = max(math.floor(math.log2(self.horizon / (_LEAST_ROUNDS * self.arms)) / self.dim), 0)
        sides = 0.5 ** np.arange(
            deepest_level(self.arms, self.dim, self.horizon, self.smoothness, max_depth) + 1
        )
        levels = np.zeros(len(sides), dtype=_LEVEL)
        levels["horizon"] = np.maximum(self.horizon * sides**self.dim, 1)
        # The last level cannot split, so its bias bound stays 0 and any significant gap eliminates.
        levels["decay"][:-1] = sides[:-1] ** self.smoothness
        levels["lipschitz"] = self.lipschitz or np.nan
        partition = cell_tree.Partition.whole_cube(self.arms, self.dim, elimination.AHEAD)
        noise_estimate = calibration.new_noise(self.arms, self.noise, self.rewards, self.horizon)
        self._arrays = ABSEState(partition, levels, noise_estimate)

    def _warm_start(self, contexts: Floats, arms: Ints, rewards: Floats) -> None:
        calibration.start_from_sample(self._arrays.noise, arms, rewards)
        self._update(contexts, arms, rewards)
