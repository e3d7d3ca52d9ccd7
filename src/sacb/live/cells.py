"""Checks the values of features and attributes, and converts them to the cells that are stored."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.live.errors import RowError
from sacb.live.names import CATEGORY, NUMBER, TAGS, TEXT, TIME, TIME_EXAMPLE, as_datetime, label
from sacb.live.storage.schema import Cells
from sacb.spelling import is_missing, tags_of

_REAL_TYPES = (float, int, Real, Decimal, np.bool_)
MAX_TAGS = 1_000


def rows(columns: Sequence[Any], kinds: Mapping[str, str]) -> list[Cells]:
    """Columns of features or attributes as rows of the cells that are stored."""
    named = zip(columns, kinds.items(), strict=False)
    return list(zip(*(_column(as_list(column), name, kind) for column, (name, kind) in named), strict=True))


def _column(cells: list[Any], name: str, kind: str) -> list[Any]:
    if kind == NUMBER:
        return [
            cell if type(cell) is float and abs(cell) <= MAX_MAGNITUDE else number(cell, name, row)
            for row, cell in enumerate(cells)
        ]
    check = CHECKS[kind]
    if kind != CATEGORY:
        return [check(cell, name, row) for row, cell in enumerate(cells)]
    texts = {cell: check(cell, name, 0) for cell in {cell for cell in cells if type(cell) is str}}
    return [texts[cell] if type(cell) is str else check(cell, name, row) for row, cell in enumerate(cells)]


def is_many(value: Any) -> bool:
    return not isinstance(value, (str, float, int, bytes)) and np.iterable(value)


def is_real(value: Any) -> bool:
    return isinstance(value, _REAL_TYPES) and not isinstance(value, np.timedelta64)


def as_list(values: Any) -> list[Any]:
    if getattr(getattr(values, "dtype", None), "kind", "") in ("M", "m"):
        return list(values)  # `tolist` would turn times into integers, which would be accepted.
    return values.tolist() if hasattr(values, "tolist") else list(values)


def number(cell: Any, name: str, row: int) -> float | None:
    if type(cell) is float and abs(cell) <= MAX_MAGNITUDE:
        return cell
    if is_missing(cell):
        return None
    try:
        value = float(cell) if is_real(cell) or isinstance(cell, str) else math.nan
    except (ValueError, OverflowError):
        value = math.nan
    if not abs(value) <= MAX_MAGNITUDE:
        raise RowError(f"{name!r} must be a finite number or missing, not {cell!r}", row)
    return value


def _category(cell: Any, name: str, row: int) -> str | None:
    if is_many(cell):
        raise RowError(f"{name!r} must be one category or missing, not {cell!r}", row)
    if is_missing(cell):
        return None
    text = label(cell)
    # Python, JSON and spreadsheets each spell these in their own way.
    return text.lower() if text.lower() in ("true", "false") else text


def _text(cell: Any, name: str, row: int) -> str | None:
    if is_many(cell):
        raise RowError(f"{name!r} must be a text or missing, not {cell!r}", row)
    return None if is_missing(cell) else label(cell)


def _tags(cell: Any, name: str, row: int) -> list[str] | None:
    if type(cell) is not list:
        if is_many(cell):
            cell = sorted(cell, key=str) if isinstance(cell, Set) else cell
        elif is_missing(cell):
            return None
        else:
            cell = tags_of(label(cell))
    if isinstance(cell, dict) or len(tags := list(cell)) > MAX_TAGS or any(map(is_many, tags)):
        raise RowError(f"{name!r} must be a list of at most {MAX_TAGS:,} tags, or missing", row)
    return [text for tag in tags if tag is not None and (text := label(tag))]


def _time(cell: Any, name: str, row: int) -> str | None:
    """It keeps its zone, since the hour that matters is the customer's."""
    if is_missing(cell) or str(cell) == "NaT":
        return None
    try:
        return (datetime.fromtimestamp(float(cell), UTC) if is_real(cell) else as_datetime(cell)).isoformat()
    except (AttributeError, ValueError, OverflowError, OSError):
        rule = f"seconds since 1970, or a time such as {TIME_EXAMPLE}"
        raise RowError(f"{name!r} must be {rule}, not {cell!r}", row) from None


CHECKS: dict[str, Callable[[Any, str, int], Any]] = {
    NUMBER: number,
    CATEGORY: _category,
    TAGS: _tags,
    TEXT: _text,
    TIME: _time,
}
