"""All SQL. A `Store` opens a read or a write, and gives a `Records` with one method for each query."""

from sacb.live.storage.address import is_address
from sacb.live.storage.opening import back_up, copy, create_store, is_store, open_store, restore
from sacb.live.storage.records import Records
from sacb.live.storage.store import Store

__all__ = [
    "Records",
    "Store",
    "back_up",
    "copy",
    "create_store",
    "is_address",
    "is_store",
    "open_store",
    "restore",
]
