"""How much payoffs vary within dyadic cells, from a histogram of rewards that takes constant time to update.

A cell's contrast is the difference between an arm's mean rewards in its two halves. For a Hölder payoff with
β ≤ 1, the largest contrast among cells of side s is at most proportional to s^β, and for a self-similar one
it is at least so. Each contrast is tested against its own cell's variance, so the noise may be uneven
or have heavy tails.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.compiling import inlined, kernel
from sacb.estimation.lattice import cell_of

COUNT, SUM, SQUARES = range(3)
# The most bins times arms. This keeps the histogram in the processor's cache.
_MAX_ENTRIES = 2**15
_REWARDS_PER_ENTRY = 8
# Noise alone makes some contrast of a level significant with a chance below e^(−10). A false contrast at a
# fine level would make a policy split every cell, so it must be far rarer than one in a thousand runs.
_LOG_ODDS = 10.0
# The prior on β is centred on the top of its range, with this standard deviation.
_PRIOR_SD = 0.15
# How far a log contrast strays from the power law, beyond its noise.
_SCATTER = 0.15


class Contrasts(NamedTuple):
    """The largest contrast at each level l, where cells have the side 2^−l."""

    sizes: Floats  # 0 where none is significant.
    errors: Floats  # The standard error of that contrast, or the least of any cell where there is none.

    def exponent(self, low: float, high: float) -> float:
        """β̂: the weighted slope of log contrast on log side, from the largest contrast down, with a prior."""
        levels = np.flatnonzero(self.sizes)
        if low == high or not len(levels):
            return high
        levels = levels[self.sizes[levels].argmax() :]
        weights = 1 / ((self.errors[levels] / self.sizes[levels]) ** 2 + _SCATTER**2)
        log_sides = math.log(0.5) * (levels - levels @ weights / weights.sum())
        moment = weights @ (log_sides * np.log(self.sizes[levels])) + high / _PRIOR_SD**2
        return float(np.clip(moment / (weights @ log_sides**2 + 1 / _PRIOR_SD**2), low, high))

    def envelope(self, smoothness: float) -> Floats:
        """L·s^β at each level, with the least L that covers the contrasts at that level and all finer ones.

        Levels that are too fine to show a contrast take the L of the finest that does.
        """
        powers = 0.5 ** (smoothness * np.arange(len(self.sizes)))
        constants = np.where(self.sizes > 0, self.sizes - self.errors, 0.0) / powers
        if len(levels := np.flatnonzero(self.sizes)):
            constants[levels[-1] :] = constants[levels[-1]]
        return np.maximum.accumulate(constants[::-1])[::-1] * powers


def new_histogram(arms: int, dim: int, rewards: int) -> tuple[Floats, int]:
    """Empty sums for each bin and arm, as fine as this many rewards can fill, and the bins per axis."""
    entries = min(rewards / _REWARDS_PER_ENTRY, _MAX_ENTRIES)
    bins = 2 ** max(math.floor(math.log2(entries / arms) / dim), 0)
    return np.zeros((bins**dim, arms, 3)), bins


@inlined
def add(histogram: Floats, bins: int, x: Floats, arm: int, value: float) -> None:
    sums = histogram[np.uint32(cell_of(x, bins)), np.uint32(arm)]
    sums[COUNT] += 1.0
    sums[SUM] += value
    sums[SQUARES] += value * value


def critical_z(contrasts: Floats) -> Floats:
    """The standard errors that make a contrast significant, by a union bound over this many at each level."""
    return np.sqrt(2 * (np.log(contrasts) + _LOG_ODDS))


def dyadic_z(levels: int, dim: int, arms: int) -> Floats:
    return critical_z(2.0 ** (dim * np.arange(levels)) * dim * arms)


def largest_contrasts(histogram: Floats, bins: int, dim: int, levels: int) -> Contrasts:
    """The contrasts at the first `levels` levels. Those finer than the histogram have none."""
    sizes, errors = np.zeros(levels), np.full(levels, math.inf)
    z = dyadic_z(levels, dim, histogram.shape[1])
    for level in reversed(range(bins.bit_length() - 1)):
        halves = np.zeros((2 ** (level * dim), dim, 2, *histogram.shape[1:]))
        _sum_halves(histogram, level + 1, halves)
        sizes[level], errors[level] = _largest_contrast(halves, z[level])
        histogram = halves[:, 0, 0] + halves[:, 0, 1]
    return Contrasts(sizes, errors)


@kernel
def _sum_halves(histogram: Floats, depth: int, halves: Floats) -> None:
    """Add each bin at `depth` to its parent cell's lower or upper half, along every axis."""
    dim = halves.shape[1]
    for index in range(len(histogram)):
        parent = 0
        for axis in range(dim):
            position = (index >> (axis * depth)) & ((1 << depth) - 1)
            parent |= (position >> 1) << (axis * (depth - 1))
        for axis in range(dim):
            half = (index >> (axis * depth)) & 1
            for arm in range(histogram.shape[1]):
                for moment in range(3):
                    halves[parent, axis, half, arm, moment] += histogram[index, arm, moment]


@kernel
def _largest_contrast(halves: Floats, z: float) -> tuple[float, float]:
    size, error = 0.0, math.inf
    for cell in range(halves.shape[0]):
        for axis in range(halves.shape[1]):
            for arm in range(halves.shape[3]):
                size, error = larger(size, error, halves[cell, axis, 0, arm], halves[cell, axis, 1, arm], z)
    return size, error


@inlined
def larger(size: float, error: float, lower: Floats, upper: Floats, z: float) -> tuple[float, float]:
    """Of a contrast and that between two halves, the one with the higher lower confidence bound above 0.

    Returns it with its standard error. If neither is significant, that is 0 with the lesser error.
    """
    if min(lower[COUNT], upper[COUNT]) < 2:
        return size, error
    count = lower[COUNT] + upper[COUNT]
    mean = (lower[SUM] + upper[SUM]) / count
    variance = (lower[SQUARES] + upper[SQUARES]) / count - mean * mean
    se = math.sqrt(_mean_variance(lower, mean, variance) + _mean_variance(upper, mean, variance))
    contrast = abs(lower[SUM] / lower[COUNT] - upper[SUM] / upper[COUNT])
    if se > 0.0 and contrast - z * se > (size - z * error if size else 0.0):
        return contrast, se
    return size, min(error, se) if size == 0.0 and se > 0.0 else error


@inlined
def _mean_variance(half: Floats, cell_mean: float, cell_variance: float) -> float:
    """The variance of a half's mean. It is taken about the cell's mean, so no outlier is significant."""
    own = (half[SQUARES] - 2 * cell_mean * half[SUM]) / half[COUNT] + cell_mean * cell_mean
    return max(own, cell_variance, 0.0) / half[COUNT]
