"""Tells features from id and time columns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sacb.arrays import Array, Floats
from sacb.errors import InputError
from sacb.evaluation import times
from sacb.evaluation.times import Times
from sacb.tables import Table
from sacb.tables.limits import MAX_CATEGORIES
from sacb.tables.numerals import parse_numbers
from sacb.tables.texts import Texts

ID, TIME = "an id", "a time"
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
_SAMPLED_TEXTS, _MIN_IDS, _MIN_NAMED_UNITS = 200, 50, 10
# In a log, text with more values is taken for an id, unless the user says that it is a feature.
_MAX_GUESSED_CATEGORIES = 1_000


class Role(NamedTuple):
    """Why a column is not a feature, and the ids or times that it holds."""

    reason: str
    ids: Array | None = None
    times: Times | None = None


_SERIAL = Role(ID)


def words_of(column: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).strip().lower()


def is_named_decision_time(column: str) -> bool:
    return bool(_DECISION_TIME_NAME.fullmatch(words_of(column)))


def role(table: Table, column: str, max_categories: int = _MAX_GUESSED_CATEGORIES) -> Role | None:
    """None for a feature."""
    words = words_of(column)
    if _ID_NAME.fullmatch(words):
        return Role(ID, ids_in(table, column))
    if is_named_decision_time(column) or _TIME_NAME.fullmatch(words):
        return Role(TIME, times=times.read(table, column))
    if (
        _UNIT_NAME.fullmatch(words)
        and np.nanmax(ids := ids_in(table, column), initial=0) >= _MIN_NAMED_UNITS - 1
    ):
        return Role(ID, ids)
    try:
        numbers = table.optional_numbers(column)
    except InputError:
        return _role_of_text(table, column, max_categories)
    if times.from_numbers(numbers).is_dated:
        return Role(TIME, times=times.from_numbers(numbers))
    return _SERIAL if _is_serial(numbers) else None


def ids_in(table: Table, column: str) -> Floats:
    """A code for each distinct text, or NaN where it is missing. As numbers, long ids would lose digits."""
    found = pd.factorize(np.array(table.texts(column, missing=True), dtype=object))[0]
    return np.where(found < 0, np.nan, found)


def ids_and_times(table: Table, keep: Sequence[str], *, keep_serial: bool = False) -> list[str]:
    """The columns that are not features. With `keep_serial`, numbers are no id merely for being distinct."""
    wanted = set(map(table.find, keep))
    roles = {column: role(table, column, MAX_CATEGORIES) for column in table.columns if column not in wanted}
    return [column for column, found in roles.items() if found and not (keep_serial and found is _SERIAL)]


def _role_of_text(table: Table, column: str, max_categories: int) -> Role | None:
    distinct = [text for text in dict.fromkeys(table.texts(column, missing=True)) if text is not None]
    sample = distinct[:: len(distinct) // _SAMPLED_TEXTS + 1]
    if np.mean([times.looks_like_one(text) for text in sample]) > 0.5:
        return Role(TIME, times=times.read(table, column))
    if any(np.isnan(parse_numbers(Texts(sample), mark)).mean() <= 0.5 for mark in ".,"):
        return None  # Numbers with a stray cell, which `Table.features` will name.
    if len(distinct) > min(max(len(table) // 2, _MIN_IDS // 2), max_categories):
        return Role(f"an id or free text, with {len(distinct):,} different values", ids_in(table, column))
    return None


def _is_serial(numbers: Floats) -> bool:
    """Whether these are distinct integers that are sorted, nearly consecutive, or long and of one length."""
    if len(numbers) < _MIN_IDS or (numbers % 1 != 0).any() or not pd.Series(numbers).is_unique:
        return False
    low, high, steps = numbers.min(), numbers.max(), np.diff(numbers)
    is_code = low >= 1e6 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool((steps > 0).all() or (steps < 0).all() or high - low < 2 * len(numbers) or is_code)
