"""The queries on a PostgreSQL connection, and the few that only it needs.

Transactions do not commit in the order in which they took their numbers, so a reader could pass a row that is
yet to appear. Each writer therefore first takes a shared advisory lock, named after the last number that it
can see. The lowest such name tells a reader how far the journal is settled, and nobody waits for anybody.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg

from sacb.live.storage.records import DECISION_COLUMNS, LIST_LIMIT, Records
from sacb.live.storage.schema import JOURNAL, VERSION, NewDecision

# Longer lists of rows go by COPY.
_FEW_ROWS = 50
# A lock's name has 31 bits, so numbers are compared within half of that range.
_NAMES = 2**31
_ADD_DECISIONS = (
    f"INSERT INTO @decisions ({DECISION_COLUMNS}, rewound_from) SELECT {DECISION_COLUMNS}, ? "
    "FROM json_populate_recordset(NULL::@decisions, ?) WHERE (SELECT version FROM @setup) = ?"
)


class PostgresRecords(Records):
    """Statements that return nothing are queued, and sent with the next that does, to save round trips.

    Nothing outlives a transaction, not even a prepared statement, so a pooler may stand in between.
    """

    _KEY_TYPE, _BYTES_TYPE, _LOCKING = "BIGINT", "BYTEA", ' COLLATE "C" FOR UPDATE'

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

    def execute(self, query: str, parameters: Sequence[Any] = ()) -> psycopg.ClientCursor[Any]:
        self.queue(query, parameters)
        return self.flush()

    def _insert_many(self, table: str, columns: str, rows: Sequence[Sequence[Any]]) -> None:
        columns = columns and f"({columns})"
        if len(rows) <= _FEW_ROWS:
            values = ",".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
            self.queue(f"INSERT INTO @{table} {columns} VALUES {values}", [c for row in rows for c in row])
            return
        with self.flush().copy(self._qualified(f"COPY @{table} {columns} FROM STDIN").encode()) as copy:
            for row in rows:
                copy.write_row(row)

    def head(self) -> tuple[str, float, int, float, int]:
        row = self.execute(
            "SELECT version, extract(epoch FROM clock_timestamp())::float8, number, time, "
            "(SELECT max(number) FROM @reports) FROM @setup "
            "LEFT JOIN (SELECT number, time FROM @decisions ORDER BY number DESC LIMIT 1) d ON true"
        ).fetchall()[0]
        return row[0], row[1], row[2] or 0, row[3] or 0.0, row[4] or 0

    def announce(self, table: str) -> None:
        name = f"mod(coalesce(max(number), 0), {_NAMES})::integer"
        self.queue(
            f"SELECT pg_advisory_xact_lock_shared('@{table}'::regclass::integer, {name}) FROM @{table}"
        )

    def take_turn(self) -> None:
        self.queue("SELECT pg_advisory_xact_lock('@spending'::regclass::integer, 0)")

    def settled(self, table: str) -> int:
        last = self.last(table)  # Whoever took a number up to this one has ended, or has its lock by now.
        names = self.execute(
            "SELECT objid::bigint FROM pg_locks JOIN pg_database d ON d.oid = database "
            "WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 2 "
            f"AND classid = '@{table}'::regclass"
        )
        lags = [(last - name) % _NAMES for (name,) in names]
        return last - max((lag for lag in lags if lag < _NAMES / 2), default=0)

    def format_version(self) -> int | None:
        """None if there is no such bandit."""
        is_there = self._value("SELECT to_regclass('@format')")
        return self._value("SELECT version FROM @format") if is_there else None

    def create_schema(self) -> None:
        self.execute(f"CREATE SCHEMA {self._schema}")

    def create_tables(self) -> None:
        super().create_tables()
        self.queue(
            f"CREATE TABLE @format (version INTEGER PRIMARY KEY); INSERT INTO @format VALUES ({VERSION})"
        )
        for table in JOURNAL:
            self.queue(f"ALTER TABLE @{table} ALTER number ADD GENERATED BY DEFAULT AS IDENTITY")
        # Statistics would keep samples of customers' rows after those had been erased.
        private = ", ".join(f"ALTER {column} SET STATISTICS 0" for column in ("unit", "context"))
        self.queue(f"ALTER TABLE @decisions {private}; ALTER TABLE @past {private}")

    def pages(self, table: str) -> Iterator[list[Any]]:
        self.queue(f"DECLARE pages NO SCROLL CURSOR FOR SELECT * FROM @{table}")
        while rows := self.execute(f"FETCH {LIST_LIMIT} FROM pages").fetchall():
            yield rows
        self.queue("CLOSE pages")

    def replace_all(self, source: Records) -> None:
        super().replace_all(source)
        self.resume_numbers()

    def resume_numbers(self) -> None:
        """After rows have been copied in with their numbers."""
        for table in JOURNAL:
            sequence = f"pg_get_serial_sequence('@{table}', 'number')"
            self.queue(f"SELECT setval({sequence}, coalesce(max(number), 0) + 1, false) FROM @{table}")
        self.queue("ANALYZE @arms, @decisions, @reports")

    def add_decisions_and_commit(
        self, version: str, decisions: Sequence[NewDecision], rewound_from: float | None
    ) -> bool:
        """Store them in one round trip, if the setup is at this version. Return whether it was."""
        rows = [made._asdict() | {"arm_stats": f"\\x{made.arm_stats.hex()}"} for made in decisions]
        self.queue(_ADD_DECISIONS, [rewound_from, json.dumps(rows, ensure_ascii=False), version])
        self.queue("COMMIT")
        return self.flush(-2).rowcount > 0
