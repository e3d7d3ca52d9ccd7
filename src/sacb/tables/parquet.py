"""The columns of a Parquet file, through DuckDB."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain
from pathlib import Path

import duckdb
import numpy as np

from sacb.errors import InputError
from sacb.tables.cells import Row, cell_of, collect
from sacb.tables.column import Column, NumberColumn
from sacb.tables.limits import check_bytes, check_shape

_NUMBER_TYPE = re.compile(r"u?(tiny|small|big)?int(eger)?|float|double")


def read_parquet(source: str, copy: Path) -> tuple[list[Column], Sequence[int]]:
    """`copy` has a plain name, since DuckDB takes a path for a pattern or a URL."""
    try:
        with duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "threads": 1,  # Each thread reserves address space, which a memory cap counts.
                "temp_directory": str(copy.parent),
            }
        ) as database:
            return _read(source, database, str(copy))
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].replace(str(copy), source)
        raise InputError(f"{source} is damaged or cut short ({cause}): export it again") from error


def _read(source: str, database: duckdb.DuckDBPyConnection, path: str) -> tuple[list[Column], Sequence[int]]:
    stored = database.read_parquet(path, hive_partitioning=False)
    names, kinds, length = stored.columns, [kind.id for kind in stored.types], len(stored)
    check_shape(source, length, len(names))
    sizes = database.execute("SELECT sum(total_uncompressed_size) FROM parquet_metadata(?)", [path])
    check_bytes(source, sizes.fetchall()[0][0] or 0)

    columns: dict[int, Column] = {}
    numeric = [j for j, kind in enumerate(kinds) if _NUMBER_TYPE.fullmatch(kind)]
    if others := sorted(set(range(len(names))) - set(numeric)):
        texts = stored.project(", ".join(f"coalesce(#{j + 1}::VARCHAR, '') AS c{j}" for j in others))
        # A long text that repeats is stored once, so the metadata does not tell its size.
        check_bytes(source, sum(filter(None, texts.aggregate("sum(strlen(COLUMNS(*)))").fetchall()[0])))
        decimals = {i for i, j in enumerate(others) if kinds[j] == "decimal"}
        built, _ = collect([names[j] for j in others], _rows(database, texts.sql_query(), decimals))
        columns.update(zip(others, built, strict=True))
    if numeric:
        arrays = stored.project(", ".join(f"#{j + 1} AS c{j}" for j in numeric)).fetchnumpy()
        for j in numeric:
            values = np.ma.asarray(arrays.pop(f"c{j}"))
            columns[j] = NumberColumn(names[j], values.compressed(), np.ma.getmaskarray(values))
    return [columns[j] for j in range(len(names))], range(1, length + 1)


def _rows(database: duckdb.DuckDBPyConnection, query: str, decimals: set[int]) -> Iterator[Row]:
    """A relation's own iterator would hold the whole result in memory."""
    result = database.execute(query)
    for number, row in enumerate(chain.from_iterable(iter(lambda: result.fetchmany(500), [])), 1):
        if decimals:
            row = tuple(cell_of(Decimal(c)) if c and i in decimals else c for i, c in enumerate(row))
        yield number, row
