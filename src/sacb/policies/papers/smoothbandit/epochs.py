"""SmoothBandit (Hu, Kallus and Mao 2019): a fine grid of cubes, decided by local fits after each epoch."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Mask
from sacb.compiling import helper, inlined, kernel
from sacb.estimation import lattice
from sacb.policies.core import sample_buffer
from sacb.policies.core.compiled import Loops
from sacb.policies.core.sample_buffer import SampleBuffer
from sacb.policies.core.state import record, record_type
from sacb.policies.papers.common.bases import setting
from sacb.policies.papers.smoothbandit import local_fits
from sacb.policies.papers.smoothbandit.local_fits import LocalFits
from sacb.policies.papers.smoothbandit.refitting import RefittingPolicy
from sacb.policies.papers.smoothbandit.simplified import SimpleSmoothBandit

_HEAD = record_type(bins="i8", epoch="i8")
# More than a cube needs: the end of an epoch visits every cube, so this also bounds the time that takes.
_BYTES_PER_CUBE = 64
_CALIBRATED_CUBES = 2**16
_GROWTH = 0.3
_STENCIL_POINTS = 256


class EpochState(NamedTuple):
    buffer: SampleBuffer
    head: Array
    active: Mask  # For each cube and arm.


@inlined
def _update(state: EpochState, x: Floats, arm: int, reward: float) -> bool:
    return sample_buffer.append(state.buffer, x, arm, reward)


@inlined
def _weigh(state: EpochState, x: Floats, eligible: Mask, weights: Floats) -> None:
    active = state.active[lattice.cell_of(x, state.head[0].bins)]
    any_active = False
    for arm in range(len(weights)):
        any_active |= active[arm] & eligible[arm]
    for arm in range(len(weights)):
        weights[arm] = eligible[arm] & (active[arm] | (not any_active))


@kernel
def _decide_anew(
    fits: LocalFits, noise: Array, z: float, bins: int, active: Mask, centre: Floats, weights: Floats
) -> None:
    for cube in range(len(active)):
        lattice.place(cube, bins, 0.5 / bins, 1 / bins, centre)
        active[cube] = True
        local_fits.weigh_plausible(fits, noise, centre, active[cube], len(fits.table) + 1.0, z, True, weights)
        for arm in range(len(weights)):
            active[cube, arm] = weights[arm] > 0


@helper
def _coverage(sampled: Mask, arm: int, bins: int, centre: Floats, radius: float, stencil: Floats) -> float:
    """The share of a ball, by a stencil of its points, that lies in cubes where the arm was sampled."""
    covered = 0
    for member in range(len(stencil)):
        cube, inside = 0, True
        for axis in range(len(centre)):
            coordinate = centre[axis] + radius * stencil[member, axis]
            inside &= 0.0 <= coordinate < 1.0
            cube = cube * bins + int(coordinate * bins)
        covered += inside and sampled[cube, arm]
    return covered / len(stencil)


@kernel
def _find_irregular(
    fits: LocalFits, sampled: Mask, bins: int, stencil: Floats, least: float, irregular: Mask
) -> None:
    count, radii, centre = fits.anchors[0].count, fits.radii, fits.point
    for anchor in range(len(irregular)):
        lattice.place(anchor, count, 0.5 / count, 1 / count, centre)
        for arm in range(len(radii)):
            irregular[anchor, arm] = _coverage(sampled, arm, bins, centre, radii[arm], stencil) < least


@kernel
def _eliminate(
    fits: LocalFits, irregular: Mask, tolerance: float, bins: int, active: Mask, centre: Floats, means: Floats
) -> None:
    for cube in range(len(active)):
        if active[cube].sum() < 2:
            continue
        lattice.place(cube, bins, 0.5 / bins, 1 / bins, centre)
        anchor, best, regular = lattice.cell_of(centre, fits.anchors[0].count), -math.inf, 0
        for arm in range(len(means)):
            means[arm] = -math.inf
            if active[cube, arm] and not irregular[anchor, arm]:
                fit, _, samples, _, _ = local_fits.fit_at(fits, centre, arm)
                # An arm with no samples stays active, and eliminates no other.
                means[arm] = fit if samples > 0 else math.inf
                best = max(best, fit if samples > 0 else -math.inf)
                regular += 1
        for arm in range(len(means) if regular else 0):
            active[cube, arm] = means[arm] > -math.inf and best - means[arm] <= tolerance


@dataclass(eq=False, repr=False, kw_only=True)
class _Epochs(RefittingPolicy):
    loops = Loops(_weigh, _update)

    bins: int = setting(None, arguments.whole, 1)

    def _published_bins(self) -> int:
        return math.ceil(math.log(self.horizon) / self._bandwidth(self.horizon) ** self.smoothness)

    def _refuse_large_grid(self) -> None:
        size = self.bins**self.dim * max(_BYTES_PER_CUBE, self.arms)
        arguments.refuse_large_state(size, f"a grid of {self.bins}^{self.dim} cubes", "pass fewer bins")

    def _start(self, first_epoch: int) -> None:
        self._arrays = EpochState(
            SampleBuffer.empty(self.dim, due=first_epoch),
            record(_HEAD, bins=self.bins, epoch=1),
            np.ones((self.bins**self.dim, self.arms), dtype=np.bool_),
        )


@dataclass(eq=False, repr=False, kw_only=True)
class PublishedSmoothBandit(_Epochs):
    """SmoothBandit with its paper's epochs, tolerances and grid.

    Epoch k has tolerance ε = 2^−k and length ⌈(4/p) (ln(T · cubes) / (C₀ ε²))^((2β + d)/(2β)) + (2/p²) ln T⌉.
    The theory's C₀ would make the first outlast any horizon, so the defaults of p, C₀ and c₀ are ours.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: β, at least 1.
        p: The least share of contexts at which an arm is best.
        concentration: C₀.
        regularity: c₀. An arm loses a cube where it was sampled in less than c₀/2^d of the ball.
        bins: Cubes an axis. By default ⌈T^(β/(2β + d)) ln T⌉.
        anchors: Fits are centred on a grid with this many points a radius, or on the cubes if they are fewer.
    """

    name = "smoothbandit-published"

    p: float = setting(0.5, arguments.number, 1e-6, 1.0)
    concentration: float = setting(4.0, arguments.number, 1e-30)
    regularity: float = setting(0.25, arguments.number, 0.0, 1.0)
    anchors: float = setting(None, arguments.number, 1)

    def _set_up(self) -> None:
        super()._set_up()
        self.anchors = self.anchors or max(64 ** (1 / self.dim) / 2, 2.0)
        self.bins = self.bins or self._published_bins()
        self._refuse_large_grid()
        most_anchors = self._anchor_count(self._bandwidth(self.horizon))
        local_fits.refuse_too_many(most_anchors, self.arms, self.dim, self._degree)
        self._start(self._epoch_length(1))

    def _anchor_count(self, radius: float) -> int:
        return min(local_fits.anchors_for(radius, self.anchors), self.bins)

    def _epoch_length(self, epoch: int) -> int:
        power = (2 * self.smoothness + self.dim) / (2 * self.smoothness)
        needed = (math.log(self.horizon * self.bins**self.dim) * 4**epoch / self.concentration) ** power
        return math.ceil(min(4 / self.p * needed + 2 / self.p**2 * math.log(self.horizon), 2.0**60))

    def _refit(self) -> int:
        head, active, samples = self._arrays.head, self._arrays.active, self._arrays.buffer.rows
        pulls = np.bincount(samples[:, -2].astype(np.int64), minlength=self.arms)
        radii = np.array([self._bandwidth(min(count, self.horizon)) for count in pulls])
        count, epoch = self._anchor_count(radii.min()), int(head["epoch"][0])
        fits = local_fits.new_fits(samples, radii, count, self._degree)
        irregular = np.empty((count**self.dim, self.arms), dtype=np.bool_)
        least_coverage = self.regularity / 2**self.dim
        _find_irregular(fits, active, self.bins, _ball_stencil(self.dim), least_coverage, irregular)
        _eliminate(fits, irregular, 2.0**-epoch, self.bins, active, np.empty(self.dim), np.empty(self.arms))
        self._arrays.buffer.log["kept"] = 0
        head["epoch"] += 1
        return self._epoch_length(epoch + 1)


def _ball_stencil(dim: int) -> Floats:
    side = math.ceil(_STENCIL_POINTS ** (1 / dim)) | 1
    points = (np.indices([side] * dim).reshape(dim, -1).T * 2 + 1) / side - 1
    return points[(points**2).sum(axis=1) <= 1]


@dataclass(eq=False, repr=False, kw_only=True)
class SmoothBandit(_Epochs):
    """Local polynomial fits in epochs for a known β ≥ 1, calibrated to the measured noise.

    Each epoch adds 30% to the samples, refits on all of them, and decides every cube anew. The arguments are
    those of `SmoothBandit.simple`, the form without epochs, and `bins`, the cubes an axis.
    """

    name = "smoothbandit"
    published = PublishedSmoothBandit
    simple = SimpleSmoothBandit

    radius: float = setting(0.5, arguments.positive)
    confidence: float = setting(0.5, arguments.positive)
    noise: float | None = setting(None, arguments.number)

    def _set_up(self) -> None:
        super()._set_up()
        self._refuse_too_many_anchors(self.radius)
        cubes = min(self.horizon, _CALIBRATED_CUBES * self.dim**2)
        self.bins = self.bins or min(self._published_bins(), math.ceil(cubes ** (1 / self.dim)))
        self._refuse_large_grid()
        self._start(4 * self.arms * math.comb(self.dim + self._degree, self.dim))

    def _refit(self) -> int:
        samples = self._arrays.buffer.rows
        fits = self._fit(samples, self.radius)
        noise = local_fits.measured_noise(fits, samples, self.noise)
        z = math.sqrt(self.confidence * math.log(len(samples)))
        scratch = np.empty(self.dim), np.empty(self.arms)
        _decide_anew(fits, noise, z, self.bins, self._arrays.active, *scratch)
        return math.ceil(_GROWTH * len(samples))
