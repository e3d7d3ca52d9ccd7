"""A cursor marks a moment in a store's journal, so that a later export has only what is new or changed."""

import re
from numbers import Real
from typing import Any

import numpy as np

from sacb.arrays import Floats, Mask
from sacb.errors import InputError, argument
from sacb.live.learning.journal import Journal
from sacb.live.learning.reading import Reading, read
from sacb.live.names import TIME_EXAMPLE, as_datetime, moment
from sacb.live.storage.schema import StoreState

_CURSOR = re.compile(r"r([0-9a-f]+)d(\d+)n(\d+)t(-?\d+(?:\.\d+)?)")


def text(state: StoreState, settled: list[int]) -> str:
    """`settled` has the numbers up to which no decision or report can still appear."""
    return f"r{state.setup.revision}d{settled[0]}n{settled[1]}t{state.now:.6f}"


def changed(since: Any, state: StoreState, journal: Journal, reading: Reading, metrics: Floats) -> Mask:
    """The decisions that are new, have a new report, or read otherwise than they did.

    `metrics` has the number, time and decision of each report on a metric.
    """
    tables = *journal, metrics
    if found := _CURSOR.fullmatch(str(since)):
        if found[1] != state.setup.revision:  # Numbers may have been reused, or rows read otherwise.
            return np.ones(len(reading.values), np.bool_)
        lasts, time = map(int, found.group(2, 3, 3)), float(found[4])
        are_old = [table[0] <= last for table, last in zip(tables, lasts, strict=True)]
    else:
        time = _seconds(since)
        are_old = [table[1] < time for table in tables]
    then = read(Journal(journal.decisions[:, are_old[0]], journal.reports[:, are_old[1]]), state.setup, time)
    reported = np.append(journal.reports[2, ~are_old[1]], metrics[2, ~are_old[2]])
    is_changed, old = ~are_old[0] | np.isin(journal.decisions[0], reported), are_old[0]
    is_changed[old] |= (reading.statuses[old] != then.statuses) | (reading.is_final[old] != then.is_final)
    return is_changed


def _seconds(since: Any) -> float:
    if isinstance(since, Real) or re.fullmatch(r"\d+(\.\d+)?", str(since)):
        return float(since)
    try:
        as_datetime(since)
    except (AttributeError, ValueError):
        wanted = f"the cursor of an earlier export, 0 for the first, or a time such as {TIME_EXAMPLE}"
        raise InputError(f"{argument('since')} must be {wanted}, not {since!r}") from None
    return moment(since, "since")
