"""Problems whose arms have attributes. Each run draws its own items, unless `draw` fixes them."""

import copy
from abc import abstractmethod

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.problems.problem import Contexts, Payoffs, Problem, RandomProblem
from sacb.problems.wide import Crowd


class _Catalogue(RandomProblem):
    def __init__(self, arms: int, dim: int, draw: int | None, contexts: Contexts | None = None) -> None:
        self.arms = arguments.whole("arms", arms, 2, arguments.MAX_CATALOGUE)
        payoffs = self.first_payoffs(draw)
        super().__init__(payoffs, dim, contexts=contexts, attributes=self.attributes)

    @abstractmethod
    def draw_items(self, generator: np.random.Generator) -> tuple[Payoffs, Floats]:
        """The payoffs, and the attributes."""

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        self.payoffs, self.attributes = self.draw_items(generator)
        return self.payoffs

    def for_run(self, generator: np.random.Generator) -> Problem:
        if self.fixed:
            return self
        instance = copy.copy(self)
        instance.draw_payoffs(generator)
        return instance


class Shelf(_Catalogue):
    """Items that suit a customer as far as their three attributes agree, each with an appeal of its own."""

    def __init__(self, arms: int = 200, draw: int | None = None) -> None:
        super().__init__(arms, 3, draw, _normal_contexts)

    def draw_items(self, generator: np.random.Generator) -> tuple[Payoffs, Floats]:
        attributes, appeal = generator.standard_normal((self.arms, 3)), generator.standard_normal(self.arms)
        return lambda x: 1 / (1 + np.exp(2.5 - 0.3 * (x @ attributes.T + appeal))), attributes


def _normal_contexts(generator: np.random.Generator, n: int) -> Floats:
    return generator.standard_normal((n, 3))


class Tastes(_Catalogue):
    """Items in a square, each liked only by the customers near it."""

    def __init__(self, arms: int = 300, draw: int | None = None) -> None:
        super().__init__(arms, 2, draw)

    def draw_items(self, generator: np.random.Generator) -> tuple[Payoffs, Floats]:
        places = generator.random((self.arms, 2))

        def payoffs(x: Floats) -> Floats:
            squared_distances = (x[:, [0]] - places[:, 0]) ** 2 + (x[:, [1]] - places[:, 1]) ** 2
            return 0.05 + 0.3 * np.exp(-squared_distances / 0.05)

        return payoffs, places


class Unrelated(_Catalogue):
    """The forty arms of `crowd`, with two attributes that are pure noise."""

    def __init__(self, draw: int | None = None) -> None:
        super().__init__(40, 3, draw)

    def draw_items(self, generator: np.random.Generator) -> tuple[Payoffs, Floats]:
        return Crowd().draw_payoffs(generator), generator.standard_normal((self.arms, 2))
