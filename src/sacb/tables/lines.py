"""The lines of a text file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sacb.errors import InputError
from sacb.tables import limits


def read_lines(source: str, copy: Path) -> Iterator[str]:
    not_text = f"{source} is not UTF-8 text, Parquet or xlsx: save it as CSV UTF-8 or as an Excel workbook"
    try:
        with copy.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, limits.MAX_LINE + 1), ""), 1):
                if "\0" in line:
                    raise InputError(not_text)
                if len(line) > limits.MAX_LINE:
                    raise InputError(
                        f"{source}, row {number} is longer than the limit of {limits.MAX_LINE:,} characters: "
                        f"write each row on a line of its own, with at most {limits.MAX_COLUMNS:,} columns"
                    )
                yield line
    except UnicodeDecodeError as error:
        raise InputError(not_text) from error


def count_lines(copy: Path) -> int:
    """How many lines end in the file, found far faster than by reading them."""
    with copy.open(encoding="latin-1") as file:
        return sum(block.count("\n") for block in iter(partial(file.read, 1 << 20), ""))
