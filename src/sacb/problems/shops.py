"""Problems shaped like a shop's campaigns: the customer matters far more than the arm, and rates are low.

Each run draws its own baseline and its own order of the arms, unless `draw` fixes them. They are meant to be
played in batches, of the size that each class gives as its `batch`.
"""

import numpy as np
from scipy.special import expit

from sacb.arrays import Floats
from sacb.problems.problem import NormalContextsProblem, Payoffs, Problem

_RIDGES, _PILOT_ROWS = 12, 20_000


class _Shop(NormalContextsProblem):
    batch, dim, horizon = 1000, 8, 100_000

    def _draw_keenness(self, generator: np.random.Generator) -> Payoffs:
        """A baseline of unit variance, as a column. Its ridges are smooth, kinked and stepped."""
        shape = self.dim, _RIDGES
        directions = generator.standard_normal(shape) * (generator.random(shape) < 0.3)
        offsets, heights = generator.normal(0, 0.5, _RIDGES), generator.standard_normal((_RIDGES, 1))

        def ridges(x: Floats) -> Floats:
            smooth, kinked, stepped = np.hsplit(x @ directions + offsets, [5, 9])
            return np.hstack([np.tanh(smooth), 0.7 * np.maximum(kinked, 0), stepped > 0]) @ heights

        pilot = ridges(self.contexts(generator, _PILOT_ROWS))
        centre, spread = pilot.mean(), pilot.std()
        return lambda x: (ridges(x) - centre) / spread


def _by_arm(x: Floats, *lifts: Floats | float) -> Floats:
    return np.column_stack([np.broadcast_to(lift, len(x)) for lift in lifts])


class Winner(_Shop):
    """Five arms under a strong baseline, of which one is best for everyone."""

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        keenness, lifts = self._draw_keenness(generator), generator.permutation([0, 0.05, 0.1, 0.12, 0.25])
        return lambda x: expit(keenness(x) + lifts - 2.5)


class Regulars(_Shop):
    """Four arms under a strong baseline, with small effects that differ between customers."""

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        keenness, order = self._draw_keenness(generator), generator.permutation(4)

        def payoffs(x: Floats) -> Floats:
            lifts = _by_arm(x, 0, 0.15, 0.1 + x[:, 0] / 4, np.where(x[:, 5] > 0, -0.2, 0.3))
            return expit(keenness(x) + lifts[:, order] - 2.8)

        return payoffs


class Subjects(_Shop):
    """Twenty subject lines that are much alike, for eight large mailings."""

    batch, dim, horizon = 25_000, 4, 200_000

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        appeal = generator.normal(-3.5, 0.15, 20)
        return lambda x: expit(appeal + x[:, :1] / 2)


class Weekends(_Shop):
    """Three arms for eight weeks, all of which sell far more at weekends."""

    drifting, dim, horizon = True, 2, 56_000

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        order = generator.permutation(3)

        def payoffs(x: Floats, t: Floats) -> Floats:
            is_weekend = np.floor(56 * t + 1e-9) % 7 >= 5
            lifts = _by_arm(x, 0, 0.2 + 0.3 * x[:, 1], 0.1)
            return expit((x[:, 0] / 2 + is_weekend - 3)[:, None] + lifts[:, order])

        return payoffs


class Baskets(_Shop):
    """Revenue that is mostly zero. Two discounts sell more often, but for less."""

    noise = 0.0

    @staticmethod
    def _mean_baskets(x: Floats) -> Floats:
        return np.outer(np.exp(x[:, 7] / 2), [40, 32, 36])

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        keenness = self._draw_keenness(generator)
        return lambda x: (
            self._mean_baskets(x) * expit(keenness(x) + _by_arm(x, 0, 0.35 + 0.3 * x[:, 6], 0.25) - 2.5)
        )

    def draw_rewards_at(self, generator: np.random.Generator, x: Floats, means: Floats) -> Floats:
        baskets, shape = self._mean_baskets(x), (len(x), 1)
        return (generator.random(shape) < means / baskets) * baskets * generator.lognormal(-0.32, 0.8, shape)


class Minutes(_Shop):
    """Time spent, which differs between customers far more than the noise or the three arms do."""

    batch, horizon, noise = 200, 20_000, 4.0

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        keenness = self._draw_keenness(generator)
        return lambda x: 30 + 10 * keenness(x) + _by_arm(x, 0, 1.5 * np.tanh(2 * x[:, 5]), 0.5)


class Loans(Problem):
    """Risky rewards. Declining pays 0 and lending 5, but half of the bad customers cost 35."""

    def __init__(self) -> None:
        super().__init__(self._profits, 4, 0.0)

    @staticmethod
    def _profits(x: Floats) -> Floats:
        is_bad = (x[:, 0] > 0.7) | ((x[:, 1] < 0.5) & (x[:, 2] < 0.5))
        return _by_arm(x, 0, np.where(is_bad, -15, 5))

    def draw_rewards(self, generator: np.random.Generator, means: Floats) -> Floats:
        return np.where(means < 0, np.where(generator.random((len(means), 1)) < 0.5, -35, 5), means)
