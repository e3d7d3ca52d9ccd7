"""From a path to a table of text, through DuckDB."""

import gzip
import io
import os
import re
import tempfile
import zlib
from pathlib import Path

import duckdb
import numpy as np

from sacb.errors import InputError
from sacb.tables.column import Column
from sacb.tables.layout import find_layout
from sacb.tables.table import Table

MAX_BYTES = 500_000_000
MAX_CELLS = 50_000_000
MAX_COLUMNS = 10_000
_OFFLINE = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
_NUMBER_TYPE = re.compile(r"u?(tiny|small|big|huge)?int(eger)?|float|double|decimal")


def read_table(path: str | os.PathLike[str], *, decimal: str | None = None) -> Table:
    """Read a CSV, TSV or Parquet file, gzipped or not. The content decides which, not the name.

    `decimal`, "." or ",", is the decimal mark. It is needed only where the file leaves it in doubt.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}")
    source = os.fspath(path)
    content = _read_bytes(source)
    # DuckDB gets a copy under a plain name, since it takes a path for a pattern or a URL.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={**_OFFLINE}) as database:
        read = _read_parquet if content.startswith(b"PAR1") and b"\0" in content else _read_delimited
        try:
            return read(source, content, database, Path(folder, "table"), decimal)
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].replace(str(Path(folder, "table")), source)
            raise InputError(f"{source} is damaged or cut short ({cause}): export it again") from error
        except OSError as error:
            raise InputError(
                f"cannot copy {source} to {folder}: {error.strerror}. Set TMPDIR to a folder with room"
            ) from error


def _read_bytes(source: str) -> bytes:
    try:
        with Path(source).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if content.startswith(b"\x1f\x8b") and len(content) <= MAX_BYTES:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{source} is a damaged or truncated gzip file: copy or compress it again"
        ) from error
    except OSError as error:
        cause = "it is a folder" if Path(source).is_dir() else error.strerror
        raise InputError(f"cannot read {source}: {cause}. Give the path of a CSV or Parquet file") from error
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{source} holds more than the limit of {MAX_BYTES:,} bytes: use a sample of its rows"
        )
    return content


def _check_size(source: str, rows: int, columns: int) -> None:
    if rows == 0:
        raise InputError(f"{source} has a header but no rows: add data below the header")
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{source} has {rows:,} rows of {columns:,} columns, and the limits are {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells: use a part of it"
        )


def _decode(source: str, content: bytes) -> list[str]:
    not_text = f"{source} is not UTF-8 text or Parquet: save it as CSV UTF-8"
    if b"\0" in content:
        raise InputError(not_text)
    try:
        lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").readlines()
    except UnicodeDecodeError as error:
        raise InputError(not_text) from error
    if not lines:
        raise InputError(f"{source} is empty: it needs a header row and rows of data")
    return lines


def _read_delimited(
    source: str, content: bytes, database: duckdb.DuckDBPyConnection, copy: Path, decimal: str | None
) -> Table:
    layout = find_layout(source, _decode(source, content))
    _check_size(source, len(layout.rows), len(layout.names))
    copy.write_bytes(layout.body.encode())
    fields = {f"c{i}": "VARCHAR" for i in range(len(layout.names))}
    cells = database.execute(
        """SELECT coalesce(COLUMNS(*), '') FROM read_csv(
            ?, delim = ',', columns = ?, quote = '"', escape = '"', header = false, auto_detect = false,
            hive_partitioning = false, parallel = false)""",
        [str(copy), fields],
    ).fetchnumpy()
    columns = [
        Column.from_cells(name, np.asarray(texts))
        for name, texts in zip(layout.names, cells.values(), strict=True)
    ]
    return Table(source, columns, layout.rows, decimal=decimal, point_may_group=layout.separator == ";")


def _read_parquet(
    source: str, content: bytes, database: duckdb.DuckDBPyConnection, copy: Path, decimal: str | None
) -> Table:
    copy.write_bytes(content)
    stored = database.read_parquet(str(copy), hive_partitioning=False)
    _check_size(source, len(stored), len(stored.columns))
    cells = stored.project("coalesce(COLUMNS(*)::VARCHAR, '')").fetchnumpy()
    columns = [
        Column.from_cells(name, np.asarray(texts), typed=bool(_NUMBER_TYPE.fullmatch(kind.id)))
        for name, kind, texts in zip(stored.columns, stored.types, cells.values(), strict=True)
    ]
    return Table(source, columns, range(1, len(columns[0].codes) + 1), decimal=decimal)
