"""The table in delimited text: its separator, header and rows.

Arrow splits the cells. It accepts broken quotes and gives no line numbers, so those are handled here.
"""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sacb.arrays import Ints, Mask
from sacb.errors import InputError
from sacb.spelling import MISSING
from sacb.tables import limits
from sacb.tables.column import Column
from sacb.tables.header import SAMPLE_ROWS, Record, checked_header, find_header
from sacb.tables.numerals import is_number

SEPARATORS = "\t;|,"  # A tie goes to the earlier, because commas also occur inside numbers and names.
_CELLS = pa.dictionary(pa.int32(), pa.string())
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # U+3000 is the last in Unicode.
_BLOCK_CHARACTERS, _BLOCK_CHARACTERS_PER_COLUMN = 500_000, 5_000


def read_delimited(source: str, file: TextIO, length: int) -> tuple[list[Column], Sequence[int], str]:
    """The columns, the line on which each row starts, and the separator. `length` counts the lines."""
    head = _head(file)
    if not head:
        raise InputError(f"{source} is empty: it needs a header row and rows of data")
    if declared := re.fullmatch(r'"?sep=([^\w"\n])"?[,;\s]*', head[0], re.I):
        separator, head[0] = declared[1], "\n"
    else:
        separator = _find_separator(head)
    top, names = header = checked_header(source, _sample(head, separator))
    limits.check_shape(source, length - top, len(names))

    batches: list[list[pa.DictionaryArray]] = [[] for _ in names]
    rows = array("i")
    for records, lines in _data_records(source, file, separator, header):
        for parts, cells in zip(batches, _split(source, records, lines, separator, header), strict=True):
            narrow = pa.from_numpy_dtype(np.min_scalar_type(len(cells.dictionary)))  # Saves memory.
            indices = cells.indices.cast(narrow, safe=False)
            parts.append(pa.DictionaryArray.from_arrays(indices, cells.dictionary))
        rows.frombytes(lines.astype(np.intc).tobytes())
    numbers = range(top + 1, rows[-1] + 1) if rows and rows[-1] == top + len(rows) else rows  # Saves memory.
    return (
        [Column(name, parts, escaped=True) for name, parts in zip(names, batches, strict=True)],
        numbers,
        separator,
    )


def _data_records(
    source: str, file: TextIO, separator: str, header: Record
) -> Iterator[tuple[pa.Array, Ints]]:
    """Batches of the records below the header, with the line on which each starts."""
    line, names = header
    file.seek(0)
    for _ in range(line - 1):
        file.readline()
    header_text = separator.join(names).replace('"', "").replace(" ", "") + "\n"
    longest_name = max(names, key=len).partition('"')[0]
    size = _BLOCK_CHARACTERS + _BLOCK_CHARACTERS_PER_COLUMN * len(names)
    rest = ""
    while len(rest) <= limits.MAX_LINE and (block := file.read(size) + file.readline()):
        ending = "" if block.endswith("\n") else "\n"
        records, heights, rest = _records(rest + block + ending, separator)
        lines = line + np.cumsum(heights) - heights
        line += int(heights.sum())
        keep = (lines > header[0]) & ~_blank(records, separator, len(names))
        # The header recurs where files were joined end to end.
        if len(names) > 1 and longest_name in block:
            bare = pc.replace_substring(pc.replace_substring(records, '"', ""), " ", "")
            keep &= np.asarray(pc.not_equal(pc.utf8_ltrim(bare, "\ufeff"), header_text))
        if keep.any():
            yield (records, lines) if keep.all() else (records.filter(keep), lines[keep])
    if rest:
        raise InputError(
            f"{source}, row {line} has a quote that does not end with its cell: "
            "close the quote, or export the file again if it was cut short"
        )


def _blank(records: pa.Array, separator: str, width: int) -> Mask:
    """Which records hold no value. In a file of one column, "" is how pandas writes a missing one."""
    if width == 1:
        return np.asarray(pc.binary_length(pc.utf8_ltrim_whitespace(records))) == 0
    # Trimming is far faster than matching, and rules out nearly every record.
    blank = np.asarray(pc.binary_length(pc.utf8_ltrim(records, f'{_SPACES}"{separator}'))) == 0
    if blank.any():
        empty_cell = f'("[{_SPACES}]*")?[{_SPACES}]*'
        empty_row = f"^{empty_cell}({re.escape(separator)}{empty_cell})*$"
        blank &= np.asarray(pc.match_substring_regex(records, empty_row))
    return blank


def _records(block: str, separator: str) -> tuple[pa.Array, Ints, str]:
    """A block's records, the lines that each takes, and its rest from the first open or misplaced quote."""
    escaped = re.escape(separator)
    cell = rf'"(?:[^"]++|"")*+"|(?!")[^{escaped}\n]*+'
    has_quotes = '"' in block
    if separator == " " or (has_quotes and ' "' in block):  # Arrow does not skip the spaces before a cell.
        block = re.sub(rf' *+((?:{cell}|"[\s\S]*){escaped}?)', r"\1", block)
    if not has_quotes:
        data = pa.py_buffer(block.encode())
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        offsets = pa.py_buffer(np.append(0, ends).astype(np.int32))
        return pa.StringArray.from_buffers(len(ends), offsets, data), np.ones_like(ends), ""
    matches = re.findall(rf"((?:{cell})(?:{escaped}(?:{cell}))*+\n)|([\s\S]+)", block)
    records = pa.array([record for record, rest in matches if not rest], pa.string())
    return records, np.asarray(pc.count_substring(records, "\n")), matches[-1][1]


def _split(
    source: str, records: pa.Array, lines: Ints, separator: str, header: Record
) -> list[pa.DictionaryArray]:
    """The cells of records, by column."""
    top, names = header
    ragged = []

    def set_aside(row: pa.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    delimiter = separator if separator.isascii() else "\x1f"  # Arrow splits only at a single byte.
    joined = records.buffers()[-1][: pc.binary_length(records).sum().as_py()]  # They lie end to end.
    # The empty first line keeps Arrow from taking a cell's first character for a byte-order mark.
    text = b"\n" + joined
    if delimiter != separator:
        text = text.replace(separator.encode(), delimiter.encode())
    types = {str(position): _CELLS for position in range(len(names))}
    table = pa.csv.read_csv(
        pa.BufferReader(text),
        pa.csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(text) + 1),
        pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=set_aside),
        pa.csv.ConvertOptions(column_types=types, check_utf8=False),
    )
    if ragged:
        raise InputError(
            f"{source}, row {lines[ragged[0].number - 1]} has {ragged[0].actual_columns} cells but the "
            f"header in row {top} has {len(names)}: complete or remove the row, "
            f"and put quotes around cells that contain {separator!r}"
        )
    columns = [column.combine_chunks() for column in table.columns]
    if delimiter != separator:
        restored = (pc.replace_substring(cells.cast(pa.string()), delimiter, separator) for cells in columns)
        columns = [cells.dictionary_encode() for cells in restored]
    for cells in columns:
        too_long = np.asarray(pc.utf8_length(cells.dictionary)) > limits.MAX_CSV_CELL
        if too_long.any():
            raise InputError(
                f"{source}, row {lines[too_long[cells.indices]][0]} has a cell longer than the limit of "
                f"{limits.MAX_CSV_CELL:,} characters: shorten it, or close its quote"
            )
    return columns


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
