"""A store's decisions and reports as tables of numbers, and the events that they amount to."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.live.storage import Store
from sacb.live.storage.schema import JOURNAL, JOURNAL_COLUMNS, Kind, StoreState
from sacb.live.storage.store import CLOCK_TOLERANCE


class Journal(NamedTuple):
    """Two tables, each with shape (columns, records): first `number`, and then its JOURNAL_COLUMNS.

    The records are in order of number, and NULL is NaN.
    """

    decisions: Floats
    reports: Floats

    @classmethod
    def load(cls, store: Store, state: StoreState, after: Iterable[int] = (0, 0)) -> "Journal":
        spans = zip(JOURNAL, after, (state.last_decision, state.last_report), strict=True)
        tables = (as_table(store.pages(name, JOURNAL_COLUMNS[name], *span), name) for name, *span in spans)
        return cls(*tables)

    @property
    def numbers(self) -> Floats:
        """Those of the decisions."""
        return self.decisions[0]

    @property
    def reported(self) -> Floats:
        """The number of each report's decision."""
        return self.reports[2]

    def owners(self) -> Ints:
        """The place of each report's decision, or −1 if that is not here."""
        places = self.numbers.searchsorted(self.reported)
        return np.where(np.append(self.numbers, np.nan)[places] == self.reported, places, -1)


def as_table(pages: Iterable[list[Any]], name: str) -> Floats:
    width = 1 + len(JOURNAL_COLUMNS[name])
    parts = [np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, width).T for rows in pages]
    return np.ascontiguousarray(np.hstack([np.zeros((width, 0)), *parts]))


class Events(NamedTuple):
    """Changes of the rewards of decisions, which `owners` gives by their places. `happened` may be NaN."""

    owners: Ints
    changes: Floats
    happened: Floats
    reported: Floats

    def take(self, chosen: Ints | Mask) -> "Events":
        return Events._make(part[chosen] for part in self)


class Outcomes(NamedTuple):
    """Each decision's reward so far, which is NaN if it has none or is void.

    `firsts` has each decision's first event that differs from silence, such as a purchase, in the order of
    their reports. `laters` has the events that followed, such as refunds, by decision and time.
    `overruled` is the share of the firsts whose decision had already been reported as a failure.
    """

    values: Floats
    is_void: Mask
    firsts: Events
    laters: Events
    overruled: float


def outcomes(journal: Journal, silence: float) -> Outcomes:
    owners, count = journal.owners(), journal.decisions.shape[1]
    _, reported, _, kinds, earlier, totals, happened = journal.reports[:, owners >= 0]
    owners, latest = owners[owners >= 0], np.full(count, -1)
    np.maximum.at(latest, owners, np.arange(len(owners)))
    values = np.append(totals, np.nan)[latest]
    is_void = (latest >= 0) & np.isnan(values)
    had_report = ~np.isnan(earlier)
    earlier, totals = (np.where(np.isnan(part), silence, part) for part in (earlier, totals))
    kept = np.flatnonzero((totals != earlier) & ~is_void[owners])
    events = Events(owners[kept], (totals - earlier)[kept], happened[kept], steady(reported[kept]))
    # Of a purchase and its refund at one moment, the purchase is the first.
    order = np.lexsort((-events.changes, np.fmin(events.happened, events.reported), events.owners))
    is_first = np.diff(events.owners[order], prepend=-1) > 0
    # A correction says nothing of future refunds, unless it takes a whole reward back as a refund does.
    is_event = ((kinds != Kind.CORRECTION) | (totals == silence))[kept[order]]
    firsts, laters = np.sort(order[is_first]), order[~is_first & is_event]
    overruled = had_report[kept[firsts]].sum() / max(len(firsts), 1)
    return Outcomes(values, is_void, events.take(firsts), events.take(laters), overruled)


def steady(times: Floats) -> Floats:
    """Times that never run backwards. Where a clock did, the side with fewer rows is taken to be wrong."""
    times = times.copy()
    for after in np.flatnonzero(np.diff(times) < -CLOCK_TOLERANCE) + 1:
        start = times[:after].searchsorted(times[after], "right")
        is_behind = times[after : 2 * after - start] < times[after - 1]
        if is_behind.sum() == after - start:
            times[start:after] = times[after]
        else:
            times[after : 2 * after - start][is_behind] = times[after - 1]
    return np.maximum.accumulate(times)
