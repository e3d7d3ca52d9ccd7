"""Binned successive elimination (Perchet and Rigollet 2013): a fixed grid, with elimination in each cell."""

import math
from typing import Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.compiling import inlined
from sacb.estimation import lattice
from sacb.policies.core.compiled import CompiledPolicy, Loops, State, record
from sacb.policies.core.policy import Options
from sacb.policies.papers.common import calibration, cell_grid, elimination

_HEAD = np.dtype([("bins", "i8"), ("horizon", "f8"), ("gamma", "f8")])


@inlined
def _update_as_published(state: State, x: Floats, arm: int, reward: float) -> bool:
    heads, cells, tallies = state
    index = lattice.cell_of(x, heads[0].bins)
    cell, row = cells[index], tallies[index]
    if elimination.is_contested(cell, row, arm) and elimination.add_reward(cell, row, arm, reward):
        elimination.drop_as_published(cell, row, heads[0].horizon, heads[0].gamma)
        elimination.next_round(cell, row)
    return False


@inlined
def _update(state: State, x: Floats, arm: int, reward: float) -> bool:
    heads, cells, tallies, noise = state
    index = lattice.cell_of(x, heads[0].bins)
    cell, row = cells[index], tallies[index]
    if elimination.is_contested(cell, row, arm):
        calibration.observe(noise, row, arm, reward)
        if elimination.add_reward(cell, row, arm, reward):
            calibration.drop_trailing(cell, row, noise, heads[0].horizon, 0.0)
            elimination.next_round(cell, row)
    return False


class _Binned(CompiledPolicy):
    needs_cube = True

    def _lay_grid(
        self, horizon: int, smoothness: float, bins: int | None, gamma: float, ahead: float
    ) -> None:
        self.horizon = arguments.whole("horizon", horizon, 1, arguments.MAX_HORIZON)
        self.smoothness = arguments.positive("smoothness", smoothness, 1.0)
        default = (self.horizon / (self.arms * math.log(self.arms))) ** (1 / (2 * self.smoothness + self.dim))
        self.bins = cell_grid.checked_bins(bins, default, self.arms, self.dim)
        cells = self.bins**self.dim
        head = record(_HEAD, bins=self.bins, horizon=self.horizon / cells, gamma=gamma)
        self._hold(head=head, **elimination.new_cells(cells, self.arms, ahead))


class PublishedBSE(_Binned):
    """Binned successive elimination with its paper's constants.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: β, at most 1.
        bins: Cells an axis. By default ⌊(T / (K ln K))^(1/(2β + d))⌋.
        gamma: An arm is dropped when it trails by more than `gamma` times U(τ, n).
    """

    name = "bse-published"
    loops = Loops(cell_grid.weigh, _update_as_published, pick=cell_grid.pick)

    def __init__(
        self,
        arms: int,
        dim: int,
        horizon: int,
        smoothness: float = 1.0,
        *,
        bins: int | None = None,
        gamma: float = 1.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(arms, dim, **options)
        self.gamma = arguments.positive("gamma", gamma)
        self._lay_grid(horizon, smoothness, bins, self.gamma, ahead=0.0)


class BSE(_Binned):
    """Successive elimination on a fixed grid for a known β ≤ 1, calibrated to the measured noise.

    The arguments are those of `BSE.published`, and `noise`: σ, which by default is measured.
    """

    name = "bse"
    published = PublishedBSE
    loops = Loops(cell_grid.weigh, _update, pick=cell_grid.pick)

    def __init__(
        self,
        arms: int,
        dim: int,
        horizon: int,
        smoothness: float = 1.0,
        *,
        bins: int | None = None,
        noise: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(arms, dim, **options)
        self.noise = None if noise is None else arguments.number("noise", noise)
        self._lay_grid(horizon, smoothness, bins, gamma=np.nan, ahead=elimination.AHEAD)
        self._hold(noise=calibration.new_noise(self.arms, self.noise, self.rewards, self.horizon))
