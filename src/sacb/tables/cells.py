"""From the cells of any format to columns."""

import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import count

import numpy as np

from sacb.tables.column import Column, number_text
from sacb.tables.texts import BATCH, Texts, batches
from sacb.tables.writing import unguarded

Cell = str | int | float  # Text as written, or a number that the format stores as one.
Row = tuple[int, Sequence[Cell]]  # The row's number, as its author would count, and its cells.


def cell_of(value: object) -> Cell:
    """A value from a format that has types. Dates become ISO text, and None an empty cell."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    match value:
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case str() | int() | float():
            return value
        case Decimal():
            return int(value) if value.is_finite() and value == int(value) else float(value)
        case datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)


class ColumnBuilder:
    """Takes a column's cells in batches. With `guarded`, `'=1+1` stands for `=1+1`."""

    def __init__(self, name: str, *, guarded: bool = False) -> None:
        self._guarded = guarded
        self._name = self._text(name)
        self._texts = Texts()
        self._codes = array("i")
        self._stored = bytearray()
        self._known: dict[Cell, int] = {}

    def add(self, cells: Sequence[Cell], width: int = 1) -> None:
        """`width` is the number of columns being built, which share the memory for known cells."""
        known = self._known
        new = [cell for cell in dict.fromkeys(cells) if cell not in known]
        known.update(zip(new, count(len(self._texts))))
        self._codes.extend(map(known.__getitem__, cells))
        self._texts.extend(map(self._text, new))
        self._stored.extend([not isinstance(cell, str) for cell in new])
        if len(known) > min(20_000, 1_000_000 // width):  # Ids and measurements seldom repeat.
            known.clear()

    def column(self) -> Column:
        codes = np.asarray(self._codes).astype(np.min_scalar_type(len(self._texts)))
        return Column(self._name, self._texts, codes, np.frombuffer(self._stored, bool))

    def _text(self, cell: Cell) -> str:
        if not isinstance(cell, str):
            return number_text(cell)
        if self._guarded and "'" in cell:
            cell = unguarded(cell.lstrip())
        return unicodedata.normalize("NFC", cell.strip())


def collect(
    names: Sequence[str], rows: Iterable[Row], *, guarded: bool = False
) -> tuple[list[Column], Sequence[int]]:
    """The columns of rows that all have one cell for each name, and the rows' numbers."""
    builders = [ColumnBuilder(name, guarded=guarded) for name in names]
    numbers = array("i")
    for batch in batches(rows, max(50, BATCH // 10 // len(names))):
        numbers.extend([number for number, _ in batch])
        for builder, cells in zip(builders, zip(*[row for _, row in batch], strict=True), strict=True):
            builder.add(cells, len(names))
    return [builders.pop(0).column() for _ in names], numbers  # Each builder is freed in its turn.
