"""The columns beside the arm and the reward, and which of them are ids or times and so no features.

This is the only place that reads a column's name. The audit tests a column whatever is decided here.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.evaluation.logs import times
from sacb.evaluation.logs.log import Log
from sacb.spelling import name_key
from sacb.tables import Features, Table
from sacb.tables.limits import MAX_CATEGORIES
from sacb.tables.numerals import parse_numbers
from sacb.tables.texts import Texts

ID, TIME, EXCLUDED = "an id", "a time", "excluded"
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


@dataclass(frozen=True, eq=False)
class Column:
    """A number for each row of the source, or NaN. Those of text are codes, and so have no order.

    Attributes:
        kind: ID, TIME or None.
        levels: The text of each code, for a feature that is a category.
        left_out: Why it is not a feature, if it is not.
    """

    name: str
    values: Floats
    is_ordered: bool
    kind: str | None = None
    is_dated: bool = False
    levels: tuple[str, ...] | None = None
    left_out: str | None = None

    @cached_property
    def is_whole(self) -> bool:
        """Whether its values could be labels, as codes and whole numbers can."""
        return not (self.values % 1 > 0).any()

    def omitted(self, reason: str) -> "Column":
        return replace(self, left_out=reason)


def is_named_decision_time(column: str) -> bool:
    return bool(_DECISION_TIME_NAME.fullmatch(_words(column)))


def plain(table: Table, name: str, kind: str | None = None) -> Column:
    """Any column, without complaint. Long ids are read as text, since as numbers they would lose digits."""
    with suppress(InputError):
        if not (abs(numbers := table.optional_numbers(name)) > 2**53).any():
            return Column(name, numbers, True, kind, left_out=kind)
    found = pd.factorize(np.array(table.texts(name, missing=True), dtype=object))[0]
    return Column(name, np.where(found < 0, np.nan, found), False, kind, left_out=kind)


def as_time(table: Table, name: str) -> Column:
    values, is_dated = times.read(table, name)
    return Column(name, values, True, TIME, is_dated, left_out=TIME)


def id_or_time(table: Table, name: str, max_categories: int = _MAX_GUESSED_CATEGORIES) -> Column | None:
    """None for a feature."""
    words = _words(name)
    if _ID_NAME.fullmatch(words):
        return plain(table, name, ID)
    if is_named_decision_time(name) or _TIME_NAME.fullmatch(words):
        return as_time(table, name)
    if _UNIT_NAME.fullmatch(words) and pd.Series(plain(table, name).values).nunique() >= _MIN_NAMED_UNITS:
        return plain(table, name, ID)
    try:
        numbers = table.optional_numbers(name)
    except InputError:
        return _id_or_time_of_text(table, name, max_categories)
    if times.from_numbers(numbers).is_dated:
        return as_time(table, name)
    return plain(table, name, ID) if _is_serial(numbers) else None


def ids_and_times(table: Table, keep: Sequence[str], *, keep_serial: bool = False) -> list[str]:
    """The columns that are not features. With `keep_serial`, numbers are no id merely for being distinct."""
    wanted, found = set(map(table.find, keep)), []
    for name in table.columns:
        if name not in wanted and (column := id_or_time(table, name, MAX_CATEGORIES)):
            is_named = _ID_NAME.fullmatch(_words(name)) or _UNIT_NAME.fullmatch(_words(name))
            if not (keep_serial and column.kind == ID and column.is_ordered and not is_named):
                found.append(name)
    return found


def of_features(features: Features) -> list[Column]:
    return [
        Column(
            name, features.values[:, at], at not in features.categories, levels=features.categories.get(at)
        )
        for at, name in enumerate(features.names)
    ]


def with_features(log: Log, columns: Iterable[Column]) -> Log:
    """The log with every column that is not left out as a feature."""
    left_out = {column.name: column.left_out for column in columns if column.left_out}
    listed = [column for column in columns if not column.left_out]
    kept = sorted(listed, key=lambda column: name_key(column.name))
    values = np.empty((len(log), len(kept)))
    for at, column in enumerate(kept):
        values[:, at] = column.values[log.positions]
    levels = {at: column.levels for at, column in enumerate(kept) if column.levels is not None}
    features = Features(values, tuple(column.name for column in kept), levels)
    return replace(log, features=features, listed_features=tuple(c.name for c in listed), left_out=left_out)


def _words(column: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).strip().lower()


def _id_or_time_of_text(table: Table, name: str, max_categories: int) -> Column | None:
    distinct = [text for text in dict.fromkeys(table.texts(name, missing=True)) if text is not None]
    sample = distinct[:: len(distinct) // _SAMPLED_TEXTS + 1]
    if np.mean([times.looks_like_one(text) for text in sample]) > 0.5:
        return as_time(table, name)
    if any(np.isnan(parse_numbers(Texts(sample), mark)).mean() <= 0.5 for mark in ".,"):
        return None  # Numbers with a stray cell, which `Table.features` will name.
    if len(distinct) > min(max(len(table) // 2, _MIN_IDS // 2), max_categories):
        return plain(table, name, ID).omitted(f"an id or free text, with {len(distinct):,} different values")
    return None


def _is_serial(numbers: Floats) -> bool:
    """Whether these are distinct integers that are sorted, nearly consecutive, or long and of one length."""
    if len(numbers) < _MIN_IDS or (numbers % 1 != 0).any() or not pd.Series(numbers).is_unique:
        return False
    low, high, steps = numbers.min(), numbers.max(), np.diff(numbers)
    is_code = low >= 1e6 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool((steps > 0).all() or (steps < 0).all() or high - low < 2 * len(numbers) or is_code)
