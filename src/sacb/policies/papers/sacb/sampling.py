"""The first stage of calibrated SACB, in which all arms are drawn alike and every sample is kept."""

import math

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.compiling import inlined
from sacb.estimation.smoothness import SmoothnessEstimate, estimate_jointly
from sacb.policies.core import sample_buffer
from sacb.policies.core.compiled import CompiledPolicy, Loops
from sacb.policies.core.sample_buffer import SampleBuffer

_ROUNDS = 4
# Sampling for a single estimate may end in an earlier round once it has cost this many times σ√T.
_AFFORDABLE = 2.0
_ROWS_PER_CELL = 20


@inlined
def _weigh(state: SampleBuffer, x: Floats, eligible: Mask, weights: Floats) -> None:
    for arm in range(len(weights)):
        weights[arm] = eligible[arm]


class Sampler(CompiledPolicy):
    """Samples until it has `budget` rewards."""

    needs_cube = True
    loops = Loops(_weigh, sample_buffer.append)
    estimate: SmoothnessEstimate | None = None
    _arrays: SampleBuffer

    def __init__(self, arms: int, dim: int, smoothness: tuple[float, float], budget: int) -> None:
        super().__init__(arms, dim)
        self.smoothness = smoothness
        self._arrays = SampleBuffer.empty(dim, due=budget)

    def estimate_from_samples(self) -> SmoothnessEstimate:
        x, arms, rewards = self._arrays.columns()
        return estimate_jointly(
            [(x[arms == arm], rewards[arms == arm]) for arm in np.unique(arms)], self.smoothness
        )

    def _needs_refit(self, rewards: Floats) -> bool:
        return self._arrays.falls_due_within(len(rewards))

    def _maintain(self) -> None:
        self._arrays = self._arrays.with_room()
        if self._arrays.is_due():
            self._end_round()

    def _end_round(self) -> None:
        self._finished = True


class SamplerInRounds(Sampler):
    """Samples in rounds that double, until it has a conclusive estimate or `budget` rewards."""

    def __init__(
        self, arms: int, dim: int, smoothness: tuple[float, float], budget: int, horizon: int
    ) -> None:
        super().__init__(arms, dim, smoothness, math.ceil(budget / 2 ** (_ROUNDS - 1)))
        self.budget, self.horizon = budget, horizon

    def _end_round(self) -> None:
        is_last = self._arrays.steps == self.budget
        affordable = _AFFORDABLE * math.sqrt(self.horizon)
        if is_last or _regret_in_sigmas(*self._arrays.columns(), self.arms) > affordable:
            estimate = self.estimate_from_samples()
            if is_last or estimate.conclusive:
                self.estimate, self._finished = estimate, True
        self._arrays.log["due"] = min(2 * self._arrays.steps, self.budget)


def _regret_in_sigmas(x: Floats, arms: Ints, rewards: Floats, count: int) -> float:
    """A rough estimate of these samples' regret in units of σ, both from the arms' means on a grid."""
    bins = max(int((len(x) / count / _ROWS_PER_CELL) ** (1 / x.shape[1])), 1)
    cells = np.minimum((x * bins).astype(np.int64), bins - 1) @ bins ** np.arange(x.shape[1])
    groups, size = cells * count + arms, bins ** x.shape[1] * count
    pulls = np.bincount(groups, minlength=size)
    means = np.where(pulls > 0, np.bincount(groups, rewards, size) / np.maximum(pulls, 1), -np.inf)
    cost = (means.reshape(-1, count).max(axis=1)[cells] - means[groups]).sum()
    return cost / max(np.std(rewards - means[groups]), 1e-9 * cost, 1e-300)
