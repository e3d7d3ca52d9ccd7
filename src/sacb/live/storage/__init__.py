"""All SQL. A `Store` opens a read or a write, and gives a `Records` with one method for each query."""

from sacb.live.storage.records import ESTIMATE, PROBABILITY, SD, Records, StoreState, Total
from sacb.live.storage.store import Store, create_store, is_store

__all__ = [
    "ESTIMATE",
    "PROBABILITY",
    "SD",
    "Records",
    "Store",
    "StoreState",
    "Total",
    "create_store",
    "is_store",
]
