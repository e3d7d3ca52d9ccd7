"""What is known of the arms: read from a frame into rows that JSON can hold, and back into columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sacb.arrays import Array
from sacb.errors import InputError
from sacb.live import validation
from sacb.live.setup import CATEGORY, NUMBER, label
from sacb.policies.core import inputs
from sacb.spelling import is_missing


def kinds_of(given: Any) -> dict[str, str]:
    """A column with any text, or that its frame calls categorical, is a category."""

    def is_text(cell: Any) -> bool:
        return isinstance(cell, str) and not is_missing(cell)

    return {
        label(name): CATEGORY
        if isinstance(column, inputs.CategoricalColumn) or any(map(is_text, column))
        else NUMBER
        for name, column in _columns(given).items()
    }


def rows(given: Any, kinds: Mapping[str, str], count: int) -> list[list[Any]]:
    """A row for each of `count` arms. With none given, all is missing."""
    if given is None:
        return [[None] * len(kinds) for _ in range(count)]
    if not kinds:
        raise InputError("this bandit was made without attributes, so its arms can have none")
    columns = [
        validation.as_list(column) for column in inputs.pick_columns(_columns(given), kinds, "attributes")
    ]
    if any(len(column) != count for column in columns):
        raise InputError(f"attributes must have a row for each of the {count:,} arms")
    return [list(validation.cells(cells, kinds, row)) for row, cells in enumerate(zip(*columns, strict=True))]


def as_columns(kinds: Mapping[str, str], rows: Sequence[Sequence[Any]]) -> dict[str, Array] | None:
    columns = {
        name: np.array([row[at] for row in rows], dtype=np.float64 if kind == NUMBER else object)
        for at, (name, kind) in enumerate(kinds.items())
    }
    return columns or None


def _columns(given: Any) -> Mapping[Any, Any]:
    """The columns of an array are called a1, a2, ..."""
    if isinstance(given, list | tuple) and given and all(isinstance(row, Mapping) for row in given):
        return {
            name: [row.get(name) for row in given] for name in {name: None for row in given for name in row}
        }
    columns = inputs.named_columns(given)
    if columns is None and validation.is_many(given) and (table := np.array(given, dtype=object)).ndim <= 2:
        columns = {f"a{at}": column for at, column in enumerate(np.atleast_2d(table.T), 1)}
    if not columns or not all(map(validation.is_many, columns.values())):
        raise InputError("attributes must be a frame, an array or a dict of columns, with a row for each arm")
    return columns
