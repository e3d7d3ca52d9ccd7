"""The smoothness-adaptive policy, which hands over early and estimates β again as the rewards double."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats, Ints
from sacb.estimation.smoothness import SmoothnessEstimate
from sacb.policies.core.policy import Policy
from sacb.policies.papers.abse.calibrated import ABSE
from sacb.policies.papers.common.calibration import SEEN_ONLY_WHERE_PLAYED
from sacb.policies.papers.sacb.hand_over import HandOverPolicy
from sacb.policies.papers.sacb.published import PublishedSACB
from sacb.policies.papers.sacb.sampling import Sampler, SamplerInRounds
from sacb.policies.papers.smoothbandit.simplified import SimpleSmoothBandit
from sacb.policies.papers.tree_ucb.policy import TreeUCB

# The early hand-over: these rewards an arm, and at most this share of T. Rare large rewards show by then.
_EARLY_PULLS, _EARLY_SHARE = 100, 0.02
# A single estimate takes at most this many times T^((d+1)/(d+3)) rewards an arm, and this share of T.
_SINGLE_PULLS, _SINGLE_SHARE = 4.0, 0.1
# Above β = 1 the estimate needs the samples themselves. It stops changing once there are this many.
_MAX_KEPT_SAMPLES = 2**20


@dataclass(eq=False, repr=False, kw_only=True)
class SACB(HandOverPolicy):
    """Finds the smoothness, and plays a policy made for it.

    After about 100 rewards an arm it hands over: to TreeUCB if β̂ ≤ 1, and else to simplified SmoothBandit.
    Each time the rewards double, it estimates β and L from all of them and retunes that policy.
    `SACB.published` is Algorithm 1 to the letter.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: The range (β_lo, β_hi) in which β is sought.
        samples: Estimate β just once, from at most this many rewards of arms drawn evenly. That costs more
            regret, and measures every payoff everywhere.
        family: A function from β̂ to the `Policy` that takes over, which sees contexts on the unit cube. It
            gets a single estimate, by default from 4K√T samples in one dimension, up to T/10. A policy saved
            while it samples needs it again: `sacb.load(path, family=...)`.
    """

    name = "sacb"
    published = PublishedSACB
    _sampler: Sampler = field(init=False)

    samples: int | None = None

    def _new_sampler(self) -> Sampler:
        if self.samples is None and self.family is None:
            early = math.ceil(min(_EARLY_PULLS * self.arms, _EARLY_SHARE * self.horizon))
            return Sampler(self.arms, self.dim, self.smoothness, early)
        if self.samples is None:
            each = _SINGLE_PULLS * self.horizon ** ((self.dim + 1) / (self.dim + 3))
            self.samples = math.ceil(min(self.arms * each, _SINGLE_SHARE * self.horizon))
        self.samples = arguments.whole("samples", self.samples, 1, self.horizon)
        arguments.refuse_large_state(self.samples * (self.dim + 2) * 8, "sampling", "pass fewer samples")
        return SamplerInRounds(self.arms, self.dim, self.smoothness, self.samples, self.horizon)

    @property
    def estimate(self) -> SmoothnessEstimate | None:
        """The latest β̂ with its interval, L and plot, or None while sampling lasts."""
        # The base of a policy that was saved in format 1 or 2 is ABSE.
        if self._sampler.estimate is None and isinstance(self.base, TreeUCB | ABSE):
            return self.base.estimate
        return self._sampler.estimate

    @property
    def estimated_smoothness(self) -> float | None:
        return None if self.estimate is None else self.estimate.smoothness

    def _default_base(self, smoothness: float) -> Policy:
        kind = SimpleSmoothBandit if smoothness > 1 else TreeUCB
        return kind(self.arms, self.dim, self.horizon, smoothness, seed=0)

    def _conclude(self) -> tuple[int, Policy]:
        buffer, (low, high) = self._sampler._arrays, self.smoothness
        if self.samples is None and high <= 1:
            base = TreeUCB(self.arms, self.dim, self.horizon, high, seed=0)
            base._seek_smoothness(low, high)
            base._update(*buffer.columns())
            return buffer.steps, base
        return buffer.steps, self._base_from_samples()

    def _base_from_samples(self) -> Policy:
        """The base policy for the estimate from the kept samples, which has learned from all of them."""
        sampler = self._sampler
        if self.samples is None:
            sampler.estimate = dataclasses.replace(
                sampler.estimate_from_samples(),
                interval=self.smoothness,
                conclusive=False,
                reason=SEEN_ONLY_WHERE_PLAYED,
            )
            sampler._arrays.log["due"] = min(2 * sampler._arrays.steps, self.horizon, _MAX_KEPT_SAMPLES)
        assert sampler.estimate is not None
        smoothness = sampler.estimate.smoothness
        if isinstance(self.base, TreeUCB) and smoothness <= 1:
            self.base._seek_smoothness(smoothness, smoothness)
            return self.base
        base = self._base_for(smoothness)
        base._update(*sampler._arrays.columns())
        return base

    def _until_next_estimate(self) -> int:
        """The rewards that must be kept for the next estimate, or 0 if TreeUCB makes it or none comes."""
        if self.samples is not None or self.smoothness[1] <= 1:
            return 0
        return int(self._sampler._arrays.log["due"][0]) - self._sampler._arrays.steps

    def _keep(self, contexts: Floats, arms: Ints, rewards: Floats) -> None:
        self._sampler._arrays = self._sampler._arrays.extended(contexts, arms, rewards)
        if self._sampler._arrays.is_due():
            self.base = self._base_from_samples()

    def _needs_refit(self, rewards: Floats) -> bool:
        return 0 < self._until_next_estimate() <= len(rewards) or super()._needs_refit(rewards)

    def _learn_row(self, row: Floats, arm: int, reward: float) -> bool:
        return not self._until_next_estimate() and super()._learn_row(row, arm, reward)

    def _update(self, contexts: Floats, arms: Ints, rewards: Floats) -> None:
        while len(arms) and (count := self._until_next_estimate()):
            part, is_sampling = (contexts[:count], arms[:count], rewards[:count]), self.base is None
            super()._update(*part)
            if not is_sampling:
                self._keep(*part)
            contexts, arms, rewards = contexts[count:], arms[count:], rewards[count:]
        super()._update(contexts, arms, rewards)

    def _play(self, contexts: Floats, rewards: Floats, batch: int, arms: Ints) -> None:
        while len(arms) and (count := self._until_next_estimate()):
            count = min(count, len(arms)) // batch * batch
            if count and self.base is not None:
                super()._play(contexts[:count], rewards[:count], batch, arms[:count])
                self._keep(contexts[:count], arms[:count], rewards[np.arange(count), arms[:count]])
            else:  # While sampling, or where an estimate falls due within the batch.
                count = batch
                Policy._play(self, contexts[:count], rewards[:count], batch, arms[:count])
            contexts, rewards, arms = contexts[count:], rewards[count:], arms[count:]
        super()._play(contexts, rewards, batch, arms)

    def _state(self) -> dict[str, Any]:
        estimate = self._sampler.estimate
        return super()._state() | {"estimate": estimate and dataclasses.asdict(estimate)}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._sampler.estimate = state["estimate"] and SmoothnessEstimate(**state["estimate"])
