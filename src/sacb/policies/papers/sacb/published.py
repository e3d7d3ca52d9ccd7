"""Algorithm 1 of Gur, Momeni and Wager (2022), with the constants of their study as defaults."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from sacb import arguments
from sacb.estimation.polynomials import degree_for
from sacb.policies.core.policy import Policy
from sacb.policies.papers.abse.published import PublishedABSE
from sacb.policies.papers.common.bases import setting
from sacb.policies.papers.sacb.bandwidth_test import BandwidthTest
from sacb.policies.papers.sacb.hand_over import HandOverPolicy
from sacb.policies.papers.smoothbandit.epochs import PublishedSmoothBandit

_GRID_POINTS = 101


@dataclass(eq=False, repr=False)
class PublishedSACB(HandOverPolicy):
    """The smoothness-adaptive policy as published, with the constants of its authors' study.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: The range (β_lo, β_hi) that holds the true β.
        family: π₀, a function from β̂ to the `Policy` that takes over, which sees contexts on the unit cube.
            By default published ABSE up to 1, and published SmoothBandit above. A policy saved while it
            samples needs it again: `sacb.load(path, family=...)`.
        q: The base of the rounds' lengths and of the bandwidths. The poster has 2.
        gamma: γ, which scales the test's threshold.
        undersmoothing: u, which scales the term taken from r_last. The poster has 1.
        first_round: By default ⌈2 g β_lo⌉. The poster has 1.
        grid: Test points per axis in each cell. By default at most 101 a cell, as in the study. With "cover"
            they are at most a bandwidth apart, which stands for the poster's supremum over the whole cell.
        wait: Whether every cell must reach the round that fired, as the poster's minimum over cells asks.
            The study hands over at the first firing.
        lipschitz: L for the default base policy.
        base_gamma: γ for the default base policy's elimination.
    """

    name = "sacb-published"
    _sampler: BandwidthTest = field(init=False)

    smoothness: tuple[float, float] = setting((0.4, 1.0), arguments.interval, *arguments.SMOOTHNESS_LIMITS)
    _: KW_ONLY
    q: float = setting(1.1, arguments.number, 1.001, 16.0)
    gamma: float = setting(0.145, arguments.positive)
    undersmoothing: float = setting(0.325, arguments.number)
    first_round: int | None = None
    grid: int | Literal["cover"] | None = None
    wait: bool = setting(False, arguments.flag)
    lipschitz: float = setting(1.0, arguments.positive)
    base_gamma: float = setting(2.0, arguments.positive)

    def _new_sampler(self) -> BandwidthTest:
        low, high = self.smoothness
        # The symbols are the poster's. `_offset` is the term that it subtracts from r_last.
        self._g = math.ceil(
            (low + self.dim - 1) * math.log(self.horizon, self.q) / (2 * high + self.dim) ** 2
        )
        log_log = math.log(math.log(self.horizon), self.q)
        self._offset = (2 * self.dim / low + 4) * log_log
        final_round = math.ceil(2 * self._g * high + self._offset)
        if self.first_round is None:
            self.first_round = math.ceil(2 * self._g * low)
        latest = min(final_round, math.floor(math.log(arguments.MAX_HORIZON, self.q)))
        self.first_round = arguments.whole("first_round", self.first_round, 0, latest)
        bins, bandwidth = math.ceil(self.q**self._g), self.q ** -(self._g + math.ceil(log_log / low))
        if self.grid is None:
            self.grid = math.floor(_GRID_POINTS ** (1 / self.dim))
        elif self.grid == "cover":
            self.grid = math.ceil(1 / max(bins * bandwidth, 1e-12)) + 1
        self.grid = arguments.whole("grid", self.grid, 1, 10**6)
        log_threshold = (self.dim / (2 * low) + 0.5) * math.log(math.log(self.horizon))
        return BandwidthTest(
            self.arms,
            self.dim,
            bins=bins,
            grid=self.grid,
            degree=degree_for(high),
            bandwidth=bandwidth,
            q=self.q,
            threshold=self.gamma * math.exp(min(log_threshold, 700.0)),
            first_round=self.first_round,
            final_round=final_round,
            wait=self.wait,
        )

    @property
    def estimated_smoothness(self) -> float | None:
        return None if self.base is None else self._clipped_estimate()

    @property
    def unclipped_smoothness(self) -> float | None:
        """β̂ before it is clipped to the range, or None while sampling lasts."""
        return None if self.base is None else self._estimate()

    def _estimate(self) -> float:
        return (self._sampler.r_last - self.undersmoothing * self._offset) / (2 * self._g)

    def _default_base(self, smoothness: float) -> Policy:
        shared = self.arms, self.dim, self.horizon, smoothness
        if smoothness > 1:
            return PublishedSmoothBandit(*shared, seed=0)
        return PublishedABSE(*shared, lipschitz=self.lipschitz, gamma=self.base_gamma, seed=0)

    def _clipped_estimate(self) -> float:
        low, high = self.smoothness
        return min(max(self._estimate(), low), high)

    def _conclude(self) -> tuple[int, Policy]:
        return self._sampler.steps, self._base_for(self._clipped_estimate())
