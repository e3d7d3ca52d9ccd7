"""Policies on a fixed grid of cells."""

import math
from dataclasses import dataclass
from typing import Any

from sacb import arguments
from sacb.arrays import Floats, Mask
from sacb.compiling import inlined
from sacb.estimation import lattice
from sacb.policies.papers.common import elimination
from sacb.policies.papers.common.bases import KnownSmoothnessPolicy, setting


@inlined
def pick(state: Any, x: Floats, bits: int) -> int:
    """Successive elimination's draw in the cell of `x`. The state has `head.bins`, `cells` and `tallies`."""
    cell = lattice.cell_of(x, state.head[0].bins)
    return elimination.pick(state.cells[cell], state.tallies[cell], bits)


@inlined
def weigh(state: Any, x: Floats, eligible: Mask, weights: Floats) -> None:
    cell = lattice.cell_of(x, state.head[0].bins)
    elimination.weigh(state.cells[cell], state.tallies[cell], eligible, weights)


@dataclass(eq=False, repr=False, kw_only=True)
class GridPolicy(KnownSmoothnessPolicy):
    bins: int = setting(None, arguments.whole, 1)

    def _count_cells(self, log_factor: float) -> int:
        """The cells in all. Unless `bins` was given, each axis has ⌊(T / log_factor)^(1/(2β + d))⌋."""
        default = (self.horizon / log_factor) ** (1 / (2 * self.smoothness + self.dim))
        self.bins = self.bins or max(math.floor(default), 1)
        size = self.bins**self.dim * elimination.bytes_per_cell(self.arms)
        arguments.refuse_large_state(size, f"a grid of {self.bins}^{self.dim} cells", "pass fewer bins")
        return self.bins**self.dim
