"""Forecasts of how many decisions are still to come, by which a budget or a stock is paced."""

import math

import numpy as np

from sacb.live.storage import Records
from sacb.live.storage.schema import StoreState

_DAY, _WEEK = 86_400.0, 7 * 86_400.0
# A period is compared with the one before at the ends of so many slices.
_SLICES = 24
# A period is forecast by the last one's pattern, scaled up or down by at most this factor.
_MOST_GROWTH = 2.0
_KEPT_TIMES = 100


class Traffic:
    """Decisions are counted by their numbers, so a forecast costs a few searches in each slice of time."""

    def __init__(self) -> None:
        self._firsts: dict[tuple[str, float], tuple[int, float]] = {}

    def in_period(
        self, records: Records, state: StoreState, start: float, length: float, count: int
    ) -> float:
        """The decisions up to the period's end, of which `count` are about to be made.

        The period before gives the pattern. Calls may come up to a slice earlier or later than they did then.
        """
        anchor = start + max((state.now - start) * _SLICES // length - 1, 0) * length / _SLICES
        earlier, then, opening, lately = (
            self._first(records, state, time)[0] for time in (start - length, anchor - length, start, anchor)
        )
        before, last = opening - earlier, state.last_decision + 1
        if not before or last - opening > _MOST_GROWTH * before:
            return self._rate(records, state, start, count) * (start + length - state.now)
        growth = (lately - opening + before / 10) / (then - earlier + before / 10)
        return float(np.clip(growth, 1 / _MOST_GROWTH, _MOST_GROWTH)) * (opening - then) - (last - lately)

    def until(self, records: Records, state: StoreState, end: float, count: int) -> float:
        """The decisions up to `end`, by yesterday's pattern today and then at the last week's rate."""
        if (days := math.ceil((end - state.now) / _DAY)) < 1:
            return 0.0
        start = end - days * _DAY
        daily = _DAY * self._rate(records, state, start - _WEEK, count)
        # Traffic varies over a day, so whole days are the better guide once there are any.
        if (known := (start - self._first(records, state, start - _WEEK)[1]) // _DAY) > 0:
            first, last = (self._first(records, state, time)[0] for time in (start - known * _DAY, start))
            daily = (last - first) / known
        return max(self.in_period(records, state, start, _DAY, count), count) + (days - 1) * daily

    def _rate(self, records: Records, state: StoreState, since: float, count: int) -> float:
        """Decisions a second. With no earlier ones to go by, such a call is taken to come once a day."""
        number, time = self._first(records, state, since)
        return (state.last_decision + 1 - number) / (state.now - time) if time < state.now else count / _DAY

    def _first(self, records: Records, state: StoreState, time: float) -> tuple[int, float]:
        """The number and the time of the first decision since then, which may be the next."""
        if not state.last_decision or state.last_decided_at < time:
            return state.last_decision + 1, state.now
        if (key := (state.setup.revision, time)) not in self._firsts:
            if len(self._firsts) > _KEPT_TIMES:
                self._firsts.clear()
            self._firsts[key] = records.first_since(time, state.last_decision)
        return self._firsts[key]
