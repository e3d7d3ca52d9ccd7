"""Brings an SQLite store of format 1 up to date, within the caller's transaction."""

import json
import math
import sqlite3
from collections.abc import Iterator
from typing import Any

import numpy as np

from sacb.live.setup import IGNORE, Setup
from sacb.live.storage.records import Records
from sacb.live.storage.schema import ARM_STATS, NewDecision, context_text

_OLD_TABLES = ("setup", "decisions", "rewards", "past")
_OLD_SPREAD = 0.01
_PAGE_ROWS = 5_000
# Rows of one kind and time were one call. Times never went back, so they give the order of the calls.
_JOURNAL = """
INSERT INTO journal (kind, time, remaining, decision, arm, was_void, earlier, value)
SELECT kind, time, row_number() OVER (PARTITION BY time, kind ORDER BY turn DESC) - 1,
    decision, arm, 0, NULL, value
FROM (
    SELECT 0 AS kind, time, number AS turn, number AS decision, arm, NULL AS value FROM old_decisions
    UNION ALL
    SELECT CASE WHEN r.value IS r.reported AND r.value IS NOT NULL THEN 1 ELSE 2 END,
        max(r.time, d.time), r.number, r.decision, d.arm, r.value
    FROM old_rewards r JOIN old_decisions d ON d.number = r.decision
)
ORDER BY time, kind, turn
"""


def migrate(db: sqlite3.Connection, records: Records) -> None:
    """A process of the old release that is still running finds its tables gone, and so cannot write."""
    for table in _OLD_TABLES:
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    db.execute("DROP TABLE snapshot")
    records.create_tables()
    try:
        old = json.loads(db.execute("SELECT json FROM old_setup").fetchone()[0])
        del old["revision"]
        if old["silence"] is None and not _silence_matters(db, max((old["rewards"] or [0])[0], 0)):
            old["silence"] = IGNORE
        records.add_setup(Setup(**old, spread=_OLD_SPREAD))
    except (LookupError, TypeError, ValueError) as error:
        raise sqlite3.DatabaseError("its setup cannot be read") from error
    for rows in _pages(db, "old_decisions"):
        records.insert("decisions", [_decision(*row) for row in rows])
    for rows in _pages(db, "old_past"):
        records.insert("past", [(*row[:3], None, None, context_text(row[3:])) for row in rows])
    db.execute("INSERT INTO rewards SELECT decision, value, reported, 1 FROM old_rewards")
    db.execute(_JOURNAL)
    for table in _OLD_TABLES:
        db.execute(f"DROP TABLE old_{table}")


def _pages(db: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    cursor = db.execute(f"SELECT * FROM {table}")
    while rows := cursor.fetchmany(_PAGE_ROWS):
        yield rows


def _decision(
    number: int, id: str, time: float, arm: int, probability: float, outlook: bytes, *context: Any
) -> tuple[Any, ...]:
    dense = np.frombuffer(outlook, "<f8").reshape(-1, 3)
    stats = np.empty(len(dense), ARM_STATS)
    stats["arm"] = np.arange(len(dense))
    stats["probability"], stats["estimate"], stats["sd"] = dense.T
    choices = int(np.count_nonzero(dense[:, 0]))
    decision = NewDecision(
        id, time, arm, probability, 0.0, None, choices, stats.tobytes(), context_text(context)
    )
    return number, *decision, None


def _silence_matters(db: sqlite3.Connection, failure: float) -> bool:
    """Whether reading a missing reward as 0, and ignoring it, may choose different arms.

    Only the older half of the decisions is asked, since the rewards of the others may yet come.
    """
    rows = db.execute(
        "SELECT count(1), count(value), total(value), min(value), max(value), total(value <= ?) "
        "FROM old_decisions d "
        "LEFT JOIN old_rewards ON decision = d.number WHERE (value IS NOT NULL OR decision IS NULL) "
        "AND d.number <= (SELECT max(decision) / 2 FROM old_rewards) GROUP BY arm HAVING count(value) > 0",
        [failure],
    ).fetchall()
    if not rows:
        return False
    decisions, rewards, sums, least, most, failures = np.array(rows).T
    if least.min() == most.max():
        return bool(least.min() != 0 and 10 <= rewards.sum() < decisions.sum())
    # With successes alone, the readings may differ for some customers though they agree overall.
    if failures.sum() <= 0.02 * rewards.sum() and 10 <= rewards.sum() < 0.8 * decisions.sum():
        return True
    ignoring, as_zero = (sums / rewards).argmax(), (sums / decisions).argmax()
    # The readings can only truly differ if the two arms are answered at different rates.
    rates, rate = rewards / decisions, rewards.sum() / decisions.sum()
    error = math.sqrt(rate * (1 - rate) * (1 / decisions[ignoring] + 1 / decisions[as_zero]))
    return bool(abs(rates[ignoring] - rates[as_zero]) > 4 * error)
