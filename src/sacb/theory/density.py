"""Whether the contexts' density is bounded above, and away from 0."""

from dataclasses import dataclass

import numpy as np

from sacb.arrays import Array
from sacb.theory.surface import Surface

_CONTEXTS = 2**20
_LOG2_CELLS = 10
_COARSE_BINS, _REFINEMENT = 64, 16
# A density has no bound if its extreme still moves by this factor between the coarse bins and the fine ones.
_DRIFT = 1.5
_FALSE_ALARMS = 1e-3


@dataclass(frozen=True)
class Density:
    """The least and the greatest density of the contexts, as averages over cells. Uniform contexts have 1.

    Attributes:
        holds: Nothing suggests that the density reaches 0 or grows without bound.
    """

    holds: bool
    low: float
    high: float
    note: str = ""


def density_bounds(surface: Surface, generator: np.random.Generator) -> Density:
    if surface.problem.contexts is None:
        return Density(True, 1.0, 1.0, "Contexts are uniform.")
    contexts = surface.problem.draw_contexts(generator, _CONTEXTS)
    box = list(zip(surface.low, surface.high, strict=True)) if surface.rescaled else [(0, 1)] * surface.dim
    cells = np.histogramdd(contexts, 2 ** (_LOG2_CELLS // surface.dim), box)[0]
    # With several features the cells are wide. But bounds on the density also bound each feature's own.
    features = [
        np.histogram(values, _COARSE_BINS * _REFINEMENT, ends)[0]
        for values, ends in zip(contexts.T, box, strict=True)
    ]
    densities = [counts * counts.size / _CONTEXTS for counts in (cells, *features)]
    low, high = min(float(each.min()) for each in densities), max(float(each.max()) for each in densities)
    faults = [f"None of {_CONTEXTS:,} contexts fell in some cells."] if low == 0 else []
    for feature, counts in enumerate(features):
        faults += [f"The density of x[{feature}] {drift} as cells shrink." for drift in _drifts(counts)]
    return Density(not faults, low, high, " ".join(faults))


def _drifts(counts: Array) -> list[str]:
    """How the fine bins' extremes pass those of the coarse ones, by more than chance explains."""
    from scipy.stats import poisson

    expected, level = counts.reshape(_COARSE_BINS, _REFINEMENT).mean(axis=1), _FALSE_ALARMS / len(counts)
    drifts = []
    if poisson.cdf(counts.min(), expected.min() / _DRIFT) < level:
        drifts.append("keeps falling towards 0")
    if poisson.sf(counts.max() - 1, expected.max() * _DRIFT) < level:
        drifts.append("keeps rising")
    return drifts
