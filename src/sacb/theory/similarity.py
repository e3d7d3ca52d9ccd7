"""Self-similarity: whether the projection error stays above b·2^(−lβ) from some level l₀ on."""

import math
from dataclasses import dataclass

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.polynomials import degree_for
from sacb.theory.holder import TOLERANCE, Holder, decay

# Errors wobble with a cusp's place in its cell, so they may dip to this share of their usual size.
_DIP = 1 / 8


@dataclass(frozen=True)
class SelfSimilarity:
    """The verdict for `smoothness` and all of `degrees`. None means that the check cannot tell.

    Attributes:
        holds: The errors follow 2^(−lβ) over at least the finer half of the levels up to `reach`.
        eventually: They do so from some level on, however deep.
        b: The least error times 2^(lβ) from `l0` on.
        l0: The level at which the errors start to follow 2^(−lβ).
        reach: ⌊log₂ T / (2β + d)⌋, the finest level that the horizon can resolve.
    """

    holds: bool | None
    eventually: bool | None
    smoothness: float
    degrees: tuple[int, ...]
    b: float | None
    l0: int | None
    reach: int
    note: str


def self_similarity(
    errors: Floats, holder: Holder, smoothness: float, degree: int, dim: int, horizon: int
) -> SelfSimilarity:
    """`errors` is by level, degree and arm."""
    degrees = tuple(range(max(degree_for(smoothness), 0), degree + 1))
    reach = int(math.log2(horizon) / (2 * smoothness + dim))

    def without_bound(verdict: bool | None, note: str) -> SelfSimilarity:
        return SelfSimilarity(verdict, verdict, smoothness, degrees, None, None, reach, note)

    if not holder.conclusive:
        return without_bound(None, "The Hölder exponent is in doubt.")
    if holder.exponent == 0 or smoothness > holder.exponent + TOLERANCE / 2:
        return without_bound(False, "The payoffs are not Hölder with this exponent.")
    errors = errors[: holder.levels[1] + 1, list(degrees)]
    largest = errors.max(axis=2).min(axis=1)
    count = int(np.flatnonzero(largest).max(initial=-1)) + 1
    # An error that runs into rounding no sooner than 2^(−lβ) would has not vanished.
    if not count or (count < len(largest) and largest[count - 1] > 1e-4 * largest.max()):
        return without_bound(False, "The errors vanish: on small cells the payoffs are polynomials.")
    # One arm is enough, even where another's narrow bump has the larger error.
    curves = [largest[:count], *errors[:count].min(axis=1).T]
    starts = [start for curve in curves if (start := _start(curve, smoothness)) is not None]
    if not starts:
        return without_bound(False, "The errors fall faster than 2^(−lβ), so no b above 0 holds.")
    l0 = min(starts)
    b = float((largest[:count] * 2 ** (smoothness * np.arange(count)))[l0:].min())
    holds = l0 <= reach / 2
    note = (
        f"The errors follow 2^(−lβ) {'only ' * (not holds)}from level {l0}, and the horizon reaches {reach}."
    )
    return SelfSimilarity(holds, True, smoothness, degrees, b, l0, reach, note)


def _start(errors: Floats, smoothness: float) -> int | None:
    """The level from which errors fall as 2^(−lβ), if they do."""
    finer = slice(len(errors) // 2, None)
    if decay(errors[finer]) > smoothness + TOLERANCE * min(max(smoothness, 0.5), 2):
        return None
    scaled = errors * 2 ** (smoothness * np.arange(len(errors)))
    low = scaled < _DIP * np.median(scaled[finer])
    # In cells much wider than a bump the error is the bump's height, whatever the level.
    level = errors > errors.max() * 2 ** (-smoothness / 2)
    start = max(int(np.flatnonzero(low).max(initial=-1)) + 1, int(np.flatnonzero(level).max()))
    return start if start < len(errors) - 2 else None
