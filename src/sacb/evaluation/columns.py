"""Tells features from id and time columns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sacb.arrays import Floats, Ints
from sacb.errors import InputError
from sacb.tables import Table
from sacb.tables.limits import MAX_CATEGORIES
from sacb.tables.numerals import ISO_DATE, LOCAL_DATE, parse_dates, parse_numbers
from sacb.tables.texts import Texts

ID, TIME = "an id", "a time"
# These match a name as lower-case words with spaces between them.
_ENTITY = "user|customer|client|visitor|session|patient|subject|account|order|row|record|event|decision|case"
_ID_NAME = re.compile(
    rf"(?!(is|has) )(.* )?(id|uuid|guid)|id .*|({_ENTITY}) ?(id|no|nr|num|number|key)|row|index|idx"
)
_DECISION_TIME_NAME = re.compile(
    r"((event|decision|log|visit|logged|decided|created|sent|assigned) ?)?"
    r"(time ?stamp|date ?time|time|date|ts|at)( (utc|ms))?"
)
_TIME_NAME = re.compile(r"(.* )?(time ?stamp|date ?time|date)|.*ed at")
_SAMPLED_TEXTS, _MIN_IDS = 200, 50
# In a log, text with more values is taken for an id, unless the user says that it is a feature.
_MAX_GUESSED_CATEGORIES = 1_000
_MAX_DAY = 100_000
_SECONDS_A_DAY, _UNIX_TIMES = 86_400, (1e9, 2.2e9)


class Role(NamedTuple):
    """Why a column is not a feature, and the row order, dates or units that it gives, if any."""

    reason: str
    order: Floats | None = None
    days: Floats | None = None
    units: Ints | None = None


def role(table: Table, column: str, arms: Ints, max_categories: int = _MAX_GUESSED_CATEGORIES) -> Role | None:
    """None for a feature."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).strip().lower()
    try:
        numbers = table.optional_numbers(column)
    except InputError:
        return _role_of_text(words, table.texts(column, missing=True), arms, max_categories)
    if _ID_NAME.fullmatch(words):
        return Role(ID, units=_units(pd.factorize(numbers)[0], arms))
    for per_second in (1, 1e3, 1e6, 1e9):
        seconds = numbers / per_second
        if ((seconds > _UNIX_TIMES[0]) & (seconds < _UNIX_TIMES[1])).all():
            return _time_role(words, seconds / _SECONDS_A_DAY)
    if _DECISION_TIME_NAME.fullmatch(words) or _TIME_NAME.fullmatch(words):
        return _time_role(words, numbers)._replace(days=None)
    return Role(ID) if _is_serial(numbers) else None


def ids_and_times(table: Table, keep: Sequence[str]) -> list[str]:
    """The columns that are not features, in a table that has no arms yet."""
    wanted, all_different = set(map(table.find, keep)), np.arange(len(table))
    return [
        column
        for column in table.columns
        if column not in wanted and role(table, column, all_different, MAX_CATEGORIES)
    ]


def excluded(table: Table, column: str, arms: Ints) -> Role:
    """The role of a column that the user excluded. An id still gives units, and a date the order."""
    found = role(table, table.find(column), arms)
    is_useful = found and (found.reason == ID or found.days is not None)
    return found._replace(reason="excluded") if found and is_useful else Role("excluded")


def is_determined_by_arm(values: Floats, arms: Ints) -> bool:
    """Whether a feature varies between arms and is constant within each."""
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    return bool(codes.any()) and _agreement_within_groups(codes, arms) == 1


def _role_of_text(words: str, texts: list[str | None], arms: Ints, max_categories: int) -> Role | None:
    codes, distinct = pd.factorize(np.array(texts, dtype=object))
    sample = distinct[:: len(distinct) // _SAMPLED_TEXTS + 1].tolist()
    if _ID_NAME.fullmatch(words):
        return Role(ID, units=_units(codes, arms))
    if np.mean([bool(ISO_DATE.fullmatch(text)) for text in sample]) > 0.5:
        return _time_role(words, np.append(parse_dates(Texts(distinct)), np.nan)[codes])
    is_named_time = _DECISION_TIME_NAME.fullmatch(words) or _TIME_NAME.fullmatch(words)
    if is_named_time or np.mean([bool(LOCAL_DATE.fullmatch(text)) for text in sample]) > 0.5:
        return Role(TIME)
    if any(np.isnan(parse_numbers(Texts(sample), mark)).mean() <= 0.5 for mark in ".,"):
        return None  # Numbers with a stray cell, which `Table.features` will name.
    units = _units(codes, arms)
    if units is not None or len(distinct) > min(max(len(texts) // 2, _MIN_IDS // 2), max_categories):
        return Role(f"an id or free text, with {len(distinct):,} different values", units=units)
    return None


def _time_role(words: str, days: Floats) -> Role:
    """A date of birth or of signing up says nothing of the order of the decisions."""
    steps = np.diff(days)
    is_decision_time = _DECISION_TIME_NAME.fullmatch(words) or (steps >= 0).all() or (steps <= 0).all()
    if not (is_decision_time and np.ptp(days) > 0):
        return Role(TIME)
    # Placeholders such as 9999-12-31 would leave no room on a time axis.
    return Role(TIME, days, days if abs(days).max() < _MAX_DAY else None)


def _is_serial(numbers: Floats) -> bool:
    """Whether these are distinct integers that are sorted, nearly consecutive, or long and of one length."""
    if len(numbers) < _MIN_IDS or (numbers % 1 != 0).any() or not pd.Series(numbers).is_unique:
        return False
    low, high, steps = numbers.min(), numbers.max(), np.diff(numbers)
    is_code = low >= 1e6 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool((steps > 0).all() or (steps < 0).all() or high - low < 2 * len(numbers) or is_code)


def _units(codes: Ints, arms: Ints) -> Ints | None:
    """Each row's unit, if rows that share an id almost always share an arm. A missing id is its own unit."""
    groups = pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]
    count = groups.max() + 1
    return (
        groups
        if count >= _MIN_IDS and len(groups) - count >= 10 and _agreement_within_groups(arms, groups) > 0.95
        else None
    )


def _agreement_within_groups(values: Ints, groups: Ints) -> float:
    """Among rows that follow another of their group, the share with the same value as that one."""
    order = np.argsort(groups, kind="stable")
    follows = np.diff(groups[order]) == 0
    return float((np.diff(values[order]) == 0)[follows].mean()) if follows.any() else 0.0
