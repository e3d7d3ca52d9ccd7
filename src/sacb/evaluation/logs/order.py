"""Puts a log's rows in order of time. A file that was sorted by something else is shuffled."""

from dataclasses import replace
from typing import Any

import numpy as np

from sacb.arrays import Array, Mask
from sacb.evaluation.logs.columns import Column
from sacb.evaluation.logs.groups import codes
from sacb.evaluation.logs.log import Log
from sacb.spelling import name_key
from sacb.tables.roles import TIME, is_named_decision_time

# A file may have been sorted by a column whose runs of equal values are this long on average.
_MIN_RUN = 8


def in_order(log: Log, stated: str | None, columns: list[Column], ids: list[Any] | None) -> Log:
    """Rows of one time keep their order, unless the file was sorted. `stated` names the time, if any.

    A store's `ids` rise within each batch, so they restore the order of an export that was shuffled.
    """
    rows, time = np.arange(len(log)), next((c for c in columns if c.name == stated), _decision_time(columns))
    if time is not None:
        log = replace(log, time_column=time.name, times=time.values[log.positions], is_dated=time.is_dated)
        rows = rows[::-1] if time.values[0] > time.values[-1] and _is_monotonic(time.values) else rows
    if log.is_grouped or _is_sorted(log, columns):
        log, rows = replace(log, is_sorted=True), np.random.default_rng(0).permutation(rows)
    if ids and time and not _is_monotonic(time.values):
        rows = np.argsort(np.array(ids, dtype=str)[log.positions])
    if log.times is not None:
        rows = rows[np.argsort(log.times[rows], kind="stable")]
    return log if (np.diff(rows) > 0).all() else log.take(rows)


def _decision_time(columns: list[Column]) -> Column | None:
    """A time by which the file is ordered, or named as the decision's. A date of birth is neither."""
    clocks = [c for c in columns if c.kind == TIME and np.fmax.reduce(c.values) > np.fmin.reduce(c.values)]
    likely = [c for c in clocks if is_named_decision_time(c.name) or _is_monotonic(c.values)]
    return min(likely, key=lambda c: (not is_named_decision_time(c.name), name_key(c.name)), default=None)


def _is_monotonic(values: Array, where: Mask | None = None) -> bool:
    """Whether the values vary, and never rise or never fall, in the steps that `where` marks."""
    steps = np.diff(values[~np.isnan(values)]) if where is None else np.diff(values)[where]
    return bool((steps > 0).any() != (steps < 0).any())


def _is_sorted(log: Log, columns: list[Column]) -> bool:
    """Whether the file was sorted by a feature, or by arm, probability or reward.

    Arms and rewards may also be sorted within the runs of another column, as by "ORDER BY region, arm".
    """
    is_new_run = np.zeros(len(log) - 1, dtype=np.bool_)
    for column in columns:
        values = column.values[log.positions]
        changes = (values[1:] != values[:-1]) & ~(np.isnan(values[1:]) & np.isnan(values[:-1]))
        # Whole numbers in order may count days, so they are no sign of sorting.
        if not column.left_out and not (column.is_ordered and column.is_whole) and _is_monotonic(values):
            return True
        if _MIN_RUN * changes.sum() < len(log):
            is_new_run |= changes
    is_new_arm = is_new_run | (np.diff(log.arms) != 0)
    if _MIN_RUN * is_new_arm.sum() < max(len(log), _MIN_RUN * len(log.arm_names)):
        runs = np.cumsum(np.append(False, is_new_run))
        if codes(runs * len(log.arm_names) + log.arms).max() == is_new_arm.sum():  # No arm recurs in a run.
            return True
    # One step in the probabilities is a split that changed.
    is_by_probability = _is_monotonic(log.probabilities) and np.count_nonzero(np.diff(log.probabilities)) > 1
    return bool(is_by_probability) or _is_monotonic(log.rewards) or _is_monotonic(log.rewards, ~is_new_run)
