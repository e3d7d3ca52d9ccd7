"""What the forms of SmoothBandit (Hu, Kallus and Mao 2019) share: a log of samples, refitted now and then."""

from abc import abstractmethod

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats
from sacb.estimation.polynomials import degree_for
from sacb.policies.core import sample_buffer
from sacb.policies.core.compiled import CompiledPolicy
from sacb.policies.papers.smoothbandit import local_fits

# Anchors in a radius, so that a point is at most a quarter of a radius from its anchor on each axis.
_ANCHORS_A_RADIUS = 2


class RefittingPolicy(CompiledPolicy):
    needs_cube = True
    _unsaved = local_fits.SCRATCH

    def _plan(self, horizon: int, smoothness: float) -> None:
        self.horizon = arguments.whole("horizon", horizon, 3, arguments.MAX_HORIZON)
        self.smoothness = arguments.number("smoothness", smoothness, 1.0, arguments.MAX_SMOOTHNESS)
        self._degree = degree_for(self.smoothness)
        size = self.horizon * (self.dim + 2) * 8
        arguments.refuse_large_state(size, f"keeping {self.horizon:,} samples", "shorten the horizon")

    def _bandwidth(self, samples: float) -> float:
        return max(samples, 1) ** (-1 / (2 * self.smoothness + self.dim))

    def _refuse_too_many_anchors(self, scale: float) -> None:
        count = local_fits.anchors_for(scale * self._bandwidth(self.horizon), _ANCHORS_A_RADIUS)
        local_fits.refuse_too_many(count, self.arms, self.dim, self._degree)

    def _fit_all_samples(self, scale: float) -> dict[str, Array]:
        """Fits in balls of radius `scale` · t^(−1/(2β + d)), which stops shrinking at the horizon."""
        samples = sample_buffer.rows(self._arrays)
        radius = scale * self._bandwidth(min(len(samples), self.horizon))
        count = local_fits.anchors_for(radius, _ANCHORS_A_RADIUS)
        return local_fits.new_fits(samples, np.full(self.arms, radius), count, self._degree)

    def _needs_refit(self, rewards: Floats) -> bool:
        return sample_buffer.falls_due_within(self._arrays, len(rewards))

    def _maintain(self) -> None:
        self._hold(**sample_buffer.grown(self._arrays))
        if sample_buffer.is_due(self._arrays):
            self._arrays["log"]["due"] += self._refit()

    @abstractmethod
    def _refit(self) -> int:
        """Fit anew, and return how many rewards come before the next fit."""
