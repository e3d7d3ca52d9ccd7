"""Decisions in a fixed grid of cells, for kernels. The state starts: a head with `bins`, cells, tallies."""

import math

from sacb import arguments
from sacb.arrays import Floats, Mask
from sacb.compiling import inlined
from sacb.estimation import lattice
from sacb.policies.core.compiled import State
from sacb.policies.papers.common import elimination


@inlined
def pick(state: State, x: Floats, bits: int) -> int:
    cell = lattice.cell_of(x, state[0][0].bins)
    return elimination.pick(state[1][cell], state[2][cell], bits)


@inlined
def weigh(state: State, x: Floats, eligible: Mask, weights: Floats) -> None:
    cell = lattice.cell_of(x, state[0][0].bins)
    elimination.weigh(state[1][cell], state[2][cell], eligible, weights)


def checked_bins(bins: int | None, default: float, arms: int, dim: int) -> int:
    """The cells an axis, refusing a grid that would not fit in memory."""
    count = max(math.floor(default), 1) if bins is None else arguments.whole("bins", bins, 1)
    size = count**dim * (elimination.CELL.itemsize + arms * elimination.ARM.itemsize)
    arguments.refuse_large_state(size, f"a grid of {count}^{dim} cells", "pass fewer bins")
    return count
