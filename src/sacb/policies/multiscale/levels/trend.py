"""Time as an effect that all arms share: a random walk along the rows, whose pace the rewards choose.

It is fitted beside a constant for each arm, so a change in which arms are played is no trend.
"""

import numpy as np
import scipy

from sacb.arrays import Floats, Ints
from sacb.policies.multiscale import constants, variances

_MAX_PERIODS, _MIN_ROWS = 96, 32


def _periods(rows: int) -> Ints:
    return np.arange(rows) * min(rows // _MIN_ROWS, _MAX_PERIODS) // max(rows, 1)


def by_period(values: Floats) -> Floats:
    """Each row's period's mean."""
    periods = _periods(len(values))
    return (np.bincount(periods, values) / np.bincount(periods))[periods]


def fit(
    arms: Ints, precisions: Floats, scores: Floats, of_arms: float, unit: float
) -> tuple[Floats, float, float]:
    """For rows in order of time: each one's trend, the variance of the last, and the pace.

    `of_arms` is the prior variance of an arm's constant.
    """
    periods = _periods(len(arms))
    if (count := periods[-1] + 1) < 2:
        return np.zeros(len(arms)), 0.0, 0.0
    table = scipy.sparse.csr_array((precisions, (periods, arms)))
    totals = np.bincount(arms, precisions) + 1 / of_arms
    information = np.diag(np.bincount(periods, precisions)) - ((table / totals) @ table.T).toarray()
    score = np.bincount(periods, scores) - table @ (np.bincount(arms, scores) / totals)
    # Each period's trend as a sum of steps. Their eigenvectors are measured independently.
    walk = np.tri(count, count - 1, -1)
    walk -= np.average(walk, axis=0, weights=np.bincount(periods, precisions))
    measured, directions = np.linalg.eigh(walk.T @ information @ walk)
    measured, walk = np.maximum(measured, 0), walk @ directions
    score = score @ walk
    steps = unit * constants.LEVEL_VARIANCE * constants.DECAY**2 / count * variances.RATIOS[:, None]
    growth = 1 + steps * measured
    log_likelihoods = (steps * score**2 / growth - np.log(growth)).sum(axis=1) / 2
    chances = variances.posterior(log_likelihoods[None], np.zeros(1, np.int64))[0]
    step = steps[np.searchsorted(np.cumsum(chances), 0.5), 0]
    covariance = step / (1 + step * measured)
    return (walk @ (covariance * score))[periods], walk[-1] ** 2 @ covariance, step * count / len(arms)
