"""The family of bumps behind the minimax lower bound."""

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.compiling import kernel
from sacb.errors import InputError
from sacb.problems.problem import Payoffs, RandomProblem

_MAX_CELLS = 2**53


class Bumps(RandomProblem):
    """The minimax family: ½ against bumps of ±height·width^β on a share width^(αβ) of the cube. β is
    smoothness and α ≤ 1/β is margin. Each run draws new signs, unless draw gives them a fixed seed.
    """

    def __init__(
        self,
        smoothness: float = 0.5,
        margin: float = 1.0,
        dim: int = 1,
        width: float = 0.0625,
        height: float = 0.5,
        noise: str | float = "bernoulli",
        draw: int | None = None,
    ) -> None:
        self.smoothness = arguments.positive("smoothness", smoothness, arguments.MAX_SMOOTHNESS)
        arguments.refuse_large_margin(arguments.number("margin", margin), self.smoothness)
        dim = arguments.whole("dim", dim, 1, arguments.MAX_DIM)
        self.width = arguments.number("width", width, 1e-12, 1)
        self.across = int(1 / self.width + 1e-9)
        if dim * -np.log2(self.width) > np.log2(_MAX_CELLS):
            raise InputError(f"width={width:g} and dim={dim} make over 2^53 cells: choose wider bumps")
        self.count = min(round(self.width ** (margin * self.smoothness - dim)), self.across**dim)
        self.peak = arguments.positive("height", height) * self.width**self.smoothness
        if noise == "bernoulli" and self.peak > 0.5:
            raise InputError(f"bumps of height {self.peak:g} leave [0, 1]: lower height, or give noise a σ")
        self.dim, self.noise = dim, noise
        super().__init__(draw)

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        key = int(generator.integers(2**62))

        def payoffs(contexts: Floats) -> Floats:
            x = arguments.floats("x", contexts)
            means = np.full((len(x), 2), 0.5)
            _add_bumps(x, self.width, self.across, self.count, self.peak, self.smoothness, key, means)
            return means

        return payoffs


@kernel
def _add_bumps(
    x: Floats, width: float, across: int, count: int, peak: float, smoothness: float, key: int, means: Floats
) -> None:
    """Add a bump to arm 1 in each of the first `count` cells of a grid with `across` cells an axis."""
    for row in range(len(x)):
        cell, tent, dome = 0, 1.0, 1.0
        for axis in range(x.shape[1]):
            position = x[row, axis] / width
            index = min(max(int(position), 0), across - 1)
            cell = cell * across + index
            offset = min(abs(2 * (position - index) - 1), 1.0)
            tent, dome = min(tent, 1 - offset), dome * (1 - offset**2)
        if cell < count:
            # SplitMix64 gives each cell its sign, so that a billion bumps need no table.
            bits = np.uint64(cell + key) * np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            sign = 2.0 * float(bits >> np.uint64(63)) - 1
            # A tent's ridges would be too rough for β above 1.
            means[row, 1] += sign * peak * (tent if smoothness <= 1 else dome) ** smoothness
