"""A cursor marks a moment in a store's journal, so that a later export has only what is new or changed.

The store keeps nothing of an erased decision, not even its id, so an export cannot list what was removed.
It gives a time instead, and has every row from that time on: any other row that is as late is gone.
"""

import re
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Floats, Mask
from sacb.errors import InputError, argument
from sacb.live.learning.journal import Journal
from sacb.live.learning.reading import Reading, Status, read
from sacb.live.names import TIME_EXAMPLE, as_datetime, moment
from sacb.live.storage.schema import StoreState

_CURSOR = re.compile(r"r([0-9a-f]+)d(\d+)n(\d+)t(-?\d+(?:\.\d+)?)")


class Changes(NamedTuple):
    """The decisions to export. They include all from the time `replaces_since` on, unless that is NaN."""

    rows: Mask
    replaces_since: float


def text(state: StoreState, settled: list[int]) -> str:
    """`settled` has the numbers up to which no decision or report can still appear."""
    return f"r{state.setup.revision}d{settled[0]}n{settled[1]}t{state.now:.6f}"


def changes(
    since: Any, state: StoreState, journal: Journal, reading: Reading, metrics: Floats, is_log: bool
) -> Changes:
    """The decisions that are new, have a new report, or read otherwise than they did.

    `metrics` has the number, time and decision of each report on a metric.
    """
    tables, (numbers, times, *_) = (*journal, metrics), journal.decisions
    if found := _CURSOR.fullmatch(str(since)):
        if found[1] != state.setup.revision:  # Rows may have been erased, and their numbers reused.
            return Changes(np.ones(len(times), np.bool_), state.setup.pruned_before)
        lasts, time = map(int, found.group(2, 3, 3)), float(found[4])
        are_old = [table[0] <= last for table, last in zip(tables, lasts, strict=True)]
    else:
        time = _seconds(since)
        are_old = [table[1] < time for table in tables]
    old = are_old[0]
    then = read(Journal(journal.decisions[:, old], journal.reports[:, are_old[1]]), state.setup, time)
    reported = np.append(journal.reports[2, ~are_old[1]], metrics[2, ~are_old[2]])
    is_changed = ~old | np.isin(numbers, reported)
    is_changed[old] |= (reading.statuses[old] != then.statuses) | (reading.is_final[old] != then.is_final)
    if not is_log:
        return Changes(is_changed, np.nan)
    # A log's rewards are less the refunds that are still expected, so they change without a report.
    is_changed[old] |= then.is_final & ~np.isclose(reading.forecasts[old], then.forecasts, rtol=1e-9, atol=0)
    # A decision that is new to the cursor may still have been exported, if others committed out of order.
    has_left = ~old & np.isin(reading.statuses, (Status.VOID, Status.LOST))
    has_left[old] = then.is_final & ~reading.is_final[old]
    if not has_left.any():
        return Changes(is_changed, np.nan)
    # A file has the time only in its rows, so the latest that remains always comes too.
    start = min([times[has_left].min(), *np.sort(times[reading.is_final])[-1:]])
    return Changes(is_changed | (times > start - 1e-6), start)  # Exports have whole microseconds.


def _seconds(since: Any) -> float:
    if isinstance(since, Real) or re.fullmatch(r"\d+(\.\d+)?", str(since)):
        return float(since)
    try:
        as_datetime(since)
    except (AttributeError, ValueError):
        wanted = f"the cursor of an earlier export, 0 for the first, or a time such as {TIME_EXAMPLE}"
        raise InputError(f"{argument('since')} must be {wanted}, not {since!r}") from None
    return moment(since, "since")
