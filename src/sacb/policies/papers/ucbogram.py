"""UCBogram (Rigollet and Zeevi 2010): a fixed grid, with upper confidence bounds in each cell."""

import math
from typing import Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Floats, Mask
from sacb.compiling import inlined
from sacb.estimation import lattice
from sacb.policies.core.compiled import CompiledPolicy, Loops, State, record
from sacb.policies.core.policy import Options
from sacb.policies.papers.common import calibration, cell_grid, elimination

_HEAD = np.dtype([("bins", "i8"), ("steps", "i8"), ("exploration", "f8"), ("calibrated", "i8")])


@inlined
def _weigh(state: State, x: Floats, eligible: Mask, weights: Floats) -> None:
    heads, tallies, noise = state
    head, row = heads[0], tallies[lattice.cell_of(x, heads[0].bins)]
    time = 1 if head.calibrated else head.steps + 1
    for arm in range(len(row) * head.calibrated):
        time += row[arm].pulls
    confidence = head.exploration * math.log(time)
    highest = -math.inf
    for arm in range(len(row)):
        tally = row[arm]
        if not eligible[arm]:
            weights[arm] = -math.inf
        elif tally.pulls == 0:
            weights[arm] = math.inf
        else:
            variance = calibration.mean_variance(noise, row, arm)
            weights[arm] = tally.total / tally.pulls + math.sqrt(confidence * variance)
        highest = max(highest, weights[arm])
    for arm in range(len(row)):
        weights[arm] = weights[arm] == highest


@inlined
def _update(state: State, x: Floats, arm: int, reward: float) -> bool:
    heads, tallies, noise = state
    row = tallies[lattice.cell_of(x, heads[0].bins)]
    calibration.observe(noise, row, arm, reward)
    row[arm].pulls += 1
    row[arm].total += reward
    heads[0].steps += 1
    return False


class _Ucbogram(CompiledPolicy):
    needs_cube = True
    loops = Loops(_weigh, _update)

    def _lay_grid(
        self, horizon: int, smoothness: float, bins: int | None, exploration: float, calibrated: bool
    ) -> None:
        self.horizon = arguments.whole("horizon", horizon, 2, arguments.MAX_HORIZON)
        self.smoothness = arguments.positive("smoothness", smoothness, 1.0)
        self.exploration = arguments.positive("exploration", exploration)
        default = (self.horizon / math.log(self.horizon)) ** (1 / (2 * self.smoothness + self.dim))
        self.bins = cell_grid.checked_bins(bins, default, self.arms, self.dim)
        self._hold(
            head=record(_HEAD, bins=self.bins, exploration=self.exploration, calibrated=calibrated),
            tallies=np.zeros((self.bins**self.dim, self.arms), dtype=elimination.ARM),
        )


class PublishedUCBogram(_Ucbogram):
    """UCBogram with its paper's constants.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: β, at most 1.
        bins: Cells an axis. By default ⌊(T / ln T)^(1/(2β + d))⌋.
        exploration: An arm's index is its mean in the cell plus √(exploration · ln t / pulls).
    """

    name = "ucbogram-published"

    def __init__(
        self,
        arms: int,
        dim: int,
        horizon: int,
        smoothness: float = 1.0,
        *,
        bins: int | None = None,
        exploration: float = 2.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(arms, dim, **options)
        self._lay_grid(horizon, smoothness, bins, exploration, calibrated=False)
        self._hold(noise=calibration.new_noise(self.arms, 1.0, None))


class UCBogram(_Ucbogram):
    """Upper confidence bounds on a fixed grid for a known β ≤ 1, calibrated to the measured noise.

    The bonus of `UCBogram.published` is multiplied by `noise`, a σ that by default is measured, and its t
    counts the cell's own rewards.
    """

    name = "ucbogram"
    published = PublishedUCBogram

    def __init__(
        self,
        arms: int,
        dim: int,
        horizon: int,
        smoothness: float = 1.0,
        *,
        bins: int | None = None,
        exploration: float = 2.0,
        noise: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(arms, dim, **options)
        self.noise = None if noise is None else arguments.number("noise", noise)
        self._lay_grid(horizon, smoothness, bins, exploration, calibrated=True)
        self._hold(noise=calibration.new_noise(self.arms, self.noise, self.rewards))
