"""kNN-UCB (Reeve, Mellor and Brown 2018), with blocks of grid cells in place of balls.

Level l is a grid of 2^l cells an axis, and each cell holds every arm's count and sum of rewards. A context's
neighbourhood at a level is its cell and those that touch it. These blocks are nested, so searching k means
searching the levels, of which there are about log₂(t) / d.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import inlined
from sacb.errors import InputError
from sacb.policies.core.compiled import CompiledPolicy, Loops
from sacb.policies.core.sample_buffer import SampleBuffer, append
from sacb.policies.core.state import record, record_type
from sacb.policies.papers.common.bases import PaperPolicy, setting
from sacb.policies.papers.common.elimination import weigh_highest

# A block has 3^d cells. Beyond this it is slow to sum, and no smaller than the cube for most of a run.
MAX_DIM = 6
_FIRST_CAPACITY = 16
# `sigma` is NaN unless it is given. `low` and `high` are the extremes of the rewards so far.
_HEAD = record_type(theta="f8", phi="f8", sigma="f8", low="f8", high="f8")
_TALLY = record_type(pulls="f8", total="f8")
# An arm's sum of squares within the finest cells, and its degrees of freedom.
_SCATTER = record_type(squares="f8", freedom="f8")


class KNNUCBState(NamedTuple):
    head: Array
    scatter: Array
    # The cells of all levels, by arm. Each grid has a border of empty cells, so that every block is whole.
    tallies: Array
    level_starts: Ints
    # For each level, how far the cells of a block lie from its centre in `tallies`.
    block_offsets: Ints
    # The samples are read only to fill new grids.
    buffer: SampleBuffer


@inlined
def _locate(state: KNNUCBState, x: Floats, level: int) -> tuple[int, float]:
    """The cell that holds x, and how far its block reaches from x in the maximum norm."""
    bins = 1 << level
    cell, reach = 0, 0.0
    for axis in range(len(x)):
        position = x[axis] * bins
        own = min(int(position), bins - 1)
        cell = cell * (bins + 2) + own + 1
        reach = max(reach, position - max(own - 1, 0), min(own + 2, bins) - position)
    return state.level_starts[level] + cell, reach / bins


@inlined
def _variance(state: KNNUCBState, arm: int, reward_range: float) -> float:
    """An arm's noise. It starts at range²/4, the most possible, since a few equal rewards prove nothing."""
    if not math.isnan(state.head[0].sigma):
        return state.head[0].sigma ** 2
    return (state.scatter[arm].squares + reward_range**2 / 4) / (state.scatter[arm].freedom + 1.0)


@inlined
def _upper_bound(state: KNNUCBState, x: Floats, arm: int, confidence: float) -> float:
    """The arm's mean plus its uncertainty, in the block where that uncertainty is least."""
    head = state.head[0]
    reward_range = max(head.high - head.low, 0.0)
    squared_width = confidence * _variance(state, arm, reward_range)
    least = bound = math.inf
    for level in range(len(state.level_starts)):
        centre, radius = _locate(state, x, level)
        pulls = total = 0.0
        for neighbour in range(state.block_offsets.shape[1]):
            tally = state.tallies[centre + state.block_offsets[level, neighbour], arm]
            pulls += tally.pulls
            total += tally.total
        if pulls == 0:
            break
        width = math.sqrt(squared_width / pulls)
        if width >= least:  # Smaller blocks have no more pulls, so none of them can do better.
            break
        uncertainty = width + head.phi * reward_range * radius
        if uncertainty < least:
            least, bound = uncertainty, total / pulls + uncertainty
    return bound


@inlined
def _weigh(state: KNNUCBState, x: Floats, eligible: Mask, weights: Floats) -> None:
    confidence = state.head[0].theta * math.log(state.buffer.log[0].steps + 1)
    for arm in range(len(weights)):
        weights[arm] = _upper_bound(state, x, arm, confidence) if eligible[arm] else -math.inf
    weigh_highest(eligible, weights)


@inlined
def _update(state: KNNUCBState, x: Floats, arm: int, reward: float) -> bool:
    head, levels = state.head[0], len(state.level_starts)
    head.low, head.high = min(head.low, reward), max(head.high, reward)
    finest = state.tallies[_locate(state, x, levels - 1)[0], arm]
    if finest.pulls > 0:  # Welford's update.
        deviation = reward - finest.total / finest.pulls
        state.scatter[arm].squares += deviation * deviation * finest.pulls / (finest.pulls + 1.0)
        state.scatter[arm].freedom += 1.0
    for level in range(levels):
        tally = state.tallies[_locate(state, x, level)[0], arm]
        tally.pulls += 1.0
        tally.total += reward
    return append(state.buffer, x, arm, reward)


@dataclass(eq=False, repr=False, kw_only=True)
class KNNUCB(PaperPolicy, CompiledPolicy):
    """Upper confidence bounds from each arm's nearest neighbours. It needs no horizon and no smoothness.

    An arm with N rewards in a neighbourhood of radius r has the uncertainty σ √(θ ln t / N) + φ R r, where R
    is the range of the rewards so far. Each arm takes the neighbourhood that makes this least, and the arm
    with the largest mean plus uncertainty is played.

    Args:
        dim: The number of features, at most 6.
        theta: θ, the weight of the noise. More explores more.
        phi: φ, the slope that the payoffs are allowed, in ranges of the rewards. More looks nearer.
        noise: σ. By default each arm's is measured.
    """

    name = "knn-ucb"
    loops = Loops(_weigh, _update)

    theta: float = setting(1.0, arguments.positive, 1e6)
    phi: float = setting(1.0, arguments.positive, 1e6)
    noise: float | None = setting(None, arguments.number)

    def _set_up(self) -> None:
        if self.dim > MAX_DIM:
            raise InputError(
                f"kNN-UCB takes at most {MAX_DIM} features, not {self.dim}: use fewer, or use Multiscale"
            )
        self._arrays = self._empty_state(levels=1, capacity=_FIRST_CAPACITY)

    def _empty_state(self, levels: int, capacity: int) -> KNNUCBState:
        sides = 2 ** np.arange(levels, dtype=np.int64) + 2
        cells = sides**self.dim
        strides = sides[:, None] ** np.arange(self.dim)
        moves = np.array(list(itertools.product((-1, 0, 1), repeat=self.dim)))
        sigma = math.nan if self.noise is None else self.noise
        return KNNUCBState(
            head=record(_HEAD, theta=self.theta, phi=self.phi, sigma=sigma, low=math.inf, high=-math.inf),
            scatter=np.zeros(self.arms, dtype=_SCATTER),
            tallies=np.zeros((cells.sum(), self.arms), dtype=_TALLY),
            level_starts=np.cumsum(cells) - cells,
            block_offsets=strides @ moves.T,
            buffer=SampleBuffer.empty(self.dim, due=capacity, room=capacity),
        )

    def _levels_for(self, samples: int) -> int:
        """The finest grid has at most a cell for every K samples, so that memory grows as t does."""
        return 1 + (max(samples // self.arms, 1).bit_length() - 1) // self.dim

    def _needs_refit(self, rewards: Floats) -> bool:
        return bool(self._arrays.buffer.falls_due_within(len(rewards)))

    def _maintain(self) -> None:
        """The samples have doubled: make room for as many again, and count them on grids that suit them."""
        full = self._arrays.buffer
        self._arrays = self._empty_state(self._levels_for(full.steps), 2 * full.steps)
        self._update(*full.columns())
