"""Target leakage: columns that are really outcomes. Adjusting for one would hide the arms' effects."""

import numpy as np
import pandas as pd

from sacb.arrays import Floats, Ints
from sacb.evaluation.logs.cells import bins, codes
from sacb.evaluation.logs.columns import Column
from sacb.evaluation.logs.log import Log

# The reasons for leaving a column out. Only a COPY says nothing that the reward does not.
COPY = "gives the reward away"
MARK = "marks only successes"
STRONG = "all but gives the reward away"
_INSPECTED_ROWS, _MIN_ROWS, _MIN_EVENTS, _BINS = 20_000, 30, 10, 10
# Thresholds on R², the share of the variance that one column explains.
_COPY_RANK_R2, _STRONG_R2 = 0.99995, 0.5
# Rows that are all successes, or all failures, are put down to luck unless its chance is less than this.
_MAX_LUCK = 1e-4


class Leakage:
    """Tells how much a column gives away of one log's rewards."""

    def __init__(self, log: Log) -> None:
        self._rows = log.sample(_INSPECTED_ROWS)
        self._log, self._rewards = log, log.rewards[self._rows]
        self._ranks = pd.Series(self._rewards).rank().to_numpy(np.float64)
        self._is_failure = log.rewards == log.rewards.min()
        self._can_tell = len(self._rows) >= _MIN_ROWS and np.ptp(self._rewards) > 0

    def reason(self, column: Column) -> str | None:
        if not self._can_tell:
            return None
        values, failed = column.values[self._log.positions], self._is_failure
        own = values[failed]
        if failed.sum() >= _MIN_EVENTS and (np.isnan(own).all() or own.min() == own.max()):
            marked = ~np.isnan(values) if np.isnan(own[0]) else values != own[0]
            if (1 - failed.mean()) ** marked.sum() < _MAX_LUCK:
                return COPY if (marked != failed).all() else MARK
        if column.is_ordered and np.ptp(ranks := _ranks(values[self._rows])):
            low, high = ranks[failed[self._rows]], ranks[~failed[self._rows]]
            is_cut = min(len(low), len(high)) >= _MIN_EVENTS and (
                low.max() < high.min() or high.max() < low.min()
            )
            if is_cut or np.corrcoef(ranks, self._ranks)[0, 1] ** 2 > _COPY_RANK_R2:
                return STRONG if is_cut else COPY
        is_yes_or_no = codes(self._rewards).max() == 1
        return STRONG if is_yes_or_no and self._explained(column) > _STRONG_R2 else None

    def is_suspect(self, column: Column) -> bool:
        """Whether it predicts the reward better than most real features do, or rules out any success."""
        if not self._can_tell:
            return False
        cells, succeeded = self._cells(column), ~self._is_failure[self._rows]
        never = np.bincount(cells, succeeded) == 0
        luck = (1 - succeeded.mean()) ** np.bincount(cells)[never]
        return bool((luck < _MAX_LUCK).any()) or self._explained(column) > _STRONG_R2

    def _cells(self, column: Column) -> Ints:
        return bins(column.values[self._log.positions[self._rows]], _BINS, not column.is_ordered)

    def _explained(self, column: Column) -> float:
        """The least R² in all rows or in one arm's: a leak predicts the reward alike in every arm."""
        cells, arms, log = self._cells(column), self._log.arms[self._rows], self._log
        weights = np.maximum(1 / log.probabilities[self._rows], 1.0)
        if not log.has_stated_probabilities:
            weights = 1 / log.shares[arms]
        if (overall := _adjusted_r2(cells, self._ranks, weights)) <= _STRONG_R2:
            return overall
        by_arm = [arms == arm for arm in np.flatnonzero(np.bincount(arms) >= _MIN_ROWS)]
        return min([overall, *(_adjusted_r2(cells[own], self._ranks[own], weights[own]) for own in by_arm)])


def _ranks(values: Floats) -> Floats:
    return pd.Series(values).rank(na_option="top").to_numpy(np.float64)


def _adjusted_r2(cells: Ints, values: Floats, weights: Floats) -> float:
    """The adjusted R² of the cells' means. The weights make every arm count equally."""
    effective = weights.sum() ** 2 / (weights @ weights)
    residual_df = effective - np.count_nonzero(np.bincount(cells))
    if not np.ptp(values) or residual_df <= effective / 2:
        return 0.0
    fitted = np.bincount(cells, weights * values)[cells] / np.bincount(cells, weights)[cells]
    total_squares = weights @ (values - np.average(values, weights=weights)) ** 2
    return float(1 - weights @ (values - fitted) ** 2 / total_squares * effective / residual_df)
