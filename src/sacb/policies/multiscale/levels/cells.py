"""Effects that hold within a cell of the contexts, such as one category or one node of a tree.

A cell has an effect that all arms share, and one for each column. A column stands for one arm, or for a group
of arms with like attributes. A table holds the MEAN and VARIANCE of each, with shape (cells, 2, columns).
Between refits each effect is treated as if all the others were known.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper
from sacb.policies.multiscale import constants, posterior, variances
from sacb.policies.multiscale.variances import Evidence, Variances

MEAN, VARIANCE = range(2)
# The column NONE stays zero. It is for an arm or a group that has none of its own yet.
SHARED, NONE, FIRST_COLUMN = range(3)
_UPDATES = 3


class Prior(NamedTuple):
    """A cell's variance is its `scale` times that of its level. Each level has a family."""

    levels: Ints
    scales: Floats
    families: Ints


def solve(precisions: Floats, scores: Floats, shared: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
    """For cells with these prior variances: the columns' scores given the effects, and the sums for `Evidence`.

    `precisions` and `scores` have shape (columns, cells). An effect is its prior variance times its score.
    """
    kept = 1 / (1 + own * precisions)
    precisions, scores = kept * precisions, kept * scores
    total = precisions.sum(axis=0)
    covariance = shared / (1 + shared * total)
    scores -= precisions * (covariance * scores.sum(axis=0))
    precisions -= precisions**2 * covariance
    total -= total**2 * covariance
    of_own = np.array([precisions.sum(axis=0), (precisions**2).sum(axis=0), (scores**2).sum(axis=0)])
    return scores, np.array([total, total**2, scores.sum(axis=0) ** 2]), of_own


def fit_variances(
    precisions: Floats, scores: Floats, priors: tuple[Prior, Prior], tie: float
) -> list[Variances]:
    """Each cell's variances for the columns' average and for their contrasts, as in `posterior`."""
    found = [Variances(*[np.ones(len(prior.families))] * 2) for prior in priors]
    for _ in range(_UPDATES):
        average, contrast = (one.likely[prior.levels] * prior.scales for one, prior in zip(found, priors))
        _, of_shared, of_own = solve(precisions, scores, average - tie * contrast, contrast)
        for side, sums in enumerate((of_shared, posterior.of_contrasts(of_own, of_shared, tie))):
            levels, scales, families = priors[side]
            terms = sums[0] * scales, sums[1] * scales**2, sums[2] * scales
            evidence = Evidence(*(np.bincount(levels, term, len(families)) for term in terms))
            found[side] = variances.update(found[side].likely, evidence, np.ones(len(families)), families, constants.ABSENT * side)
    return [Variances(*(part[prior.levels] * prior.scales for part in one)) for one, prior in zip(found, priors)]


def columns_by_weight(weights: Floats, most: int) -> Ints:
    """A column for each of the heaviest, counted from 0. All the others share the last one."""
    return np.minimum(np.argsort(np.argsort(-weights, kind="stable"), kind="stable"), most - 1)


@helper
def add_up(table: Array, cells: Ints, share: float, totals: Array) -> None:
    """Write `share` times the sum of these cells' entries."""
    width = table.shape[2]
    for part in range(2):
        total = totals[part]
        for column in range(width):
            total[column] = 0.0
        for cell in cells:
            entries = table[cell, part]
            for column in range(width):
                total[column] += np.float32(share) * entries[column]


@helper
def learn(table: Array, cells: Ints, column: int, step: float, precision: float) -> None:
    for cell in cells:
        variance = table[cell, VARIANCE, column]
        table[cell, MEAN, column] += step * variance
        table[cell, VARIANCE, column] = variance / (1 + precision * variance)
