"""The bias of local polynomials at each scale, and whether it is significant against the noise."""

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
# The soft maximum weighs each window by (its squared bias above the threshold)^_SOFTMAX_POWER.
_SOFTMAX_POWER = 8
# −ln of the false-positive rate of the test at one scale. Many scales are tested, so the test is stricter
# where the next coarser scale was not significant.
_NEG_LOG_P, _NEG_LOG_P_ISOLATED = 8, 14
# A window's noise variance is shrunk up towards that of its surroundings, with the weight of this many rows.
_PRIOR_ROWS = 100
# Keeps rounding errors from counting as bias in noiseless data. Values span a range of at most 1.
_LEAST_VARIANCE = 1e-12


class Bias(NamedTuple):
    """The root mean square bias of polynomials of one degree, in windows of one side length."""

    side: float
    size: float
    error: float  # The standard error of `size`.
    floor: float  # The size that noise alone could reach.
    significant: bool
    unevenness: float = 0.0  # The squared coefficient of variation of the rows' density within the windows.


Curve = list[Bias]


@dataclass(frozen=True)
class BiasProfile:
    """For each degree from 0 up, the bias at half-octave scales, coarsest first.

    Degrees above 1 have only the scales at which the degree below has a significant bias.
    """

    worst: list[Curve]
    average: list[Curve]
    variance: float  # Of the noise.


def measure_bias(x: Floats, y: Floats) -> BiasProfile:
    rows, dim = x.shape
    top_degree = _TOP_DEGREE[dim]
    # The bias of degree k is what degrees k + 1 and k + 2 add to the fit, which covers odd and even shapes.
    table = monomial_table(dim, top_degree + 2)
    span = _SPAN[dim]
    noise = measure_noise(x, y)
    most_windows = min(rows / max(_ROWS_PER_MONOMIAL * len(table), 16), _max_windows_per_axis(x) ** dim)
    levels = {
        span / tiles: fit_windows(x, y, noise, table, tiles, span)
        for tiles in _tile_counts(span, dim, most_windows)
    }
    levels = {side: windows for side, windows in levels.items() if len(windows.rows)}
    by_neighbours = max(noise.mean_variance, _LEAST_VARIANCE)
    variance = max(by_neighbours * min([1.0, *map(_noise_ratio_bound, levels.values())]), _LEAST_VARIANCE)
    degrees = range(top_degree + 1)
    profile = BiasProfile([[] for _ in degrees], [[] for _ in degrees], variance)
    for side, windows in levels.items():
        local = np.maximum(windows.noise * (variance / by_neighbours), _LEAST_VARIANCE)
        # Pooling rows into tiles adds an error from the curvature within a tile. Count it as noise.
        local += 4 * windows.gains[:, dim + 1 :].sum(axis=1) / (windows.rows * span**4)
        # A small window may underestimate its noise, or hold several outliers by chance.
        surrounding = np.maximum(windows.noise_around * (variance / by_neighbours), variance)
        upper = local + np.maximum(surrounding - local, 0) * _PRIOR_ROWS / (windows.rows + _PRIOR_ROWS)
        upper += 3 * noise.outlier_square / windows.rows
        for degree in degrees:
            next_terms = windows.gains[:, math.comb(dim + degree, dim) : math.comb(dim + degree + 2, dim)]
            freedom = next_terms.shape[1]
            explained = next_terms @ np.ones(freedom)
            curve = profile.worst[degree]
            curve.append(_worst(side, windows, explained, freedom, upper, curve))
            profile.average[degree].append(_average(side, windows, explained, freedom, local))
            # Higher degrees have less bias still, so there is no need to measure them here.
            if degree and not (curve[-1].significant or profile.average[degree][-1].significant):
                break
    return profile


def roughest(profiles: Sequence[BiasProfile]) -> BiasProfile:
    """The profile of whichever function has the most bias at each scale."""
    return BiasProfile(
        [_largest(curves) for curves in zip(*(profile.worst for profile in profiles), strict=False)],
        [_largest(curves) for curves in zip(*(profile.average for profile in profiles), strict=False)],
        max(profile.variance for profile in profiles),
    )


def _largest(curves: Sequence[Curve]) -> Curve:
    """At each scale, the largest bias that is significant, or else the one with the lowest floor."""
    by_side: dict[float, list[Bias]] = {}
    for curve in curves:
        for bias in curve:
            by_side.setdefault(bias.side, []).append(bias)
    return [
        max(by_side[side], key=lambda bias: bias.size if bias.significant else -bias.floor)
        for side in sorted(by_side, reverse=True)
    ]


def _max_windows_per_axis(x: Floats) -> float:
    """How many windows fit along an axis before they hold too few distinct values."""
    distinct = min(len(np.unique(column)) for column in x.T)
    return max(distinct / _VALUES_PER_SIDE, 1) if distinct < len(x) / 2 else math.inf


def _tile_counts(span: int, dim: int, most_windows: float) -> list[int]:
    most_tiles = min(most_windows * span**dim, _MAX_TILES[dim])
    counts: list[int] = []
    while (tiles := round(span * 2 ** (len(counts) / 2))) ** dim <= most_tiles:
        counts.append(tiles)
    return counts


def _noise_ratio_bound(windows: Windows) -> float:
    """An upper bound on true noise variance / difference-based estimate, which steep functions inflate."""
    freedom, expected = float(windows.freedom.sum()), float(windows.expected.sum())
    if freedom < 20 * windows.overlap or expected == 0:
        return math.inf
    # Wilson and Hilferty's quantile of χ², 3.5 standard deviations down.
    spread = 2 * windows.overlap / (9 * freedom)
    return float(windows.residual.sum()) / expected / (1 - spread - 3.5 * math.sqrt(spread)) ** 3


def _average(side: float, windows: Windows, explained: Floats, freedom: int, noise: Floats) -> Bias:
    rows = float(windows.rows.sum())
    variance = float(noise.sum()) / rows
    mean_square = max(float(explained.sum()) / rows - freedom * variance, 0.0)
    # Windows that overlap by half are about independent.
    independent = max(2 * len(explained) / windows.overlap, 1)
    # The second term allows for an error of 5% in the noise.
    null_sd = variance * math.sqrt(2 * freedom / independent + (0.05 * freedom) ** 2)
    error = math.sqrt(variance / independent + null_sd**2 / (4 * max(mean_square, null_sd)))
    # A random function's own bias varies from window to window, however little noise there is.
    deviations = explained / rows - windows.rows * explained.sum() / rows**2
    spread = float(deviations @ deviations) * len(explained) / independent
    error = max(error, math.sqrt(spread / (4 * max(mean_square, null_sd))))
    unevenness = max(float(windows.rows @ windows.unevenness) / rows, 0.0)
    return Bias(
        side, math.sqrt(mean_square), error, math.sqrt(6 * null_sd), mean_square > 6 * null_sd, unevenness
    )


def _worst(
    side: float, windows: Windows, explained: Floats, freedom: int, noise: Floats, coarser: Curve
) -> Bias:
    """A soft maximum of the bias over the windows, corrected for noise and for selection bias."""
    mean_square, variance = explained / windows.rows, noise / windows.rows
    # Bonferroni thresholds: noise exceeds the low one in about one window, and the high one almost never.
    neg_log_p = _NEG_LOG_P_ISOLATED if coarser and not coarser[-1].significant else _NEG_LOG_P
    log_windows = math.log(len(mean_square))
    low_threshold = _chi_square_threshold(freedom, log_windows)
    high_threshold = _chi_square_threshold(freedom, log_windows + neg_log_p)
    significant = mean_square > high_threshold * variance
    if not significant.any():
        typical = float(noise.sum() / windows.rows.sum())
        size = math.sqrt(max(float(mean_square[np.argmax(explained / noise)]) - freedom * typical, 0))
        return Bias(side, size, math.sqrt(typical), math.sqrt(high_threshold * typical), False)
    # A sparse window may seem the worst by noise alone. Only those that could show such a bias compete.
    sensitive = high_threshold * variance < mean_square[significant].max()
    excess = (mean_square - low_threshold * variance) * sensitive
    chosen = excess > 0.4 * excess.max()
    mean_square, variance, excess = mean_square[chosen], variance[chosen], excess[chosen]
    weights = (excess / excess.max()) ** _SOFTMAX_POWER
    weights /= weights.sum()
    # Stein's lemma gives the bias from selecting windows with high noise. It is 0 if one window dominates.
    competition = np.maximum(1 - weights * windows.overlap / 2, 0)
    noise_bias = variance * (freedom + 2 * _SOFTMAX_POWER * competition * mean_square / excess)
    total, typical = float(weights @ mean_square), float(weights @ variance)
    size = math.sqrt(total * math.exp(-min(float(weights @ noise_bias) / total, 1.0)))
    floor = math.sqrt(high_threshold * typical)
    # A cusp among sparse rows sinks into the noise first. A smaller bias elsewhere is then not the worst.
    earlier_floor = next((bias.floor for bias in reversed(coarser) if bias.significant), 0.0)
    if size < earlier_floor:
        return Bias(side, size, math.sqrt(typical), max(floor, earlier_floor), False)
    unevenness = max(float(weights @ windows.unevenness[chosen]), 0.0)
    return Bias(side, size, math.sqrt(typical), floor, True, unevenness)


def _chi_square_threshold(freedom: int, neg_log_p: float) -> float:
    """Approximately the value that a χ² variable exceeds with probability exp(−neg_log_p)."""
    return freedom + 2 * neg_log_p + math.sqrt((freedom - 2) * 2 * neg_log_p)
