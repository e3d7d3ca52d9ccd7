"""Payoffs drawn from a Matérn process on the unit square."""

from functools import cache

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.problems.problem import Payoffs, Problem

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


def _draw_payoffs(generator: np.random.Generator, nu: float) -> Payoffs:
    """Two independent fields, the real and imaginary parts of one transform, interpolated bilinearly."""
    amplitudes = _amplitudes(nu)
    white = generator.standard_normal((*amplitudes.shape, 2)).view(np.complex128)[..., 0]
    field = np.fft.fft2(amplitudes * white)[: _STEPS + 1, : _STEPS + 1].copy()

    def payoffs(x: Floats) -> Floats:
        corner = np.minimum((x * _STEPS).astype(np.int64), _STEPS - 1)
        (i, j), (u, v) = corner.T, (x * _STEPS - corner).T
        low = (1 - v) * field[i, j] + v * field[i, j + 1]
        high = (1 - v) * field[i + 1, j] + v * field[i + 1, j + 1]
        return ((1 - u) * low + u * high).view(np.float64).reshape(-1, 2)

    return payoffs


class Matern(Problem):
    """Fresh payoffs for each run, unless `draw` numbers a fixed pair."""

    finest_level = 7

    def __init__(self, nu: float, draw: int | None) -> None:
        self.nu = nu
        self.draw = None if draw is None else arguments.whole("draw", draw, 0)
        super().__init__(_draw_payoffs(np.random.default_rng(self.draw or 0), nu), dim=2, noise=0.05)

    def for_run(self, generator: np.random.Generator) -> Problem:
        if self.draw is not None:
            return self
        return Problem(_draw_payoffs(generator, self.nu), self.dim, self.noise, name=self.name)
