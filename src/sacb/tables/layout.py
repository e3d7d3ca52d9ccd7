"""Where the table lies in delimited text: its separator, header and rows.

DuckDB's own detection is not used for this. Given a ragged file it skips leading rows, or reads
every line as one cell, without a word; and it does not say which line a cell came from.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from sacb.errors import InputError
from sacb.tables.numerals import is_number

SEPARATORS = "\t;|,"  # A tie goes to the earlier, because commas also occur inside numbers and names.
SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Record:
    """A row that is not blank. It spans `lines[start:stop]`: a quoted cell may hold line breaks."""

    start: int
    stop: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    rows: list[int]  # The line on which each row of data starts, from 1.
    body: str  # Those rows and nothing else, as standard CSV.


def find_layout(source: str, lines: list[str]) -> Layout:
    """Locate the table, and check that every row below the header fits it."""
    if declared := re.fullmatch(r'"?sep=([^\w"])"?[,;\s]*', lines[0], re.I):
        separator, lines = declared[1], ["\n", *lines[1:]]
    else:
        separator = max(SEPARATORS, key=lambda candidate: _fit(_sample(lines, candidate)))
    sample = _sample(lines, separator)
    if not sample:
        raise InputError(f"{source} has no table: it needs a header row and rows of data")
    header = _find_header(sample)
    if all(is_number(cell) for cell in header.cells) and header.cells[:2] != ["0", "1"]:
        raise InputError(f"{source}, row {header.start + 1} holds numbers: add a header row of column names")

    rows, body = [], io.StringIO()
    writer = csv.writer(body, lineterminator="\n")
    next_line = header.stop
    try:
        for record in _records(lines, separator, header.stop, strict=True):
            if len(record.cells) != len(header.cells):
                raise InputError(
                    f"{source}, row {record.start + 1} has {len(record.cells)} cells but the header in row "
                    f"{header.start + 1} has {len(header.cells)}: complete or remove the row, "
                    f"and put quotes around cells that contain {separator!r}"
                )
            rows.append(record.start + 1)
            writer.writerow(record.cells)
            next_line = record.stop
    except csv.Error as error:
        row = next(i + 1 for i in range(next_line, len(lines)) if lines[i].strip(f" {separator}\n"))
        raise InputError(
            f"{source}, row {row} has a quote that does not end with its cell ({error}): "
            "close the quote, or export the file again if it was cut short"
        ) from error
    return Layout(separator, header.cells, rows, body.getvalue())


def _records(lines: list[str], separator: str, first: int = 0, *, strict: bool = False) -> Iterator[Record]:
    reader = csv.reader(islice(lines, first, None), delimiter=separator, skipinitialspace=True, strict=strict)
    start = first
    for cells in reader:
        stop = first + reader.line_num
        if "".join(cells).strip():
            yield Record(start, stop, cells)
        start = stop


def _sample(lines: list[str], separator: str) -> list[Record]:
    sample: list[Record] = []
    try:
        for record in islice(_records(lines, separator), SAMPLE_ROWS):
            sample.append(record)
    except csv.Error:
        pass  # The wrong separator, or a fault that the full pass will report.
    return sample


def _fit(sample: list[Record]) -> tuple[bool, int]:
    """Rank a separator: whether it yields a rectangle, then how many records share one width."""
    widths = Counter(len(record.cells) for record in sample if len(record.cells) > 1)
    if not widths:
        return False, 0
    header = _find_header(sample)
    below = {len(record.cells) for record in sample if record.start > header.start}
    return len(header.cells) > 1 and below == {len(header.cells)}, max(widths.values())


def _find_header(sample: list[Record]) -> Record:
    """The first record that names the columns in use. Titles and notes above it are narrower."""
    filled = [{i for i, cell in enumerate(record.cells) if cell.strip()} for record in sample]
    lower_half = filled[len(filled) // 2 :]
    counts = Counter(i for positions in lower_half for i in positions)
    # The first column may be a row index without a name.
    used = {i for i, count in counts.items() if i > 0 and 2 * count >= len(lower_half)}
    first = next((i for i, positions in enumerate(filled) if positions >= used), 0)
    # A record with numbers below one without is data under a faulty header, and must not replace it.
    if any(is_number(cell) for cell in sample[first].cells):
        for i in range(first):
            if len(filled[i]) > 1 and not any(is_number(cell) for cell in sample[i].cells):
                return sample[i]
    return sample[first]
