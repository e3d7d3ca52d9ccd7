"""Adaptively binned successive elimination that measures the noise and the bias, and can undo its decisions.

Every cell keeps the rewards that it was tested on, also once it has split. So the arms in play are a function
of those rewards and of the bias bounds. Each time the rewards double, the bounds are measured again and that
function is evaluated afresh from the root. An arm that was eliminated on bad luck or too low a bound returns.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper, inlined, kernel
from sacb.estimation import histogram
from sacb.estimation.estimate import SmoothnessEstimate
from sacb.policies.core.compiled import Loops
from sacb.policies.core.state import Record, record, record_type
from sacb.policies.papers.abse import cell_tree
from sacb.policies.papers.abse.published import PublishedABSE
from sacb.policies.papers.common import calibration, elimination
from sacb.policies.papers.common.bases import setting

# The next retuning is `due` at this many `steps`. The histogram has `bins` per axis, and sums rewards less
# `origin`, for precision. `low` and `high` are β, or the range in which a saved SACB found it.
_HEAD = record_type(steps="i8", due="i8", bins="i8", origin="f8", low="f8", high="f8")
# For the cells at one depth: the rewards n that each can expect, the bound on their bias, whether a leaf
# may split, and the largest contrast with its standard error.
_LEVEL = record_type(horizon="f8", bias="f8", splits="i8", contrast="f8", error="f8")
_MIN_ROUNDS = 4
# A cell splits only if, by the horizon, its children could measure a mean to within its variation / this.
_RESOLUTION = 9.0
# Variation that the histogram does not show yet is taken to be this share of the rewards' range times s^β.
_UNSEEN = 0.75


class ABSEState(NamedTuple):
    partition: cell_tree.Partition
    head: Array
    levels: Array
    noise: Array
    histogram: Floats


@inlined
def _weigh(state: ABSEState, x: Floats, eligible: Mask, weights: Floats) -> None:
    index = cell_tree.find_cell(state.partition, x)
    cell, row = state.partition.cells[index], state.partition.tallies[index]
    if elimination.has_eligible_active(cell, row, eligible):
        elimination.weigh(cell, row, eligible, weights)
    else:  # Eliminations are made again and again, so their order does not rank the arms.
        cell_tree.write_finest_means(state.partition, x, weights)
        elimination.weigh_best_eligible(eligible, weights)


@inlined
def _update(state: ABSEState, x: Floats, arm: int, reward: float) -> bool:
    head = state.head[0]
    if head.steps == 0:
        head.origin = reward
    head.steps += 1
    histogram.add(state.histogram, head.bins, x, arm, reward - head.origin)
    index = cell_tree.find_or_add_leaf(state.partition, x)
    cell, row = state.partition.cells[index], state.partition.tallies[index]
    if not elimination.is_undecided(cell, row, arm):
        calibration.add_after_elimination(row[np.uint32(arm)], reward)
    else:
        calibration.observe(state.noise, row, arm, reward)
        if elimination.add_reward(cell, row, arm, reward):
            _test_cell(cell, row, state.levels[cell.depth], state.noise)
    return head.steps == head.due or cell_tree.is_full(state.partition, cell, len(x))


@helper
def _test_cell(cell: Record, row: Array, level: Record, noise: Array) -> None:
    """Eliminate, start the next round, and split once the noise is below the bias."""
    # A leaf that cannot split must choose one arm for all of it, so there any significant gap decides.
    bias = level.bias if cell.split or level.splits else 0.0
    width = calibration.eliminate_trailing(cell, row, noise, level.horizon, bias)
    elimination.next_round(cell, row)
    if cell.split or (level.splits and cell.active > 1 and width <= bias):
        cell.split, cell.due = 1, cell.active


@kernel
def _test_all_cells(cells: Array, tallies: Array, levels: Array, noise: Array, parents: Ints) -> None:
    """Start from all arms at the root. A parent always comes before its children."""
    cells[0].active = tallies.shape[1]
    for index in range(len(parents)):
        cell, parent = cells[index], parents[index]
        elimination.inherit_arms(cell, tallies[index], cells[parent], tallies[parent])
        _test_cell(cell, tallies[index], levels[cell.depth], noise)


@dataclass(eq=False, repr=False, kw_only=True)
class ABSE(cell_tree.TreePolicy):
    """Adaptively binned successive elimination for a known β ≤ 1, calibrated to the measured noise.

    A cell of side s eliminates an arm that trails by more than both the noise and L s^β allow, and splits
    when the noise allows less than L s^β. Eliminations are tested again each time the rewards double.
    `ABSE.published` has the paper's constants.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: β, the Hölder exponent that the policy assumes.
        lipschitz: L, in the rewards' units. By default it is measured, and is at least ¾ of their range.
        noise: σ. By default it is measured, for each cell and arm.
    """

    name = "abse"
    published = PublishedABSE
    loops = Loops(_weigh, _update, pick=cell_tree.pick)
    _arrays: ABSEState = field(init=False)

    lipschitz: float | None = setting(None, arguments.positive)
    noise: float | None = setting(None, arguments.number)

    def _set_up(self) -> None:
        # The deepest cells can still expect a few rounds each, and fit in memory.
        room = 2 * arguments.MAX_STATE_BYTES / cell_tree.bytes_per_cell(self.arms, self.dim)
        cells = min(self.horizon / (_MIN_ROUNDS * self.arms), room)
        levels = np.zeros(max(math.floor(math.log2(cells) / self.dim), 0) + 1, dtype=_LEVEL)
        levels["horizon"] = np.maximum(self.horizon * 0.5 ** (self.dim * np.arange(len(levels))), 1)
        sums, bins = histogram.new_histogram(self.arms, self.dim, self.horizon)
        self._arrays = ABSEState(
            cell_tree.Partition.whole_cube(self.arms, self.dim, elimination.AHEAD),
            record(_HEAD, due=_MIN_ROUNDS * self.arms, bins=bins, low=self.smoothness, high=self.smoothness),
            levels,
            calibration.new_noise(self.arms, self.noise, self.rewards, self.horizon),
            sums,
        )

    @property
    def estimate(self) -> SmoothnessEstimate:
        """The β and L in use since the last retuning, with the contrasts behind them."""
        z = histogram.dyadic_z(len(self._arrays.levels), self.dim, self.arms)
        return calibration.estimate_in_use(self._arrays, self._arrays.levels, self.smoothness, z)

    def _maintain(self) -> None:
        super()._maintain()
        head = self._arrays.head
        if head["steps"][0] == head["due"][0]:
            head["due"] *= 2
            self._retune()

    def _retune(self) -> None:
        """Measure the bias bounds, and decide every cell again."""
        state, levels = self._arrays, self._arrays.levels
        bins = int(state.head["bins"][0])
        contrasts = histogram.largest_contrasts(state.histogram, bins, self.dim, len(levels))
        levels["contrast"], levels["error"] = contrasts
        reward_range, sigma = calibration.scales(state.noise)
        sides = 0.5 ** np.arange(len(levels))
        measured = contrasts.envelope(self.smoothness)
        if self.lipschitz is None:
            levels["bias"] = np.maximum(_UNSEEN * reward_range * sides**self.smoothness, measured)
        else:
            levels["bias"] = self.lipschitz * sides**self.smoothness
        child_rounds = levels["horizon"][1:] / self.arms
        # A payoff varies across a cell by about twice its contrast, and that is what a split can gain.
        variation = np.maximum(levels["bias"], 2 * measured)
        levels["splits"][:-1] = variation[:-1] * np.sqrt(child_rounds) > _RESOLUTION * sigma
        partition = state.partition
        _test_all_cells(partition.cells, partition.tallies, levels, state.noise, partition.parents())

    def _restore(self, state: dict[str, Any]) -> None:
        if "histogram" in state:
            super()._restore(state)
        else:
            self._restore_format_1(state)

    def _restore_format_1(self, state: dict[str, Any]) -> None:
        """Format 1 had no histogram, and a cell forgot its rewards when it split."""
        fresh = self._state()
        super()._restore(state | {name: fresh[name] for name in ("head", "levels", "histogram")})
        cells, tallies = self._arrays.partition.cells, self._arrays.partition.tallies
        head, steps = self._arrays.head, tallies["pulls"].sum()
        head["steps"], head["origin"] = steps, tallies["total"].sum() / max(steps, 1)
        head["due"] = np.maximum(head["due"], 2 * steps)
        # With no rewards to test again, the eliminations in a split cell are made to stand, in their order.
        split = cells["split"] > 0
        tallies["pulls"][split] = 1
        eliminated = split[:, None] & (tallies["place"] >= cells["active"][:, None])
        tallies["total"][eliminated] = -(arguments.MAX_MAGNITUDE**2) * tallies["place"][eliminated]
        self._retune()
