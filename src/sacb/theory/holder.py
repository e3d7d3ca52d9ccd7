"""The Hölder exponent β, from the decay rate of projection errors, and the Hölder constant L."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.polynomials import degree_for
from sacb.theory.projection import MAX_DEGREE
from sacb.theory.surface import Surface

# Two exponents this close count as the same.
TOLERANCE = 0.1
_MAX_FIT_LEVELS, _MIN_FIT_LEVELS, _MIN_ROUGH_LEVELS = 12, 4, 8
_JUMP = 0.02  # An exponent below this counts as a discontinuity.
_PAIRS, _ROUNDS = 2**15, 6
# By degree, the finite-difference step, as a share of the distance between the two points.
_STEP = (1.0, 1e-6, 1e-4, 3e-3)


@dataclass(frozen=True)
class Holder:
    """The exponent β of the roughest arm, fitted over `levels`. It is 0 for a jump.

    Attributes:
        at_least: The payoffs are smoother than can be measured, and `exponent` is a lower bound.
        conclusive: The errors follow a power law closely enough to trust `exponent`.
    """

    exponent: float
    at_least: bool
    conclusive: bool
    levels: tuple[int, int]
    note: str = ""


class _Fit(NamedTuple):
    exponent: float
    drift: float  # How far the slopes of the coarser and the finer half differ.
    first: int
    last: int


def decay(errors: Floats) -> float:
    """The β of a power law 2^(−lβ) through errors at successive levels. Infinite if they vanish."""
    if len(errors) < 2 or not errors.all():
        return math.inf
    return -float(np.polyfit(np.arange(len(errors)), np.log2(errors), 1)[0])


def holder_exponent(errors: Floats) -> Holder:
    """The exponent from errors by level and degree."""
    fits = [fit for column in errors.T if (fit := _finest_fit(column))]
    if len(fits) <= MAX_DEGREE or fits[-1].exponent > MAX_DEGREE + 1 - TOLERANCE:
        fine = Holder(MAX_DEGREE + 1.0, True, True, (0, len(errors) - 1))
    else:
        # The highest degree is least biased by a smooth trend. A lower one that agrees has more levels.
        fit = next(fit for fit in fits if abs(fit.exponent - fits[-1].exponent) < TOLERANCE / 2)
        span, exponent = (fit.first, fit.last), _snapped(fit.exponent)
        if fit.drift > 2 * TOLERANCE or (0 < exponent < TOLERANCE and fit.drift > exponent / 10):
            fine = Holder(
                exponent, False, False, span, "Only a guess: the errors follow no steady power law."
            )
        else:
            fine = Holder(exponent, False, True, span, "" if exponent else "A payoff jumps.")
    # A truncated series is rough over many levels, and only below them smooth or piecewise linear.
    if (fine.exponent >= 1 or not fine.conclusive) and (rough := _rough_levels(errors[:, -1], fine.exponent)):
        note = "At finer levels the payoffs are smoother."
        return Holder(_snapped(rough.exponent), False, True, (rough.first, rough.last), note)
    return fine


def interpolated_exponent(errors: Floats) -> Holder:
    """The same for payoffs interpolated from a grid, where only the coarse levels are informative."""
    fit = _fit(errors[:, 1], max(len(errors) - _MIN_FIT_LEVELS, 0), len(errors) - 1)
    note = "Only a guess: interpolation from a grid hides finer levels, and any exponent above 2."
    exponent = _snapped(min(fit.exponent, 2))
    return Holder(exponent, exponent > 2 - 2 * TOLERANCE, False, (fit.first, fit.last), note)


def _fit(errors: Floats, first: int, last: int) -> _Fit:
    part = errors[first : last + 1]
    half = len(part) // 2 + 1
    return _Fit(decay(part), abs(decay(part[:half]) - decay(part[-half:])), first, last)


def _finest_fit(errors: Floats) -> _Fit | None:
    count = int(np.cumprod(errors > 0).sum())
    fitted = min(_MAX_FIT_LEVELS, max(count // 2, _MIN_FIT_LEVELS))
    return _fit(errors, count - fitted, count - 1) if count >= fitted else None


def _rough_levels(errors: Floats, limit: float) -> _Fit | None:
    """The longest run of levels over which errors fall steadily, with an exponent below `limit`."""
    count = int(np.cumprod(errors > 0).sum())
    for length in range(count, _MIN_ROUGH_LEVELS - 1, -1):
        fits = [_fit(errors, first, first + length - 1) for first in range(count - length + 1)]
        steady = [
            fit
            for fit in fits
            if TOLERANCE < fit.exponent < min(limit - TOLERANCE, MAX_DEGREE + 0.5)
            and fit.drift < min(fit.exponent / 4, TOLERANCE)
        ]
        if steady:
            return min(steady, key=lambda fit: fit.drift)
    return None


def _snapped(exponent: float) -> float:
    """Round an exponent that is close to an integer, since the degree ⌈β⌉ − 1 changes there."""
    whole = round(exponent)
    near = exponent < _JUMP or (whole > 0 and abs(exponent - whole) < TOLERANCE / 4)
    return float(max(whole, 0)) if near else round(exponent, 6)


def holder_constant(
    surface: Surface, exponent: float, finest: int, worst_points: Floats, generator: np.random.Generator
) -> float:
    """The largest |f(x) − Taylor polynomial at y| / ‖x − y‖^β that a search over pairs of points finds."""
    count = max(_PAIRS // surface.arms, 1024)
    shape = (count, surface.dim)
    y = np.concatenate([np.resize(worst_points, shape), generator.random(shape)])
    sides = 0.5 ** generator.uniform(-1, finest, (len(y), 1))
    x = np.clip(y + sides * np.clip(generator.uniform(-2, 2, y.shape), -1, 1), 0, 1)
    pairs = np.concatenate([np.stack([y, x], axis=1), np.stack([x, y], axis=1)])
    for attempt in range(_ROUNDS):
        best = pairs[np.argsort(-_holder_ratios(surface, exponent, finest, pairs))[:16]]
        pairs = np.resize(best, (count, 2, surface.dim))
        radius = abs(pairs[:, :1] - pairs[:, 1:]).max(axis=2, keepdims=True) * 0.5**attempt
        moved = generator.random((count, 2, 1)) < 0.7
        pairs = np.clip(pairs + moved * radius * generator.standard_normal(pairs.shape), 0, 1)
        pairs = np.concatenate([best, pairs])
    return float(_holder_ratios(surface, exponent, finest, pairs).max())


def _holder_ratios(surface: Surface, exponent: float, finest: int, pairs: Floats) -> Floats:
    y, x = pairs[:, 0], pairs[:, 1]
    degree = degree_for(exponent)
    step = _STEP[degree]
    # Approximate the Taylor polynomial at y by Newton's forward differences in the direction of x.
    differences = surface(y + step * np.arange(degree + 1)[:, None, None] * (x - y))
    remainder, factor = surface(x), 1.0
    for order in range(degree + 1):
        remainder = remainder - factor * differences[0]
        differences, factor = np.diff(differences, axis=0), factor * (1 / step - order) / (order + 1)
    error, distance = abs(remainder).max(axis=1), abs(x - y).max(axis=1)
    above_rounding = (error > 100 * surface.rounding / step**degree) & (distance >= 0.5**finest)
    return above_rounding * error / np.maximum(distance, 0.5**finest) ** exponent
