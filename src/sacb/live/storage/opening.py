"""Finds the store that a path or an address names, and moves whole stores."""

import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sacb.errors import InputError
from sacb.files import StrPath
from sacb.live import deadlines
from sacb.live.errors import DamagedStoreError, MissingStoreError, UnusableStoreError
from sacb.live.names import BUDGET
from sacb.live.setup import Setup
from sacb.live.storage import new_file, sqlite
from sacb.live.storage.address import Address, is_address
from sacb.live.storage.records import Records
from sacb.live.storage.schema import Spending
from sacb.live.storage.store import Store

if TYPE_CHECKING:
    from sacb.live.storage.postgres import PostgresStore


def is_store(where: StrPath) -> bool:
    """Whether this is a database's address or an SQLite file, damaged or not."""
    return is_address(where) or sqlite.is_sqlite(where)


def open_store(where: StrPath, *, read_only: bool = False) -> Store:
    """With `read_only`, it refuses to be written, and a file of an older format is left as it is."""
    if is_address(where):
        return _postgres().open(Address.parse(str(where)), read_only)
    return sqlite.SQLiteStore(where, read_only=read_only)


def _postgres() -> "type[PostgresStore]":
    try:
        from sacb.live.storage.postgres import PostgresStore
    except ImportError as error:
        raise InputError(f"PostgreSQL needs the extra sacb[postgres]: {error}") from None
    return PostgresStore


def create_store(where: StrPath, setup: Setup) -> None:
    _create(where, lambda records: records.add_setup(setup))


def _create(where: StrPath, fill: Callable[[Records], None], *, is_backup: bool = False) -> None:
    def build(records: Records) -> None:
        records.create_tables()
        fill(records)

    if is_address(where):
        _postgres().create(Address.parse(str(where)), build)
    else:
        sqlite.create(where, build, is_backup=is_backup)


def back_up(source: StrPath, path: StrPath) -> None:
    """Copy a store to a new file, which is marked as a backup until it is written to."""
    with closing(open_store(source, read_only=True)) as store, deadlines.extended():
        if isinstance(store, sqlite.SQLiteStore) and not is_address(path):
            store.back_up(path)
            return
        with store.reading_whole() as rows:
            _create(path, lambda records: records.replace_all(rows), is_backup=True)


def copy(source: StrPath, target: StrPath) -> None:
    """Copy a store as it is at one moment to a new one. Either may be a file or a PostgreSQL address."""
    with closing(open_store(source, read_only=True)) as store, deadlines.extended():
        store.check()
        with store.reading_whole() as rows:
            _create(target, lambda records: records.replace_all(rows))


def restore(backup: StrPath, store: StrPath) -> Path | None:
    """Make `store` hold what `backup` does, and return the new file that keeps what it held before, if any.

    A sound store is changed in one transaction, so processes that use it go on. A damaged one is moved away.
    """
    if is_address(backup):
        raise InputError("a backup is a file: copy the database to one first")
    if not is_address(store) and Path(backup).resolve() == Path(store).resolve():
        raise UnusableStoreError(f"{backup} is the store itself: name the backup that it was copied from")
    with closing(open_store(backup, read_only=True)) as source, deadlines.extended():
        source.check()
        kept = _unused_name(Path(backup if is_address(store) else store))
        if (target := _opened_if_sound(store)) is None:
            return _replace_unsound(backup, store, kept)
        with closing(target), source.reading_whole() as rows, target.changing() as records:
            # Under the lock, so that nothing is acknowledged between this copy and the change.
            _create(kept, lambda old: old.replace_all(records), is_backup=True)
            spending = records.all_spending()
            records.replace_all(rows)
            _keep_spent(records, spending)
        return kept


def _keep_spent(records: Records, spending: list[Spending]) -> None:
    """Money and stock that went out since the backup do not come back with it."""
    stocks = {f"stock:{arm}" for arm in records.setup()[1].stock}  # Also of retired arms, which may return.
    restored = {row.name: row for row in records.all_spending()}
    for row in spending:
        is_limited = row.name in stocks or row.name.startswith(f"{BUDGET}:")
        if is_limited and row.spent > (old := restored.get(row.name, Spending(row.name))).spent:
            records.save_spending([old._replace(spent=row.spent)])


def _opened_if_sound(where: StrPath) -> Store | None:
    with suppress(DamagedStoreError, MissingStoreError), closing(open_store(where)) as store:
        store.check()
        return store
    return None


def _replace_unsound(backup: StrPath, store: StrPath, kept: Path) -> Path | None:
    """After a kill at any point, the store is as it was, missing or restored, and a second try finishes."""
    suffixes = () if is_address(store) else ("", "-wal", "-shm")
    moved = [suffix for suffix in suffixes if Path(f"{store}{suffix}").is_file()]
    for suffix in moved:
        Path(f"{store}{suffix}").rename(f"{kept}{suffix}")
    if moved:
        new_file.sync_folder(kept.absolute().parent)
    copy(backup, store)
    return kept if "" in moved else None


def _unused_name(beside: Path) -> Path:
    stem = f"{beside.name}.before-restore-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
    return beside.with_name(f"{stem}-{os.urandom(2).hex()}")
