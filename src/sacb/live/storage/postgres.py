"""A store in one schema of a PostgreSQL database."""

import re
import selectors
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from sacb.errors import InputError
from sacb.live.errors import MissingStoreError, OutageError, UnusableStoreError
from sacb.live.forking import ProcessLocal
from sacb.live.storage import migration
from sacb.live.storage.address import Address
from sacb.live.storage.postgres_records import PostgresRecords
from sacb.live.storage.records import Records
from sacb.live.storage.schema import VERSION, NewDecision, StoreState
from sacb.live.storage.sqlite import PrivateCopy
from sacb.live.storage.store import LOCK_TIMEOUT_SECONDS, Store, rewound_from

# Unless the address says otherwise, a host that has gone quiet is given up within about half a minute.
_CONNECTION_DEFAULTS = {
    "application_name": "sacb",
    "client_encoding": "UTF8",
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_BEGIN = f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'"
# Any number of writers share the first lock. The second waits for them all, and holds up no reader.
_BEGIN_WRITING = f"{_BEGIN}; LOCK @setup IN ROW SHARE MODE"
_BEGIN_CHANGING = f"{_BEGIN}; LOCK @setup IN EXCLUSIVE MODE"
_MOST_IDLE = 16
# Up to so many decisions are stored by one statement, and more by COPY.
_MOST_AT_ONCE = 256
# A failed login has no error code, so these are PostgreSQL's and PgBouncer's words for a lasting refusal.
_REFUSED = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|not permitted to log in|permission denied for"
    r'|(database|role) ".*" does not exist|no such (database|user)'
)
# Unlike the default selector, these open no file.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
Connection = psycopg.Connection[Any]


class PostgresStore(Store):
    def __init__(self, address: Address) -> None:
        self.name, self._address = address.name, address
        # psycopg closes no connection that it inherited, so those stay the parent's.
        self._idle = ProcessLocal(list[Connection](), lambda _: [])

    @classmethod
    def open(cls, address: Address, read_only: bool) -> Store:
        with closing(cls(address)) as store:
            with store.reading_whole() as records:
                if (version := records.format_version()) is None:
                    raise MissingStoreError(f"there is no store {store.name}: create it first")
                store._check_version(version)
                if version < VERSION and read_only:
                    return PrivateCopy(store.name, records)
            if version < VERSION:
                store._migrate()
        store._is_read_only = read_only
        return store

    def _migrate(self) -> None:
        # The lock is the schema's, since the tables are about to be replaced.
        lock = "SELECT pg_advisory_xact_lock(hashtext('@'))"
        with self._transaction(f"BEGIN ISOLATION LEVEL READ COMMITTED; {lock}") as records:
            if (version := records.format_version()) and version < VERSION:  # Another may have been first.
                records.queue(f"LOCK @setup; {migration.EMPTY_INBOX}")
                records.queue("DROP TABLE @inbox, @format; DROP SEQUENCE @numbers")
                migration.migrate(records, version)
                records.resume_numbers()

    @classmethod
    def create(cls, address: Address, fill: Callable[[Records], None]) -> None:
        with closing(cls(address)) as store, store._transaction(_BEGIN) as records:
            try:
                records.create_schema()
            except (errors.DuplicateSchema, errors.UniqueViolation):
                raise UnusableStoreError(
                    f"{store.name} exists already: open it, or choose another name"
                ) from None
            records.create_tables()
            fill(records)

    @contextmanager
    def reading(self) -> Iterator[PostgresRecords]:
        try:
            connection = self._borrow()
            try:
                yield PostgresRecords(connection, self._address.bandit)
            finally:
                self._give_back(connection)
        except psycopg.Error as error:
            # The driver's own error is not chained, since it may quote the address.
            raise self._translated(error) from None

    def reading_whole(self) -> AbstractContextManager[PostgresRecords]:
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def writing(self) -> AbstractContextManager[PostgresRecords]:
        self._check_writable()
        return self._transaction(_BEGIN_WRITING)

    def changing(self) -> AbstractContextManager[PostgresRecords]:
        self._check_writable()
        return self._transaction(_BEGIN_CHANGING)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[PostgresRecords]:
        with self.reading() as records:
            records.queue(begin)
            yield records
            records.queue("COMMIT")
            records.flush()

    def add_decisions(self, state: StoreState, decisions: Sequence[NewDecision], must_be_next: bool) -> bool:
        self._check_writable()
        with self.reading() as records, suppress(errors.UniqueViolation, errors.DeadlockDetected):
            records.queue(_BEGIN_WRITING)
            records.announce("decisions")
            rewound = rewound_from(state, decisions[0].time)
            if len(decisions) <= _MOST_AT_ONCE and not must_be_next:
                return records.add_decisions_and_commit(state.version, decisions, rewound)
            version, _, last, _, _ = records.head()
            if version != state.version or (must_be_next and last != state.last_decision):
                return False
            records.add_decisions(decisions, rewound)
            if must_be_next and records.last("decisions") != last + len(decisions):
                return False
            records.queue("COMMIT")
            records.flush()
            return True
        return False

    def scrub(self) -> None:
        """The server's log and backups keep deleted rows for as long as its operator has chosen."""
        with self.reading() as records:
            records.queue("VACUUM @decisions, @reports, @past, @snapshots")
            records.flush()

    def close(self) -> None:
        idle = self._idle.get()
        with suppress(IndexError):
            while True:
                idle.pop().close()

    def _borrow(self) -> Connection:
        with suppress(IndexError):
            while _has_been_cut(connection := self._idle.get().pop()):
                connection.close()
            return connection
        options: dict[str, Any] = _CONNECTION_DEFAULTS | conninfo_to_dict(self._address.conninfo)
        return psycopg.connect(autocommit=True, prepare_threshold=None, **options)

    def _give_back(self, connection: Connection) -> None:
        with suppress(psycopg.Error):
            connection.rollback()  # It does nothing outside a transaction.
        if (
            connection.info.transaction_status == TransactionStatus.IDLE
            and len(self._idle.get()) < _MOST_IDLE
        ):
            self._idle.get().append(connection)
        else:
            connection.close()

    def _translated(self, error: psycopg.Error) -> Exception:
        message = error.diag.message_primary or str(error).partition("\n")[0]
        reason = self._address.without_secrets(message)
        if isinstance(error, psycopg.DataError | errors.ProgramLimitExceeded):
            return InputError(f"PostgreSQL cannot hold this input: {reason}")
        is_refused = error.sqlstate is None and _REFUSED.search(message)
        if isinstance(error, psycopg.OperationalError | errors.ReadOnlySqlTransaction) and not is_refused:
            return OutageError(f"{self.name} cannot be used for now: {reason}")
        return UnusableStoreError(f"{self.name} cannot be used: {reason}")


def _has_been_cut(connection: Connection) -> bool:
    """An idle connection has something to read only if the server has ended it, as at a restart."""
    with _Selector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))
