"""Target leakage: features that are really outcomes. Adjusting for one hides the arms' effects."""

from enum import IntEnum

import numpy as np
import pandas as pd

from sacb.arrays import Floats, Ints
from sacb.evaluation.cells import bins, codes
from sacb.evaluation.log import Log

_MIN_ROWS, _MIN_EVENTS, _BINS = 30, 10, 10
# Thresholds on R², the share of the reward's variance that one feature explains.
_COPY_R2, _COPY_RANK_R2, _HIGH_R2 = 0.995, 0.99995, 0.5
# A bin of a feature is suspicious if it has no success where this many are expected.
_MIN_EXPECTED_SUCCESSES = 10
# Some rows are all successes, which luck would explain with less than this chance.
_MAX_LUCK = 1e-4


class Leakage(IntEnum):
    """How strong the evidence is that a feature leaks the reward."""

    NONE = 0
    SUSPECTED = 1  # It predicts the reward better than most real features do.
    LIKELY = 2  # It explains most of a yes/no reward, gives the ranks of any other, or marks only successes.
    COPY = 3  # Its bins determine the reward, or whether there was any.


def leakage(log: Log, feature: int, rows: Ints) -> Leakage:
    """The weakest level over the arms: a leak predicts the reward in the same way in every arm."""
    overall = _leakage(log, feature, rows)
    if overall is not Leakage.COPY and _marks_only_successes(log, feature, rows):
        return Leakage.LIKELY
    if overall in (Leakage.NONE, Leakage.COPY):
        return overall
    by_arm = [rows[log.arms[rows] == arm] for arm in log.estimable]
    within = [_leakage(log, feature, arm_rows) for arm_rows in by_arm if len(arm_rows) >= _MIN_ROWS]
    return min(overall, *within) if len(within) > 1 else Leakage.NONE


def _marks_only_successes(log: Log, feature: int, rows: Ints) -> bool:
    """Whether all failures share one value, so that any other means success, as "redeemed" would."""
    values, is_failure = codes(log.features.values[rows, feature]), log.rewards[rows] == log.rewards.min()
    if is_failure.sum() < _MIN_EVENTS or np.ptp(values[is_failure]):
        return False
    return bool((1 - is_failure.mean()) ** np.count_nonzero(values != values[is_failure][0]) < _MAX_LUCK)


def _leakage(log: Log, feature: int, rows: Ints) -> Leakage:
    values, rewards = log.features.values[rows, feature], log.rewards[rows]
    weights = log.inverse_probabilities[rows]
    if len(rows) < _MIN_ROWS or not np.ptp(rewards):
        return Leakage.NONE
    is_category = feature in log.features.categories
    cells = bins(values, _BINS, is_category)
    ranks = np.asarray(pd.Series(rewards).rank(), dtype=np.float64)
    is_success = rewards > rewards.min()
    has_events = min(is_success.sum(), (~is_success).sum()) >= _MIN_EVENTS
    r2 = _adjusted_r2(cells, ranks, weights)
    success_r2 = _adjusted_r2(cells, np.where(is_success, 1.0, 0.0), weights) if has_events else 0.0
    if r2 > _COPY_R2 or success_r2 > _COPY_R2:
        return Leakage.COPY
    if has_events and r2 > _HIGH_R2 and not np.ptp(rewards[is_success]):
        return Leakage.LIKELY
    if not is_category and np.ptp(order := pd.Series(values).rank(na_option="top").to_numpy()):
        lower, upper = order[~is_success], order[is_success]
        separates = has_events and (lower.max() < upper.min() or upper.max() < lower.min())
        if separates or np.corrcoef(order, ranks)[0, 1] ** 2 > _COPY_RANK_R2:
            return Leakage.LIKELY
    expected_successes = np.bincount(cells) * is_success.mean()
    never_succeeds = (np.bincount(cells, is_success) == 0) & (expected_successes >= _MIN_EXPECTED_SUCCESSES)
    return Leakage.SUSPECTED if r2 > _HIGH_R2 or never_succeeds.any() else Leakage.NONE


def _adjusted_r2(cells: Ints, values: Floats, weights: Floats) -> float:
    """The adjusted R² of the cells' means. The weights make every arm count equally."""
    fitted = np.bincount(cells, weights * values)[cells] / np.bincount(cells, weights)[cells]
    total_squares = weights @ (values - np.average(values, weights=weights)) ** 2
    unexplained = weights @ (values - fitted) ** 2 / total_squares
    effective = weights.sum() ** 2 / (weights @ weights)
    residual_df = effective - np.count_nonzero(np.bincount(cells))
    return float(1 - unexplained * effective / residual_df) if residual_df > effective / 2 else 0.0
