"""The smooth instance and its rough twins, behind the theorem that adapting is impossible."""

from dataclasses import dataclass

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.problems.problem import Payoffs, Problem
from sacb.theory.rates import refuse_large_margin


@dataclass(frozen=True)
class Slab:
    """Arm 1 trails arm 0 by `gap` where the first feature is below `thickness`, then rises to a tie."""

    rough: float
    smooth: float
    dim: int
    horizon: int
    gap: float
    thickness: float

    @classmethod
    def checked(
        cls, rough: float, smooth: float, margin: float, dim: int, horizon: int, gap: float | None
    ) -> "Slab":
        rough, smooth = arguments.number("rough", rough, 0.01, 1), arguments.positive("smooth", smooth, 1)
        if rough >= smooth:
            raise InputError(f"rough must be below smooth, but they are {rough:g} and {smooth:g}")
        refuse_large_margin(arguments.number("margin", margin), smooth)
        dim = arguments.whole("dim", dim, 1, arguments.MAX_DIM)
        horizon = arguments.whole("horizon", horizon, 1, arguments.MAX_HORIZON)
        if gap is None:
            gap = min(horizon ** (-rough / (2 * rough + dim)), 0.5)
        gap = arguments.number("gap", gap, 1e-12, 0.5)
        return cls(rough, smooth, dim, horizon, gap, gap**margin)

    def payoffs(self, x: Floats) -> Floats:
        means = np.full((len(x), 2), 0.5)
        ramp = self.gap ** (1 / self.smooth)
        means[:, 1] -= np.clip(self.thickness + ramp - x[:, 0], 0, ramp) ** self.smooth
        return means


class RoughTwin(Problem):
    """The slab with one bump in it, a cube of side `width` about `centre` in whose middle arm 1 leads."""

    def __init__(self, slab: Slab, width: float | None, place: float | None, noise: str | float) -> None:
        self.slab = slab
        if width is None:
            width = slab.gap ** (1 / slab.rough)
        self.width = arguments.number("the bump's width", width, 1e-12, slab.thickness)
        self.place = None if place is None else arguments.number("place", place, 0, 1)
        self.centre = self._centre(np.full(slab.dim, 0.37 if self.place is None else self.place))
        super().__init__(self._with_bump(self.centre), slab.dim, noise, horizon=slab.horizon)

    def for_run(self, generator: np.random.Generator) -> Problem:
        if self.place is not None:
            return self
        payoffs = self._with_bump(self._centre(generator.random(self.dim)))
        return Problem(payoffs, self.dim, self.noise, horizon=self.horizon, name=self.name)

    def _centre(self, shares: Floats) -> Floats:
        sides = np.array([self.slab.thickness, *[1.0] * (self.slab.dim - 1)])
        return self.width / 2 + shares * (sides - self.width)

    def _with_bump(self, centre: Floats) -> Payoffs:
        def payoffs(x: Floats) -> Floats:
            means = self.slab.payoffs(x)
            lead = 1 - 4 * abs(x - centre).max(axis=1) / self.width
            inside = np.flatnonzero(lead > -1)
            # The arms cross at a cusp, which keeps the margin condition for every α up to 1/β.
            shape = np.sign(lead[inside]) * abs(lead[inside]) ** self.slab.rough
            means[inside, 1] = 0.5 + self.slab.gap * shape
            return means

        return payoffs
