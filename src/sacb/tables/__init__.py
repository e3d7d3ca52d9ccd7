"""Files and frames to typed arrays: the one reader behind every command."""

from sacb.tables.frames import table_of
from sacb.tables.reading import read_table
from sacb.tables.table import Features, Table

__all__ = ["Features", "Table", "read_table", "table_of"]
