"""How the rewards set each level's prior variance.

A level's log variance is that of its centre, the prior median, plus three Gaussian steps: one that all the
levels in question share, one for its family, and its own. So levels borrow evidence from each other, and if
the rewards show none of them, all shrink together. The posterior is worked out on a grid.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.policies.multiscale import constants

_LOG_RATIOS = np.arange(-12.0, 12.1, 0.6)
RATIOS = np.exp(_LOG_RATIOS)
_TINY = 1e-100
# Where the arms' rewards can be told apart without error, the evidence would raise a variance for ever.
_MAX_VARIANCE = 30.0
# A power mean below 1 leans towards the posterior's bulk, and one above 1 towards its upper tail.
_LIKELY_POWER = 0.7


class Evidence(NamedTuple):
    """Sums over each level, for its design Φ, the responses y, and their covariance C under the model."""

    trace: Floats  # Of Q = Φᵀ C⁻¹ Φ.
    trace_of_square: Floats
    squared_score: Floats  # |Φᵀ C⁻¹ y|².


class Variances(NamedTuple):
    """Means are estimated with the `likely` variance. Exploration uses one that is not yet ruled out."""

    likely: Floats
    plausible: Floats


@cache
def _steps(spread: float) -> Floats:
    """The chance of a step from each point of the grid to each other."""
    density = np.exp(-0.5 * ((_LOG_RATIOS[:, None] - _LOG_RATIOS) / spread) ** 2)
    return density / density.sum(axis=1, keepdims=True)


def _scaled(logarithms: Floats) -> Floats:
    return np.exp(logarithms - logarithms.max(axis=-1, keepdims=True)) + _TINY


def posterior(
    log_likelihoods: Floats, families: Ints, may_be_absent: bool = False, breadth: float = 1.0
) -> Floats:
    """For each level, the chance of each of RATIOS between its variance and its centre.

    If they `may_be_absent`, the odds are even that none of them is there. Each step of the prior has the
    standard deviation `breadth` times the usual one.
    """
    spread, likelihoods = breadth * constants.SPREAD, _scaled(log_likelihoods)
    steps, members = _steps(spread), _steps(spread / 2)
    from_levels = np.log(likelihoods @ members.T)
    of_families = (families == np.arange(families.max() + 1)[:, None]) @ from_levels
    from_families = np.log(_scaled(of_families) @ steps.T)
    prior = np.exp(-0.5 * (_LOG_RATIOS / spread) ** 2)
    prior[0] += prior.sum() * may_be_absent
    of_all = np.log(prior) + from_families.sum(axis=0)
    of_families += np.log(_scaled(of_all - from_families) @ steps)
    chances = likelihoods * (_scaled(of_families[families] - from_levels) @ members)
    return chances / chances.sum(axis=1, keepdims=True)


def update(
    current: Floats,
    evidence: Evidence,
    centres: Floats,
    families: Ints,
    may_be_absent: bool = False,
    breadth: float = 1.0,
) -> Variances:
    """The next variances, from the `evidence` under the `current` ones.

    A level's marginal likelihood is taken to be that of equally well measured coefficients, with its true
    slope and Fisher information at the current variance.
    """
    trace = np.maximum(evidence.trace, 1e-9)
    precision = np.clip(evidence.trace_of_square / trace, 1e-9, 0.999 / current)[:, None]
    count, grid = trace[:, None] / precision, centres[:, None] * RATIOS
    change = grid - current[:, None]
    growth = 1 + change * precision
    explained = np.maximum(evidence.squared_score, 0)[:, None] * change / growth
    chances = posterior((explained - count * np.log(growth)) / 2, families, may_be_absent, breadth)
    # A variance matters only through its shrinkage factor, so it is that factor which is averaged.
    error = (1 - precision * current[:, None]) / precision
    shares = grid / (grid + error)

    def matching(power: float) -> Floats:
        share = (chances * shares**power).sum(axis=1) ** (1 / power)
        return np.minimum(
            error[:, 0] * share / np.maximum(1 - share, 1e-15), np.minimum(grid[:, -1], _MAX_VARIANCE)
        )

    # Levels that overlap are updated at once, and would overshoot together.
    likely = matching(_LIKELY_POWER)
    damped = likely * (current / likely) ** (1 - _LIKELY_POWER)
    return Variances(damped, np.maximum(matching(1 / _LIKELY_POWER), damped))
