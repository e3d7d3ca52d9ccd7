"""Turns the journal's calls into lessons, where a missing reward comes to mean `silence`.

Of an arm's rewards, a share F has come by some age. So that each arm's mean is right at every age, its
silent decisions are counted in a matching share, and a reward that comes later revises its decision's.

Decisions age only up to the last report. So a dead feed adds no failures, and no reader's clock matters.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.live.learning import delays
from sacb.live.learning.lessons import LESSON, as_batches, or_nan
from sacb.live.learning.outcomes import Outcomes
from sacb.live.storage.schema import Call, Kind

# `value` is the reward so far, and `taught` the model's. Both are NaN for none. `reached`, `after` and `by`
# are positions among the delays' bins. A row that an `outage` touched is left alone up to the age `held_to`.
_ROW = np.dtype(
    [
        *((name, "i8") for name in ("number", "arm", "outage")),
        *((name, "f8") for name in ("value", "taught", "age", "reached", "after", "by", "held_to")),
    ]
)
_NEW = np.dtype([("number", "i8"), ("arm", "i8"), ("time", "f8"), ("value", "f8")])
_REPORTED = np.dtype([("number", "i8"), ("value", "f8")])
# A step goes over all the rows, so it waits for news of this share of them. That keeps its cost flat.
_NEWS_SHARE = 1 / 128
# It also waits for news of this share of all decisions, up to a most, so that replaying a journal is quick.
_HISTORY_SHARE, _MOST_NEWS = 1 / 256, 64
# An outage touches a decision if over this share of the chance of its reward fell within it.
_TOUCHED = 0.2
# A silent decision that was counted stays so until its arm's share has fallen by this much.
_HYSTERESIS = 0.25
_GOLDEN = (math.sqrt(5) - 1) / 2


class PendingOutcomes(Outcomes):
    _silence: float

    def __init__(self, wait: float, silence: float) -> None:
        super().__init__(silence)
        self._wait = wait
        self._rows = np.zeros(0, _ROW)
        self._settled_counts = delays.NO_COUNTS
        # Since the last step: each new decision's arm, time and reward, and the rows' new rewards.
        self._new: dict[int, tuple[int, float, float]] = {}
        self._reported: dict[int, float] = {}
        # The bounds of the runs of decisions that an outage kept out of the model for good.
        self._lost: Ints = np.zeros(0, dtype=np.int64)
        self._stepped_at = -math.inf
        self._decisions = self._outages = 0
        self._follows_outage = False

    @property
    def patience(self) -> float:
        return self._news_wanted if not self.feed.rewards or self._news_wanted < 0 else math.inf

    def read(self, call: Call) -> Iterator[Array]:
        if call.kind == Kind.DECIDE:
            yield from self.before_deciding(call.time, len(call.changes))
            self._new |= {change[0]: (change[1], call.time, self._silence) for change in call.changes}
            self._note(call)
            return
        if self.feed.is_overdue(call.time) and self._first_rewards(call):
            yield from self._step()
            self._follows_outage = True
        yield from self._take(call)
        self._note(call)
        yield from self.before_deciding(call.time, 0)

    def before_deciding(self, now: float, count: int) -> Iterator[Array]:
        if count and not self.feed.rewards:  # With no reward ever, the costs are all there is to learn.
            self.feed.time = now
        if self._news_wanted < 0 and not self.feed.is_in_burst(now, count):
            yield from self._step()

    @property
    def _seen_by_feed(self) -> int:
        """How many of the new decisions came before the last report."""
        return max(len(self._new) - (self.feed.gap if self.feed.rewards else 0), 0)

    @property
    def _news_wanted(self) -> float:
        """A step is due once this is below 0."""
        least = max(_NEWS_SHARE * len(self._rows), min(_HISTORY_SHARE * self._decisions, _MOST_NEWS))
        return least - self._seen_by_feed - len(self._reported)

    def _take(self, call: Call) -> Iterator[Array]:
        """A reward waits for the next step, unless its decision has settled or it corrects one taught."""
        rows, lessons = self._rows, []
        # `searchsorted` would first copy the whole strided column.
        numbers = rows["number"]
        for number, arm, was_void, earlier, value in call.changes:
            if number in self._new:
                self._new[number] = (*self._new[number][:2], or_nan(value))
            elif (place := bisect_left(numbers, number)) < len(rows) and numbers[place] == number:
                self._reported[number] = or_nan(value)
                if call.kind == Kind.CORRECT and not math.isnan(rows["taught"][place]):
                    lessons.append((number, arm, rows["taught"][place], or_nan(value)))
                    rows["taught"][place] = or_nan(value)
            elif self._lost.searchsorted(number, "right") % 2 == 0:
                before = self._silence if earlier is None and not was_void else or_nan(earlier)
                lessons.append((number, arm, before, or_nan(value)))
        return as_batches(lessons) if lessons else iter(())

    def _step(self) -> Iterator[Array]:
        """Age the rows to the last report, and teach what has changed."""
        rows = self._aged_rows()
        reached = delays.positions(rows["age"], self._wait)
        self._record_reports(rows, reached)
        if self._follows_outage:
            self._hold_touched(rows, reached)
        if self.feed.rewards:  # Until the first report, any row may have had its reward already.
            rows["reached"] = reached
        curves = self._delays(rows)
        shares, rates = curves.share(rows["arm"], reached), curves.rate(rows["arm"])
        _release_backlogs(rows, shares * rates)

        wanted = self._wanted(rows, shares, rates)
        changed = np.flatnonzero(wanted.view(np.int64) != rows["taught"].view(np.int64))
        lessons = np.empty(len(changed), LESSON)
        lessons["number"], lessons["arm"] = rows["number"][changed], rows["arm"][changed]
        lessons["before"], lessons["after"] = rows["taught"][changed], wanted[changed]
        rows["taught"] = wanted

        is_settled = rows["age"] > np.where(rows["outage"] > 0, rows["held_to"], self._wait)
        self._settled_counts = delays.faded(delays.added(self._settled_counts, _counts(rows[is_settled])))
        lost = rows["number"][is_settled & (rows["outage"] > 0) & np.isnan(wanted)]
        if len(lost):
            self._lost = np.setxor1d(self._lost, np.setxor1d(lost, lost + 1))
        self._rows = rows[~is_settled]
        return as_batches(lessons)

    def _aged_rows(self) -> Array:
        # Whatever the clocks say, time never runs backwards, and a new decision came since the last step.
        elapsed, self._stepped_at = max(self.feed.time - self._stepped_at, 0.0), self.feed.time
        self._rows["age"] += elapsed
        new = _new_rows(islice(self._new.items(), self._seen_by_feed))
        for number in new["number"].tolist():
            del self._new[number]
        self._decisions += len(new)
        added = np.zeros(len(new), _ROW)
        added["number"], added["arm"] = new["number"], new["arm"]
        added["value"], added["taught"] = new["value"], math.nan
        added["age"] = np.clip(self.feed.time - new["time"], 0.0, elapsed)
        rows = np.concatenate([self._rows, added])
        # On PostgreSQL, decisions do not commit in the order of their numbers.
        return (
            rows if (np.diff(rows["number"]) > 0).all() else rows[np.argsort(rows["number"], kind="stable")]
        )

    def _record_reports(self, rows: Array, reached: Floats) -> None:
        rows["value"][rows["number"].searchsorted(list(self._reported))] = list(self._reported.values())
        self._reported = {}
        firsts = (rows["by"] == 0) & (rows["value"] != self._silence) & ~np.isnan(rows["value"])
        rows["after"][firsts], rows["by"][firsts] = rows["reached"][firsts], reached[firsts]

    def _delays(self, rows: Array) -> delays.Delays:
        return delays.fit(delays.added(self._settled_counts, _counts(rows)))

    def _hold_touched(self, rows: Array, reached: Floats) -> None:
        """Keep the rows whose rewards may have been lost as they were before the outage."""
        self._follows_outage, self._outages = False, self._outages + 1
        earlier = rows.copy()
        earlier["by"][rows["by"] > rows["reached"]] = 0.0
        curves = self._delays(earlier)
        lost = curves.share(rows["arm"], reached) - curves.share(rows["arm"], rows["reached"])
        touched = (lost > _TOUCHED) & (rows["outage"] == 0)
        rows["outage"][touched], rows["held_to"][touched] = self._outages, rows["age"][touched] + self._wait

    def _wanted(self, rows: Array, shares: Floats, rates: Floats) -> Floats:
        """The reward that the model should have for each row."""
        # Of the 1 − pF that are silent, F(1 − p) are counted, beside the pF whose reward has come.
        chances = shares * (1 - rates) / (1 - rates * np.minimum(shares, 1.0))
        is_drawn = rows["number"] * _GOLDEN % 1 < chances + _HYSTERESIS * ~np.isnan(rows["taught"])
        is_counted = is_drawn | (rows["by"] > 0) | (rows["age"] > self._wait)
        wanted = np.where(is_counted, rows["value"], math.nan)
        is_held = (rows["outage"] > 0) & ~np.isnan(rows["value"])
        return np.where(is_held, rows["taught"], wanted)

    def saved(self) -> dict[str, Any]:
        return super().saved() | {
            "rows": self._rows,
            "settled_counts": self._settled_counts,
            "lost": self._lost,
            "new": _new_rows(self._new.items()),
            "reported": np.array(list(self._reported.items()), _REPORTED),
            "progress": [self._stepped_at, self._decisions, self._outages, self._follows_outage],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._rows, self._settled_counts = saved["rows"], saved["settled_counts"]
        self._new = {number: (arm, time, value) for number, arm, time, value in saved["new"].tolist()}
        self._lost = saved["lost"]
        self._reported = dict(saved["reported"].tolist())
        self._stepped_at, self._decisions, self._outages, self._follows_outage = saved["progress"]


def _new_rows(items: Iterable[tuple[int, tuple[int, float, float]]]) -> Array:
    return np.array([(number, *fields) for number, fields in items], _NEW)


def _counts(rows: Array) -> Floats:
    """What the rows say of delays. Those that are void or were touched by an outage say nothing."""
    is_sound = (rows["outage"] == 0) & ~np.isnan(rows["value"])
    return delays.counts(*(rows[name][is_sound] for name in ("arm", "reached", "after", "by")))


def _release_backlogs(rows: Array, expected: Floats) -> None:
    """An outage lost nothing after all, once half of the rewards that its rows should have had have come."""
    held = np.flatnonzero(rows["outage"])
    outages = rows["outage"][held]
    is_over = np.bincount(outages, rows["by"][held] > 0) >= np.bincount(outages, expected[held]) / 2
    rows["outage"][held[is_over[outages]]] = 0
