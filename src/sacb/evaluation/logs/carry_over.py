"""Whether the arms that a returning customer was given earlier affect the rewards of later visits."""

from dataclasses import replace

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.evaluation.logs.columns import Column
from sacb.evaluation.logs.draws import arm_classes, hits_and_chances, threshold
from sacb.evaluation.logs.groups import codes, earlier_sums, group_means, groups_of
from sacb.evaluation.logs.log import Log

_MAX_CLASSES, _MAX_LABELS, _MAX_LAG, _TESTED_ROWS = 4, 2, 20, 300_000
# The test has little power if most decisions had a probability above the first. That is worth a warning if
# more than the second share of the decisions were for returning units.
_NEARLY_CERTAIN, _MANY_RETURNS = 0.8, 0.2


def with_carry_over_tested(log: Log, labels: list[Column]) -> Log:
    """Test the unit, and those of the `labels` that are likeliest to be a customer's id."""
    if log.is_drawn_by_unit or log.is_grouped or log.slots is not None:
        return log
    finest = sorted(labels, key=lambda one: -codes(one.values).max())[:_MAX_LABELS]
    found = {one.name: _statistics(log, groups_of(one.values[log.positions])) for one in finest}
    units = log.units if log.unit_name else None  # Runs of neighbouring rows are no returning customers.
    found |= {} if units is None else {str(log.unit_name): _statistics(log, units)}
    least = threshold(sum(map(len, found.values())))
    name = next((name for name in found if abs(found[name]).max() > least), None)
    returns = 0 if units is None else 1 - (units.max() + 1) / len(log)
    is_weak = returns > _MANY_RETURNS and np.median(log.probabilities) > _NEARLY_CERTAIN
    return replace(log, carried_over_by=name, may_hide_carry_over=bool(is_weak))


def _statistics(log: Log, groups: Ints) -> Floats:
    """z statistics for the covariance of earlier exposure to each arm with later rewards, by their arm.

    An exposure is a draw less its probability. It has mean 0 whatever the customer is like, so without
    carry-over no later reward is correlated with it.
    """
    step = len(log) // _TESTED_ROWS + 1
    rows = np.flatnonzero((groups % step == 0) & np.isfinite(log.probabilities))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    if not len(rows):
        return np.zeros(1)
    groups, classes = groups[rows], arm_classes(log, _MAX_CLASSES)
    hits, chances = hits_and_chances(log, rows, classes)
    excess, is_return = hits - chances, np.diff(groups, prepend=-1) == 0
    # Three measures of exposure: the previous draw, the sum of all earlier ones, and ever having had the arm.
    last, ever = np.roll(excess, 1, axis=0) * is_return[:, None], _first_given(groups, excess, hits > 0)
    exposures = np.hstack([last, earlier_sums(groups, excess), ever])
    own, starts, statistics = classes[log.arms[rows]], np.flatnonzero(~is_return), []
    residuals = log.payoffs[rows] - group_means(own, log.payoffs[rows])
    for later in (*(own == one for one in np.unique(own)), np.ones(len(rows), dtype=np.bool_)):
        terms = np.add.reduceat(exposures * (residuals * later)[:, None], starts)
        # Rare successes may all be missing by luck, so the variance is at least that of independent rows.
        independent = (exposures[later] ** 2).sum(axis=0) * residuals[later].var()
        variances = np.maximum((terms**2).sum(axis=0), independent)
        statistics.append(terms.sum(axis=0) / np.sqrt(variances + 1e-12))
    return np.concatenate(statistics)


def _first_given(groups: Ints, excess: Floats, is_hit: Mask) -> Floats:
    """Exposure by ever having had each arm: the sum of the draws' excess up to the first that gave it.

    An old draw is discounted by the chance that a later one would have given the arm anyway.
    """
    is_new = earlier_sums(groups, is_hit.astype(np.float64)) == 0
    terms, misses = excess * is_new, (is_new & ~is_hit).sum(axis=0) / is_new.sum(axis=0)
    found = np.zeros(excess.shape)
    for lag in range(1, min(_MAX_LAG + 1, np.bincount(groups).max())):
        found[lag:] += (groups[lag:] == groups[:-lag])[:, None] * terms[:-lag] * misses ** (lag - 1)
    return found
