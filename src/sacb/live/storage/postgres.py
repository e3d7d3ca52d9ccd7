"""A store in one schema of a PostgreSQL database."""

import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

import psycopg
from psycopg import errors

from sacb.errors import InputError
from sacb.live import deadlines
from sacb.live.errors import MissingStoreError, OutageError, UnusableStoreError
from sacb.live.storage import migration
from sacb.live.storage.address import Address
from sacb.live.storage.postgres_pool import Connections
from sacb.live.storage.postgres_records import LaggingSequence, PostgresRecords, resuming_numbers
from sacb.live.storage.records import DECISION_COLUMNS, Records
from sacb.live.storage.schema import VERSION
from sacb.live.storage.sqlite import PrivateCopy
from sacb.live.storage.store import Store, needs_rewrite, trial_decision

# A wait for an exclusive lock blocks all later writers. So each try is short, from and to these seconds.
_FIRST_TRY, _LONGEST_TRY = 0.1, 1.0
_REWRITE_ATTEMPTS = 4
# Decisions wait while the tables are rewritten, which at this size takes about a second.
MAX_REWRITTEN_BYTES = 64 * 2**20
_TRANSIENT = psycopg.OperationalError, errors.ReadOnlySqlTransaction, errors.IdleInTransactionSessionTimeout
# libpq gives a failed login no code, so these are PostgreSQL's and PgBouncer's words for a lasting refusal.
_REFUSED = re.compile(
    r"authentication failed|pg_hba\.conf|not permitted to log in|permission denied for"
    r'|(database|role) ".*" does not exist|no such (database|user)'
)


class PostgresStore(Store):
    def __init__(self, address: Address) -> None:
        self.name, self._address = address.name, address
        self._connections, self._has_lagged = Connections(address.conninfo), False

    @classmethod
    def open(cls, address: Address, read_only: bool) -> Store:
        with closing(cls(address)) as store:
            with store.reading() as records:
                if (version := records.format_version()) is None:
                    raise MissingStoreError(f"there is no store {store.name}: create it first")
            store._check_version(version)
            if version < VERSION:
                with deadlines.extended():
                    if read_only:
                        with store.reading_whole() as records:
                            return PrivateCopy(store.name, records)
                    store._migrate()
        store._is_read_only = read_only
        return store

    def _migrate(self) -> None:
        # The lock is the schema's, since the tables are about to be replaced.
        with self._transaction() as records:
            records.queue("SELECT pg_advisory_xact_lock(hashtext('@'))")
            if (version := records.format_version()) and version < VERSION:  # Another may have been first.
                records.queue(f"LOCK @setup; {migration.EMPTY_INBOX}")
                records.queue("DROP TABLE @inbox, @format; DROP SEQUENCE @numbers")
                migration.migrate(records, version)
                records.resume_numbers()

    @classmethod
    def create(cls, address: Address, fill: Callable[[Records], None]) -> None:
        with closing(cls(address)) as store, store._transaction() as records:
            exists = UnusableStoreError(f"{store.name} exists already: open it, or choose another name")
            if records.format_version():
                raise exists
            try:
                records.create_schema()
                fill(records)
            except (errors.DuplicateSchema, errors.UniqueViolation):  # Another was first.
                raise exists from None

    @contextmanager
    def reading(self, *, writes: bool = False) -> Iterator[PostgresRecords]:
        try:
            with self._connections.borrowed(writes) as connection:
                yield PostgresRecords(connection, self._address.bandit)
        except psycopg.Error as error:
            # The driver's own error is not chained, since it may quote the address.
            raise self._translated(error) from None

    def reading_whole(self) -> AbstractContextManager[PostgresRecords]:
        return self._transaction(writes=False)

    @contextmanager
    def writing(self) -> Iterator[PostgresRecords]:
        with self._transaction() as records:
            records.queue("LOCK @setup IN ROW SHARE MODE")  # Any number of writers share this.
            yield records

    @contextmanager
    def changing(self) -> Iterator[PostgresRecords]:
        with self._transaction() as records:
            seconds, give_up = _FIRST_TRY, deadlines.end_of_lock_wait()
            # This lock waits for all writers, and holds up no reader.
            while not records.try_briefly("LOCK @setup IN EXCLUSIVE MODE", seconds):
                if time.monotonic() + 2 * seconds > give_up:
                    raise OutageError(f"{self.name} cannot be changed for now: a long write is in progress")
                time.sleep(2 * seconds)
                seconds = min(2 * seconds, _LONGEST_TRY)
            yield records

    @contextmanager
    def _transaction(self, writes: bool = True) -> Iterator[PostgresRecords]:
        if writes:
            self._check_writable()
        with self.reading(writes=writes) as records:
            records.begin(writes)
            yield records
            records.commit()

    def probe(self) -> None:
        """The row is rolled back, so logical replication never sees it.

        It has a number of its own, so that it uses up none. After the sequence has lagged, it tests that too.
        """
        with self.writing() as records:
            records.queue("SAVEPOINT trial")
            if self._has_lagged:
                records.add_decisions([trial_decision()])
            else:
                row = (-1 - secrets.randbelow(2**62), *trial_decision())
                records.insert("decisions", [row], f"number, {DECISION_COLUMNS}")
            records.queue("ROLLBACK TO trial")
        self._has_lagged = False

    def scrub(self, at_any_size: bool) -> str | None:
        """A vacuum would leave the rows' bytes in their pages, so the tables are written anew."""
        with self._transaction() as records:
            is_owner, size, erased_by = records.facts_for_rewrite()
        if not is_owner:
            return "this role does not own the tables"
        with self.reading() as records:
            records.execute("ANALYZE @decisions, @reports, @past")
        if size > MAX_REWRITTEN_BYTES and not at_any_size:
            return needs_rewrite(f"tables of over {MAX_REWRITTEN_BYTES // 2**20} MB")
        for table in ("past", "snapshots", "reports", "decisions"):
            if not any(self._rewrite(table, erased_by, attempt) for attempt in range(_REWRITE_ATTEMPTS)):
                return "an older transaction, such as a backup's or a standby's, can still see them"
        return None

    def _rewrite(self, table: str, erased_by: str, attempt: int) -> bool:
        time.sleep(attempt * 2 * _FIRST_TRY)
        with self._transaction() as records:
            return records.rewrite(table, erased_by, _FIRST_TRY)

    def close(self) -> None:
        self._connections.close()

    def _translated(self, error: psycopg.Error) -> Exception:
        message = error.diag.message_primary or str(error).partition("\n")[0]
        reason = self._address.without_secrets(message)
        if isinstance(error, psycopg.DataError | errors.ProgramLimitExceeded):
            return InputError(f"PostgreSQL cannot hold this input: {reason}")
        if isinstance(error, LaggingSequence | errors.UniqueViolation):
            self._has_lagged = True
            return UnusableStoreError(
                f"{self.name} cannot be used: a sequence lags its table, as after a move by logical "
                f"replication. As the owner, run: {'; '.join(resuming_numbers(self._address.bandit))}"
            )
        if isinstance(error, _TRANSIENT) and not _is_refused_login(error, message):
            return OutageError(f"{self.name} cannot be used for now: {reason}")
        return UnusableStoreError(f"{self.name} cannot be used: {reason}")


def _is_refused_login(error: psycopg.Error, message: str) -> bool:
    if error.sqlstate:
        return error.sqlstate.startswith("28")
    return bool((error.pgconn and error.pgconn.needs_password) or _REFUSED.search(message))
