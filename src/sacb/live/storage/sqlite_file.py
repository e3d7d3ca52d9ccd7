"""A process's connections to one SQLite file, and the queue of that file's writers.

SQLite's own lock is polled, so a writer can starve. Before 3.51.3 a checkpoint can also race another
connection's write, and lose commits. Writers therefore queue on a lock of ours, which they hold until their
commit and its checkpoint are over.
"""

import os
import sqlite3
import struct
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sacb.live import deadlines
from sacb.live.errors import OutageError, UnusableStoreError
from sacb.live.forking import ProcessLocal, hold_during_fork

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# Ctrl-C is heard only between SQLite's own waits.
_WAIT_SECONDS = 1.0
# Two bytes of the log's file serve as locks: the writer holds the turn, and the next in line the gate. They
# lie far past the file's end, since Windows refuses to read or write locked bytes.
_GATE, _TURN = 2**40, 2**40 + 1
# The system's own wait has no timeout, so locks are polled. Whoever keeps the gate for longer may be frozen.
_POLL_SECONDS, _GATE_SECONDS = 0.0002, 0.5
# The bytes of the database on which each of SQLite's connections has a shared lock.
_SHARED_FIRST, _SHARED_SIZE = 0x40000002, 510
_files: "weakref.WeakValueDictionary[Path, SQLiteFile]" = weakref.WeakValueDictionary()
_finding = ProcessLocal(threading.Lock(), lambda _: threading.Lock())


@dataclass
class _Pool:
    """`guard` is held to change the other fields, and `writer` for a turn."""

    path: Path
    idle: list[sqlite3.Connection] = field(default_factory=list)
    lent: int = 0
    inode: int = 0
    guard: threading.Condition = field(default_factory=lambda: threading.Condition(threading.Lock()))
    writer: threading.Lock = field(default_factory=threading.Lock)

    def close_idle(self) -> None:
        while self.idle:
            self.idle.pop().close()

    def renewed(self) -> "_Pool":
        """SQLite believes that it holds the parent's locks until every inherited connection is closed."""
        if self.lent:
            raise OutageError(
                f"this process was forked in the middle of a call on {self.path}: start it again"
            )
        with ExitStack() as held:
            if self.idle and sys.platform == "linux" and self.path.exists():
                # The last connection to close deletes the log, and an inherited one may not know all that is
                # in it. A lock like another reader's keeps it from taking itself for the last.
                shared = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, _SHARED_FIRST, _SHARED_SIZE, 0)
                fcntl.fcntl(held.enter_context(self.path.open("rb")), fcntl.F_OFD_SETLKW, shared)
            self.close_idle()
        return _Pool(self.path)


class SQLiteFile:
    """One for each file, since the system's locks belong to a process and not to a connection."""

    def __init__(self, path: Path) -> None:
        self._path, self._name, self._log = path, str(path), f"{path}-wal"
        self._pool = ProcessLocal(_Pool(path), _Pool.renewed)
        weakref.finalize(self, _close_abandoned, self._pool)

    @classmethod
    def at(cls, path: Path) -> "SQLiteFile":
        with _finding.get():
            return _files.get(path) or _files.setdefault(path, cls(path))

    def borrow(self) -> tuple[sqlite3.Connection, int]:
        """A connection and its file's inode, which go back together."""
        pool = self._pool.get()
        with pool.guard:
            # A connection to a file that has been replaced would write where no one reads.
            if (inode := self._current_inode()) != pool.inode:
                pool.close_idle()
                pool.inode = inode
            if pool.idle:
                db = pool.idle.pop()
            else:
                db = connect(self._path, mode := self._mode())
                if "immutable" in mode:  # It would never see a later write, so it is not kept.
                    inode = -1
            pool.lent += 1
        return db, inode

    def give_back(self, db: sqlite3.Connection, inode: int) -> None:
        pool = self._pool.get()
        with pool.guard:
            pool.lent -= 1
            if inode == pool.inode:
                pool.idle.append(db)
            else:
                db.close()
            pool.guard.notify_all()

    @contextmanager
    def turn(self) -> Iterator[int]:
        """Wait for the earlier writers, and give the log's descriptor. A connection must be open."""
        writer, give_up = self._pool.get().writer, deadlines.end_of_lock_wait()
        if not writer.acquire(timeout=max(give_up - time.monotonic(), 0)):
            raise OutageError(f"{self._name} has been locked by another thread for too long")
        with ExitStack() as held:
            held.callback(writer.release)
            try:
                held.callback(os.close, log := os.open(self._log, os.O_RDWR | getattr(os, "O_BINARY", 0)))
            except OSError as error:
                raise OutageError(f"{self._log} cannot be opened: {error.strerror}") from error
            # While it holds the gate, the last writer cannot take the turn again ahead of this one.
            has_gate = _lock(log, _GATE, min(give_up, time.monotonic() + _GATE_SECONDS))
            has_turn = _lock(log, _TURN, give_up)
            if has_gate:
                _set_lock(log, _GATE, False)
            if not has_turn:
                raise OutageError(f"{self._name} has been locked by another process for too long")
            held.callback(_set_lock, log, _TURN, False)
            yield log

    def close(self) -> None:
        pool = self._pool.get()
        # Closing a connection closes the log's file, which would end this process's turn.
        with pool.writer, pool.guard:
            pool.close_idle()

    def _current_inode(self) -> int:
        try:
            return os.stat(self._name).st_ino  # noqa: PTH116  It is on every call, and a `Path` is slower.
        except OSError as error:
            raise OutageError(f"{self._path} cannot be reached: {error.strerror}") from error

    def _mode(self) -> str:
        if is_writable(self._path):
            return "rw"
        # With no log to read, SQLite would otherwise have to create one.
        return "ro" if Path(self._log).exists() else "ro&immutable=1"


def _close_abandoned(pool: ProcessLocal[_Pool]) -> None:
    pool.get().close_idle()


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def _lock(file: int, byte: int, give_up: float) -> bool:
    while True:
        with suppress(BlockingIOError, PermissionError):
            _set_lock(file, byte, True)
            return True
        if time.monotonic() > give_up:
            return False
        time.sleep(_POLL_SECONDS)


def _set_lock(file: int, byte: int, is_held: bool) -> None:
    if sys.platform == "win32":
        os.lseek(file, byte, os.SEEK_SET)
        msvcrt.locking(file, msvcrt.LK_NBLCK if is_held else msvcrt.LK_UNLCK, 1)
    else:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB if is_held else fcntl.LOCK_UN, 1, byte)


def empty_log(db: sqlite3.Connection) -> bool:
    """Move the log into the file, unless a reader or the disk is in the way. The caller has the turn."""
    db.execute("PRAGMA busy_timeout = 50")
    try:
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.OperationalError:
        return False
    finally:
        db.execute(f"PRAGMA busy_timeout = {1000 * _WAIT_SECONDS:.0f}")


def is_unc(path: Path) -> bool:
    """Whether a path names a Windows network share, so that its URI has a host."""
    return not path.as_uri().startswith("file:///")


def connect(path: Path, mode: str) -> sqlite3.Connection:
    if is_unc(path):
        raise UnusableStoreError(
            f"{path.parent} is a network (UNC) path, and a store must be on a local disk"
        )
    db = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}", _WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        for setting in (
            "synchronous = FULL",
            "fullfsync = ON",
            "secure_delete = ON",
            "journal_size_limit = 16000000",
        ):
            patiently(db, f"PRAGMA {setting}")
    except BaseException:
        db.close()
        raise
    return db


def pragma(db: sqlite3.Connection, name: str) -> Any:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


def patiently(db: sqlite3.Connection, statement: str) -> sqlite3.Cursor:
    """Run a statement that another program's lock may hold up."""
    deadline = deadlines.end_of_lock_wait()
    while True:
        try:
            return db.execute(statement)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.001)


def _finish_calls(locks: ExitStack) -> None:
    for file in sorted(_files.values(), key=id):
        pool = file._pool.get()
        locks.enter_context(pool.guard)
        while pool.lent:
            pool.guard.wait()
        pool.close_idle()


hold_during_fork(_finish_calls)
