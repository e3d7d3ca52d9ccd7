"""Decisions in a fixed grid of cells, for kernels. The state starts: a head with `bins`, cells, tallies."""

from sacb.arrays import Floats, Mask
from sacb.compiling import inlined
from sacb.estimation import lattice
from sacb.policies import elimination
from sacb.policies.compiled import State


@inlined
def pick(state: State, x: Floats, bits: int) -> int:
    cell = lattice.cell_of(x, state[0][0].bins)
    return elimination.pick(state[1][cell], state[2][cell], bits)


@inlined
def weigh(state: State, x: Floats, eligible: Mask, weights: Floats) -> None:
    cell = lattice.cell_of(x, state[0][0].bins)
    elimination.weigh(state[1][cell], state[2][cell], eligible, weights)
