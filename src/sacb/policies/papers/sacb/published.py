"""Algorithm 1 of Gur, Momeni and Wager (2022), with the constants of their study as defaults."""

import math
from typing import Unpack

from sacb import arguments
from sacb.estimation.polynomials import degree_for
from sacb.policies.core.policy import Options, Policy
from sacb.policies.papers.abse.published import PublishedABSE
from sacb.policies.papers.sacb.bandwidth_test import BandwidthTest
from sacb.policies.papers.sacb.hand_over import HandOverPolicy
from sacb.policies.papers.smoothbandit.epochs import PublishedSmoothBandit

_GRID_POINTS = 101


class PublishedSACB(HandOverPolicy):
    """The smoothness-adaptive policy as published, with the constants of its authors' study.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: The range (β_lo, β_hi) that holds the true β.
        q: The base of the rounds' lengths and of the bandwidths. The paper's text has 2.
        gamma: γ, which scales the test's threshold.
        undersmoothing: u, which scales the term taken from r_last. The paper's text has 1.
        first_round: By default ⌈2 g β_lo⌉. The paper's text has 1.
        grid: Test points an axis in each cell. By default as many as give at most 101 a cell.
        wait: Whether every cell must reach the round that fired, as the paper's minimum over cells asks.
            The study hands over at the first firing.
        lipschitz: L for the base policy.
        base_gamma: γ for the base policy's elimination.
    """

    name = "sacb-published"
    _sampler: BandwidthTest

    def __init__(
        self,
        arms: int,
        dim: int,
        horizon: int,
        smoothness: tuple[float, float] = (0.4, 1.0),
        *,
        q: float = 1.1,
        gamma: float = 0.145,
        undersmoothing: float = 0.325,
        first_round: int | None = None,
        grid: int | None = None,
        wait: bool = False,
        lipschitz: float = 1.0,
        base_gamma: float = 2.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(arms, dim, **options)
        self.horizon = arguments.whole("horizon", horizon, 3, arguments.MAX_HORIZON)
        self.smoothness = low, high = arguments.smoothness_range(smoothness)
        self.q = arguments.number("q", q, 1.001, 16.0)
        self.gamma = arguments.positive("gamma", gamma)
        self.undersmoothing = arguments.number("undersmoothing", undersmoothing)
        self.wait = arguments.flag("wait", wait)
        self.lipschitz = arguments.positive("lipschitz", lipschitz)
        self.base_gamma = arguments.positive("base_gamma", base_gamma)
        if grid is None:
            grid = math.floor(_GRID_POINTS ** (1 / self.dim))
        self.grid = arguments.whole("grid", grid, 1, 10**6)

        self._g = math.ceil(
            (low + self.dim - 1) * math.log(self.horizon, self.q) / (2 * high + self.dim) ** 2
        )
        log_log = math.log(math.log(self.horizon), self.q)
        self._offset = (2 * self.dim / low + 4) * log_log
        final_round = math.ceil(2 * self._g * high + self._offset)
        if first_round is None:
            first_round = math.ceil(2 * self._g * low)
        latest = min(final_round, math.floor(math.log(arguments.MAX_HORIZON, self.q)))
        self.first_round = arguments.whole("first_round", first_round, 0, latest)
        log_threshold = (self.dim / (2 * low) + 0.5) * math.log(math.log(self.horizon))
        self._sampler = BandwidthTest(
            self.arms,
            self.dim,
            bins=math.ceil(self.q**self._g),
            grid=self.grid,
            degree=degree_for(high),
            bandwidth=self.q ** -(self._g + math.ceil(log_log / low)),
            q=self.q,
            threshold=self.gamma * math.exp(min(log_threshold, 700.0)),
            first_round=self.first_round,
            final_round=final_round,
            wait=self.wait,
        )
        self._check_base_policies()

    @property
    def unclipped_smoothness(self) -> float | None:
        """β̂ before it is clipped to the range, or None while sampling lasts."""
        return None if self.base is None else self._estimate()

    def _estimate(self) -> float:
        return (self._sampler.r_last - self.undersmoothing * self._offset) / (2 * self._g)

    def _base_for(self, smoothness: float) -> Policy:
        if smoothness > 1:
            return PublishedSmoothBandit(self.arms, self.dim, self.horizon, smoothness, seed=0)
        return PublishedABSE(
            self.arms,
            self.dim,
            self.horizon,
            smoothness,
            lipschitz=self.lipschitz,
            gamma=self.base_gamma,
            seed=0,
        )

    def _conclude(self) -> tuple[float, int, Policy]:
        low, high = self.smoothness
        smoothness = min(max(self._estimate(), low), high)
        return smoothness, self._sampler.steps, self._base_for(smoothness)
