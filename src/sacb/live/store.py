"""The SQLite file: making it, recognising it, and transactions that threads and processes can share."""

import os
import secrets
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sacb.files import StrPath
from sacb.live import ledger
from sacb.live.errors import StoreError

APPLICATION_ID = int.from_bytes(b"sacb")
VERSION = 1
_PATIENCE_SECONDS = 300
# A larger file is checked by `check`, and as it is read, so that opening takes a bounded time.
_CHECKED_BYTES = 4 * 2**20
_COMPLAINTS = {
    sqlite3.SQLITE_NOTADB: "is damaged, or is not a bandit's store",
    sqlite3.SQLITE_CORRUPT: "is damaged: restore a backup",
    sqlite3.SQLITE_FULL: "cannot grow because the disk is full: free some space and try again",
    sqlite3.SQLITE_IOERR: "cannot be read or written: the disk may be full or failing",
    sqlite3.SQLITE_BUSY: f"has been locked by another program for {_PATIENCE_SECONDS} seconds",
    sqlite3.SQLITE_READONLY: "and its folder must be writable, even to read it: use a copy elsewhere",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: its folder must exist and be writable",
}
_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Store:
    """One connection, which threads take turns with."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).absolute()
        self.lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        if not self.path.is_file():
            raise StoreError(f"there is no store {path}: make one with Bandit.create or sacb init")
        with self.reading() as db:
            if _pragma(db, "application_id") != APPLICATION_ID:
                raise StoreError(f"{path} is not a bandit's store")
            if (version := _pragma(db, "user_version")) > VERSION:
                raise StoreError(
                    f"{path} has format version {version}, from a newer sacb: upgrade to read it"
                )
            if _pragma(db, "page_count") * _pragma(db, "page_size") <= _CHECKED_BYTES:
                self.check()
        _open_stores.add(self)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self.lock, _explained(self.path):
            self._connection = self._connection or _connect(self.path, "rw")
            yield self._connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on the disk once the block ends."""
        with self.reading() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def head(self) -> ledger.Head:
        with self.reading() as db:
            return ledger.head(db)

    def check(self) -> None:
        with self.reading() as db:
            if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise StoreError(f"{self.path} {_COMPLAINTS[sqlite3.SQLITE_CORRUPT]}")

    def back_up(self, path: StrPath) -> None:
        with self.reading() as db:
            _make_file(path, db.backup)

    def close(self) -> None:
        """A later call connects again."""
        with self.lock:
            if self._connection:
                self._connection.close()
            self._connection = None


def create(path: StrPath, fill: Callable[[sqlite3.Connection], None]) -> None:
    def build(db: sqlite3.Connection) -> None:
        db.executescript(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}")
        fill(db)
        db.execute("PRAGMA journal_mode = WAL")

    _make_file(path, build)


def is_store(path: StrPath) -> bool:
    """Whether a file is an SQLite database, whole or not."""
    # Closing a file that was opened in any other way would drop this process's locks on it.
    try:
        with closing(_connect(Path(path).absolute(), "rw")) as db:
            return _pragma(db, "page_count") > 0
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_READONLY)


def _make_file(path: StrPath, build: Callable[[sqlite3.Connection], None]) -> None:
    """The file appears whole or not at all, and never in another's place."""
    target = Path(path).absolute()
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    if not target.exists() and Path(f"{target}-wal").exists():
        raise StoreError(
            f"{path}-wal is left from an earlier store and would corrupt a new one: move it away"
        )
    try:
        with _explained(target), closing(_connect(draft, "rwc")) as db:
            build(db)
        target.hardlink_to(draft)
        if os.name == "posix":
            folder = os.open(target.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
    except FileExistsError:
        raise StoreError(f"{path} exists already: open it, or choose another name") from None
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if draft.exists():
            draft.unlink()


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    db = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        timeout=_PATIENCE_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )
    db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16000000")
    return db


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        complaint = _COMPLAINTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, f"is damaged: {error}")
        raise StoreError(f"{path} {complaint}") from error


def around_forks(before: Callable[[], list[Any]]) -> None:
    """Hold the locks that `before` takes until a fork is over. Those registered last are taken first."""
    held = threading.local()

    def release() -> None:
        for lock in held.locks:
            lock.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lambda: setattr(held, "locks", before()), after_in_parent=release, after_in_child=release
        )


def _disconnect_all() -> list[Any]:
    """A child that inherited a connection would believe in file locks that it does not hold."""
    stores = sorted(_open_stores, key=id)
    for store in stores:
        store.lock.acquire()
        store.close()
    return [store.lock for store in stores]


around_forks(_disconnect_all)
