"""What the forms of SmoothBandit (Hu, Kallus and Mao 2019) share: kept samples, and periodic refits."""

from abc import abstractmethod
from dataclasses import MISSING, dataclass

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.estimation.polynomials import degree_for
from sacb.policies.papers.common.bases import KnownSmoothnessPolicy, setting
from sacb.policies.papers.smoothbandit import local_fits

# With this many, a point is at most a quarter of a radius from its anchor on each axis.
_ANCHORS_PER_RADIUS = 2


@dataclass(eq=False, repr=False)
class RefittingPolicy(KnownSmoothnessPolicy):
    """A policy whose state has a `buffer` of samples."""

    _unsaved = local_fits.SCRATCH

    horizon: int = setting(MISSING, arguments.whole, 3, arguments.MAX_HORIZON)
    smoothness: float = setting(2.0, arguments.number, 1.0, arguments.MAX_SMOOTHNESS)

    def _set_up(self) -> None:
        self._degree = degree_for(self.smoothness)
        size = self.horizon * (self.dim + 2) * 8
        arguments.refuse_large_state(size, f"keeping {self.horizon:,} samples", "shorten the horizon")

    def _bandwidth(self, samples: float) -> float:
        return max(samples, 1) ** (-1 / (2 * self.smoothness + self.dim))

    def _refuse_too_many_anchors(self, scale: float) -> None:
        count = local_fits.anchors_for(scale * self._bandwidth(self.horizon), _ANCHORS_PER_RADIUS)
        local_fits.refuse_too_many(count, self.arms, self.dim, self._degree)

    def _fit(self, samples: Floats, scale: float) -> local_fits.LocalFits:
        """Fits in balls of radius `scale` · t^(−1/(2β + d)), which stops shrinking at the horizon."""
        radius = scale * self._bandwidth(min(len(samples), self.horizon))
        count = local_fits.anchors_for(radius, _ANCHORS_PER_RADIUS)
        return local_fits.new_fits(samples, np.full(self.arms, radius), count, self._degree)

    def _needs_refit(self, rewards: Floats) -> bool:
        return self._arrays.buffer.falls_due_within(len(rewards))

    def _maintain(self) -> None:
        self._arrays = self._arrays._replace(buffer=self._arrays.buffer.with_room())
        if self._arrays.buffer.is_due():
            self._arrays.buffer.log["due"] += self._refit()

    @abstractmethod
    def _refit(self) -> int:
        """Fit anew, and return how many rewards come before the next fit."""
