"""Leaks: columns that are outcomes, or copies of the arm. Adjusting for one would hide the arms' effects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sacb.arrays import Floats, Ints
from sacb.errors import InputError, argument
from sacb.evaluation.logs.columns import Column
from sacb.evaluation.logs.groups import bins, codes, first_rows
from sacb.evaluation.logs.log import Log

# The reasons for leaving a column out. Exact copies are not audited, but the last two kinds are.
ARM_COPY, REWARD_COPY = "follows from the arm", "gives the reward away"
MARK, STRONG = "marks only successes", "all but gives the reward away"
_INSPECTED_ROWS, _MIN_ROWS, _BINS = 20_000, 30, 10
# Thresholds on R², the share of the variance that one column explains.
_COPY_RANK_R2, _STRONG_R2 = 0.99995, 0.5
# Rows that are all successes, or all failures, are put down to luck unless its chance is less than this.
_MAX_LUCK = 1e-4


def without_leaks(log: Log, columns: list[Column], stated: set[str | None]) -> tuple[Log, list[Column]]:
    """Leave out the columns that copy the arm or leak the reward, unless the user has stated their role."""
    sample, arms, found = log.take(log.sample(_INSPECTED_ROWS)), codes(log.arms), []
    firsts = log.positions[first_rows(arms)[arms]]
    has_repeats = len(log) - arms.max() > min(_MIN_ROWS, len(log) // 2)
    for column in columns:
        values = codes(column.values)
        if column.name not in stated and column.left_out != REWARD_COPY and values.any():
            is_copy = has_repeats and (values[firsts] == values[log.positions]).all()
            reason = ARM_COPY if is_copy else _mark(log, values[log.positions])
            column = replace(column, left_out=reason or column.left_out or _leak(sample, column))
        if column.left_out == STRONG:
            log = log.with_note(
                f"“{column.name}” all but gives the reward away, so it was left out. If it was known before "
                f"the arm was chosen, pass {argument('include', [column.name])} for narrower intervals."
            )
        found.append(column)
    _refuse_deciders(log, [column for column in found if column.left_out == ARM_COPY])
    return log, found


def _refuse_deciders(log: Log, copies: list[Column]) -> None:
    """A column with one value for each arm may have decided the arms, unless probabilities were stated."""
    # Values that match the arms' shares are their probabilities.
    names = [c.name for c in copies if not np.allclose(c.values[log.positions], log.shares[log.arms], 0.2)]
    if names and np.median(log.probabilities) == 1:
        raise InputError(
            f"{log.name}: each arm has one value of {' and '.join(map(repr, names))}. If that only describes "
            f"the arm, pass {argument('exclude', names)}. If it decided the arm, this is no experiment"
        )


def _mark(log: Log, values: Ints) -> str | None:
    """A reason to leave it out if all failures share one value, as they would in "redeemed"."""
    failed = log.rewards == log.rewards.min()
    marked = values != values[failed.argmax()]
    if marked[failed].any() or failed.sum() < _BINS or (1 - failed.mean()) ** marked.sum() >= _MAX_LUCK:
        return None
    return REWARD_COPY if (marked != failed).all() else MARK


def _leak(log: Log, column: Column) -> str | None:
    """A reason if it has the reward's ranks, rules out success, or explains half of a yes/no reward."""
    values, failed = column.values[log.positions], log.rewards == log.rewards.min()
    ranks, reward_ranks = (np.asarray(pd.Series(one).rank(na_option="top")) for one in (values, log.rewards))
    if len(log) < _MIN_ROWS or failed.all() or not np.ptp(ranks):
        return None
    if column.is_ordered and np.corrcoef(ranks, reward_ranks)[0, 1] ** 2 > _COPY_RANK_R2:
        return REWARD_COPY
    cells, low, high = codes(bins(values, _BINS, not column.is_ordered)), ranks[failed], ranks[~failed]
    is_cut = min(len(low), len(high)) >= _BINS and (low.max() < high.min() or high.max() < low.min())
    never = np.bincount(cells)[np.bincount(cells, ~failed) == 0].sum()
    if (column.is_ordered and is_cut) or (cells.max() == 1 and failed.mean() ** never < _MAX_LUCK):
        return STRONG
    # With the arms weighted equally, a feature that only decides which arm wins explains little, and stays.
    weights = 1 / (log.probabilities if log.has_stated_probabilities else log.shares[log.arms])
    is_yes_or_no = codes(log.rewards).max() == 1
    return STRONG if is_yes_or_no and _adjusted_r2(cells, 1.0 * failed, weights) > _STRONG_R2 else None


def _adjusted_r2(cells: Ints, values: Floats, weights: Floats) -> float:
    """The adjusted R² of the cells' means. The weights make every arm count equally."""
    fitted = (np.bincount(cells, weights * values) / np.bincount(cells, weights))[cells]
    total_squares = weights @ (values - np.average(values, weights=weights)) ** 2
    effective = weights.sum() ** 2 / (weights @ weights)
    residual_df = max(effective - cells.max() - 1, 1e-9)
    return float(1 - weights @ (values - fitted) ** 2 / total_squares * effective / residual_df)
