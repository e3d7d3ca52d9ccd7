"""The queries on a PostgreSQL connection, and the few that only it needs.

Transactions do not commit in the order in which they took their numbers, so a reader could pass a row that is
yet to appear. Each writer therefore first takes a shared advisory lock, whose key is the last number that it
can see. The lowest such key tells a reader up to where no row can still appear, and nobody waits for anybody.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg import errors
from psycopg.adapt import Transformer
from psycopg.pq import TransactionStatus

from sacb.live import deadlines
from sacb.live.errors import RaceError
from sacb.live.storage.postgres_pool import Connection
from sacb.live.storage.records import LIST_LIMIT, Records, in_pieces, with_values
from sacb.live.storage.schema import JOURNAL, VERSION, Head, NewDecision, Report, as_texts

# The server ends a transaction whose process has said nothing for so long, since it may have frozen.
IDLE_SECONDS = 5.0
# Longer lists of rows go by COPY.
_FEW_ROWS = 50
# An advisory lock's key has 31 bits, so numbers are compared modulo this.
_KEYS = 2**31
# The planner takes much longer over `max` than over ORDER BY with LIMIT.
_LAST_REPORT = "(SELECT number FROM @reports ORDER BY number DESC LIMIT 1)"
_HEAD = (
    "SELECT version, date_part('epoch', clock_timestamp()), coalesce(number, 0), coalesce(time, 0), "
    f"coalesce({_LAST_REPORT}, 0), date_part('epoch', pg_postmaster_start_time()) {{}} FROM @setup "
    "LEFT JOIN (SELECT number, time FROM @decisions ORDER BY number DESC LIMIT 1) d ON true"
)
# A conflict raises no error, which would put the statement and its units in the server's log.
_ADD_DECISIONS = (
    "INSERT INTO @decisions ({0}) SELECT {0} FROM json_populate_recordset(NULL::@decisions, ?) "
    "ON CONFLICT DO NOTHING RETURNING number"
)
# The planner's statistics would keep samples of these columns after their rows had been erased.
_PRIVATE = {
    "decisions": "id unit context attributes candidates",
    "reports": "event",
    "past": "unit context attributes",
}


class LaggingSequence(psycopg.IntegrityError):
    """A new row got a number that is not the highest, so no model would ever read it."""


def resuming_numbers(bandit: str) -> list[str]:
    """The statements that make each sequence go on from its table's last row."""
    return [
        f"SELECT setval(pg_get_serial_sequence('{table}', 'number'), coalesce(max(number), 0) + 1, false) "
        f"FROM {table}"
        for table in (f'"sacb_{bandit}".{name}' for name in JOURNAL)
    ]


def _adding(decisions: Sequence[NewDecision]) -> tuple[str, list[str]]:
    """A statement and its parameter. Empty columns are left out, since the server plans it afresh."""
    columns = dict(zip(NewDecision._fields, zip(*decisions, strict=True), strict=True))
    columns["arm_stats"] = tuple(f"\\x{made.arm_stats.hex()}" for made in decisions)
    used = with_values(columns.items())
    rows = [dict(zip(used, row, strict=True)) for row in zip(*used.values(), strict=True)]
    return _ADD_DECISIONS.format(", ".join(used)), as_texts([rows])


def _writers_lock(table: str, last: str) -> str:
    """The call that takes a writer's advisory lock, where `last` is the last number that it can see."""
    key = f"mod(coalesce({last}, 0), {_KEYS})::integer"
    return f"pg_advisory_xact_lock_shared('@{table}'::regclass::integer, {key})"


def _timeout(name: str, seconds: float) -> str:
    """PostgreSQL would take 0 for no limit."""
    return f"SET LOCAL {name}_timeout = {max(int(1000 * seconds), 1)}"


class PostgresRecords(Records):
    """Statements that return nothing are queued, and sent with the next that does, to save round trips.

    Nothing outlives a transaction, not even a setting, so a pooler may stand in between.
    """

    _KEY_TYPE, _BYTES_TYPE, _LOCKING = "BIGINT", "BYTEA", ' COLLATE "C" FOR UPDATE'

    def __init__(self, connection: Connection, bandit: str) -> None:
        self._connection, self._bandit, self._schema = connection, bandit, f'"sacb_{bandit}"'
        self._cursor = psycopg.ClientCursor(connection)
        self._quoted, self._queued = Transformer(connection).as_literal, list[bytes]()

    def _qualified(self, query: str) -> str:
        return query.replace("@", f"{self._schema}.")

    def queue(self, query: str, parameters: Sequence[Any] = ()) -> None:
        first, *parts = self._qualified(query).encode().split(b"?")
        filled = (self._quoted(value) + part for value, part in zip(parameters, parts, strict=True))
        self._queued.append(first + b"".join(filled))

    def flush(self) -> None:
        if self._queued:
            self._send()

    def execute(self, query: str, parameters: Sequence[Any] = ()) -> psycopg.ClientCursor[Any]:
        self.queue(query, parameters)
        return self._send()

    def _send(self) -> psycopg.ClientCursor[Any]:
        """Return the cursor on the last statement's result, which lasts until the next is sent."""
        statements, self._queued = self._queued, []
        if self._connection.pgconn.transaction_status == TransactionStatus.IDLE:
            # Some hosts round floats. The server gives up a little before we would, and so can say why.
            limit = _timeout("statement", 0.95 * deadlines.longest_wait())
            statements = [f"SET LOCAL extra_float_digits = 3; {limit}".encode(), *statements]
        return self._cursor.execute(b";".join(statements)).set_result(-1)

    def begin(self, writes: bool) -> None:
        self.queue(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writes else 'REPEATABLE READ READ ONLY'}")
        idle = min(IDLE_SECONDS + deadlines.current().extension, deadlines.longest_wait())
        self.queue(_timeout("idle_in_transaction_session", idle))
        self.queue(_timeout("lock", deadlines.WAIT_SECONDS))
        if not self._connection.has_synchronous_commit:
            self.queue("SET LOCAL synchronous_commit = on")

    def commit(self) -> None:
        """The commit is a message of its own, so a server that wakes from a stall commits nothing stale."""
        self.flush()
        deadlines.check()
        self._connection.commit()

    def try_briefly(self, statement: str, seconds: float) -> bool:
        """Run a statement, unless its locks cannot be had within so many seconds."""
        self.queue(f"SAVEPOINT attempt; {_timeout('lock', seconds)}; {statement}")
        try:
            self.execute(f"RELEASE attempt; {_timeout('lock', deadlines.WAIT_SECONDS)}")
        except errors.LockNotAvailable:
            self.execute("ROLLBACK TO attempt; RELEASE attempt")
            return False
        return True

    def _in_list(self, values: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        """One array in its text form, since each parameter takes the driver and the server microseconds."""
        escaped = (str(value).replace("\\", "\\\\").replace('"', '\\"') for value in values)
        return "= ANY(?)", ['{"' + '","'.join(escaped) + '"}']

    def _insert_many(self, table: str, columns: str, rows: Sequence[Sequence[Any]]) -> None:
        columns = columns and f"({columns})"
        if len(rows) <= _FEW_ROWS:
            values = ",".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
            self.queue(f"INSERT INTO @{table} {columns} VALUES {values}", [c for row in rows for c in row])
            return
        self.flush()
        with self._cursor.copy(self._qualified(f"COPY @{table} {columns} FROM STDIN").encode()) as copy:
            for row in rows:
                copy.write_row(row)

    def head(self) -> Head:
        return self.execute(_HEAD.format("")).fetchall()[0]

    def add_decisions(self, decisions: Sequence[NewDecision]) -> Head:
        """It takes one round trip, which also reads the head and takes the writer's advisory lock."""
        self.queue(_HEAD.format(f", {_writers_lock('decisions', 'number')}"))
        for piece, some in enumerate(in_pieces(decisions)):
            try:
                cursor = self.execute(*_adding(some))
            except errors.DeadlockDetected:
                raise RaceError("another call has the same ids, in another order") from None
            numbers = [number for (number,) in cursor.fetchall()]
            if piece == 0:
                [(version, now, last, _, last_report, epoch, _)] = cursor.set_result(-2).fetchall()
            if len(numbers) < len(some) == len(self.find_decisions([made.id for made in some])):
                raise RaceError("another call has just taken one of these ids")
            if len(numbers) < len(some) or min(numbers) <= last:  # It was a number that was taken.
                raise LaggingSequence
        return version, now, max(numbers), decisions[-1].time, last_report, epoch

    def add_reports(self, reports: Sequence[Report]) -> None:
        self.queue(f"SELECT {_writers_lock('reports', _LAST_REPORT)}")
        super().add_reports(reports)

    def take_turn(self) -> None:
        self.queue("SELECT pg_advisory_xact_lock('@spending'::regclass::integer, 0)")

    def settled(self, table: str) -> int:
        # Whoever took a number up to the last has ended, or has its lock by now. A standby sees no locks.
        last = self._value(f"SELECT max(number) FROM @{table} WHERE NOT pg_is_in_recovery()") or 0
        keys = self.execute(
            "SELECT objid::bigint FROM pg_locks JOIN pg_database d ON d.oid = database "
            "WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 2 "
            f"AND classid = '@{table}'::regclass"
        )
        lags = [(last - key) % _KEYS for (key,) in keys]
        return last - max((lag for lag in lags if lag < _KEYS / 2), default=0)

    def format_version(self) -> int | None:
        """None if there is no such bandit."""
        is_there = self._value("SELECT to_regclass('@format')")
        return self._value("SELECT version FROM @format") if is_there else None

    def create_schema(self) -> None:
        """An administrator may have made it, for a role that could not."""
        if not self._value("SELECT to_regnamespace(?)", [self._schema]):
            self.execute(f"CREATE SCHEMA {self._schema}")

    def create_tables(self) -> None:
        super().create_tables()
        self.queue(
            f"CREATE TABLE @format (version INTEGER PRIMARY KEY); INSERT INTO @format VALUES ({VERSION})"
        )
        for table in JOURNAL:
            self.queue(f"ALTER TABLE @{table} ALTER number ADD GENERATED BY DEFAULT AS IDENTITY")
        for table, columns in _PRIVATE.items():
            self.queue(
                f"ALTER TABLE @{table} " + ", ".join(f"ALTER {c} SET STATISTICS 0" for c in columns.split())
            )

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
        self.queue("; ".join([*resuming_numbers(self._bandit), "ANALYZE @arms, @decisions, @reports"]))

    def facts_for_rewrite(self) -> tuple[bool, int, str]:
        """Whether this role owns the tables, their size, and the id of this transaction."""
        return self.execute(
            "SELECT bool_and(pg_has_role(relowner, 'USAGE')), sum(pg_total_relation_size(oid)), "
            "pg_current_xact_id()::xid::text FROM pg_class "
            "WHERE relnamespace = ?::regnamespace AND relkind = 'r'",
            [self._schema],
        ).fetchall()[0]

    def rewrite(self, table: str, transaction: str, seconds: float) -> bool:
        """Write a table anew, and return whether the rows deleted before `transaction` were left out.

        Unlike VACUUM FULL, CLUSTER runs inside a transaction, where it can be given a timeout.
        """
        key = self._value(
            "SELECT quote_ident(relname) FROM pg_index JOIN pg_class c ON c.oid = indexrelid "
            f"WHERE indrelid = '@{table}'::regclass AND indisprimary"
        )
        # The new table's `relfrozenxid` is the oldest transaction for which deleted rows were kept.
        is_clean = f"SELECT age(relfrozenxid) <= age(?::xid) FROM pg_class WHERE oid = '@{table}'::regclass"
        return self.try_briefly(f"CLUSTER @{table} USING {key}", seconds) and self._value(
            is_clean, [transaction]
        )
