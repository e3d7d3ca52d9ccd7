"""From stored cells to the numbers that a policy sees.

A time is its hour. Its weekday and season count as words, and each word that has been chosen is a column.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np

from sacb.arrays import Floats
from sacb.live.names import NUMBER, TAGS, TEXT, TIME
from sacb.policies.multiscale.categories import code
from sacb.spelling import as_integer, words_of

WORDED_KINDS = TAGS, TEXT, TIME
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
SEASONS = ("Dec to Feb", "Mar to May", "Jun to Aug", "Sep to Nov")
# The tags or words that have a column, each with its feature's name.
Vocabulary = Sequence[Sequence[str]]


def has_words(features: Mapping[str, str]) -> bool:
    return any(kind in WORDED_KINDS for kind in features.values())


def columns(features: Mapping[str, str], vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """The name and the kind of each column."""
    found = [
        (f"{name}: hour", NUMBER) if kind == TIME else (name, kind)
        for name, kind in features.items()
        if kind not in (TAGS, TEXT)
    ]
    return [*found, *((f"{name}: {word}", NUMBER) for name, word in vocabulary)]


def encode(features: Mapping[str, str], vocabulary: Vocabulary, contexts: Sequence[Sequence[Any]]) -> Floats:
    if not has_words(features):
        return as_numbers(contexts)
    rows, worded = [], {name for name, _ in vocabulary}
    for context in contexts:
        row, present = list[Any](), {}
        for (name, kind), cell in zip(features.items(), context, strict=True):
            if kind not in (TAGS, TEXT):
                row.append(hour(cell) if kind == TIME else cell)
            if name in worded:
                present[name] = words(kind, cell)
        rows.append(row + [word in present[name] for name, word in vocabulary])
    return as_numbers(rows)


def hour(time: str | None) -> float | None:
    """On the clock of the zone in which the time was written."""
    return None if time is None else (when := datetime.fromisoformat(time)).hour + when.minute / 60


def words(kind: str, cell: Any) -> set[str]:
    """A text's words or a list's tags without their case, or a time's weekday and season."""
    if not cell:
        return set()
    if kind != TIME:
        return set(words_of(cell) if kind == TEXT else map(str.casefold, cell))
    day = (when := datetime.fromisoformat(cell)).weekday()
    return {WEEKDAYS[day], SEASONS[when.month % 12 // 3], *["weekend"] * (day >= WEEKDAYS.index("Saturday"))}


def as_numbers(rows: Sequence[Sequence[Any]]) -> Floats:
    cells = [_category_code(cell) if type(cell) is str else cell for row in rows for cell in row]
    return np.array(cells, dtype=np.float64).reshape(len(rows), len(rows[0]))


@lru_cache(maxsize=4096)
def _category_code(category: str) -> float:
    return code(as_integer(category))
