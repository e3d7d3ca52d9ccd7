"""The queries on a PostgreSQL connection, and the few that only it needs.

Transactions do not commit in the order in which they took their numbers, so a reader could pass an entry that
is yet to appear. New entries therefore go to an inbox, and get their positions in the journal once committed.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg

from sacb.live.storage.records import ENTRY_COLUMNS, Records
from sacb.live.storage.schema import VERSION, Kind, NewDecision

# Longer lists of rows go by COPY, and longer queues of statements are sent at once.
_FEW_ROWS, _MOST_QUEUED = 50, 1_000
_OWN_TABLES = (
    "CREATE TABLE @format (version INTEGER NOT NULL)",
    f"INSERT INTO @format VALUES ({VERSION})",
    "CREATE SEQUENCE @numbers",
    """CREATE TABLE @inbox (
        LIKE @journal, entry BIGINT GENERATED ALWAYS AS IDENTITY, call BIGINT NOT NULL DEFAULT txid_current()
    ) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false)""",
    "ALTER TABLE @inbox DROP COLUMN position",
    # The inbox is nearly empty, but its deleted rows take up pages, which this index saves reading.
    "CREATE INDEX kinds ON @inbox (kind)",
)
# The rows of `entries` with their positions. The entries of a call stay together.
_NUMBERED = (
    "SELECT (SELECT coalesce(max(position), 0) FROM @journal) + row_number() OVER (ORDER BY first, entry), "
    f"{ENTRY_COLUMNS} FROM (SELECT *, min(entry) OVER (PARTITION BY call) AS first FROM entries) AS calls"
)
_ADD_DECISIONS = (
    f"WITH added AS (INSERT INTO @decisions SELECT nextval('@numbers'), {', '.join(NewDecision._fields)}, ? "
    "FROM json_populate_recordset(NULL::@decisions, ?) WHERE (SELECT version FROM @setup) = ? "
    f"RETURNING number, time, arm) INSERT INTO @inbox ({ENTRY_COLUMNS}) "
    f"SELECT {Kind.DECIDE:d}, time, ? - row_number() OVER (), number, arm, 0, NULL, NULL FROM added"
)
# The second half of an advisory lock's key. The first is the bandit's.
_SEALING, _REFITTING = 1, 2


class PostgresRecords(Records):
    """Statements that return nothing are queued, and sent with the next that does, to save round trips.

    Nothing outlives a transaction, not even a prepared statement, so a pooler may stand in between.
    """

    _KEY_TYPE, _BYTES_TYPE, _NEW_ENTRIES, _LOCKING = "BIGINT", "BYTEA", "inbox", ' COLLATE "C" FOR UPDATE'

    def __init__(self, connection: psycopg.Connection[Any], bandit: str) -> None:
        self._connection, self._schema = connection, f'"sacb_{bandit}"'
        self._cursor = psycopg.ClientCursor(connection)
        self._queued: list[str] = []

    def _qualified(self, query: str) -> str:
        return query.replace("@", f"{self._schema}.")

    def queue(self, query: str, parameters: Sequence[Any] = ()) -> None:
        query = self._qualified(query)
        self._queued.append(
            self._cursor.mogrify(query.replace("?", "%s"), parameters) if parameters else query
        )

    def flush(self, result: int = -1) -> psycopg.ClientCursor[Any]:
        """Send the queue, and return a cursor on the result of one of its statements."""
        statements, self._queued = self._queued, []
        cursor = psycopg.ClientCursor(self._connection)
        return cursor.execute(";".join(statements).encode()).set_result(result) if statements else cursor

    def _execute(self, query: str, parameters: Sequence[Any] = ()) -> psycopg.ClientCursor[Any]:
        self.queue(query, parameters)
        return self.flush()

    def _execute_many(self, query: str, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            self.queue(query, row)
            if len(self._queued) >= _MOST_QUEUED:
                self.flush()

    def _insert_many(self, query: str, rows: Sequence[Sequence[Any]]) -> None:
        """The server takes far longer over a statement than over a row."""
        marks = f"({', '.join(['%s'] * len(rows[0]))})"
        for start in range(0, len(rows), _MOST_QUEUED):
            if start:
                self.flush()
            values = ",".join(self._cursor.mogrify(marks, row) for row in rows[start : start + _MOST_QUEUED])
            self._queued.append(self._qualified(query).replace("(*)", values))

    def insert(self, table: str, rows: Sequence[Sequence[Any]], columns: str = "") -> None:
        if len(rows) <= _FEW_ROWS:
            super().insert(table, rows, columns)
            return
        with self.flush().copy(self._qualified(f"COPY @{table} {columns} FROM STDIN").encode()) as copy:
            for row in rows:
                copy.write_row(row)

    def head(self) -> tuple[str, float, int, float, float]:
        row = self._execute(
            "SELECT version, extract(epoch FROM clock_timestamp())::float8, number, time, "
            "CASE WHEN (SELECT kind FROM @inbox ORDER BY kind DESC LIMIT 1) > 0 THEN 'Infinity'::float8 "
            "ELSE (SELECT position FROM @journal WHERE kind > 0 ORDER BY position DESC LIMIT 1) END "
            "FROM @setup LEFT JOIN (SELECT number, time FROM @decisions ORDER BY number DESC LIMIT 1) d "
            "ON true"
        ).fetchall()[0]
        return row[0], row[1], row[2] or 0, row[3] or 0.0, row[4] or 0

    def format_version(self) -> int | None:
        """None if there is no such bandit."""
        is_there = self._value("SELECT to_regclass('@format')")
        return self._value("SELECT version FROM @format") if is_there else None

    def create_tables(self) -> None:
        self.queue(f"CREATE SCHEMA {self._schema}")
        super().create_tables()
        self._execute_many(";".join(_OWN_TABLES), [()])

    def pages(self, table: str) -> Iterator[list[Any]]:
        query = f"SELECT * FROM @{table}"
        if table == "journal":
            query = f"WITH entries AS (SELECT * FROM @inbox) {query} UNION ALL {_NUMBERED}"
        self.queue(f"DECLARE pages NO SCROLL CURSOR FOR {query}")
        while rows := self._execute(f"FETCH {_MOST_QUEUED} FROM pages").fetchall():
            yield rows
        self.queue("CLOSE pages")

    def replace_all(self, source: Records) -> None:
        super().replace_all(source)
        self.queue("SELECT setval('@numbers', coalesce(max(number), 0) + 1, false) FROM @decisions")
        self.queue("ANALYZE @decisions, @rewards, @events, @journal")

    def take_numbers(self, count: int) -> tuple[str, list[int]]:
        """The setup's version, and numbers for so many decisions."""
        query = "SELECT version, ARRAY(SELECT nextval('@numbers') FROM generate_series(1, ?)) FROM @setup"
        return self._execute(query, [count]).fetchall()[0]

    def add_decisions_and_commit(
        self, version: str, decisions: Sequence[NewDecision], rewound_from: float | None
    ) -> bool:
        """Number and store them in one round trip, if the setup is at this version. Return whether it was."""
        rows = [made._asdict() | {"arm_stats": f"\\x{made.arm_stats.hex()}"} for made in decisions]
        self.queue(_ADD_DECISIONS, [rewound_from, json.dumps(rows, ensure_ascii=False), version, len(rows)])
        self.queue("COMMIT")
        return self.flush(-2).rowcount > 0

    def queue_seal(self) -> None:
        """Move the committed entries from the inbox to the journal."""
        self.queue(f"SELECT pg_advisory_xact_lock({self._lock_key(_SEALING)})")
        taken = "DELETE FROM @inbox WHERE kind >= 0 RETURNING *"  # Every row, by way of the index.
        self.queue(f"WITH entries AS ({taken}) INSERT INTO @journal {_NUMBERED}")

    def seal_and_commit(self) -> int:
        """In one round trip, so that a replica that stalls cannot hold the lock."""
        self.queue_seal()
        self.queue("SELECT coalesce(max(position), 0) FROM @journal")
        self.queue("COMMIT")
        return self.flush(-2).fetchall()[0][0]

    def try_refitting(self) -> bool:
        return self._value(f"SELECT pg_try_advisory_xact_lock({self._lock_key(_REFITTING)})")

    def _lock_key(self, purpose: int) -> str:
        return f"'@setup'::regclass::oid::integer, {purpose}"
