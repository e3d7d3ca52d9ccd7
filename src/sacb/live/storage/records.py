"""A store's tables, and every query on them."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from sacb.live.errors import UnknownIdError
from sacb.live.setup import Setup

# Features are the columns x0, x1, ..., with no type, so that text stays text. NULL is a missing value.
# `outlook` holds the arm stats: each arm's probability, estimate and standard deviation, as "<f8".
# `reported` is the reward as first sent, and `value` the current one, which is NULL if void.
# `past` holds the warm-start rows.
_SCHEMA = """
BEGIN;
CREATE TABLE setup (json TEXT NOT NULL);
CREATE TABLE decisions (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, time REAL NOT NULL, arm INTEGER NOT NULL,
    probability REAL NOT NULL, outlook BLOB NOT NULL{features}
);
CREATE TABLE rewards (
    number INTEGER PRIMARY KEY, decision INTEGER NOT NULL UNIQUE REFERENCES decisions, time REAL NOT NULL,
    reported REAL, value REAL
);
CREATE TABLE past (number INTEGER PRIMARY KEY, arm INTEGER NOT NULL, value REAL NOT NULL{features});
CREATE TABLE snapshot (code TEXT NOT NULL, revision INTEGER NOT NULL, cursor INTEGER NOT NULL, model BLOB);
COMMIT;
"""
PROBABILITY, ESTIMATE, SD = range(3)
_JOINED = "decisions d LEFT JOIN rewards ON decision = d.number"
_STATUS = (
    "CASE WHEN value IS NOT NULL THEN 'rewarded' WHEN decision IS NOT NULL THEN 'void' "
    "WHEN d.time + :wait < :now THEN 'silent' ELSE 'pending' END"
)
_REWARD = "CASE WHEN decision IS NULL AND d.time + :wait < :now THEN :silence ELSE value END"
_parse_setup = lru_cache(maxsize=16)(Setup.from_json)


class StoreState(NamedTuple):
    """Rows are numbered from 1. `time` is the last decision's, until the bandit moves it to the present."""

    setup: Setup
    last_decision: int
    time: float
    last_reward: int


class StoredDecision(NamedTuple):
    arm: int
    probability: float
    arm_stats: bytes
    context: tuple[Any, ...]


class StoredReward(NamedTuple):
    """A decision's number and time, and its row in `rewards` if that `exists`."""

    decision: int
    decided_at: float
    exists: bool
    reported: float | None
    value: float | None


class Total(NamedTuple):
    """Sums over the decisions with one arm and one status."""

    arm: int
    status: str
    decisions: int
    known_rewards: int
    reward_sum: float


class Records:
    """The queries on one connection.

    A training row is (cursor, arm, reward, decision, *features), where `decision` is the decision's number.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def create_tables(self, setup: Setup) -> None:
        self._db.executescript(_SCHEMA.format(features=_feature_columns(setup)))
        self._db.execute("INSERT INTO setup VALUES (?)", [setup.to_json()])

    def state(self) -> StoreState:
        row = self._db.execute(
            "SELECT json, coalesce(number, 0), coalesce(time, 0), "
            "(SELECT coalesce(max(number), 0) FROM rewards) "
            "FROM setup LEFT JOIN decisions ON number = (SELECT max(number) FROM decisions)"
        ).fetchone()
        try:
            return StoreState(_parse_setup(row[0]), *row[1:])
        except (TypeError, ValueError) as error:
            raise sqlite3.DatabaseError("its setup cannot be read") from error

    def save_setup(self, setup: Setup) -> None:
        self._db.execute("UPDATE setup SET json = ?", [setup.to_json()])

    def add_decisions(self, setup: Setup, rows: Iterable[Sequence[Any]]) -> None:
        """A row is (id, time, arm, probability, arm stats, *features)."""
        self._db.executemany(f"INSERT INTO decisions VALUES (NULL{', ?' * (5 + len(setup.features))})", rows)

    def find_decision(self, setup: Setup, id: str) -> StoredDecision | None:
        query = f"SELECT arm, probability, outlook{_feature_columns(setup)} FROM decisions WHERE id = ?"
        row = self._db.execute(query, [id]).fetchone()
        return row and StoredDecision._make([*row[:3], row[3:]])

    def decision_time(self, number: int) -> float:
        return self._db.execute("SELECT time FROM decisions WHERE number = ?", [number]).fetchone()[0]

    def find_reward(self, id: str, row: int) -> StoredReward:
        """`row` is the id's place in its batch, for the error."""
        query = f"SELECT d.number, d.time, decision IS NOT NULL, reported, value FROM {_JOINED} WHERE id = ?"
        if (found := self._db.execute(query, [id]).fetchone()) is None:
            raise UnknownIdError(f"no decision has the id {id!r}", row)
        return StoredReward(*found)

    def add_reward(self, decision: int, now: float, reward: float) -> None:
        self._db.execute("INSERT INTO rewards VALUES (NULL, ?, ?, ?, ?)", [decision, now, reward, reward])

    def overwrite_reward(self, decision: int, now: float, reward: float | None) -> int:
        """Return 1 if the value changed, and 0 if not."""
        return self._db.execute(
            "INSERT INTO rewards VALUES (NULL, ?, ?, NULL, ?) ON CONFLICT (decision) "
            "DO UPDATE SET value = excluded.value, time = excluded.time WHERE value IS NOT excluded.value",
            [decision, now, reward],
        ).rowcount

    def reward_values(self, numbers: list[int]) -> list[float]:
        """The rewards with these numbers, except void ones."""
        query = "SELECT value FROM rewards WHERE number IN (SELECT value FROM json_each(?))"
        return [value for (value,) in self._db.execute(query, [json.dumps(numbers)]) if value is not None]

    def count_rewarded(self, decisions: list[int]) -> int:
        query = "SELECT count(*) FROM rewards WHERE decision IN (SELECT value FROM json_each(?))"
        return self._db.execute(query, [json.dumps(decisions)]).fetchone()[0]

    def last_rewarded_decision(self) -> int:
        return self._db.execute("SELECT max(decision) FROM rewards").fetchone()[0]

    def add_warm_start(self, setup: Setup, rows: Iterable[Sequence[Any]]) -> None:
        """A row is (arm, reward, *features)."""
        self._db.executemany(f"INSERT INTO past VALUES (NULL{', ?' * (2 + len(setup.features))})", rows)

    def count_warm_start(self) -> int:
        return self._db.execute("SELECT count(*) FROM past").fetchone()[0]

    def warm_start_rows(self, setup: Setup, numbers: list[int], first_decision: int) -> list[Any]:
        """These warm-start rows as training rows, in this order, as decisions from `first_decision` on."""
        return self._db.execute(
            f"SELECT 0, arm, past.value, ? + wanted.key{_feature_columns(setup)} "
            "FROM json_each(?) wanted JOIN past ON number = wanted.value ORDER BY wanted.key",
            [first_decision, json.dumps(numbers)],
        ).fetchall()

    def rewarded_rows(self, setup: Setup, after: int, last: int, limit: int) -> list[Any]:
        """Training rows in the order in which their rewards came, numbered by reward."""
        return self._db.execute(
            f"SELECT r.number, arm, value, d.number{_feature_columns(setup)} FROM rewards r JOIN decisions d "
            "ON decision = d.number WHERE r.number > ? AND r.number <= ? ORDER BY r.number LIMIT ?",
            [after, last, limit],
        ).fetchall()

    def expired_rows(self, setup: Setup, after: int, now: float, limit: int) -> list[Any]:
        """Training rows whose wait is over, numbered by decision. `silence` fills a missing reward."""
        query = (
            "SELECT d.time, d.number, arm, CASE WHEN decision IS NULL THEN ? ELSE value END, d.number"
            f"{_feature_columns(setup)} FROM {_JOINED} WHERE d.number > ? ORDER BY d.number LIMIT ?"
        )
        with closing(self._db.execute(query, [setup.silence, after, limit])) as rows:
            return [row[1:] for row in takewhile(lambda row: setup.has_expired(row[0], now), rows)]

    def history_rows(self, state: StoreState, first: int, last: int, *, arm_stats: bool) -> list[Any]:
        """A row is (id, time, arm, probability, reward, arm stats or else status, *features)."""
        return self._db.execute(
            f"SELECT id, d.time, arm, probability, {_REWARD}, {'outlook' if arm_stats else _STATUS}"
            f"{_feature_columns(state.setup)} FROM {_JOINED} "
            "WHERE d.number BETWEEN :first AND :last ORDER BY d.number",
            _expiry_parameters(state) | {"first": first, "last": last},
        ).fetchall()

    def totals(self, state: StoreState) -> list[Total]:
        rows = self._db.execute(
            f"SELECT arm, {_STATUS} AS status, count(*), count({_REWARD}), total({_REWARD}) FROM {_JOINED} "
            "WHERE d.number <= :last GROUP BY arm, status",
            _expiry_parameters(state) | {"last": state.last_decision},
        )
        return [Total(*row) for row in rows]

    def find_snapshot(self, code: str, revision: int, after: int, max_bytes: int) -> tuple[int, bytes] | None:
        """The snapshot's cursor and model, if this code and revision wrote it at a cursor beyond `after`."""
        return self._db.execute(
            "SELECT cursor, model FROM snapshot "
            "WHERE code = ? AND revision = ? AND cursor > ? AND length(model) <= ?",
            [code, revision, after, max_bytes],
        ).fetchone()

    def save_snapshot(self, code: str, revision: int, cursor: int, model: bytes) -> None:
        """Replace the snapshot, unless the same code has saved a later one."""
        later = "SELECT 1 FROM snapshot WHERE code = ? AND (revision, cursor) > (?, ?)"
        if not self._db.execute(later, [code, revision, cursor]).fetchone():
            self._db.execute("DELETE FROM snapshot")
            self._db.execute("INSERT INTO snapshot VALUES (?, ?, ?, ?)", [code, revision, cursor, model])


def _feature_columns(setup: Setup) -> str:
    """Each with a comma before it, so that a list of columns stays valid where there are no features."""
    return "".join(f", x{position}" for position in range(len(setup.features)))


def _expiry_parameters(state: StoreState) -> dict[str, Any]:
    setup = state.setup
    return {"wait": setup.wait, "now": state.time, "silence": setup.silence if setup.fills_silence else None}
