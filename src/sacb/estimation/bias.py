"""The bias of local polynomials at each scale, where it is largest, and how far it stands above the noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.noise import noise_variances
from sacb.estimation.polynomials import monomial_table
from sacb.estimation.windows import Windows, fit_windows

# By dimension: the tiles along a window's side, and the highest degree whose bias is measured.
_SPAN = {1: 8, 2: 6, 3: 4}
_TOP_DEGREE = {1: 8, 2: 3, 3: 1}
MAX_JOINT_DIM = max(_SPAN)
_MAX_TILES = 2**17
_ROWS_PER_MONOMIAL = 3
# A window's noise is pulled up towards the sample's, as if by this many rows.
_PRIOR_ROWS = 50
# Rounding must not pass for bias in data without noise. Values have a standard deviation of 1 or less.
_LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Bias:
    """What polynomials of one degree miss in windows of one side, as a root mean square."""

    side: float
    size: float
    error: float  # The standard error of `size`.
    floor: float  # The size that noise alone could reach in some window.
    peak: float  # The size in the worst window that stands clear of the noise, or 0.

    @property
    def clear(self) -> bool:
        return self.peak > 0


def measure_bias(x: Floats, y: Floats, top_degree: int) -> tuple[list[list[Bias]], float]:
    """For each degree from 0 up, the bias at half-octave scales, coarsest first. Also the noise variance."""
    rows, dim = x.shape
    top_degree = min(top_degree, _TOP_DEGREE[dim])
    # The next two degrees stand for what a fit misses: one is odd and one even, so no phase escapes.
    table = monomial_table(dim, top_degree + 2)
    span = max(_SPAN[dim], top_degree + 5 if dim == 1 else 0)
    noise = noise_variances(x, y)
    levels = {
        span / tiles: fit_windows(x, y, noise, table, tiles, span)
        for tiles in _tile_counts(span, dim, rows / (_ROWS_PER_MONOMIAL * len(table)))
    }
    levels = {side: windows for side, windows in levels.items() if len(windows.rows)}
    # Both measures of the noise also hold some of the function, so the least is the best.
    by_neighbours = max(float(noise.mean()), _LEAST_VARIANCE)
    by_fits = [
        float(windows.residual.sum() / (windows.rows - len(table)).sum())
        for windows in levels.values()
        if windows.rows.sum() >= rows
    ]
    variance = max(min([by_neighbours, *by_fits]), _LEAST_VARIANCE)
    curves: list[list[Bias]] = [[] for _ in range(top_degree + 1)]
    for side, windows in levels.items():
        local = windows.noise * (variance / by_neighbours)
        local += np.maximum(variance - local, 0) * _PRIOR_ROWS / (windows.rows + _PRIOR_ROWS)
        for degree, curve in enumerate(curves):
            missed = slice(math.comb(dim + degree, dim), math.comb(dim + degree + 2, dim))
            curve.append(_summarise(side, windows, missed, local, POWERS[min(degree, 1)]))
    return curves, variance


POWERS = [8, 2]


def roughest(curves: Sequence[Sequence[Bias]]) -> list[Bias]:
    """At each scale, the largest bias that is clear of the noise, or else the one with the lowest floor."""
    by_side: dict[float, list[Bias]] = {}
    for curve in curves:
        for bias in curve:
            by_side.setdefault(bias.side, []).append(bias)
    return [
        max(by_side[side], key=lambda bias: bias.size if bias.clear else -bias.floor)
        for side in sorted(by_side, reverse=True)
    ]


def _tile_counts(span: int, dim: int, most_windows: float) -> list[int]:
    counts: list[int] = []
    while (tiles := round(span * 2 ** (len(counts) / 2))) ** dim <= min(most_windows * span**dim, _MAX_TILES):
        counts.append(tiles)
    return counts


def _summarise(side: float, windows: Windows, missed: slice, noise: Floats, power: int) -> Bias:
    """A soft maximum over the windows, less what noise adds to each and to the choice among them."""
    freedom = missed.stop - missed.start
    energy = windows.gains[:, missed] @ np.ones(freedom) / windows.rows
    variance = noise / windows.rows
    # Noise alone passes the first bar in about one window, and the second in hardly any sample.
    surprise = math.log(len(energy))
    low_bar, high_bar = _chi_square_bar(freedom, surprise), _chi_square_bar(freedom, surprise + 8)
    clear = energy > high_bar * variance
    if not clear.any():
        typical = float(variance.mean())
        size = math.sqrt(max(float((energy - freedom * variance).max()), 0))
        return Bias(side, size, math.sqrt(typical), math.sqrt(high_bar * typical), 0.0)
    peak = math.sqrt((energy - freedom * variance)[clear].max())
    excess = energy - low_bar * variance
    chosen = excess > 0
    energy, variance, excess = energy[chosen], variance[chosen], excess[chosen]
    weights = (excess / excess.max()) ** power
    weights /= weights.sum()
    # Stein's lemma gives the gain from favouring lucky windows. One that has no rivals gains nothing.
    rivals = np.maximum(1 - weights * windows.overlap / 2, 0)
    luck = variance * (freedom + 2 * power * rivals * energy / excess)
    total, typical = float(weights @ energy), float(weights @ variance)
    size = math.sqrt(total * math.exp(-min(float(weights @ luck) / total, 1.0)))
    return Bias(side, size, math.sqrt(typical), math.sqrt(high_bar * typical), peak)


def _chi_square_bar(freedom: int, surprise: float) -> float:
    """About the value that a χ² variable passes with probability exp(−surprise)."""
    return freedom + 2 * surprise + math.sqrt((freedom - 2) * 2 * surprise)
