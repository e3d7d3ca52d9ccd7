"""The margin exponent: how fast P(0 < gap ≤ δ) falls with δ."""

import math
from dataclasses import dataclass, field

import numpy as np

from sacb.arrays import Floats
from sacb.theory.surface import Surface, sobol_points

_LOG2_CONTEXTS = 20
_VALUES_AT_ONCE = 2**18
_TAIL_SHARE, _SHORTEST_TAIL = 1 / 256, 512


@dataclass(frozen=True)
class Margin:
    """α and C₀ in P(0 < gap ≤ δ) ≤ C₀ δ^α. The gap is the best payoff's lead over the next lower one.

    Attributes:
        exponent: Infinite if no gap comes close to 0, and None if too few contexts have a gap.
        ties: The share of contexts at which all arms pay the same.
        gaps: Values of δ, for which `shares` holds P(0 < gap ≤ δ).
    """

    exponent: float | None
    constant: float | None
    conclusive: bool
    ties: float
    gaps: tuple[float, ...] = field(repr=False)
    shares: tuple[float, ...] = field(repr=False)
    note: str = ""


def margin_exponent(surface: Surface, generator: np.random.Generator) -> Margin:
    all_gaps = _gaps(surface, generator)
    gaps, total = np.sort(all_gaps[np.isfinite(all_gaps)]), len(all_gaps)
    ties = 1 - len(gaps) / total
    if not len(gaps):
        return Margin(math.inf, None, True, ties, (), (), "All arms tie at every context tried.")
    shown = np.unique(gaps[np.geomspace(min(16, len(gaps)), len(gaps), 60).round().astype(int) - 1])
    shares = np.searchsorted(gaps, shown, side="right") / total
    exponent, conclusive, note = _tail_exponent(gaps, 100 * surface.rounding)
    constant = None
    if exponent is not None and exponent < math.inf:
        # Leave out the smallest gaps, whose empirical probabilities are noisy.
        reliable = shares * total >= _SHORTEST_TAIL / 2
        logarithm = (np.log(shares[reliable]) - exponent * np.log(shown[reliable])).max()
        constant = math.exp(min(logarithm, 700))
    return Margin(exponent, constant, conclusive, ties, tuple(shown.tolist()), tuple(shares.tolist()), note)


def _gaps(surface: Surface, generator: np.random.Generator) -> Floats:
    """The gaps at contexts from the problem's own distribution: infinite where all arms tie."""
    problem = surface.problem
    if problem.contexts is None:
        contexts = sobol_points(generator, surface.dim, _LOG2_CONTEXTS)
    else:
        contexts = problem.draw_contexts(generator, 2**_LOG2_CONTEXTS)
    gaps = []
    for rows in np.array_split(contexts, len(contexts) * surface.arms // _VALUES_AT_ONCE):
        means = np.ascontiguousarray(problem.means(rows).T)
        shortfall = means.max(axis=0) - means
        gaps.append(np.where(shortfall > surface.rounding, shortfall, np.inf).min(axis=0))
    return np.concatenate(gaps)


def _tail_exponent(gaps: Floats, floor: float) -> tuple[float | None, bool, str]:
    if len(gaps) < 2 * _SHORTEST_TAIL:
        return None, False, f"Only {len(gaps):,} of the contexts tried have a gap, which is too few."
    # With a small α many gaps fall below rounding error. Then use the counts in two bands above it.
    lower, upper = np.diff(np.searchsorted(gaps, floor * np.array([1, 1e3, 1e6])))
    if gaps[0] < floor < 1e-9 * gaps[-1] and min(lower, upper) >= _SHORTEST_TAIL:
        exponent = max(math.log(upper / lower, 1e3), 0.0)
        return exponent, False, "Only a guess: many gaps are as small as rounding errors."
    tail = max(int(len(gaps) * _TAIL_SHARE), 2 * _SHORTEST_TAIL)
    sizes = [tail, tail // 4, tail // 16, tail // 32]
    estimates = [_hill(gaps[:size]) for size in sizes]
    if estimates[-1] > min(3 * estimates[0], 1e3):
        return math.inf, True, f"No gap lies between 0 and {gaps[0]:.3g}, so every α holds."
    # Take the longest tail whose estimate is within 2.5 standard errors of the next shorter tail's.
    for estimate, shorter, size in zip(estimates[:2], estimates[1:], sizes[1:], strict=False):
        if abs(shorter / estimate - 1) < 2.5 / math.sqrt(size):
            return estimate, True, ""
    note = f"Only a guess: it moves from {estimates[0]:.2f} to {estimates[2]:.2f} as δ falls."
    return estimates[2], False, note


def _hill(smallest: Floats) -> float:
    """Hill's estimate of α from the smallest gaps, in rising order."""
    spread = float(np.log(smallest[-1] / smallest).mean())
    return 1 / spread if spread else math.inf
