"""Clears the unused space in the pages of an SQLite file, while others go on writing.

`secure_delete` zeroes a row where it is deleted. But when SQLite rebalances a page, it may leave an older
copy of the row in the gap between that page's cell pointers and its cells. SQLite never reads this gap, and
only VACUUM, which stops all writers, would clear it. So zeros are written there directly, by the layout that
SQLite documents as its "Database File Format".

That is safe only while SQLite itself does not write to the file. It does so only in a checkpoint, and none
can run while a read transaction is open that began with an empty log.
"""

import os
import sqlite3
import struct
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from sacb.live.errors import OutageError
from sacb.live.forking import ProcessLocal
from sacb.live.storage.sqlite_file import SQLiteFile, empty_log, patiently, pragma

# A b-tree page's first byte is its kind, which gives the size of its header.
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
# Other pages start with a page's number. Up to twice this, its first byte is none of those kinds.
_MAX_PAGES = 2**24
# The page that starts here is never used, and Windows does not let it be read.
_LOCK_OFFSET = 2**30
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_descriptors = ProcessLocal(list[int](), lambda _: [])
_wiping = ProcessLocal(threading.Lock(), lambda _: threading.Lock())


@contextmanager
def opened(path: Path) -> Iterator[FileIO]:
    """The file's own bytes, for one thread at a time."""
    try:
        with _wiping.get(), _open(path) as raw:
            yield raw
    except OSError as error:
        raise OutageError(f"{path} cannot be written: {error.strerror}") from error


def _open(path: Path) -> FileIO:
    """Except on Windows, the descriptor stays open until the file has been deleted.

    To close it would drop all of this process's locks on the file, also those of connections that are not
    ours. Another process would then take itself for the last, and delete the log while it is in use.
    """
    if sys.platform == "win32":
        return FileIO(path, "r+")
    kept, wanted = _descriptors.get(), path.stat()
    for deleted in [one for one in kept if not os.fstat(one).st_nlink]:
        kept.remove(deleted)
        os.close(deleted)
    if (own := next((one for one in kept if os.path.samestat(os.fstat(one), wanted)), None)) is None:
        kept.append(own := os.open(path, os.O_RDWR))
    return FileIO(own, "r+", closefd=False)


def can_wipe(db: sqlite3.Connection) -> bool:
    """With `auto_vacuum`, a file has further pages that could be taken for a b-tree's."""
    return pragma(db, "page_count") < _MAX_PAGES and not pragma(db, "auto_vacuum")


def wipe(file: SQLiteFile, db: sqlite3.Connection, raw: FileIO) -> bool:
    """Return False if a long read or a full disk kept the log from being emptied."""
    size = pragma(db, "page_size")
    with db:
        with file.turn() as log:
            if not _hold_still(db, log):
                return False
        _wipe_pages(raw, size, range(1, pragma(db, "page_count") + 1))
        # Pages that were changed meanwhile may have taken their gaps into the log.
        with file.turn() as log:
            changed = _pages_in_log(log, size)
            db.rollback()
            if not _hold_still(db, log):
                return False
            _wipe_pages(raw, size, changed)
            db.rollback()
            # No connection may write a page back from its cache. Any commit makes the others drop theirs.
            db.execute("PRAGMA shrink_memory")
            patiently(db, f"PRAGMA user_version = {pragma(db, 'user_version')}")
    return True


def _hold_still(db: sqlite3.Connection, log: int) -> bool:
    """Begin a read with an empty log, and return whether that worked. Another program may write first."""
    if not empty_log(db):
        return False
    db.execute("BEGIN")
    pragma(db, "user_version")
    return os.fstat(log).st_size == 0


def _pages_in_log(log: int, size: int) -> set[int]:
    numbers = set()
    for offset in range(_LOG_HEADER_BYTES, os.fstat(log).st_size, _FRAME_HEADER_BYTES + size):
        os.lseek(log, offset, os.SEEK_SET)
        numbers.add(int.from_bytes(os.read(log, 4)))
    return numbers - {0}


def _wipe_pages(raw: FileIO, size: int, numbers: Iterable[int]) -> None:
    for number in numbers:
        offset = raw.seek((number - 1) * size)
        page = raw.read(size) if offset != _LOCK_OFFSET else b""
        if len(page) == size and page[0] in _HEADER_BYTES:
            cells, end = struct.unpack_from(">HH", page, 3)
            start = _HEADER_BYTES[page[0]] + 2 * cells
            if start < end <= size and page[start:end] != bytes(end - start):
                raw.seek(offset + start)
                raw.write(bytes(end - start))
    os.fsync(raw.fileno())
