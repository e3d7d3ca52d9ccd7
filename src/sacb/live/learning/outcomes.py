"""Turns the journal's calls into lessons, where a missing reward says nothing."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from sacb.arrays import Array
from sacb.live.learning.feed import Feed
from sacb.live.learning.lessons import as_batches, or_nan
from sacb.live.storage.schema import Call, Kind


class Outcomes:
    """Each reward is learned as it comes. What is learned depends on the journal alone."""

    def __init__(self) -> None:
        self.feed = Feed()

    @property
    def patience(self) -> float:
        """How many more decisions can be made, with no report, before there may be a lesson."""
        return math.inf

    def read(self, call: Call) -> Iterator[Array]:
        if call.kind == Kind.DECIDE:
            self.feed.note_decisions(call.time, len(call.changes))
            return
        lessons = [
            (number, arm, or_nan(earlier), or_nan(value)) for number, arm, _, earlier, value in call.changes
        ]
        if any(value is not None for *_, value in call.changes):
            self.feed.note_report(call.time, sum(earlier is None for *_, earlier, _ in call.changes))
        yield from as_batches(lessons)

    def before_deciding(self, now: float, count: int) -> Iterator[Array]:
        """The lessons that `read` would give first, were the next call `count` decisions at `now`."""
        return iter(())

    def saved(self) -> dict[str, Any]:
        return {"feed": asdict(self.feed)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.feed = Feed(**saved["feed"])
