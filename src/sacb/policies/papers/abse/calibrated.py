"""Adaptively binned successive elimination, with widths that follow the measured noise."""

import math
from typing import Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Floats, Ints
from sacb.compiling import inlined
from sacb.policies.core.compiled import Loops, State
from sacb.policies.core.policy import Options
from sacb.policies.papers.abse import cell_tree
from sacb.policies.papers.abse.published import PublishedABSE, deepest_level
from sacb.policies.papers.common import calibration, elimination

# `decay` is s^β for the level's side s. `lipschitz` is NaN where the rewards' range stands in for it.
_LEVEL = np.dtype([("horizon", "f8"), ("decay", "f8"), ("lipschitz", "f8")])
_LEAST_ROUNDS = 4


@inlined
def _update(state: State, x: Floats, arm: int, reward: float) -> bool:
    cells, tallies, levels, noise = state[3:]
    index = cell_tree.own_cell(state, x)
    cell, row = cells[index], tallies[index]
    if elimination.is_contested(cell, row, arm):
        calibration.observe(noise, row, arm, reward)
        if elimination.add_reward(cell, row, arm, reward):
            level = levels[cell.depth]
            lipschitz = calibration.spread(noise) if math.isnan(level.lipschitz) else level.lipschitz
            tolerance = lipschitz * level.decay
            width = calibration.drop_trailing(cell, row, noise, level.horizon, tolerance)
            if width <= tolerance and cell.active > 1 and cell.depth < len(levels) - 1:
                cell.split = 1
                elimination.forget(cell, row)
            elimination.next_round(cell, row)
    return cell_tree.is_full(state, cell, len(x))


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
        super().__init__(arms, dim, **options)
        self.horizon = arguments.whole("horizon", horizon, 1, arguments.MAX_HORIZON)
        self.smoothness = arguments.positive("smoothness", smoothness, 1.0)
        self.lipschitz = None if lipschitz is None else arguments.positive("lipschitz", lipschitz)
        self.noise = None if noise is None else arguments.number("noise", noise)
        # In many dimensions k₀ would leave cells with too few rewards to decide anything.
        fed = max(math.floor(math.log2(self.horizon / (_LEAST_ROUNDS * self.arms)) / self.dim), 0)
        sides = 0.5 ** np.arange(deepest_level(self.arms, self.dim, self.horizon, self.smoothness, fed) + 1)
        levels = np.zeros(len(sides), dtype=_LEVEL)
        levels["horizon"] = np.maximum(self.horizon * sides**self.dim, 1)
        levels["decay"][:-1] = (
            sides[:-1] ** self.smoothness
        )  # The last level cannot split, so it must decide.
        levels["lipschitz"] = self.lipschitz or np.nan
        tree = cell_tree.new_tree(self.arms, self.dim, elimination.AHEAD)
        self._hold(
            **tree,
            levels=levels,
            noise=calibration.new_noise(self.arms, self.noise, self.rewards, self.horizon),
        )

    def _warm_start(self, contexts: Floats, arms: Ints, rewards: Floats) -> None:
        calibration.prime(self._arrays["noise"], arms, rewards)
        self._update(contexts, arms, rewards)
