"""Columns from the formats that are read row by row: JSON Lines and workbooks."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from sacb.tables.column import Column, batch_of
from sacb.tables.limits import check_shape

Row = tuple[int, dict[Any, object]]  # The row's number in the file, and its cells by key.
_BATCH_ROWS = 500


def columns_of_rows(
    source: str, rows: Iterator[Row], header: Sequence[str] = ()
) -> tuple[list[Column], Sequence[int]]:
    """Cells are keyed by position if there is a `header`, else by name. An absent key is an empty cell."""
    batches: dict[Any, list[pa.DictionaryArray]] = {position: [] for position in range(len(header))}
    numbers = array("i")
    while batch := list(islice(rows, _BATCH_ROWS)):
        keys = dict.fromkeys(chain(batches, *(cells for _, cells in batch)))
        check_shape(source, len(numbers) + len(batch), len(keys))
        for key in keys:
            if key not in batches:
                batches[key] = [batch_of([None] * len(numbers))]
            batches[key].append(batch_of(cells.get(key) for _, cells in batch))
        numbers.extend(number for number, _ in batch)
    named = zip(header or batches, batches.values(), strict=True)
    return [Column(name, parts, escaped=bool(header)) for name, parts in named], numbers
