"""From a path to a table, whatever the format."""

import gzip
import os
import re
import sys
import tempfile
import zlib
from contextlib import nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

from sacb.errors import InputError
from sacb.tables.delimited import read_delimited
from sacb.tables.json_lines import read_json_lines
from sacb.tables.limits import check_bytes
from sacb.tables.table import Table

# Comments above the first object, and keys without double quotes, still get a message about JSON.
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
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}")
    name = os.fspath(path)
    source = "standard input" if name == "-" else name
    sheet = None
    if (named := _SHEET.fullmatch(name)) and not os.path.lexists(name):
        name, sheet = named.groups()
    # Formats are read by seeking or in two passes, which a pipe or a gzip stream does not allow.
    with tempfile.TemporaryDirectory() as folder:
        try:
            table = _read(source, _unpack(source, name, Path(folder)), sheet, decimal)
        except MemoryError as error:
            raise InputError(f"{source} does not fit in memory: use a part of it") from error
        except OSError as error:
            raise InputError(
                f"cannot copy {source} to {folder}: {error.strerror}. Set TMPDIR to a folder with room"
            ) from error
    if not (len(table) or allow_empty):
        raise InputError(f"{source} has no rows: add data below the header")
    return table


def _read(source: str, copy: Path, sheet: str | None, decimal: str | None) -> Table:
    start = _start(copy)
    if start.startswith(b"PAR1") and b"\0" in start:
        from sacb.tables.parquet import read_parquet

        return Table(source, *read_parquet(source, copy), decimal=decimal)
    if start.startswith(b"PK\x03\x04"):
        from sacb.tables.workbook import read_workbook

        return Table(source, *read_workbook(source, copy, sheet), decimal=decimal)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{source} is an old .xls workbook, or has a password: save it as a plain .xlsx or as CSV UTF-8"
        )
    if _JSON.match(start):
        return Table(source, *read_json_lines(source, copy), decimal=decimal)
    columns, rows, separator = read_delimited(source, copy)
    return Table(source, columns, rows, decimal=decimal, point_may_group=separator == ";")


def _unpack(source: str, name: str, folder: Path) -> Path:
    """A plain copy of the input in `folder`."""
    try:
        opened = nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb")  # noqa: SIM115
    except OSError as error:
        cause = "it is a folder" if Path(name).is_dir() else error.strerror
        raise InputError(f"cannot read {source}: {cause}. Give the path of a file with a table") from error
    with opened as file:
        copy = _copy(source, file, folder / "input")
    if not _start(copy).startswith(b"\x1f\x8b"):
        return copy
    try:
        with gzip.open(copy) as packed:
            return _copy(source, packed, folder / "unpacked")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{source} is a damaged or truncated gzip file: copy or compress it again"
        ) from error


def _copy(source: str, file: BinaryIO | BufferedIOBase, copy: Path) -> Path:
    with copy.open("wb") as target:
        while block := file.read(1 << 20):
            check_bytes(source, target.tell() + len(block))
            target.write(block)
    return copy


def _start(copy: Path) -> bytes:
    with copy.open("rb") as file:
        return file.read(1 << 16)
