"""Notices a bandit that is told only of successes, and has not been told what silence means."""

import json
import random
import sqlite3
import warnings

from sacb.live.errors import SuccessesOnlyWarning
from sacb.live.ledger import Head
from sacb.live.store import Store

ADVICE = (
    "Only successes seem to be reported, which would make every arm look perfect, so arms are being chosen "
    "evenly. Say what silence means, and all that was recorded will be learned: a wait and a silence of 0 if "
    'no news is a failure, or a silence of "ignore" if it says nothing. Use Bandit.configure or sacb change.'
)
_SAMPLED, _CONVINCING = 200, 20
_STRAY_FAILURES, _LOST_REWARDS = 0.02, 0.2
_GROWTH = 1.05


class Hearing:
    """Looks at a sample of the record, each time that the rewards have grown a little."""

    def __init__(self) -> None:
        self.only_successes = False
        self._revision, self._rewards = -1, 0

    def review(self, store: Store, head: Head) -> None:
        # Any one reward may be the last that was missing, so an alarm is reviewed at each.
        growth = 1 if self.only_successes else _GROWTH
        if head.setup.revision != self._revision or head.rewards > self._rewards * growth:
            with store.reading() as db:
                self.only_successes = head.setup.silence is None and _lacks_failures(db, head)
            self._revision, self._rewards = head.setup.revision, head.rewards

    @property
    def is_convinced(self) -> bool:
        return self.only_successes and self._rewards >= _CONVINCING

    def warn(self) -> None:
        if self.is_convinced:
            warnings.warn(ADVICE, SuccessesOnlyWarning, stacklevel=3)


def warn_of_past(arms: list[int], rewards: list[float]) -> None:
    if len(rewards) >= _CONVINCING and len(set(arms)) > 1 and min(rewards) == max(rewards) > 0:
        message = (
            f"Every row of the past log has the reward {rewards[0]:g}, which makes every arm look perfect. "
            "If it lists only successes, warm-start from the failures too."
        )
        warnings.warn(message, SuccessesOnlyWarning, stacklevel=3)


def _lacks_failures(db: sqlite3.Connection, head: Head) -> bool:
    """Whether hardly any reward is a failure, while decisions that had ample time went unanswered."""
    query = "SELECT value FROM rewards WHERE {} IN (SELECT value FROM json_each(?))"
    heard = [
        value for (value,) in db.execute(query.format("number"), [_sample(head.rewards)]) if value is not None
    ]
    failure = max(head.setup.reward_range[0], 0.0)
    all_alike = len(set(heard)) == 1 and heard[0] != failure
    if not heard or not (
        all_alike or sum(value <= failure for value in heard) <= _STRAY_FAILURES * len(heard)
    ):
        return False
    older = db.execute("SELECT max(decision) FROM rewards").fetchone()[0] // 2
    answered = len(db.execute(query.format("decision"), [_sample(older)]).fetchall())
    return answered < (1 - _LOST_REWARDS * (not all_alike)) * min(older, _SAMPLED)


def _sample(count: int) -> str:
    return json.dumps(random.Random(0).sample(range(1, count + 1), min(count, _SAMPLED)))
