"""Problems with many features, many categories, many arms or few rewards."""

import numpy as np

from sacb.arrays import Floats
from sacb.problems.problem import NormalContextsProblem, Payoffs, Problem, RandomProblem


def needle() -> Problem:
    """Sixty features, of which three matter."""

    def payoffs(x: Floats) -> Floats:
        effect = np.sin(2 * np.pi * x[:, 7]) * (x[:, 31] - 0.3) + (x[:, 44] > 0.8)
        return 0.5 + np.outer(effect, [0.2, 0.0, -0.2])

    return Problem(payoffs, 60)


class Dense(NormalContextsProblem):
    """Four arms, each logistic in all of forty normal features."""

    dim = 40

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        weights = generator.standard_normal((self.dim, 4)) / np.sqrt(self.dim)
        return lambda x: 1 / (1 + np.exp(1 - x @ weights))


class Towns(RandomProblem):
    """Three arms and a category with 500 levels, most of them rare."""

    _TOWNS = 500
    dim, categories = 2, (0,)

    def contexts(self, generator: np.random.Generator, n: int) -> Floats:
        sizes = np.arange(1, self._TOWNS + 1) ** -0.7
        return np.column_stack([generator.choice(self._TOWNS, n, p=sizes / sizes.sum()), generator.random(n)])

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        effects = generator.uniform(-0.25, 0.25, (self._TOWNS, 3))
        return lambda x: 0.45 + effects[x[:, 0].astype(np.int64)] + np.outer(x[:, 1] - 0.5, [-0.2, 0.0, 0.2])


class Crowd(RandomProblem):
    """Forty arms, each with a level and a wave of its own."""

    dim = 3

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        levels, directions = generator.random(40), generator.standard_normal((3, 40))
        return lambda x: 0.1 + 0.3 * levels + 0.25 * np.sin(1.5 * x @ directions) ** 2


def rare() -> Problem:
    """Four arms that pay about once in 200 decisions."""

    def payoffs(x: Floats) -> Floats:
        slope, wave = 1.5 * (x[:, 0] - 0.5), 1.2 * np.sin(6 * x[:, 1]) - 0.4
        return 0.005 * np.exp(np.column_stack([slope, -slope, wave, np.zeros(len(x))]))

    return Problem(payoffs, 3, horizon=200_000)
