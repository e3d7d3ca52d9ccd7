"""The base class of the policies that are told the horizon T and the smoothness β."""

from typing import ClassVar

from sacb import arguments
from sacb.policies.core.compiled import CompiledPolicy
from sacb.policies.core.policy import Options


class KnownSmoothnessPolicy(CompiledPolicy):
    needs_cube = True
    _min_horizon: ClassVar[int] = 1

    def __init__(self, arms: int, dim: int, horizon: int, smoothness: float, options: Options) -> None:
        super().__init__(arms, dim, **options)
        self.horizon = arguments.whole("horizon", horizon, self._min_horizon, arguments.MAX_HORIZON)
        self.smoothness = self._checked_smoothness(smoothness)

    @staticmethod
    def _checked_smoothness(smoothness: float) -> float:
        """Piecewise constant fits can use a β of at most 1."""
        return arguments.positive("smoothness", smoothness, 1.0)
