"""UCBogram (Rigollet and Zeevi 2010): a fixed grid, with upper confidence bounds in each cell."""

import math
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import NamedTuple

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Mask
from sacb.compiling import inlined
from sacb.estimation import lattice
from sacb.policies.core.compiled import Loops
from sacb.policies.core.state import record, record_type
from sacb.policies.papers.common import calibration, cell_grid, elimination
from sacb.policies.papers.common.bases import setting

_HEAD = record_type(bins="i8", steps="i8", exploration="f8", calibrated="i8")


class UCBogramState(NamedTuple):
    head: Array
    tallies: Array
    noise: Array


@inlined
def _weigh(state: UCBogramState, x: Floats, eligible: Mask, weights: Floats) -> None:
    head, noise = state.head[0], state.noise
    row = state.tallies[lattice.cell_of(x, head.bins)]
    # The published t counts all rewards, and the calibrated t only those in this cell.
    time = 1 if head.calibrated else head.steps + 1
    for arm in range(len(row) * head.calibrated):
        time += row[arm].pulls
    confidence = head.exploration * math.log(time)
    for arm in range(len(row)):
        tally = row[arm]
        if tally.pulls == 0:
            weights[arm] = math.inf
        else:
            variance = calibration.mean_variance(noise, row, arm)
            weights[arm] = tally.total / tally.pulls + math.sqrt(confidence * variance)
    elimination.weigh_highest(eligible, weights)


@inlined
def _update(state: UCBogramState, x: Floats, arm: int, reward: float) -> bool:
    head, noise = state.head[0], state.noise
    row = state.tallies[lattice.cell_of(x, head.bins)]
    calibration.observe(noise, row, arm, reward)
    row[arm].pulls += 1
    row[arm].total += reward
    head.steps += 1
    return False


@dataclass(eq=False, repr=False)
class _UCBogramBase(cell_grid.GridPolicy):
    loops = Loops(_weigh, _update)

    horizon: int = setting(MISSING, arguments.whole, 2, arguments.MAX_HORIZON)
    _: KW_ONLY
    exploration: float = setting(2.0, arguments.positive)

    def _start(self, noise: Array, calibrated: bool) -> None:
        cells = self._count_cells(math.log(self.horizon))
        head = record(_HEAD, bins=self.bins, exploration=self.exploration, calibrated=calibrated)
        self._arrays = UCBogramState(head, np.zeros((cells, self.arms), dtype=elimination.ARM), noise)


class PublishedUCBogram(_UCBogramBase):
    """UCBogram with its paper's constants.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: β, at most 1.
        bins: Cells an axis. By default ⌊(T / ln T)^(1/(2β + d))⌋.
        exploration: An arm's index is its mean in the cell plus √(exploration · ln t / pulls).
    """

    name = "ucbogram-published"

    def _set_up(self) -> None:
        self._start(calibration.new_noise(self.arms, 1.0, None), calibrated=False)


@dataclass(eq=False, repr=False, kw_only=True)
class UCBogram(_UCBogramBase):
    """Upper confidence bounds on a fixed grid for a known β ≤ 1, calibrated to the measured noise.

    The bonus of `UCBogram.published` is multiplied by `noise`, a σ that by default is measured, and its t
    counts the cell's own rewards.
    """

    name = "ucbogram"
    published = PublishedUCBogram

    noise: float | None = setting(None, arguments.number)

    def _set_up(self) -> None:
        self._start(calibration.new_noise(self.arms, self.noise, self.rewards), calibrated=True)
