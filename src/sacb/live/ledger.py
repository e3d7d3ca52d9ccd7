"""The record: the tables of a store, and the rules by which decisions and rewards enter them."""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sacb.live.errors import ConflictingRewardError, ExpiredIdError, UnknownIdError
from sacb.live.setup import Setup

# Features are the columns x0, x1, ..., with no type, so that text stays text. NULL is a missing value.
# `outlook` holds three little-endian doubles an arm: its probability, estimate and standard deviation.
# `reported` is the reward as it first came, and `value` what counts now, which is NULL once void.
_SCHEMA = """
BEGIN;
CREATE TABLE setup (json TEXT NOT NULL);
CREATE TABLE decisions (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, time REAL NOT NULL, arm INTEGER NOT NULL,
    probability REAL NOT NULL, outlook BLOB NOT NULL, {features}
);
CREATE TABLE rewards (
    number INTEGER PRIMARY KEY, decision INTEGER NOT NULL UNIQUE REFERENCES decisions, time REAL NOT NULL,
    reported REAL, value REAL
);
CREATE TABLE past (number INTEGER PRIMARY KEY, arm INTEGER NOT NULL, value REAL NOT NULL, {features});
CREATE TABLE snapshot (code TEXT NOT NULL, revision INTEGER NOT NULL, cursor INTEGER NOT NULL, model BLOB);
COMMIT;
"""
PROBABILITY, ESTIMATE, SD = range(3)
_parse_setup = lru_cache(maxsize=16)(Setup.from_json)


class Head(NamedTuple):
    """The setup, the number and time of the last decision, and the number of the last reward."""

    setup: Setup
    decisions: int
    time: float
    rewards: int


class Entry(NamedTuple):
    number: int
    time: float
    arm: int
    probability: float
    outlook: bytes
    context: tuple[Any, ...]


def feature_columns(setup: Setup) -> str:
    return ", ".join(f"x{position}" for position in range(len(setup.features)))


def start(db: sqlite3.Connection, setup: Setup) -> None:
    db.executescript(_SCHEMA.format(features=feature_columns(setup)))
    db.execute("INSERT INTO setup VALUES (?)", [setup.to_json()])


def head(db: sqlite3.Connection) -> Head:
    row = db.execute(
        "SELECT json, coalesce(number, 0), coalesce(time, 0), (SELECT coalesce(max(number), 0) FROM rewards) "
        "FROM setup LEFT JOIN decisions ON number = (SELECT max(number) FROM decisions)"
    ).fetchone()
    try:
        return Head(_parse_setup(row[0]), *row[1:])
    except (TypeError, ValueError) as error:
        raise sqlite3.DatabaseError("its setup cannot be read") from error


def revise(db: sqlite3.Connection, setup: Setup) -> None:
    db.execute("UPDATE setup SET json = ?", [setup.to_json()])


def find(db: sqlite3.Connection, setup: Setup, id: str) -> Entry | None:
    query = f"SELECT number, time, arm, probability, outlook, {feature_columns(setup)} FROM decisions"
    row = db.execute(f"{query} WHERE id = ?", [id]).fetchone()
    return row and Entry._make([*row[:5], row[5:]])


def add_decisions(db: sqlite3.Connection, setup: Setup, rows: Iterable[Sequence[Any]]) -> None:
    """A row is the id, time, arm, probability and outlook, and then the features."""
    db.executemany(f"INSERT INTO decisions VALUES (NULL{', ?' * (5 + len(setup.features))})", rows)


def add_past(db: sqlite3.Connection, setup: Setup, rows: Iterable[Sequence[Any]]) -> None:
    """A row is the arm and the reward, and then the features."""
    db.executemany(f"INSERT INTO past VALUES (NULL{', ?' * (2 + len(setup.features))})", rows)


def add_rewards(
    db: sqlite3.Connection, setup: Setup, now: float, rewards: Iterable[tuple[str, float]], skip_expired: bool
) -> int:
    """Return how many were new."""
    added = 0
    for row, (id, reward) in enumerate(rewards):
        decision, made, is_answered, reported, value = _standing(db, id, row)
        if is_answered:
            # The first report may come again after it has been corrected.
            if reward not in (reported, value):
                has = "is void" if value is None else f"has the reward {value!r}"
                raise ConflictingRewardError(f"decision {id!r} {has}: to make it {reward!r}, correct it", row)
        elif not setup.has_expired(made, now):
            db.execute("INSERT INTO rewards VALUES (NULL, ?, ?, ?, ?)", [decision, now, reward, reward])
            added += 1
        elif not skip_expired:
            raise ExpiredIdError(
                f"decision {id!r} was made {now - made:,.0f} seconds ago, and the wait is {setup.wait:g}: "
                "skip expired rewards, or send this one as a correction",
                row,
            )
    return added


def amend_rewards(db: sqlite3.Connection, now: float, rewards: Iterable[tuple[str, float | None]]) -> int:
    """Set rewards whatever they were, where None voids. Return how many changed."""
    changed, seen = 0, dict[str, float | None]()
    for row, (id, reward) in enumerate(rewards):
        if seen.setdefault(id, reward) != reward:
            raise ConflictingRewardError(f"decision {id!r} is corrected to both {seen[id]} and {reward}", row)
        changed += db.execute(
            "INSERT INTO rewards VALUES (NULL, ?, ?, NULL, ?) ON CONFLICT (decision) "
            "DO UPDATE SET value = excluded.value, time = excluded.time WHERE value IS NOT excluded.value",
            [_standing(db, id, row)[0], now, reward],
        ).rowcount
    return changed


def unknown(id: str, row: int = 0) -> UnknownIdError:
    return UnknownIdError(f"no decision has the id {id!r}", row)


def _standing(db: sqlite3.Connection, id: str, row: int) -> tuple[Any, ...]:
    found = db.execute(
        "SELECT d.number, d.time, decision IS NOT NULL, reported, value "
        "FROM decisions d LEFT JOIN rewards ON decision = d.number WHERE id = ?",
        [id],
    ).fetchone()
    if found is None:
        raise unknown(id, row)
    return found
