"""Features from tags, text or times: those of their parts that the rewards are shown to depend on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.evaluation.logs.columns import Column
from sacb.evaluation.logs.groups import codes, first_rows
from sacb.evaluation.logs.log import Log
from sacb.live.learning import encoding, screening
from sacb.live.names import TAGS
from sacb.spelling import tags_of
from sacb.tables import Table, roles

# Parts are chosen on all rows, held-out ones too, so a false pick must be far rarer than an interval's 5%.
_FALSE_CHANCE = 0.002
# Each cycle's length in days. A log must span two cycles to tell their effect from drift.
_CYCLES = {"hour": 1, "weekday": 7, "season": 365}
_HOURS_TOGETHER = 3
# These are not audited, since the audit of a time covers its days and hours.
PART_OF_TIME = "part of a time"


def of_table(log: Log, table: Table, columns: list[Column]) -> list[Column]:
    found = []
    for column in columns:
        found.append(column)
        if column.left_out in (roles.TAGS, roles.TEXT):
            texts, rows = table.texts(column.name, missing=True), codes(column.values)
            distinct = [texts[row] for row in first_rows(rows)]
            cells = [text and tags_of(text) for text in distinct] if column.left_out == TAGS else distinct
            found += of_words(log, column.name, column.left_out, cells, rows)
        elif column.left_out == roles.TIME and column.is_dated and not column.is_whole:
            # A time that is sometimes missing may be that of an outcome.
            found += [] if np.isnan(column.values).any() else of_times(log, column.name, column.values)
    return found


def of_words(log: Log, name: str, kind: str, cells: Sequence[Any], rows: Ints) -> list[Column]:
    """A 0/1 column for each word that matters. Row i of the source holds `cells[rows[i]]`."""
    words, tested = [encoding.words(kind, cell) for cell in cells], _tested(log)
    chosen = _chosen(log, tested, [words[at] for at in rows[log.positions[tested]]])
    return [
        Column(
            f"{name}: {word}", np.array([word in own for own in words], np.float64)[rows], True, source=name
        )
        for word in chosen
    ]


def of_times(log: Log, name: str, days: Floats) -> list[Column]:
    """Whichever of the hour, the weekday and the season matter. `days` count from 1970, a Thursday."""
    months = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    values = days % 1 * 24, (days // 1 + 3) % 7, np.where(np.isnan(days), np.nan, months % 12 // 3)
    span = np.fmax.reduce(days) - np.fmin.reduce(days)
    tested, names = _tested(log), (None, encoding.WEEKDAYS, encoding.SEASONS)
    found = []
    for (part, cycle), own, levels in zip(_CYCLES.items(), values, names, strict=True):
        labels = own[log.positions[tested]] // (1 if levels else _HOURS_TOGETHER)
        if span >= 2 * cycle and _chosen(
            log, tested, [{label} for label in np.nan_to_num(labels, nan=-1).tolist()]
        ):
            found.append(Column(f"{name}: {part}", own, levels is None, PART_OF_TIME, levels=levels))
    return found


def _tested(log: Log) -> Ints:
    rows = np.flatnonzero(log.weights > 0)
    return rows[:: len(rows) // screening.ROWS + 1]


def _chosen(log: Log, rows: Ints, words: list[set[Any]]) -> list[Any]:
    groupings = 0 * rows, codes(log.arms[rows])
    found = screening.scores(words, groupings, log.payoffs[rows], log.weights[rows], _FALSE_CHANCE)
    ranked = sorted((word for word in found if found[word] > 0), key=lambda word: (-found[word], word))
    return sorted(ranked[: screening.MAX_WORDS])
