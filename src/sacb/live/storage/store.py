"""The SQLite file: making it, recognising it, and transactions that threads and processes can share."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sacb.files import StrPath, temporary_beside
from sacb.live.errors import StoreError
from sacb.live.forking import hold_during_fork
from sacb.live.setup import Setup
from sacb.live.storage.records import Records, StoreState

APPLICATION_ID = int.from_bytes(b"sacb")
VERSION = 1
_SQLITE_HEADER = b"SQLite format 3\0"
_LOCK_TIMEOUT_SECONDS = 300
# A larger file is checked by `check`, and as it is read, so that opening takes a bounded time.
_MAX_BYTES_CHECKED_ON_OPEN = 4 * 2**20
_MESSAGES = {
    sqlite3.SQLITE_NOTADB: "is damaged, or is not a bandit's store",
    sqlite3.SQLITE_CORRUPT: "is damaged: restore a backup",
    sqlite3.SQLITE_FULL: "cannot grow because the disk is full: free some space and try again",
    sqlite3.SQLITE_IOERR: "cannot be read or written: the disk may be full or failing",
    sqlite3.SQLITE_BUSY: f"has been locked by another program for {_LOCK_TIMEOUT_SECONDS} seconds",
    sqlite3.SQLITE_READONLY: "and its folder must be writable, even to read it: use a copy elsewhere",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: its folder must exist and be writable",
}
_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Store:
    """One connection, which threads share under `lock`."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).absolute()
        self.lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        if not self.path.is_file():
            raise StoreError(f"there is no store {path}: create it first")
        with self._connected() as db:
            if _pragma(db, "application_id") != APPLICATION_ID:
                raise StoreError(f"{path} is not a bandit's store")
            if (version := _pragma(db, "user_version")) > VERSION:
                raise StoreError(
                    f"{path} has format version {version}, from a newer sacb: upgrade to read it"
                )
            if _pragma(db, "page_count") * _pragma(db, "page_size") <= _MAX_BYTES_CHECKED_ON_OPEN:
                self.check()
        _open_stores.add(self)

    @contextmanager
    def reading(self) -> Iterator[Records]:
        with self._connected() as db:
            yield Records(db)

    @contextmanager
    def writing(self) -> Iterator[Records]:
        """A transaction that holds the write lock, and is on the disk once the block ends."""
        with self._connected() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield Records(db)

    def state(self) -> StoreState:
        with self.reading() as records:
            return records.state()

    def check(self) -> None:
        with self._connected() as db:
            if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise StoreError(f"{self.path} {_MESSAGES[sqlite3.SQLITE_CORRUPT]}")

    def back_up(self, path: StrPath) -> None:
        with self._connected() as db:
            _create_file(path, db.backup)

    def close(self) -> None:
        """A later call connects again."""
        with self.lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self.lock, _as_store_errors(self.path):
            self._connection = self._connection or _connect(self.path, "rw")
            yield self._connection


def create_store(path: StrPath, setup: Setup) -> None:
    def build(db: sqlite3.Connection) -> None:
        db.executescript(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}")
        Records(db).create_tables(setup)
        db.execute("PRAGMA journal_mode = WAL")

    _create_file(path, build)


def is_store(path: StrPath) -> bool:
    """Whether a file is an SQLite database, damaged or not."""
    if _is_unc(Path(path).absolute()):  # `_connect` refuses these, so this process has no locks on it.
        with suppress(OSError), Path(path).open("rb") as file:
            return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
        return False
    # Closing a file that was opened in any other way would drop this process's locks on it.
    try:
        with closing(_connect(Path(path).absolute(), "rw")) as db:
            return _pragma(db, "page_count") > 0
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_READONLY)


def _create_file(path: StrPath, build: Callable[[sqlite3.Connection], None]) -> None:
    """Create the file atomically. A hard link, unlike a rename, never replaces an existing file."""
    target = Path(path).absolute()
    if not target.exists() and Path(f"{target}-wal").exists():
        raise StoreError(
            f"{path}-wal is left from an earlier store and would corrupt a new one: move it away"
        )
    try:
        with temporary_beside(target) as temporary:
            with _as_store_errors(target), closing(_connect(temporary, "rwc")) as db:
                build(db)
            target.hardlink_to(temporary)
        if os.name == "posix":
            folder = os.open(target.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
    except FileExistsError:
        raise StoreError(f"{path} exists already: open it, or choose another name") from None
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from error


def _is_unc(path: Path) -> bool:
    """Whether a path names a Windows network share, so that its URI has a host."""
    return not path.as_uri().startswith("file:///")


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    if _is_unc(path):
        raise StoreError(f"{path.parent} is a network (UNC) path, and a store must be on a local disk")
    db = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        timeout=_LOCK_TIMEOUT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )
    db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16000000")
    return db


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


@contextmanager
def _as_store_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        message = _MESSAGES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, f"is damaged: {error}")
        raise StoreError(f"{path} {message}") from error


def _disconnect_all(locks: ExitStack) -> None:
    """A child process would inherit a connection without its file locks, so close them before a fork."""
    for store in sorted(_open_stores, key=id):
        locks.enter_context(store.lock)
        store.close()


hold_during_fork(_disconnect_all)
