"""Effects that hold within a cell of the contexts, such as one category or one node of a tree.

A cell has an effect that all arms share, and one for each column. A column stands for one arm, or for a group
of arms with like attributes. A table holds the MEAN and VARIANCE of each, with shape (cells, 2, columns).
Between refits each effect is treated as if all the others were known.
"""

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper
from sacb.policies.multiscale import variances
from sacb.policies.multiscale.variances import Evidence, Variances

MEAN, VARIANCE = range(2)
# The column NONE stays zero. It is for an arm or a group that has none of its own yet.
SHARED, NONE, FIRST_COLUMN = range(3)
_UPDATES = 3


def solve(precisions: Floats, scores: Floats, shared: Floats, own: Floats) -> tuple[Floats, list[Evidence]]:
    """For these prior variances: the columns' scores given the effects, and the evidence on each variance.

    `precisions` and `scores` have shape (columns, cells). An effect is its prior variance times its score.
    """
    kept = 1 / (1 + own * precisions)
    precisions, scores = kept * precisions, kept * scores
    total = precisions.sum(axis=0)
    covariance = shared / (1 + shared * total)
    scores -= precisions * (covariance * scores.sum(axis=0))
    sides = (
        (total - total**2 * covariance, scores.sum(axis=0)),
        (precisions - precisions**2 * covariance, scores),
    )
    return scores, [
        Evidence(*np.array([[one.sum()], [(one**2).sum()], [(score**2).sum()]])) for one, score in sides
    ]


def fit(
    precisions: Floats, scores: Floats, centre: float, has_shared: bool = True
) -> tuple[Floats, Variances, Variances]:
    """The scores of `solve`, and the variances of the shared effects and of the columns' own."""
    centres, family = np.array([centre]), np.zeros(1, np.int64)
    own = Variances(centres, centres)
    shared = own if has_shared else Variances(centres * 1e-30, centres * 1e-30)
    # A cell that holds most of a column's rows is hardly told apart from the column's constant.
    shares = precisions / (precisions.sum(axis=1, keepdims=True) + 1e-100) * (precisions.shape[1] > 1)
    for _ in range(_UPDATES):
        evidence = solve(precisions * (1 - shares), scores, shared.likely, own.likely)[1]
        shared = variances.update(shared.likely, evidence[0], centres, family) if has_shared else shared
        own = variances.update(own.likely, evidence[1], centres, family)
    return solve(precisions, scores, shared.likely, own.likely)[0], shared, own


def columns_by_weight(weights: Array, most: int) -> Ints:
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
