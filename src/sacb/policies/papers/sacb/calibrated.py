"""The smoothness-adaptive policy, with an estimator that is free of scale and aware of the noise."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Floats, Ints, Mask
from sacb.compiling import inlined
from sacb.errors import InputError
from sacb.estimation.smoothness import SmoothnessEstimate, estimate_jointly
from sacb.policies.core import sample_buffer
from sacb.policies.core.compiled import CompiledPolicy, Loops
from sacb.policies.core.policy import Options, Policy
from sacb.policies.core.sample_buffer import SampleBuffer
from sacb.policies.papers.abse.calibrated import ABSE
from sacb.policies.papers.sacb.hand_over import HandOverPolicy
from sacb.policies.papers.sacb.published import PublishedSACB
from sacb.policies.papers.smoothbandit.simplified import SimpleSmoothBandit

Family = Callable[[float], Policy]
# Sampling takes at most this many times T^((d+1)/(d+3)) rewards an arm, and at most this share of T.
_SAMPLES, _SHARE = 4.0, 0.1
# It may end in an earlier round once it has cost this many times σ√T.
_AFFORDABLE = 2.0
_ROUNDS = 4
_ROWS_PER_CELL = 20


@inlined
def _weigh(state: SampleBuffer, x: Floats, eligible: Mask, weights: Floats) -> None:
    for arm in range(len(weights)):
        weights[arm] = eligible[arm]


class _Sampler(CompiledPolicy):
    """Draws all arms alike, in rounds that double the samples, until it has an estimate."""

    needs_cube = True
    loops = Loops(_weigh, sample_buffer.append)

    def __init__(
        self, arms: int, dim: int, horizon: int, smoothness: tuple[float, float], budget: int
    ) -> None:
        super().__init__(arms, dim)
        self.horizon, self.smoothness, self.budget = horizon, smoothness, budget
        self.estimate: SmoothnessEstimate | None = None
        self._arrays = SampleBuffer.empty(dim, due=math.ceil(budget / 2 ** (_ROUNDS - 1)))

    def _needs_refit(self, rewards: Floats) -> bool:
        return self._arrays.falls_due_within(len(rewards))

    def _maintain(self) -> None:
        self._arrays = self._arrays.with_room()
        if not self._arrays.is_due():
            return
        x, arms, rewards = self._arrays.columns()
        is_last = len(arms) == self.budget
        if is_last or _regret_in_sigmas(x, arms, rewards, self.arms) > _AFFORDABLE * math.sqrt(self.horizon):
            by_arm = [(x[arms == arm], rewards[arms == arm]) for arm in np.unique(arms)]
            estimate = estimate_jointly(by_arm, self.smoothness)
            if is_last or estimate.conclusive:
                self.estimate, self._finished = estimate, True
        self._arrays.log["due"] = min(2 * len(arms), self.budget)


def _regret_in_sigmas(x: Floats, arms: Ints, rewards: Floats, count: int) -> float:
    """Roughly these samples' regret, from the arms' means on a grid, over the noise about those means."""
    bins = max(int((len(x) / count / _ROWS_PER_CELL) ** (1 / x.shape[1])), 1)
    cells = np.minimum((x * bins).astype(np.int64), bins - 1) @ bins ** np.arange(x.shape[1])
    groups, size = cells * count + arms, bins ** x.shape[1] * count
    pulls = np.bincount(groups, minlength=size)
    means = np.where(pulls > 0, np.bincount(groups, rewards, size) / np.maximum(pulls, 1), -np.inf)
    cost = (means.reshape(-1, count).max(axis=1)[cells] - means[groups]).sum()
    return cost / max(np.std(rewards - means[groups]), 1e-9 * cost, 1e-300)


class SACB(HandOverPolicy):
    """Finds the smoothness, and hands over to a policy made for it.

    It samples all arms, compares fits across bandwidths to estimate β and L, and passes its samples on to
    ABSE if β̂ ≤ 1 and to the simplified SmoothBandit if not. `SACB.published` is Algorithm 1 to the letter.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: The range (β_lo, β_hi) in which β is sought.
        samples: The most rewards that sampling takes. By default 4K√T in one dimension, up to T/10.
        family: A function from β̂ to the `Policy` that takes over, which sees contexts on the unit cube.
            A policy saved while it samples needs it again: `sacb.load(path, family=...)`.
    """

    name = "sacb"
    published = PublishedSACB
    _sampler: _Sampler

    def __init__(
        self,
        arms: int,
        dim: int,
        horizon: int,
        smoothness: tuple[float, float] = (0.2, 1.0),
        *,
        samples: int | None = None,
        family: Family | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(arms, dim, **options)
        self.horizon = arguments.whole("horizon", horizon, 3, arguments.MAX_HORIZON)
        self.smoothness = arguments.smoothness_range(smoothness)
        if samples is None:
            each = _SAMPLES * self.horizon ** ((self.dim + 1) / (self.dim + 3))
            samples = math.ceil(min(self.arms * each, _SHARE * self.horizon))
        self.samples = arguments.whole("samples", samples, 1, self.horizon)
        arguments.refuse_large_state(self.samples * (self.dim + 2) * 8, "sampling", "pass fewer samples")
        if family is not None and not callable(family):
            raise InputError(f"family must be a function from β to a policy, not {family!r}")
        self.family = family
        self._sampler = _Sampler(self.arms, self.dim, self.horizon, self.smoothness, self.samples)
        self._check_base_policies()

    @property
    def estimate(self) -> SmoothnessEstimate | None:
        """β̂ with its interval, L and plot, or None while sampling lasts."""
        return self._sampler.estimate

    def _base_for(self, smoothness: float, lipschitz: float | None = None) -> Policy:
        if self.family is None and smoothness > 1:
            return SimpleSmoothBandit(self.arms, self.dim, self.horizon, smoothness, seed=0)
        if self.family is None:
            return ABSE(self.arms, self.dim, self.horizon, smoothness, lipschitz=lipschitz, seed=0)
        base = self.family(smoothness)
        if not isinstance(base, Policy) or (base.arms, base.dim, base.bounds) != (self.arms, self.dim, None):
            raise InputError(
                f"family must return a sacb.Policy with arms={self.arms}, dim={self.dim} and no bounds"
            )
        return base

    def _conclude(self) -> tuple[float, int, Policy]:
        assert self.estimate is not None
        # A payoff strays from its mean over a cell by about half as much as it varies across it.
        base = self._base_for(self.estimate.smoothness, self.estimate.lipschitz / 2 or None)
        base._warm_start(*self._sampler._arrays.columns())
        return self.estimate.smoothness, self._sampler._arrays.steps, base

    def _snapshot(self) -> dict[str, Any]:
        snapshot = super()._snapshot()
        snapshot["settings"]["family"] = None
        snapshot["functions"] = ["family"] if self.family and self.base is None else []
        return snapshot

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"estimate": self.estimate and dataclasses.asdict(self.estimate)}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._sampler.estimate = state["estimate"] and SmoothnessEstimate(**state["estimate"])
