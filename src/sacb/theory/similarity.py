"""Self-similarity: whether the projection error stays above b·2^(−lβ) from some level l₀ on."""

import math
from dataclasses import dataclass

import numpy as np

from sacb.arrays import Floats
from sacb.estimation.polynomials import degree_for
from sacb.theory.holder import TOLERANCE, Holder, decay
from sacb.theory.projection import MAX_DEGREE, ProjectionErrors

# Errors vary with a cusp's position in its cell, so error·2^(lβ) may dip to this share of its median.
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

    @property
    def verdict(self) -> str:
        if self.holds is None:
            return "cannot tell"
        return "yes" if self.holds else "not within reach" if self.eventually else "no"


def self_similarity(
    errors: ProjectionErrors, holder: Holder, smoothness: float, degree: int, dim: int, horizon: int
) -> SelfSimilarity:
    degrees = tuple(range(max(degree_for(smoothness), 0), degree + 1))
    reach = int(math.log2(horizon) / (2 * smoothness + dim))

    def without_bound(verdict: bool | None, note: str) -> SelfSimilarity:
        return SelfSimilarity(verdict, verdict, smoothness, degrees, None, None, reach, note)

    if not holder.conclusive:
        return without_bound(None, "The Hölder exponent is uncertain.")
    if holder.exponent == 0 or smoothness > holder.exponent + TOLERANCE / 2:
        return without_bound(False, "The payoffs are not Hölder with this exponent.")
    cells, windows = (part[: holder.levels[1] + 1] for part in (errors.cells, errors.windows))
    largest = _curves(cells, degrees)[0]
    count = int(np.flatnonzero(largest).max(initial=-1)) + 1
    # Errors vanish only if they drop to 0 abruptly. A gradual decay below rounding error does not count.
    if not count or (count < len(largest) and largest[count - 1] > 1e-4 * largest.max()):
        return without_bound(False, "The errors vanish: on small cells the payoffs are polynomials.")
    # At low degrees a smooth trend can hide a small cusp, so also try the highest degree.
    for tried in (degrees, (MAX_DEGREE,)):
        pairs = zip(_curves(cells[:count], tried), _curves(windows[:count], tried), strict=True)
        if starts := [start for pair in pairs if (start := _start(*pair, smoothness)) is not None]:
            break
    else:
        return without_bound(False, "The errors fall ever further below 2^(−lβ), so no b above 0 holds.")
    l0 = min(starts)
    b = float((largest[:count] * 2 ** (smoothness * np.arange(count)))[l0:].min())
    holds = l0 <= reach / 2
    note = f"The errors follow 2^(−lβ) from level {l0}, and the horizon reaches {reach}."
    if not holds:
        note += f" A yes needs l₀ ≤ {reach // 2}, which is half of that."
    return SelfSimilarity(holds, True, smoothness, degrees, b, l0, reach, note)


def _curves(errors: Floats, degrees: tuple[int, ...]) -> Floats:
    """Errors by level at the degree that fits best: for all arms together, and then for each alone.

    One arm is enough to show self-similarity, even where another's narrow bump has the larger error.
    """
    errors = errors[:, list(degrees)]
    return np.vstack([errors.max(axis=2).min(axis=1), errors.min(axis=1).T])


def _start(errors: Floats, envelope: Floats, smoothness: float) -> int | None:
    """The level l₀ from which errors fall as 2^(−lβ), or None. `envelope` is over sliding windows."""
    finer = slice(len(errors) // 2, None)
    if decay(envelope[finer]) > smoothness + TOLERANCE * min(max(smoothness, 0.5), 2):
        return None
    growth = 2 ** (smoothness * np.arange(len(errors)))
    low = errors * growth < _DIP * np.median((envelope * growth)[finer])
    # In cells much wider than a bump the error is the bump's height, whatever the level.
    plateau = errors > errors.max() * 2 ** (-smoothness / 2)
    start = max(int(np.flatnonzero(low).max(initial=-1)) + 1, int(np.flatnonzero(plateau).max()))
    return start if start < len(errors) - 2 else None
