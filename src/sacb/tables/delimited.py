"""The table in delimited text: its separator, header and rows.

DuckDB is not used for this. Given a ragged file it skips leading rows, or reads every line as one
cell, without a word; and it does not say which line a cell came from.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from sacb.errors import InputError
from sacb.spelling import MISSING
from sacb.tables import limits
from sacb.tables.cells import collect
from sacb.tables.column import Column
from sacb.tables.header import SAMPLE_ROWS, Record, checked_header, find_header
from sacb.tables.lines import count_lines, read_lines
from sacb.tables.numerals import is_number

SEPARATORS = "\t;|,"  # A tie goes to the earlier, because commas also occur inside numbers and names.


def read_delimited(source: str, copy: Path) -> tuple[list[Column], Sequence[int], str]:
    """The columns, the line on which each row starts, and the separator."""
    length = count_lines(copy)
    limits.check_shape(source, length - 1, 1)
    lines = read_lines(source, copy)
    head = _head(lines)
    if not head:
        raise InputError(f"{source} is empty: it needs a header row and rows of data")
    if declared := re.fullmatch(r'"?sep=([^\w"])"?[,;\s]*', head[0], re.I):
        separator, head[0] = declared[1], "\n"
    else:
        separator = _find_separator(head)
    row, names = header = checked_header(source, _sample(head, separator))
    limits.check_shape(source, length - row, len(names))
    rows = _rows(source, chain(head, lines), separator, header)
    return *collect(names, rows, guarded=True), separator


def _head(lines: Iterator[str]) -> list[str]:
    """Take enough lines to tell the layout from."""
    head, size, filled = [], 0, 0
    for line in lines:
        head.append(line)
        size += len(line)
        filled += bool(line.strip(f" \n{SEPARATORS}"))
        if size > limits.MAX_LINE or filled > 5 * SAMPLE_ROWS:
            break
    return head


def _rows(source: str, lines: Iterable[str], separator: str, header: Record) -> Iterator[Record]:
    """The records below the header, each checked to fit it."""
    top, names = header
    alone = len(names) == 1
    if alone:  # "" is how pandas writes a row whose only value is missing. A line of blanks is no row.
        lines = (line if line.strip() else "\n" for line in lines)
    reader = csv.reader(islice(lines, top - 1, None), delimiter=separator, skipinitialspace=True, strict=True)
    row = top
    try:
        for cells in reader:
            # The header recurs where files were joined end to end.
            if row > top and (cells if alone else "".join(cells).strip() and cells != names):
                if len(cells) != len(names):
                    raise InputError(
                        f"{source}, row {row} has {len(cells)} cells but the header in row "
                        f"{top} has {len(names)}: complete or remove the row, "
                        f"and put quotes around cells that contain {separator!r}"
                    )
                yield row, cells
            row = top + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{source}, row {row} has a quote that does not end with its cell ({error}): "
            "close the quote, or export the file again if it was cut short"
        ) from error


def _sample(head: list[str], separator: str) -> list[Record]:
    sample: list[Record] = []
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    row = 1
    try:
        for cells in reader:
            if "".join(cells).strip() and len(sample) < SAMPLE_ROWS:
                sample.append((row, cells))
            row = reader.line_num + 1
    except csv.Error:
        pass  # The wrong separator, or a fault that the full pass will report.
    return sample


def _find_separator(head: list[str]) -> str:
    name, *values = [line.strip() for line in head if line.strip()] or [""]
    if not set(name) & set(SEPARATORS) and all(is_number(v) or v.lower() in MISSING for v in values):
        return "\t"  # One column, whose commas are inside its numbers.
    return max(SEPARATORS, key=lambda candidate: _fit(_sample(head, candidate)))


def _fit(sample: list[Record]) -> tuple[bool, int]:
    """Rank a separator: whether it yields a rectangle, then how many records share one width."""
    widths = Counter(len(cells) for _, cells in sample if len(cells) > 1)
    if not widths:
        return False, 0
    header, *below = (len(cells) for _, cells in sample[find_header(sample) :])
    return header > 1 and set(below) == {header}, max(widths.values())
