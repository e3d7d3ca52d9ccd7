"""How strong each level of the regression is for each arm: an average over all that the rewards allow.

The likeliest variance alone is 0 whenever a level shows nothing yet, and an arm would then never be explored
at that scale. The average falls only as fast as the evidence against the level grows.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.policies.multiscale import constants

# The variances that are tried. Their hyperprior is log-normal, and the least stands for none at all.
VARIANCES = np.geomspace(1e-6, 30.0, 28)
_LOG_MEDIAN, _LOG_SD = -2.5, 3.0
_FIRST_BUMPS = 2


class Evidence(NamedTuple):
    """For each arm and level, a number of Gaussian `measurements` of its coefficients.

    Each has this `precision`, and their squares over their errors' variance add up to `chi_square`.
    """

    measurements: Floats
    precision: Floats
    chi_square: Floats


def summarise(variances: Floats, norms: Floats, freedoms: Floats, squared_freedoms: Floats) -> Evidence:
    """The evidence that a posterior under these `variances` holds, were all its directions equally known.

    With Γ = 1 − posterior covariance / prior variance, a level's `freedoms` are the trace of Γ, and its
    `squared_freedoms` that of Γ². `norms` are its squared coefficients over their prior variance. The
    likelihood then has the slope and the Fisher information of the true one.
    """
    freedoms = np.maximum(freedoms, 1e-9)
    known = np.clip(squared_freedoms / freedoms, 1e-9, 1 - 1e-9)
    return Evidence(freedoms / known, known / (1 - known) / variances, norms / known / (1 - known))


def hyperprior(levels: int) -> Floats:
    """Each level's chance of each of the VARIANCES."""
    density = np.exp(-(((np.log(VARIANCES) - _LOG_MEDIAN) / _LOG_SD) ** 2) / 2)
    chances = np.tile(density / density.sum(), (levels, 1))
    chances[_FIRST_BUMPS:] *= 1 - constants.NO_BUMPS_CHANCE
    chances[_FIRST_BUMPS:, 0] += constants.NO_BUMPS_CHANCE
    return chances


def average(evidence: Evidence) -> Floats:
    """The variances that shrink the coefficients as much as the posterior over VARIANCES does on average.

    At each level the arms share one variance, except that each has its own with OWN_STRENGTH_CHANCE.
    """
    count, precision, chi_square = (part[..., None] for part in evidence)
    prior, own = hyperprior(count.shape[1]), constants.OWN_STRENGTH_CHANCE
    unknown = 1 / (1 + precision * VARIANCES)
    likelihoods = _normalised((count * np.log(unknown) - chi_square * unknown) / 2)
    messages = np.log((1 - own) * likelihoods + own * (likelihoods * prior).sum(axis=2, keepdims=True))
    from_other_arms = _normalised(np.log(prior) + messages.sum(axis=0) - messages)
    weights = likelihoods * ((1 - own) * from_other_arms + own * prior) * unknown
    return (weights * VARIANCES).sum(axis=2) / weights.sum(axis=2)


def _normalised(logarithms: Floats) -> Floats:
    values = np.exp(logarithms - logarithms.max(axis=-1, keepdims=True))
    return values / values.sum(axis=-1, keepdims=True)
