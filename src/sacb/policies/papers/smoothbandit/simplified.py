"""The simplified SmoothBandit of Hu, Kallus and Mao's experiments: no epochs, and a test at every step."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sacb import arguments
from sacb.arrays import Array, Floats, Mask
from sacb.compiling import helper, inlined
from sacb.policies.core import sample_buffer
from sacb.policies.core.compiled import Loops
from sacb.policies.core.sample_buffer import SampleBuffer
from sacb.policies.core.state import record, record_type
from sacb.policies.papers.common.bases import setting
from sacb.policies.papers.smoothbandit import local_fits
from sacb.policies.papers.smoothbandit.local_fits import LocalFits
from sacb.policies.papers.smoothbandit.refitting import RefittingPolicy

# An arm with fewer than `least` samples nearby is forced. `confidence` is NaN for the published z.
_HEAD = record_type(least="f8", z="f8", confidence="f8")
_GROWTH = 0.5


class SimplifiedState(NamedTuple):
    buffer: SampleBuffer
    head: Array
    noise: Array
    fits: LocalFits


@inlined
def _weigh(state: SimplifiedState, x: Floats, eligible: Mask, weights: Floats) -> None:
    head, noise = state.head[0], state.noise
    pooled = not math.isnan(head.confidence)
    local_fits.weigh_plausible(state.fits, noise, x, eligible, head.least, head.z, pooled, weights)


@inlined
def _update(state: SimplifiedState, x: Floats, arm: int, reward: float) -> bool:
    local_fits.add(state.fits, x, arm, reward)
    paused = sample_buffer.append(state.buffer, x, arm, reward)
    head, time = state.head[0], state.buffer.log[0].steps + 1
    if math.isnan(head.confidence):
        head.z = _upper_quantile(0.5 / time, head.z)
    else:
        head.z = math.sqrt(head.confidence * math.log(time))
    return paused


@helper
def _upper_quantile(tail: float, z: float) -> float:
    """The standard normal's upper quantile, by Newton's method from a `z` just below it."""
    step = 1.0
    while step > 1e-9:
        step = (math.erfc(z / math.sqrt(2)) / 2 - tail) * math.sqrt(2 * math.pi) * math.exp(z * z / 2)
        z += step
    return z


@dataclass(eq=False, repr=False, kw_only=True)
class _Simplified(RefittingPolicy):
    loops = Loops(_weigh, _update)

    radius: float = setting(0.5, arguments.positive)

    def _start(self, per_monomial: float, confidence: float, sigma: float | None) -> None:
        self._sigma = sigma
        self._refuse_too_many_anchors(self.radius)
        least = per_monomial * math.comb(self.dim + self._degree, self.dim)
        buffer, head = SampleBuffer.empty(self.dim, due=1), record(_HEAD, least=least, confidence=confidence)
        self._arrays = self._fitted(buffer, head)

    def _fitted(self, buffer: SampleBuffer, head: Array) -> SimplifiedState:
        fits = self._fit(buffer.rows, self.radius)
        return SimplifiedState(buffer, head, local_fits.measured_noise(fits, buffer.rows, self._sigma), fits)

    def _refit(self) -> int:
        self._arrays = self._fitted(self._arrays.buffer, self._arrays.head)
        return math.ceil(_GROWTH * len(self._arrays.buffer.rows))


@dataclass(eq=False, repr=False, kw_only=True)
class PublishedSimpleSmoothBandit(_Simplified):
    """Simplified SmoothBandit with the constants of its paper's experiments.

    It plays the best arm once its lead exceeds z(1 − 1/(2t)) standard errors, and otherwise tosses a coin.

    Args:
        horizon: T, which bounds the memory used.
        smoothness: β, at least 1.
        radius: Fits use the samples within `radius` · t^(−1/(2β + d)).
        samples: An arm is forced where it has fewer than this many samples for each monomial.
    """

    name = "smoothbandit-simple-published"

    samples: float = setting(2.0, arguments.number, 1.01)

    def _set_up(self) -> None:
        super()._set_up()
        self._start(self.samples, math.nan, None)


@dataclass(eq=False, repr=False, kw_only=True)
class SimpleSmoothBandit(_Simplified):
    """Simplified SmoothBandit for a known β ≥ 1, calibrated to the measured noise.

    Args:
        horizon: T, which bounds the memory used.
        smoothness: β.
        radius: Fits use the samples within `radius` · t^(−1/(2β + d)).
        confidence: A lead counts once it exceeds √(confidence · ln t) standard errors.
        noise: σ. By default it is measured from the fits' residuals.
    """

    name = "smoothbandit-simple"
    published = PublishedSimpleSmoothBandit

    confidence: float = setting(0.5, arguments.positive)
    noise: float | None = setting(None, arguments.number)

    def _set_up(self) -> None:
        super()._set_up()
        self._start(1.01, self.confidence, self.noise)
