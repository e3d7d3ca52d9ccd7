"""The pair of problems behind the theorem that adapting to smoothness is impossible in general."""

from dataclasses import dataclass

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.problems.problem import Payoffs, Problem, RandomProblem


@dataclass(eq=False, repr=False)
class SmoothInstance(Problem):
    """Arm 1 trails by gap on a volume gap^margin, then rises to a tie with exponent smooth ≤ 1. By default
    gap is horizon^(−rough/(2·rough + dim)).
    """

    rough: float = 0.5
    smooth: float = 1.0
    margin: float = 0.5
    dim: int = 1
    horizon: int = 100_000
    gap: float | None = None
    noise: str | float = 0.01

    def __post_init__(self) -> None:
        rough = arguments.number("rough", self.rough, 0.01, 1)
        smooth = arguments.positive("smooth", self.smooth, 1)
        if rough >= smooth:
            raise InputError(f"rough must be below smooth, but they are {rough:g} and {smooth:g}")
        arguments.refuse_large_margin(arguments.number("margin", self.margin), smooth)
        dim = arguments.whole("dim", self.dim, 1, arguments.MAX_DIM)
        horizon = arguments.whole("horizon", self.horizon, 1, arguments.MAX_HORIZON)
        gap = min(horizon ** (-rough / (2 * rough + dim)), 0.5) if self.gap is None else self.gap
        self._gap = arguments.number("gap", gap, 1e-12, 0.5)
        self._thickness = self._gap**self.margin  # Of the slab, along the first axis, in which arm 1 trails.
        Problem.__init__(self, self._smooth_payoffs, dim, self.noise, horizon=horizon)

    def _smooth_payoffs(self, x: Floats) -> Floats:
        means = np.full((len(x), 2), 0.5)
        ramp = self._gap ** (1 / self.smooth)
        means[:, 1] -= np.clip(self._thickness + ramp - x[:, 0], 0, ramp) ** self.smooth
        return means


@dataclass(eq=False, repr=False)
class HiddenBump(SmoothInstance, RandomProblem):
    """smooth-instance, but for one bump where arm 1 leads by up to gap. Its width is gap^(1/rough) by
    default. Each run hides it anew, unless place, from 0 to 1, fixes it.
    """

    width: float | None = None
    place: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        width = self._gap ** (1 / self.rough) if self.width is None else self.width
        self._width = arguments.number("the bump's width", width, 1e-12, self._thickness)
        self.fixed = self.place is not None
        place = arguments.number("place", self.place, 0, 1) if self.fixed else 0.37
        self.payoffs = self._with_bump(np.full(self.dim, place))

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        return self._with_bump(generator.random(self.dim))

    def _with_bump(self, place: Floats) -> Payoffs:
        """The bump is a cube of side `width`. On each axis, `place` from 0 to 1 moves it across the slab."""
        sides = np.array([self._thickness, *[1.0] * (self.dim - 1)])
        centre = self._width / 2 + place * (sides - self._width)

        def payoffs(x: Floats) -> Floats:
            means = self._smooth_payoffs(x)
            lead = 1 - 4 * abs(x - centre).max(axis=1) / self._width
            inside = np.flatnonzero(lead > -1)
            # The arms cross at a cusp, which keeps the margin condition for every α up to 1/β.
            shape = np.sign(lead[inside]) * abs(lead[inside]) ** self.rough
            means[inside, 1] = 0.5 + self._gap * shape
            return means

        return payoffs
