"""The bias of local polynomials at each scale, and how far it stands above the noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.noise import measure_noise
from sacb.estimation.polynomials import monomial_table
from sacb.estimation.windows import Windows, fit_windows

# By dimension: the tiles along a window's side, and the highest degree whose bias is measured.
_SPAN = {1: 8, 2: 6, 3: 4}
_TOP_DEGREE = {1: 3, 2: 2, 3: 1}
MAX_JOINT_DIM = max(_SPAN)
_MAX_TILES = {1: 2**14, 2: 2**17, 3: 2**17}
_ROWS_PER_MONOMIAL = 2
# With fewer distinct values along its side, a window shows their spacing more than the function.
_VALUES_PER_SIDE = 24
# The power of its energy that weighs a window in the soft maximum.
_SHARPNESS = 8
# Noise passes for bias at one scale with a chance of about exp(−surprise). Many scales are tried, so one
# that does not continue a clear scale above it must be far more surprising.
_SURPRISE, _SURPRISE_ALONE = 8, 14
# A window's noise is pulled up towards the usual level, as if by this many rows.
_PRIOR_ROWS = 100
# Rounding must not pass for bias in data without noise. Values have a standard deviation of 1 or less.
_LEAST_VARIANCE = 1e-12


class Bias(NamedTuple):
    """What polynomials of one degree miss in windows of one side, as a root mean square."""

    side: float
    size: float
    error: float  # The standard error of `size`.
    floor: float  # The size that noise alone could reach.
    clear: bool  # Whether the bias stands clear of the noise.


Curve = list[Bias]


@dataclass(frozen=True)
class Profile:
    """For each degree from 0 up, the bias at half-octave scales, coarsest first."""

    worst: list[Curve]
    average: list[Curve]
    variance: float  # Of the noise.


def measure_bias(x: Floats, y: Floats, top_degree: int) -> Profile:
    rows, dim = x.shape
    top_degree = min(top_degree, _TOP_DEGREE[dim])
    # The next two degrees stand for what a fit misses: one is odd and one even, so no phase escapes.
    table = monomial_table(dim, top_degree + 2)
    span = _SPAN[dim]
    noise, spike = measure_noise(x, y)
    most_windows = min(rows / max(_ROWS_PER_MONOMIAL * len(table), 16), _windows_among_ties(x) ** dim)
    levels = {
        span / tiles: fit_windows(x, y, noise, table, tiles, span)
        for tiles in _tile_counts(span, dim, most_windows)
    }
    levels = {side: windows for side, windows in levels.items() if len(windows.rows)}
    by_neighbours = max(float(noise.mean()), _LEAST_VARIANCE)
    variance = max(by_neighbours * min([1.0, *map(_true_share_of_noise, levels.values())]), _LEAST_VARIANCE)
    degrees = range(top_degree + 1)
    profile = Profile([[] for _ in degrees], [[] for _ in degrees], variance)
    for side, windows in levels.items():
        local = np.maximum(windows.noise * (variance / by_neighbours), _LEAST_VARIANCE)
        # Tiles hide the curvature within them, which acts as noise where there is little else.
        local += 4 * windows.gains[:, dim + 1 :].sum(axis=1) / (windows.rows * span**4)
        # A few rows can look quieter than they are, or hold several outliers by chance.
        usual = np.maximum(windows.noise_around * (variance / by_neighbours), variance)
        cautious = local + np.maximum(usual - local, 0) * _PRIOR_ROWS / (windows.rows + _PRIOR_ROWS)
        cautious += 3 * spike / windows.rows
        for degree in degrees:
            missed = windows.gains[:, math.comb(dim + degree, dim) : math.comb(dim + degree + 2, dim)]
            freedom = missed.shape[1]
            gain = missed @ np.ones(freedom)
            curve = profile.worst[degree]
            surprise = _SURPRISE_ALONE if curve and not curve[-1].clear else _SURPRISE
            curve.append(_worst(side, windows, gain, freedom, cautious, surprise))
            profile.average[degree].append(_average(side, windows, gain, freedom, local))
    return profile


def roughest(profiles: Sequence[Profile]) -> Profile:
    """The profile of whichever function has the most bias at each scale."""
    return Profile(
        [_largest(curves) for curves in zip(*(profile.worst for profile in profiles), strict=False)],
        [_largest(curves) for curves in zip(*(profile.average for profile in profiles), strict=False)],
        max(profile.variance for profile in profiles),
    )


def _largest(curves: Sequence[Curve]) -> Curve:
    """At each scale, the largest bias that is clear of the noise, or else the one with the lowest floor."""
    by_side: dict[float, list[Bias]] = {}
    for curve in curves:
        for bias in curve:
            by_side.setdefault(bias.side, []).append(bias)
    return [
        max(by_side[side], key=lambda bias: bias.size if bias.clear else -bias.floor)
        for side in sorted(by_side, reverse=True)
    ]


def _windows_among_ties(x: Floats) -> float:
    """How many windows fit along an axis before they hold too few distinct values."""
    distinct = min(len(np.unique(column)) for column in x.T)
    return max(distinct / _VALUES_PER_SIDE, 1) if distinct < len(x) / 2 else math.inf


def _tile_counts(span: int, dim: int, most_windows: float) -> list[int]:
    most_tiles = min(most_windows * span**dim, _MAX_TILES[dim])
    counts: list[int] = []
    while (tiles := round(span * 2 ** (len(counts) / 2))) ** dim <= most_tiles:
        counts.append(tiles)
    return counts


def _true_share_of_noise(windows: Windows) -> float:
    """An upper bound, from the residuals. Where the function is steep, neighbours overstate the noise."""
    freedom, expected = float(windows.freedom.sum()), float(windows.expected.sum())
    if freedom < 20 * windows.overlap or expected == 0:
        return math.inf
    # Wilson and Hilferty's quantile of χ², 3.5 standard deviations down.
    spread = 2 * windows.overlap / (9 * freedom)
    return float(windows.residual.sum()) / expected / (1 - spread - 3.5 * math.sqrt(spread)) ** 3


def _average(side: float, windows: Windows, gain: Floats, freedom: int, noise: Floats) -> Bias:
    rows = float(windows.rows.sum())
    variance = float(noise.sum()) / rows
    energy = max(float(gain.sum()) / rows - freedom * variance, 0.0)
    # Windows that overlap by half are about independent.
    independent = max(2 * len(gain) / windows.overlap, 1)
    # The second term allows for an error of 5% in the noise.
    null = variance * math.sqrt(2 * freedom / independent + (0.05 * freedom) ** 2)
    error = math.sqrt(variance / independent + null**2 / (4 * max(energy, null)))
    return Bias(side, math.sqrt(energy), error, math.sqrt(6 * null), energy > 6 * null)


def _worst(side: float, windows: Windows, gain: Floats, freedom: int, noise: Floats, surprise: float) -> Bias:
    """A soft maximum over the windows, less what noise adds to each and to the choice among them."""
    energy, variance = gain / windows.rows, noise / windows.rows
    # Noise alone passes the first bar in about one window, and the second in hardly any sample.
    choice = math.log(len(energy))
    low_bar, high_bar = _chi_square_bar(freedom, choice), _chi_square_bar(freedom, choice + surprise)
    if not (energy > high_bar * variance).any():
        typical = float(noise.sum() / windows.rows.sum())
        size = math.sqrt(max(float(energy[np.argmax(gain / noise)]) - freedom * typical, 0))
        return Bias(side, size, math.sqrt(typical), math.sqrt(high_bar * typical), False)
    excess = energy - low_bar * variance
    chosen = excess > 0.4 * excess.max()
    energy, variance, excess = energy[chosen], variance[chosen], excess[chosen]
    weights = (excess / excess.max()) ** _SHARPNESS
    weights /= weights.sum()
    # Stein's lemma gives the gain from favouring lucky windows. One that has no rivals gains nothing.
    rivals = np.maximum(1 - weights * windows.overlap / 2, 0)
    luck = variance * (freedom + 2 * _SHARPNESS * rivals * energy / excess)
    total, typical = float(weights @ energy), float(weights @ variance)
    size = math.sqrt(total * math.exp(-min(float(weights @ luck) / total, 1.0)))
    return Bias(side, size, math.sqrt(typical), math.sqrt(high_bar * typical), True)


def _chi_square_bar(freedom: int, surprise: float) -> float:
    """About the value that a χ² variable passes with probability exp(−surprise)."""
    return freedom + 2 * surprise + math.sqrt((freedom - 2) * 2 * surprise)
