"""Binned successive elimination (Perchet and Rigollet 2013): a fixed grid, with elimination in each cell."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sacb import arguments
from sacb.arrays import Array, Floats, Mask
from sacb.compiling import inlined
from sacb.estimation import lattice
from sacb.policies.core.compiled import Loops
from sacb.policies.core.state import record, record_type
from sacb.policies.papers.common import calibration, cell_grid, elimination
from sacb.policies.papers.common.bases import setting

# `horizon` is n, the rewards that one cell can expect.
_HEAD = record_type(bins="i8", horizon="f8", gamma="f8")


class PublishedBSEState(NamedTuple):
    head: Array
    cells: Array
    tallies: Array


class BSEState(NamedTuple):
    head: Array
    cells: Array
    tallies: Array
    noise: Array


@inlined
def _update_as_published(state: PublishedBSEState, x: Floats, arm: int, reward: float) -> bool:
    head = state.head[0]
    index = lattice.cell_of(x, head.bins)
    cell, row = state.cells[index], state.tallies[index]
    if elimination.is_undecided(cell, row, arm) and elimination.add_reward(cell, row, arm, reward):
        elimination.eliminate_as_published(cell, row, head.horizon, head.gamma)
        elimination.next_round(cell, row)
    return False


@inlined
def _weigh(state: BSEState, x: Floats, eligible: Mask, weights: Floats) -> None:
    index = lattice.cell_of(x, state.head[0].bins)
    cell, row = state.cells[index], state.tallies[index]
    if elimination.has_eligible_active(cell, row, eligible):
        elimination.weigh(cell, row, eligible, weights)
    else:  # Eliminations are made again and again, so their order does not rank the arms.
        elimination.write_means(row, weights)
        elimination.weigh_best_eligible(eligible, weights)


@inlined
def _update(state: BSEState, x: Floats, arm: int, reward: float) -> bool:
    head = state.head[0]
    index = lattice.cell_of(x, head.bins)
    cell, row = state.cells[index], state.tallies[index]
    if elimination.is_undecided(cell, row, arm):
        calibration.observe(state.noise, row, arm, reward)
        is_test_due = elimination.add_reward(cell, row, arm, reward)
    else:
        calibration.add_after_elimination(row[arm], reward)
        # Each time an arm's rewards double, all arms are tested again, which revokes an unlucky elimination.
        is_test_due = row[arm].pulls & (row[arm].pulls - 1) == 0
        cell.active = len(row) if is_test_due else cell.active
    if is_test_due:
        calibration.eliminate_trailing(cell, row, state.noise, head.horizon, 0.0)
        elimination.next_round(cell, row)
    return False


class _BSEBase(cell_grid.GridPolicy):
    def _new_grid(self, gamma: float, ahead: float) -> tuple[Array, Array, Array]:
        cells = self._count_cells(self.arms * math.log(self.arms))
        head = record(_HEAD, bins=self.bins, horizon=self.horizon / cells, gamma=gamma)
        return head, *elimination.new_cells(cells, self.arms, ahead)


@dataclass(eq=False, repr=False, kw_only=True)
class PublishedBSE(_BSEBase):
    """Binned successive elimination with its paper's constants.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: β, at most 1.
        bins: Cells an axis. By default ⌊(T / (K ln K))^(1/(2β + d))⌋.
        gamma: An arm is dropped when it trails by more than `gamma` times U(τ, n).
    """

    name = "bse-published"
    loops = Loops(cell_grid.weigh, _update_as_published, pick=cell_grid.pick)

    gamma: float = setting(1.0, arguments.positive)

    def _set_up(self) -> None:
        self._arrays = PublishedBSEState(*self._new_grid(self.gamma, ahead=0.0))


@dataclass(eq=False, repr=False, kw_only=True)
class BSE(_BSEBase):
    """Successive elimination on a fixed grid for a known β ≤ 1, calibrated to the measured noise.

    The arguments are those of `BSE.published`, and `noise`: σ, which by default is measured.
    """

    name = "bse"
    published = PublishedBSE
    loops = Loops(_weigh, _update, pick=cell_grid.pick)

    noise: float | None = setting(None, arguments.number)

    def _set_up(self) -> None:
        noise = calibration.new_noise(self.arms, self.noise, self.rewards, self.horizon)
        self._arrays = BSEState(*self._new_grid(gamma=math.nan, ahead=elimination.AHEAD), noise)
