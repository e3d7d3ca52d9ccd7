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
    """Each reward is learned as it comes. What is learned depends on the journal alone.

    Attributes:
        is_stale: Whether a reward has changed that the model cannot revise, so that it must be rebuilt.
    """

    is_stale = False

    def __init__(self, silence: float | None = None) -> None:
        self.feed, self._silence = Feed(), silence

    @property
    def patience(self) -> float:
        """How many more decisions can be made, with no reward, before there may be a lesson."""
        return math.inf

    def read(self, call: Call) -> Iterator[Array]:
        self._note(call)
        if call.kind != Kind.DECIDE:
            yield from as_batches(
                [(n, arm, or_nan(old), or_nan(new)) for n, arm, _, old, new in call.changes]
            )

    def before_deciding(self, now: float, count: int) -> Iterator[Array]:
        """The lessons that `read` would give first, were the next call `count` decisions at `now`."""
        return iter(())

    def saved(self) -> dict[str, Any]:
        return {"feed": asdict(self.feed)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.feed = Feed(**saved["feed"])

    def _note(self, call: Call) -> None:
        if call.kind == Kind.DECIDE:
            self.feed.note_decisions(call.time, len(call.changes))
        elif firsts := self._first_rewards(call):
            self.feed.note_report(call.time, firsts)

    def _first_rewards(self, call: Call) -> int:
        silent = (None, self._silence)
        return sum(earlier in silent and value not in silent for *_, earlier, value in call.changes)
