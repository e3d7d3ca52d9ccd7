"""Covariate balance checks: refuses a log whose arms depend on features more than its propensities say."""

import math

import numpy as np
from scipy.special import rel_entr

from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError, argument
from sacb.evaluation import strata
from sacb.evaluation.cross_fitting import Fit
from sacb.evaluation.log import Log

_CHECKED_ROWS = 100_000
# These thresholds refuse under one valid log in a thousand.
_FALSE_ALARM_RATE, _MIN_Z, _MIN_ROWS = 1e-3, 4.5, 30
# In a huge log even a harmless imbalance is significant, so it must also be large. These bound Σw/n for an
# arm in a cell of n rows, Σw − n as a share of all rows, and a value's shift in standard deviations.
_MIN_RATIO, _MIN_EXCESS, _MIN_SHIFT = 1.15, 0.01, 0.015


def check_balance(log: Log) -> None:
    """With correct propensities, an arm's weights in any cell of n rows have E[Σw] ≤ n."""
    rows = log.sample(_CHECKED_ROWS)
    findings = [
        (partition.features, *_largest_excess(log, rows, partition.cells))
        for partition in strata.partitions(log, rows)
    ]
    threshold = math.log((1 + 10 * len(findings)) * len(log.counts) / _FALSE_ALARM_RATE)
    log_ratio, arm, ratio = _largest_excess(log, rows, np.zeros(len(rows), dtype=np.int64))
    if log_ratio > threshold:
        raise InputError(
            f"{log.name}: the arm {log.arm_names[arm]!r} has {ratio:.1f} times the rows that its "
            "probabilities allow. Each row must hold the probability of its own arm, from when it was chosen"
        )
    # A single feature is the better explanation, if there is one.
    for features, log_ratio, arm, ratio in sorted(findings, key=lambda found: (len(found[0]), -found[1])):
        if log_ratio > threshold:
            detail = f"for some values the arm {log.arm_names[arm]!r} has {ratio:.1f} times its expected rows"
            raise confounding_error(log, features, detail)
    if (
        log.has_fixed_shares
        and log.time_column
        and _largest_excess(log, rows, rows * 5 // len(log))[0] > threshold
    ):
        raise InputError(
            f"{log.name}: the arms' shares change with {log.time_column!r}, so a trend would look like an "
            f"arm's effect. Give each row's own probability with {argument('probability', 'COLUMN')}, "
            "or keep one period's rows"
        )


def check_adjustment(log: Log, fit: Fit) -> None:
    """In an experiment, adjusting for pre-treatment features moves an arm's mean only by chance."""
    rows = log.sample(_CHECKED_ROWS)
    for arm in log.estimable if log.has_fixed_shares and log.features.names else ():
        has_arm, means = log.arms[rows] == arm, fit.means[rows, arm].astype(np.float64)
        if has_arm.sum() < _MIN_ROWS:
            continue
        shift = means[has_arm].mean() - means.mean()
        standard_error = means.std() * math.sqrt(1 / has_arm.sum() - 1 / len(rows))
        if abs(shift) > max(_MIN_Z * standard_error, _MIN_SHIFT * fit.rewards.std()) and np.ptp(fit.rewards):
            singles = (
                partition for partition in strata.partitions(log, rows) if len(partition.features) == 1
            )
            culprit = max(
                singles, key=lambda partition: abs(_explained_shift(partition.cells, has_arm, means))
            )
            detail = f"which would move the value of {log.arm_names[arm]!r} by {-fit.scale * shift:+.2g}"
            raise confounding_error(log, culprit.features, detail)


def confounding_error(log: Log, features: tuple[int, ...], detail: str) -> InputError:
    names = [log.features.names[feature] for feature in features]
    cause = (
        "the arms were not assigned at random: "
        f"give each row's probability with {argument('probability', 'COLUMN')}"
        if log.propensities is None
        else "the probabilities are not those with which the arms were chosen: correct them"
    )
    return InputError(
        f"{log.name}: the arms depend on {' and '.join(map(repr, names))} ({detail}). If that was recorded "
        f"after the arm was chosen, pass {' or '.join(argument('exclude', [name]) for name in names)}. "
        f"If not, {cause}"
    )


def _largest_excess(log: Log, rows: Ints, cells: Ints) -> tuple[float, int, float]:
    """Among cells and arms with a large Σw/n: the top binomial log-likelihood ratio, its arm, and Σw/n."""
    weights, arms, count = log.weights[rows], log.arms[rows], len(log.counts)
    sums, squares = (strata.totals(cells, arms, count, power) for power in (weights, weights**2))
    sizes = np.maximum(np.bincount(cells), 1)[:, None]
    ratios = sums / sizes
    large = (ratios > _MIN_RATIO) & (sums - sizes > _MIN_EXCESS * len(rows))
    # Σw/Σw² is the propensity that equal weights would need to give the same variance.
    expected = np.divide(sums, squares, out=np.full(sums.shape, 0.5), where=large)
    observed = np.minimum(ratios * expected, 1.0)
    log_ratio = np.where(
        large, sizes * (rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected)), 0.0
    )
    cell, arm = np.unravel_index(log_ratio.argmax(), log_ratio.shape)
    return float(log_ratio[cell, arm]), int(arm), float(ratios[cell, arm])


def _explained_shift(cells: Ints, has_arm: Mask, means: Floats) -> float:
    """The part of the shift that an arm's uneven spread over these cells explains."""
    by_cell = (np.bincount(cells, means) / np.maximum(np.bincount(cells), 1))[cells]
    return float(by_cell[has_arm].mean() - by_cell.mean())
