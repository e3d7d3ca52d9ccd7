"""Payoffs drawn from a Matérn process on the unit square."""

from functools import cache

import numpy as np

from sacb.arrays import Floats
from sacb.problems.problem import Payoffs, RandomProblem

_LENGTH = 0.15
_STEPS = 512


def covariance(distance: Floats, nu: float) -> Floats:
    from scipy.special import gamma, kv

    scaled = np.maximum(np.sqrt(2 * nu) * distance / _LENGTH, 1e-12)
    return 2 ** (1 - nu) / gamma(nu) * scaled**nu * kv(nu, scaled)


@cache
def _amplitudes(nu: float) -> Floats:
    """The square root of the spectrum on a torus of side 2, where the covariance is circulant."""
    lags = np.arange(_STEPS + 1) / _STEPS
    quarter = covariance(np.hypot(lags[:, None], lags), nu)
    spectrum = np.fft.fft2(np.pad(quarter, (0, _STEPS - 1), mode="reflect")).real
    return np.sqrt(np.maximum(spectrum, 0) / spectrum.size)


class Matern(RandomProblem):
    """Two arms whose payoffs are independent Gaussian fields of smoothness ν."""

    dim, noise, finest_level = 2, 0.05, 7

    def __init__(self, nu: float, draw: int | None) -> None:
        self.nu = nu
        super().__init__(draw)

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        """Circulant embedding: the fields are one FFT's real and imaginary parts, interpolated bilinearly."""
        amplitudes = _amplitudes(self.nu)
        white = generator.standard_normal((*amplitudes.shape, 2)).view(np.complex128)[..., 0]
        field = np.fft.fft2(amplitudes * white)[: _STEPS + 1, : _STEPS + 1].copy()

        def payoffs(x: Floats) -> Floats:
            corner = np.minimum((x * _STEPS).astype(np.int64), _STEPS - 1)
            (i, j), (u, v) = corner.T, (x * _STEPS - corner).T
            low = (1 - v) * field[i, j] + v * field[i, j + 1]
            high = (1 - v) * field[i + 1, j] + v * field[i + 1, j + 1]
            return ((1 - u) * low + u * high).view(np.float64).reshape(-1, 2)

        return payoffs
