"""Tells a table's ids and times, which are no features, from its other columns."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.errors import InputError, argument
from sacb.spelling import tags_of
from sacb.tables import times
from sacb.tables.limits import MAX_CATEGORIES
from sacb.tables.numerals import is_number, parse_numbers
from sacb.tables.table import Table
from sacb.tables.texts import Texts

ID, SERIAL, FREE_TEXT, TIME = "an id", "serial numbers", "an id or free text", "a time"
ANY_ID = ID, SERIAL, FREE_TEXT
TAGS, TEXT = "tags", "text"
# These match a name as lower-case words with spaces between them.
_ENTITY = "user|customer|client|visitor|session|patient|subject|account|order|row|record|event|decision|case"
_ID_NAME = re.compile(
    rf"(?!(is|has) )(.* )?(id|uuid|guid)|id .*|({_ENTITY}) ?(id|no|nr|num|number|key)|row|index|idx"
)
# A column of this name is an id if it has many values, and not just "new" and "returning".
_UNIT_NAME = re.compile("(decision )?unit|user|customer|client|visitor|patient|subject|account|household")
_DECISION_TIME_NAME = re.compile(
    r"((event|decision|log|visit|logged|decided|created|sent|assigned) ?)?"
    r"(time ?stamp|date ?time|time|date|ts|at)( (utc|ms))?"
)
_TIME_NAME = re.compile(r"(.* )?(time ?stamp|date ?time|date)|.*ed at")
_ITEM_NAME = re.compile(r"(.* )?(sku|ean|upc|isbn|code|no|number|item|product|article|arm|name)")
_PERSONAL_NAME = re.compile(r"(.* )?((sur|user)?name|address|street|e ?mail|phone)")
_SAMPLED_ROWS = 5_000
_SAMPLED_TEXTS, _MIN_IDS, _MIN_NAMED_UNITS = 200, 50, 10


def role(table: Table, column: str, max_categories: int = MAX_CATEGORIES) -> str | None:
    """ID, SERIAL, FREE_TEXT or TIME, or None for a feature."""
    words = _words(column)
    if _ID_NAME.fullmatch(words):
        return ID
    if is_named_decision_time(column) or _TIME_NAME.fullmatch(words):
        return TIME
    if _UNIT_NAME.fullmatch(words) and len(_distinct(table, column)) >= _MIN_NAMED_UNITS:
        return ID
    try:
        numbers = table.optional_numbers(column)
    except InputError:
        return _role_of_text(table, column, max_categories)
    return TIME if times.from_numbers(numbers).is_dated else SERIAL if _is_serial(numbers) else None


def kind_of_words(table: Table, column: str, found: str | None) -> str | None:
    """TAGS or TEXT if the cells are made of parts that recur in other cells, unlike a category's.

    `found` is the column's `role`.
    """
    if found not in (None, FREE_TEXT) or _PERSONAL_NAME.fullmatch(_words(column)):
        return None
    with suppress(InputError):
        table.optional_numbers(column)
        return None
    cells = _distinct(table, column)
    cells = cells[:: len(cells) // _SAMPLED_ROWS + 1]
    if all(cell[0] + cell[-1] == "[]" for cell in cells):
        return TAGS
    tags, words = [tags_of(cell) for cell in cells], [cell.split() for cell in cells]
    # Prose has commas too, but what lies between them does not recur.
    if _are_combinations(tags, 1 if len(set(map(len, tags))) > 1 else 2):
        return TAGS
    recurs = found == FREE_TEXT and sum(map(len, words)) > 2 * len(set(chain(*words)))
    return TEXT if recurs or (len(cells) > _MIN_IDS and _are_combinations(words, 2)) else None


def _are_combinations(cells: list[list[str]], factor: float) -> bool:
    """Whether there are so many times more distinct cells than parts, which are mostly no numbers."""
    parts = set(chain(*cells))
    return len(cells) > factor * len(parts) and 2 * sum(map(is_number, parts)) < len(parts)


def columns_with(table: Table, roles: Sequence[str], keep: Iterable[str]) -> list[str]:
    """The columns that have any of these roles, but for those that the user has asked to `keep`."""
    kept = set(map(table.find, keep))
    return [column for column in table.columns if column not in kept and role(table, column) in roles]


def item_column(table: Table) -> str:
    """The column of the arms' names is the first, unless that seems to hold amounts and another the names."""
    first, words = table.columns[0], _words(table.columns[0])
    if _holds_numbers(table, first) and not (_ID_NAME.fullmatch(words) or _ITEM_NAME.fullmatch(words)):
        for other in table.columns[1:]:
            is_named = _ID_NAME.fullmatch(_words(other)) or _ITEM_NAME.fullmatch(_words(other))
            if (is_named or not _holds_numbers(table, other)) and len(_distinct(table, other)) == len(table):
                options = " or ".join(argument("item_column", name) for name in (other, first))
                raise InputError(f"{table.source}: say which column holds the arms' names, with {options}")
    return first


def is_named_decision_time(column: str) -> bool:
    return bool(_DECISION_TIME_NAME.fullmatch(_words(column)))


def _words(column: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).strip().lower()


def _holds_numbers(table: Table, column: str) -> bool:
    return all(map(is_number, _distinct(table, column)))


def _distinct(table: Table, column: str) -> list[str]:
    return [text for text in dict.fromkeys(table.texts(column, missing=True)) if text is not None]


def _role_of_text(table: Table, column: str, max_categories: int) -> str | None:
    distinct = _distinct(table, column)
    sample = distinct[:: len(distinct) // _SAMPLED_TEXTS + 1]
    if np.mean([times.looks_like_one(text) for text in sample]) > 0.5:
        return TIME
    if any(np.isnan(parse_numbers(Texts(sample), mark)).mean() <= 0.5 for mark in ".,"):
        return None  # Numbers with a stray cell, which `Table.features` will name.
    return FREE_TEXT if len(distinct) > min(max(len(table) // 2, _MIN_IDS // 2), max_categories) else None


def _is_serial(numbers: Floats) -> bool:
    """Whether these are distinct integers that are sorted, nearly consecutive, or long and of one length."""
    if len(numbers) < _MIN_IDS or (numbers % 1 != 0).any() or not pd.Series(numbers).is_unique:
        return False
    low, high, steps = numbers.min(), numbers.max(), np.diff(numbers)
    is_code = low >= 1e6 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool((steps > 0).all() or (steps < 0).all() or high - low < 2 * len(numbers) or is_code)
