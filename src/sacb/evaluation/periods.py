"""An experiment's probabilities: the arms' shares of the log, or of each period if the split changed."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.special import xlogy

from sacb.arrays import Floats, Ints
from sacb.errors import InputError, argument
from sacb.evaluation import assignment
from sacb.evaluation.cells import totals
from sacb.evaluation.log import Log

_MAX_BLOCKS, _MIN_BLOCK_ROWS = 400, 10
# Neighbouring blocks are merged while that costs less log-likelihood than this, plus one for each arm.
_MERGE_COST = 2.0


def with_shares(log: Log, periods: Ints | None = None) -> Log:
    """A period of −1 is unknown, so its rows say nothing of any arm."""
    count = len(log.arm_names)
    cells = np.zeros(len(log), dtype=np.int64) if periods is None else periods + 1
    sums = totals(cells, log.arms, count, log.weights)
    shares = sums / np.maximum(sums.sum(axis=1, keepdims=True), 1e-300)
    if periods is None:
        chances = np.broadcast_to(shares, (len(log), count))
        return replace(log, probabilities=shares[0, log.arms], chances=chances, is_experiment=True)
    probabilities = np.where(periods < 0, np.inf, shares[cells, log.arms])
    shares[0] = 0.0
    return replace(
        log, probabilities=probabilities, chances=shares.astype(np.float32)[cells], periods=len(sums) - 1
    )


def by_period(log: Log, other_times: dict[str, Floats]) -> Log:
    """The log with each period's own shares, if the times or the order of the rows predict the arms."""
    if log.times is not None:
        _refuse_before_and_after(log, log.times)
    rows = assignment.independent_rows(log)
    clocks = {} if log.times is None else {f"“{log.time_column}”": log.times}
    clocks |= {f"“{column}”": times for column, times in other_times.items()}
    if not log.is_sorted:
        clocks["the order of the rows"] = log.positions.astype(np.float64)
    for name, times in clocks.items():
        if not assignment.test_column(log, rows, name, times[rows]).is_significant:
            continue
        known = rows[~np.isnan(times[rows])]
        starts = _period_starts(times[known], log.arms[known], len(log.arm_names))
        periods = np.where(np.isnan(times), -1, starts[1:].searchsorted(times, "right"))
        note = (
            f"The arms' shares change with {name}, so the arms were compared within each of {len(starts)} "
            "periods."
        )
        if blank := np.count_nonzero(periods < 0):
            note += f" The rows with no time ({blank:,}) cannot be placed, which widens the intervals."
        return with_shares(log, periods).with_note(note)
    return log


def _refuse_before_and_after(log: Log, times: Floats) -> None:
    by_arm = [times[log.arms == arm] for arm in log.estimable]
    spans = sorted((np.fmin.reduce(own), np.fmax.reduce(own)) for own in by_arm)
    if all(earlier[1] < later[0] for earlier, later in pairwise(spans)):
        raise InputError(
            f"{log.name}: going by {log.time_column!r}, the arms were given one after another, so a trend "
            "cannot be told from an arm's effect. That takes a trial that runs them side by side. If the "
            f"column is not when the arms were chosen, remove it or pass {argument('time', 'COLUMN')}"
        )


def _period_starts(times: Floats, arms: Ints, count: int) -> Floats:
    """Cut the times into about √n blocks, and merge neighbours whose shares are alike."""
    blocks = min(math.isqrt(len(times)), len(times) // _MIN_BLOCK_ROWS + 1, _MAX_BLOCKS)
    starts = np.unique(np.quantile(times, np.arange(blocks) / blocks, method="lower"))
    counts = totals(starts[1:].searchsorted(times, "right"), arms, count)
    while len(starts) > 1:
        apart = _log_likelihood(counts)
        costs = apart[:-1] + apart[1:] - _log_likelihood(counts[:-1] + counts[1:])
        if costs[cheapest := costs.argmin()] > _MERGE_COST + count:
            break
        counts[cheapest] += counts[cheapest + 1]
        starts, counts = np.delete(starts, cheapest + 1), np.delete(counts, cheapest + 1, axis=0)
    return starts


def _log_likelihood(counts: Floats) -> Floats:
    return xlogy(counts, counts / counts.sum(axis=1, keepdims=True)).sum(axis=1)
