"""From stored cells to the numbers that a policy sees. A time is three of them, and a chosen word is one."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np

from sacb.arrays import Floats
from sacb.live.names import CATEGORY, NUMBER, TAGS, TEXT, TIME
from sacb.policies.multiscale.categories import code
from sacb.spelling import words_of

TIME_PARTS = {"hour": NUMBER, "weekday": CATEGORY, "season": CATEGORY}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
SEASONS = ("Dec to Feb", "Mar to May", "Jun to Aug", "Sep to Nov")
# The tags or words that have a column, each with its feature's name.
Vocabulary = Sequence[Sequence[str]]


def columns(features: Mapping[str, str], vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """The name and the kind of each column."""
    found = []
    for name, kind in features.items():
        if kind == TIME:
            found += [(f"{name}: {part}", own) for part, own in TIME_PARTS.items()]
        elif kind not in (TAGS, TEXT):
            found.append((name, kind))
    return [*found, *((f"{name}: {word}", NUMBER) for name, word in vocabulary)]


def encode(features: Mapping[str, str], vocabulary: Vocabulary, contexts: Sequence[Sequence[Any]]) -> Floats:
    if {TAGS, TEXT, TIME}.isdisjoint(features.values()):
        return as_numbers(contexts)
    rows, worded = [], {name for name, _ in vocabulary}
    for context in contexts:
        row, present = list[Any](), {}
        for (name, kind), cell in zip(features.items(), context, strict=True):
            if kind == TIME:
                row += time_parts(cell)
            elif kind not in (TAGS, TEXT):
                row.append(cell)
            elif name in worded:
                present[name] = words(cell)
        rows.append(row + [word in present[name] for name, word in vocabulary])
    return as_numbers(rows)


def time_parts(text: str | None) -> Sequence[float | None]:
    """The hour, weekday and season on the clock of the zone in which the time was written."""
    if text is None:
        return [None] * len(TIME_PARTS)
    when = datetime.fromisoformat(text)
    return when.hour + when.minute / 60, when.weekday(), when.month % 12 // 3


def words(cell: str | list[str] | None) -> set[str]:
    """A text's words, or a list's tags, without their case."""
    return set(words_of(cell) if isinstance(cell, str) else map(str.casefold, cell or ()))


def as_numbers(rows: Sequence[Sequence[Any]]) -> Floats:
    cells = [_category_code(cell) if type(cell) is str else cell for row in rows for cell in row]
    return np.array(cells, dtype=np.float64).reshape(len(rows), len(rows[0]))


@lru_cache(maxsize=4096)
def _category_code(category: str) -> float:
    """pandas writes the code 7 as 7.0 in any file where one is missing."""
    return code(category[:-2] if re.fullmatch(r"-?\d+\.0", category) else category)
