"""Problems whose arms have attributes. Each run draws its own items, unless `draw` fixes them."""

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.problems.problem import NormalContextsProblem, Payoffs, RandomProblem
from sacb.problems.wide import Crowd


class Shelf(NormalContextsProblem):
    """Items that suit a customer as far as their three attributes agree, each with an appeal of its own."""

    dim = 3

    def __init__(self, arms: int = 200, draw: int | None = None) -> None:
        self.arms = arguments.whole("arms", arms, 2, arguments.MAX_CATALOGUE)
        super().__init__(draw)

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        self.attributes = attributes = generator.standard_normal((self.arms, 3))
        appeal = generator.standard_normal(self.arms)
        return lambda x: 1 / (1 + np.exp(2.5 - 0.3 * (x @ attributes.T + appeal)))


class Tastes(RandomProblem):
    """Items in a square, each liked only by the customers near it."""

    dim = 2

    def __init__(self, arms: int = 300, draw: int | None = None) -> None:
        self.arms = arguments.whole("arms", arms, 2, arguments.MAX_CATALOGUE)
        super().__init__(draw)

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        self.attributes = places = generator.random((self.arms, 2))

        def payoffs(x: Floats) -> Floats:
            squared_distances = (x[:, [0]] - places[:, 0]) ** 2 + (x[:, [1]] - places[:, 1]) ** 2
            return 0.05 + 0.3 * np.exp(-squared_distances / 0.05)

        return payoffs


class Unrelated(Crowd):
    """The forty arms of `crowd`, with two attributes that are pure noise."""

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        payoffs = super().draw_payoffs(generator)
        self.attributes = generator.standard_normal((40, 2))
        return payoffs
