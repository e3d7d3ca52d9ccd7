"""Steps 3 to 5 of Algorithm 1: sample in rounds, and test whether two bandwidths give different fits.

Samples are summed into their windows as they come, so memory does not grow with the rounds.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, inlined
from sacb.estimation import lattice, polynomials
from sacb.policies.core.compiled import CompiledPolicy, Loops
from sacb.policies.core.state import record, record_type
from sacb.policies.papers.common import cell_grid, elimination

# `fine` is the small bandwidth, in cell sides. `unsettled` counts the cells that have not finished r_last.
_HEAD = record_type(
    **dict.fromkeys(("bins", "grid", "wait", "steps", "r_last", "unsettled"), "i8"),
    **dict.fromkeys(("q", "fine", "threshold", "grid_first", "grid_step"), "f8"),
)
# Rows of the scratch array for points. All are in units of the cell's side, from its lowest corner.
_LOCAL, _POINT, _CENTRE = range(3)
# Columns of `rounds`: a cell's round r, and the ⌈q^r⌉ rewards that each arm needs in it.
_ROUND, _QUOTA = range(2)


class BandwidthTestState(NamedTuple):
    head: Array
    cells: Array
    tallies: Array
    rounds: Ints
    coarse: Floats  # The sums of products for each cell and arm.
    fine: Floats  # The same for each grid point of the cell.
    table: Ints  # The monomials.
    terms: Floats
    factors: Floats
    points: Floats
    box: Ints


@inlined
def _update(state: BandwidthTestState, x: Floats, arm: int, reward: float) -> bool:
    state.head[0].steps += 1
    index = lattice.cell_of(x, state.head[0].bins)
    cell, row, quota = state.cells[index], state.tallies[index], state.rounds[index, _QUOTA]
    if row[arm].pulls >= quota:  # A late reward that the round has no room for.
        return False
    _add_to_windows(state, index, x, arm, reward)
    if not elimination.add_reward(cell, row, arm, reward):
        return False
    if cell.rounds < quota:
        elimination.next_round(cell, row)
        return False
    elimination.reset_tallies(cell, row)
    return _end_round(state, index)


@inlined
def _add_to_windows(state: BandwidthTestState, cell: int, x: Floats, arm: int, reward: float) -> None:
    head, table, terms, box = state.head[0], state.table, state.terms, state.box
    local, point = state.points[_LOCAL], state.points[_POINT]
    for axis in range(len(x)):
        local[axis] = x[axis] * head.bins - min(int(x[axis] * head.bins), head.bins - 1)
    polynomials.fill_terms(table, local, state.points[_CENTRE], 1.0, reward, terms)
    polynomials.add_sample(state.coarse[cell, arm], terms, 1.0)
    for member in range(lattice.open_box(local, head.fine, head.grid, head.grid_first, head.grid_step, box)):
        index = lattice.box_point(box, member, head.grid, head.grid_first, head.grid_step, point)
        polynomials.fill_terms(table, local, point, head.fine, reward, terms)
        polynomials.add_sample(state.fine[cell, arm, index], terms, 1.0)


@helper
def _largest_difference(state: BandwidthTestState, cell: int, arm: int) -> float:
    """Between the arm's coarse fit and its fine ones, over the grid points at which both are determined."""
    head, table, point = state.head[0], state.table, state.points[_POINT]
    terms, factors = state.terms, state.factors
    largest = 0.0
    if polynomials.factorise(state.coarse[cell, arm], factors[0]) < len(table):
        return largest
    for index in range(state.fine.shape[2]):
        if polynomials.factorise(state.fine[cell, arm, index], factors[1]) == len(table):
            lattice.place(index, head.grid, head.grid_first, head.grid_step, point)
            polynomials.fill_terms(table, point, state.points[_CENTRE], 1.0, 0.0, terms)
            wide = polynomials.evaluate(factors[0], terms)[0]
            polynomials.fill_terms(table, point, point, head.fine, 0.0, terms)
            largest = max(largest, abs(polynomials.evaluate(factors[1], terms)[0] - wide))
    return largest


@helper
def _end_round(state: BandwidthTestState, cell: int) -> bool:
    """Test the round's samples, start the next round, and return whether sampling is over."""
    head, rounds = state.head[0], state.rounds
    finished = rounds[cell, _ROUND]
    largest = 0.0
    for arm in range(state.tallies.shape[1]):
        largest = max(largest, _largest_difference(state, cell, arm))
    state.coarse[cell] = 0.0
    state.fine[cell] = 0.0
    rounds[cell, _ROUND] = finished + 1
    rounds[cell, _QUOTA] = math.ceil(head.q ** float(finished + 1))
    fires = largest > head.threshold / head.q ** (finished / 2)
    if fires and finished <= head.r_last:
        head.r_last = finished
        if not head.wait:
            return True
        head.unsettled = 0
        for other in range(len(rounds)):
            head.unsettled += rounds[other, _ROUND] <= finished
    elif finished == head.r_last:
        head.unsettled -= 1
    return head.unsettled == 0


class BandwidthTest(CompiledPolicy):
    """The sampling stage of published SACB. It finishes when the least r_last over the cells is known."""

    needs_cube = True
    _unsaved = ("terms", "factors", "points", "box")
    loops = Loops(cell_grid.weigh, _update, pick=cell_grid.pick)

    def __init__(
        self,
        arms: int,
        dim: int,
        *,
        bins: int,
        grid: int,
        degree: int,
        bandwidth: float,
        q: float,
        threshold: float,
        first_round: int,
        final_round: int,
        wait: bool,
    ) -> None:
        super().__init__(arms, dim)
        table = polynomials.monomial_table(dim, degree)
        cells, size = bins**dim, len(table) + 1
        arguments.refuse_large_state(
            cells * arms * (grid**dim + 2) * size**2 * 8,
            f"{bins}^{dim} cells with {grid}^{dim} grid points each",
            "use fewer features or grid points, or the calibrated SACB",
        )
        head = record(
            _HEAD,
            bins=bins,
            grid=grid,
            grid_first=0.0 if grid > 1 else 0.5,
            grid_step=1 / max(grid - 1, 1),
            fine=max(bandwidth * bins, 1e-300),
            q=q,
            threshold=threshold,
            r_last=final_round,
            unsettled=cells,
            wait=wait,
        )
        self._arrays = BandwidthTestState(
            head,
            *elimination.new_cells(cells, arms),
            rounds=np.tile([first_round, math.ceil(q**first_round)], (cells, 1)),
            coarse=np.zeros((cells, arms, size, size)),
            fine=np.zeros((cells, arms, grid**dim, size, size)),
            table=table,
            terms=np.zeros(size),
            factors=np.zeros((2, size, size)),
            points=np.full((3, dim), 0.5),
            box=np.zeros((dim, 2), dtype=np.int64),
        )

    @property
    def steps(self) -> int:
        return int(self._arrays.head["steps"][0])

    @property
    def r_last(self) -> int:
        return int(self._arrays.head["r_last"][0])

    def _maintain(self) -> None:
        self._finished = True
