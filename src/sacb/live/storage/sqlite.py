"""A store in one SQLite file."""

import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from sacb.files import StrPath
from sacb.live import deadlines
from sacb.live.errors import (
    DamagedStoreError,
    MissingStoreError,
    OutageError,
    RaceError,
    StoreError,
    UnusableStoreError,
)
from sacb.live.storage import migration, new_file, wiping
from sacb.live.storage.records import DECISION_COLUMNS, LIST_LIMIT, Records, with_values
from sacb.live.storage.schema import VERSION, Head, NewDecision
from sacb.live.storage.sqlite_file import (
    SQLiteFile,
    connect,
    empty_log,
    is_unc,
    is_writable,
    patiently,
    pragma,
)
from sacb.live.storage.store import Store, needs_rewrite, trial_decision

# The file's `application_id`. A backup has its own, and no write-ahead log, until it is first written to.
STORE_ID, BACKUP_ID = int.from_bytes(b"sacb"), int.from_bytes(b"sacB")
_SQLITE_HEADER = b"SQLite format 3\0"
# A larger file is checked by `check`, and as it is read, so that opening takes a bounded time.
_MAX_BYTES_CHECKED_ON_OPEN = 4 * 2**20
_LOG_ATTEMPTS = 10
_LOG_IN_USE = "a long read or a full disk keeps the write-ahead log from being emptied"
_DAMAGED = "is damaged: put a backup back with `sacb restore`"
_FAULTS: dict[int, tuple[type[StoreError], str]] = {
    sqlite3.SQLITE_NOTADB: (DamagedStoreError, "is damaged, or is not a bandit's store"),
    sqlite3.SQLITE_CORRUPT: (DamagedStoreError, _DAMAGED),
    sqlite3.SQLITE_READONLY: (UnusableStoreError, "is read-only: it and its folder must be writable"),
    sqlite3.SQLITE_CANTOPEN: (UnusableStoreError, "cannot be opened: its folder must exist and be writable"),
    sqlite3.SQLITE_FULL: (OutageError, "cannot grow because the disk is full: free some space and try again"),
    sqlite3.SQLITE_IOERR: (OutageError, "cannot be read or written: the disk may be full or failing"),
    sqlite3.SQLITE_BUSY: (OutageError, "has been locked by another program for too long"),
}


class SQLiteRecords(Records):
    _KEY_TYPE, _BYTES_TYPE, _LOCKING = "INTEGER", "BLOB", ""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def execute(self, query: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        return self.db.execute(query.replace("@", ""), parameters)

    def _in_list(self, values: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        return f"IN ({', '.join('?' * len(values))})", values

    def _insert_many(self, table: str, columns: str, rows: Sequence[Sequence[Any]]) -> None:
        cells: list[Sequence[Any]] = list(zip(*rows, strict=True))
        if columns:  # Python takes longer to bind a None than a value, so empty columns are left out.
            used = with_values(zip(columns.split(","), cells, strict=True))
            columns, cells = f"({','.join(used)})", list(used.values())
        # A statement with many rows takes half the time for each.
        marks, step = f"({','.join('?' * len(cells))})", LIST_LIMIT // len(cells) + 1
        for start in range(0, len(rows), step):
            some = list(zip(*(own[start : start + step] for own in cells), strict=True))
            query = f"INSERT INTO {table} {columns} VALUES {','.join([marks] * len(some))}"
            self.db.execute(query, list(chain.from_iterable(some)))

    def add_decisions(self, decisions: Sequence[NewDecision]) -> Head:
        try:
            self.insert("decisions", decisions, DECISION_COLUMNS)
        except sqlite3.IntegrityError:
            raise RaceError("another call has just taken one of these ids") from None
        return self.head()

    def head(self) -> Head:
        version, number, decided_at, report = self.db.execute(
            "SELECT version, number, time, (SELECT max(number) FROM reports) "
            "FROM setup LEFT JOIN decisions ON number = (SELECT max(number) FROM decisions)"
        ).fetchone()
        return version, time.time(), number or 0, decided_at or 0.0, report or 0, 0.0


class SQLiteStore(Store):
    def __init__(self, path: StrPath, *, read_only: bool = False) -> None:
        self.name, self.path = str(Path(path).absolute()), Path(path).resolve()
        if not self.path.is_file():
            raise MissingStoreError(f"there is no store {path}: create it first")
        self._is_read_only = read_only or not is_writable(self.path)
        if _has_stale_log(self.path):
            raise DamagedStoreError(
                f"{self.name} is a backup that was copied over a store whose log ({self.path.name}-wal) is "
                "still there, and the two do not fit: put the backup back with `sacb restore`"
            )
        self._file = SQLiteFile.at(self.path)
        self._has_log = False
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        with self.reading() as records:
            application, version = pragma(records.db, "application_id"), pragma(records.db, "user_version")
            size = pragma(records.db, "page_count") * pragma(records.db, "page_size")
        if not size:
            raise DamagedStoreError(f"{self.name} is empty, so it is damaged or is not a bandit's store")
        if application not in (STORE_ID, BACKUP_ID):
            raise UnusableStoreError(f"{self.name} is not a bandit's store")
        self._check_version(version)
        self._is_backup = application == BACKUP_ID
        if size <= _MAX_BYTES_CHECKED_ON_OPEN or version < VERSION:
            self.check()
        if version < VERSION:
            self._migrate()

    def _migrate(self) -> None:
        if self._is_read_only:  # The file stays as it is, and a private copy is read.
            self._folder = tempfile.TemporaryDirectory()
            self.back_up(private := Path(self._folder.name, "store"))
            self.close()
            self._file = SQLiteFile.at(private)
        with self._transaction() as records:
            if (version := pragma(records.db, "user_version")) < VERSION:  # Another may have been first.
                try:
                    migration.migrate(records, version)
                except (LookupError, TypeError, ValueError) as error:
                    raise DamagedStoreError(f"{self.name} {_DAMAGED}") from error
                records.db.execute(f"PRAGMA user_version = {VERSION}")
        with self.reading() as records:  # Earlier releases left copies of rows in the free pages.
            self._vacuum(records.db)

    @property
    def takes_snapshots(self) -> bool:
        return not (self._is_read_only or self._is_backup)

    @contextmanager
    def reading(self) -> Iterator[SQLiteRecords]:
        try:
            db, inode = self._file.borrow()
            try:
                yield SQLiteRecords(db)
            finally:
                self._file.give_back(db, inode)
        except sqlite3.DatabaseError as error:
            raise _store_error(self.name, error) from error

    @contextmanager
    def reading_whole(self) -> Iterator[SQLiteRecords]:
        with self.reading() as records, records.db:
            records.db.execute("BEGIN")
            yield records

    def writing(self) -> AbstractContextManager[SQLiteRecords]:
        self._check_writable()
        return self._transaction()

    changing = writing

    @contextmanager
    def _transaction(self) -> Iterator[SQLiteRecords]:
        with self.reading() as records:
            if not self._has_log:
                self._start_log(records.db)
            with self._file.turn():
                try:
                    with records.db:
                        patiently(records.db, "BEGIN IMMEDIATE")
                        yield records
                        deadlines.check()
                except sqlite3.OperationalError:
                    empty_log(records.db)  # It may be the log that has filled the disk.
                    raise

    def _start_log(self, db: sqlite3.Connection) -> None:
        if pragma(db, "application_id") == BACKUP_ID:
            patiently(db, f"PRAGMA application_id = {STORE_ID}")
        patiently(db, "PRAGMA journal_mode = WAL").fetchone()
        pragma(db, "user_version")  # The first read creates the log's file.
        self._has_log, self._is_backup = True, False

    def check(self) -> None:
        with self.reading() as records:
            if pragma(records.db, "quick_check(1)") != "ok":
                raise DamagedStoreError(f"{self.name} {_DAMAGED}")

    def probe(self) -> None:
        """The row is larger than a group of decisions, so that it fails first when the disk fills."""
        with self.writing() as records:
            records.add_decisions([trial := trial_decision(2**15)])
            records.delete_decisions("id", [trial.id])

    def delete_decisions(self, ids: Sequence[str]) -> int:
        """A checkpoint before each step lets the write-ahead log be reused, so it needs little room."""
        with self.reading() as records, self._file.turn():
            pragma(records.db, "wal_checkpoint(PASSIVE)")
        return super().delete_decisions(ids)

    def scrub(self, at_any_size: bool) -> str | None:
        for _ in range(_LOG_ATTEMPTS):
            # In this order, so that if the file is replaced meanwhile, the new one is not written unlocked.
            with wiping.opened(self.path) as raw, self.reading() as records:
                if not wiping.can_wipe(records.db):
                    return self._vacuum(records.db) if at_any_size else needs_rewrite("this file")
                if wiping.wipe(self._file, records.db, raw):
                    return None
            time.sleep(0.1)
        return _LOG_IN_USE

    def _vacuum(self, db: sqlite3.Connection) -> str | None:
        """Write the whole file anew, while other writers wait."""
        with self._file.turn():
            try:
                patiently(db, "VACUUM")
            except sqlite3.OperationalError as error:
                empty_log(db)  # It may have filled the disk.
                return f"it could not be rewritten ({error})"
            return None if empty_log(db) else _LOG_IN_USE

    def back_up(self, path: StrPath) -> None:
        with self.reading() as records:
            _create_file(path, records.db.backup, is_backup=True)

    def close(self) -> None:
        self._file.close()


class PrivateCopy(SQLiteStore):
    """Stands in for a PostgreSQL store of format 2 that may only be read, and so cannot be migrated."""

    def __init__(self, name: str, source: Records) -> None:
        self._folder = tempfile.TemporaryDirectory()
        path = Path(self._folder.name, "store")
        create(path, lambda copy: migration.copy_from_postgres(source, copy))
        super().__init__(path, read_only=True)
        self.name = name


def create(path: StrPath, fill: Callable[[Records], None], *, is_backup: bool = False) -> None:
    def in_transaction(db: sqlite3.Connection) -> None:
        with db:
            db.execute("BEGIN")
            fill(SQLiteRecords(db))

    _create_file(path, in_transaction, is_backup)


def _create_file(path: StrPath, fill: Callable[[sqlite3.Connection], None], is_backup: bool) -> None:
    """Make a new file, which appears whole or not at all."""
    target = Path(path).absolute()
    if not target.exists() and Path(f"{target}-wal").exists():
        raise UnusableStoreError(
            f"{path}-wal is left from an earlier store and would corrupt a new one: move it away, "
            "or put a backup back with `sacb restore`"
        )
    try:
        with new_file.drafting(target) as draft, closing(connect(draft, "rwc")) as db:
            db.execute(f"PRAGMA user_version = {VERSION}")
            fill(db)
            db.execute(f"PRAGMA application_id = {BACKUP_ID if is_backup else STORE_ID}")
            pragma(db, f"journal_mode = {'DELETE' if is_backup else 'WAL'}")
    except sqlite3.DatabaseError as error:
        raise _store_error(str(target), error) from error


def is_sqlite(path: StrPath) -> bool:
    """Whether a file is an SQLite database, damaged or not."""
    file = Path(path).absolute()
    if not file.is_file():
        return False
    if is_unc(file):  # `connect` refuses these, so this process has no locks on it.
        with file.open("rb") as opened:
            return opened.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    try:
        _application_without_log(file)
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_CORRUPT
    return file.stat().st_size > 0


def _has_stale_log(path: Path) -> bool:
    """Whether a backup lies beside the log of another file. Opening it would apply that log to it."""
    with suppress(FileNotFoundError, sqlite3.DatabaseError):
        return Path(f"{path}-wal").stat().st_size > 0 and _application_without_log(path) == BACKUP_ID
    return False


def _application_without_log(path: Path) -> int:
    """SQLite reads the header, since closing a file that was opened otherwise drops this process's locks."""
    with closing(connect(path, "ro&immutable=1")) as db:
        return pragma(db, "application_id")


def _store_error(name: str, error: sqlite3.DatabaseError) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    kind, message = _FAULTS.get(code, (DamagedStoreError, f"{_DAMAGED} ({error})"))
    return kind(f"{name} {message}")
