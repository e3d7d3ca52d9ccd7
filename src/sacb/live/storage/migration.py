"""Brings a store of format 1 or 2 up to date, within the caller's transaction."""

import json
import math
from typing import Any

import numpy as np

from sacb.live.names import IGNORE
from sacb.live.setup import Arm, Setup
from sacb.live.storage.records import DECISION_COLUMNS, Records
from sacb.live.storage.schema import ARM_STATS, Kind, as_texts

# Format 1 was only ever a file. On PostgreSQL, format 2 also had an inbox of entries for its journal.
_OLD_TABLES = {
    1: ("setup", "decisions", "rewards", "past"),
    2: ("setup", "decisions", "rewards", "events", "journal", "past"),
}
_FORMAT_1_SPREAD = 0.01
_REPORTS = "INSERT INTO @reports (decision, kind, event, amount, earlier, total, time)"
_FROM_FORMAT_1 = f"""
{_REPORTS} SELECT decision, kind, NULL, amount, earlier, total, time FROM (
    SELECT *, {Kind.REWARD:d} AS kind, reported AS amount, NULL AS earlier, reported AS total
    FROM old_rewards WHERE reported IS NOT NULL
    UNION ALL
    SELECT *, {Kind.CORRECTION:d}, value, reported, value
    FROM old_rewards WHERE value IS NULL OR value IS NOT reported
) ORDER BY time, number, kind
"""
# Old decisions did not keep their arms' attributes, so they get those of the day of the migration.
# The old journal has each change of a reward, but not the name of its event. So the last two statements add
# reports that change no total. They record the events' names and the plain rewards as they were sent, by
# which a retry is still recognised.
_FROM_FORMAT_2 = f"""
INSERT INTO @decisions (number, {DECISION_COLUMNS})
SELECT d.number, id, time, arm, probability, d.cost, unit, choices, arm_stats, context, attributes, NULL,
    slot, slots, overlap, NULL, NULL, NULL, NULL, rewound_from
FROM @old_decisions d JOIN @arms a ON a.number = arm ORDER BY d.number;
INSERT INTO @past SELECT p.number, arm, value, probability, unit, context, attributes, NULL
FROM @old_past p JOIN @arms a ON a.number = arm;
{_REPORTS} SELECT j.decision,
    CASE WHEN kind = 2 THEN {Kind.CORRECTION:d}
    WHEN earlier IS NULL AND j.value = reported THEN {Kind.REWARD:d} ELSE {Kind.EVENT:d} END,
    NULL, j.value, earlier, j.value, time
FROM @old_journal j JOIN @old_rewards r ON r.decision = j.decision WHERE kind > 0 ORDER BY position;
{_REPORTS} SELECT e.decision, {Kind.EVENT:d}, name, e.value, r.value, r.value, time
FROM @old_events e JOIN @old_rewards r ON r.decision = e.decision JOIN @decisions ON number = e.decision;
{_REPORTS} SELECT decision, {Kind.REWARD:d}, NULL, reported, value, value, time
FROM @old_rewards r JOIN @decisions ON number = decision WHERE reported IS NOT NULL
AND NOT EXISTS (SELECT 1 FROM @reports n WHERE n.decision = r.decision AND kind = {Kind.REWARD:d})
"""
EMPTY_INBOX = (
    "INSERT INTO @journal SELECT (SELECT coalesce(max(position), 0) FROM @journal) + entry, "
    "kind, time, remaining, decision, arm, was_void, earlier, value FROM @inbox"
)


def migrate(records: Records, version: int) -> None:
    """A process of the old release that is still running finds its tables gone, and so cannot write."""
    for table in _OLD_TABLES[version]:
        records.execute(f"ALTER TABLE @{table} RENAME TO old_{table}")
    for gone in ("TABLE @snapshot", "TABLE @snapshots", "INDEX @units", "INDEX @rewinds", "INDEX @reports"):
        records.execute(f"DROP {gone.replace('@', 'IF EXISTS @')}")
    records.create_tables()
    old = json.loads(records.execute("SELECT json FROM @old_setup").fetchone()[0])
    if version == 1:
        _from_format_1(records, old)
    else:
        records.add_setup(_setup(old))
        records.execute("UPDATE @setup SET erasures = (SELECT erasures FROM @old_setup)")
        for statement in _FROM_FORMAT_2.split(";"):
            records.execute(statement)
    for table in _OLD_TABLES[version]:
        records.execute(f"DROP TABLE @old_{table}")


def copy_from_postgres(source: Records, file: Records) -> None:
    """Copy the tables of format 2 to an empty file, and migrate them there."""
    for table in (*_OLD_TABLES[2], "inbox"):
        columns = [column[0] for column in source.execute(f"SELECT * FROM @{table} LIMIT 0").description]
        file.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        for rows in source.pages(table):
            file.insert(table, rows)
    file.execute(EMPTY_INBOX)
    migrate(file, 2)


def _setup(old: dict[str, Any]) -> Setup:
    names, costs, retired = old.pop("arms"), old.pop("costs", {}), set(old.pop("retired"))
    described: list[Any] = as_texts(old.pop("attribute_rows", [])) or [None] * len(names)
    arms = {
        number: Arm(number, name, costs.get(name, 0.0), described[number], int(name in retired))
        for number, name in enumerate(names)
    }
    return Setup(**old, arms=arms).revised()


def _from_format_1(records: Records, old: dict[str, Any]) -> None:
    if old["silence"] is None and not _silence_matters(records, max((old["rewards"] or [0])[0], 0)):
        old["silence"] = IGNORE
    records.add_setup(_setup(old | {"spread": _FORMAT_1_SPREAD}))
    columns = "number, id, time, arm, probability, cost, choices, arm_stats, context"
    for rows in records.pages("old_decisions"):
        contexts = as_texts([row[6:] for row in rows])
        decisions = [(*row[:5], 0, *_arm_stats(row[5]), x) for row, x in zip(rows, contexts, strict=True)]
        records.insert("decisions", decisions, columns)
    for rows in records.pages("old_past"):
        past = [(*row[:3], x) for row, x in zip(rows, as_texts([row[3:] for row in rows]), strict=True)]
        records.insert("past", past, "number, arm, value, context")
    records.execute(_FROM_FORMAT_1)


def _arm_stats(outlook: bytes) -> tuple[int, bytes]:
    """The number of eligible arms, and the ARM_STATS."""
    dense = np.frombuffer(outlook, "<f8").reshape(-1, 3)
    stats = np.empty(len(dense), ARM_STATS)
    stats["arm"] = np.arange(len(dense))
    stats["probability"], stats["estimate"], stats["sd"] = dense.T
    return int(np.count_nonzero(dense[:, 0])), stats.tobytes()


def _silence_matters(records: Records, failure: float) -> bool:
    """Whether reading a missing reward as 0, and ignoring it, may choose different arms.

    Only the older half of the decisions is asked, since the rewards of the others may yet come.
    """
    rows = records.execute(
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
