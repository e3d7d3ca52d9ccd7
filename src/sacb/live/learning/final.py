"""Turns the journal's calls into lessons for a policy that cannot revise a reward."""

import math
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import numpy as np

from sacb.arrays import Array
from sacb.live.learning.lessons import as_batches
from sacb.live.learning.outcomes import Outcomes
from sacb.live.storage.schema import Call, Kind

_WAITING = np.dtype([("number", "i8"), ("arm", "i8"), ("deadline", "f8")])


class FinalOutcomes(Outcomes):
    """Names each decision once: at its first reward, or with a `silence`, when its wait is over.

    Its reward is then read from the store. So what the journal says up to `built_at` is in it already, and
    only a later change makes the model stale.
    """

    def __init__(self, wait: float | None, silence: float | None, built_at: int) -> None:
        super().__init__(silence)
        self._wait, self._built_at = wait or math.inf, built_at
        self._waiting: dict[int, tuple[int, float]] = {}
        # The last time seen, and the seconds that have passed, which never run backwards.
        self._time, self._elapsed = math.inf, 0.0

    @property
    def patience(self) -> float:
        return math.inf if self._silence is None else 0

    def read(self, call: Call) -> Iterator[Array]:
        self._note(call)
        if call.kind == Kind.DECIDE:
            if self._silence is not None:
                yield from self.before_deciding(call.time, len(call.changes))
                self._waiting |= {
                    change[0]: (change[1], self._elapsed + self._wait) for change in call.changes
                }
            return
        firsts = []
        for number, arm, was_void, earlier, _ in call.changes:
            if self._silence is None and earlier is None and not was_void:
                firsts.append((number, arm, math.nan, 0.0))
            elif number not in self._waiting:
                self.is_stale |= call.position > self._built_at
        yield from as_batches(firsts)

    def before_deciding(self, now: float, count: int) -> Iterator[Array]:
        self._time, self._elapsed = now, self._elapsed + max(now - self._time, 0.0)
        over = list(takewhile(lambda number: self._waiting[number][1] < self._elapsed, self._waiting))
        return as_batches(
            [(number, self._waiting.pop(number)[0], math.nan, self._silence) for number in over]
        )

    def saved(self) -> dict[str, Any]:
        waiting = np.array([(number, *fields) for number, fields in self._waiting.items()], _WAITING)
        return super().saved() | {"waiting": waiting, "progress": [self._time, self._elapsed, self._built_at]}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._waiting = {number: (arm, deadline) for number, arm, deadline in saved["waiting"].tolist()}
        self._time, self._elapsed, self._built_at = saved["progress"]
