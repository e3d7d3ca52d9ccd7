"""From a path to a table, whatever the format."""

import gzip
import os
import re
import sys
import tempfile
import zlib
from contextlib import ExitStack
from io import BufferedIOBase, TextIOWrapper
from pathlib import Path
from typing import IO, TextIO

import numpy as np

from sacb.errors import InputError, argument
from sacb.tables import limits
from sacb.tables.delimited import read_delimited
from sacb.tables.json_lines import json_rows
from sacb.tables.rows import columns_of_rows
from sacb.tables.table import Table

# It also matches near-JSON, with comments on top or unquoted keys, so that the error is about JSON.
_JSON = re.compile(rb"""(\xef\xbb\xbf)?\s*((#|//|```).*\n\s*)*(\[\s*\]\s*$|(\[\s*)?\{\s*(["'}]|\w+\s*:))""")
_SHEET = re.compile(r"(.+\.xls[xm])#(.+)", re.I)


def read_table(
    path: str | os.PathLike[str], *, decimal: str | None = None, allow_empty: bool = False
) -> Table:
    """Read CSV, TSV, JSON Lines, Parquet or xlsx, gzipped or not. The content decides which, not the name.

    The path "-" is standard input, and "offers.xlsx#March" is one sheet of a workbook.
    `decimal`, "." or ",", is the decimal mark. It is needed only where the file leaves it in doubt.
    A header with no rows is refused unless `allow_empty`.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"{argument('decimal')} must be '.' or ',', not {decimal!r}")
    name = os.fspath(path)
    source = "standard input" if name == "-" else name
    sheet = None
    if (named := _SHEET.fullmatch(name)) and not os.path.lexists(name):
        name, sheet = named.groups()
    try:
        with ExitStack() as files:
            table = _read(source, _unpack(source, name, files), sheet, decimal)
    except MemoryError as error:
        raise InputError(f"{source} does not fit in memory: use a part of it") from error
    except OSError as error:
        raise InputError(
            f"cannot copy {source} to {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with room"
        ) from error
    if not (len(table) or allow_empty):
        raise InputError(f"{source} has no rows: add data below the header")
    return table


def _read(source: str, file: IO[bytes], sheet: str | None, decimal: str | None) -> Table:
    start = _start(file)
    if start.startswith(b"PAR1") and b"\0" in start:
        from sacb.tables.parquet import read_parquet

        return Table(source, *read_parquet(source, file), decimal=decimal)
    if start.startswith(b"PK\x03\x04"):
        from sacb.tables.workbook import read_workbook

        return Table(source, *read_workbook(source, file, sheet), decimal=decimal)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{source} is an old .xls workbook, or has a password: save it as a plain .xlsx or as CSV UTF-8"
        )
    with TextIOWrapper(file, encoding="utf-8-sig") as text:
        length = _count_lines(source, text)
        limits.check_shape(source, length - 1, 1)
        text.seek(0)
        if _JSON.match(start):
            return Table(source, *columns_of_rows(source, json_rows(source, text, length)), decimal=decimal)
        columns, rows, separator = read_delimited(source, text, length)
    return Table(source, columns, rows, decimal=decimal, point_may_group=separator == ";")


def _count_lines(source: str, file: TextIO) -> int:
    """Count the line ends, and refuse a file that is not text or has too long a line."""
    not_text = f"{source} is not UTF-8 text, Parquet or xlsx: save it as CSV UTF-8 or as an Excel workbook"
    count = 0
    try:
        while block := file.read(limits.MAX_LINE):
            if "\0" in block + (ending := file.readline(limits.MAX_LINE + 1)):
                raise InputError(not_text)
            count += int(np.count_nonzero(np.frombuffer(block.encode(), np.uint8) == ord("\n")))
            # Only the line that crosses the end of the block can be too long.
            if len(block.rpartition("\n")[2] + ending) > limits.MAX_LINE:
                raise InputError(
                    f"{source}, row {count + 1} is longer than the limit of {limits.MAX_LINE:,} characters: "
                    f"write each row on a line of its own, with at most {limits.MAX_COLUMNS:,} columns"
                )
            count += ending.count("\n")
    except UnicodeDecodeError as error:
        raise InputError(not_text) from error
    return count


def _unpack(source: str, name: str, files: ExitStack) -> IO[bytes]:
    """The uncompressed input. The readers seek, so a pipe or a gzip stream is copied to a temporary file."""
    try:
        file: IO[bytes] = sys.stdin.buffer if name == "-" else files.enter_context(Path(name).open("rb"))  # noqa: SIM115
    except OSError as error:
        cause = "it is a folder" if Path(name).is_dir() else error.strerror
        raise InputError(f"cannot read {source}: {cause}. Give the path of a file with a table") from error
    if name == "-" or not Path(name).is_file():
        file = _copy(source, file, files)
    if not _start(file).startswith(b"\x1f\x8b"):
        limits.check_bytes(source, os.fstat(file.fileno()).st_size)
        return file
    try:
        return _copy(source, files.enter_context(gzip.GzipFile(fileobj=file, mode="rb")), files)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{source} is a damaged or truncated gzip file: copy or compress it again"
        ) from error


def _copy(source: str, file: IO[bytes] | BufferedIOBase, files: ExitStack) -> IO[bytes]:
    copy = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while block := file.read(1 << 20):
        limits.check_bytes(source, copy.tell() + len(block))
        copy.write(block)
    return copy


def _start(file: IO[bytes]) -> bytes:
    """The first bytes of a file, which is left at its beginning."""
    file.seek(0)
    start = file.read(1 << 16)
    file.seek(0)
    return start
