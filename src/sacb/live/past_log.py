"""Reads a warm start's frame into rows for the store."""

import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import numpy as np

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.live import cells, validation
from sacb.live.errors import RowError, SuccessesOnlyWarning
from sacb.live.names import ATTRIBUTE_PREFIX, DEDUCTED_COST, column_name, label
from sacb.live.setup import MAX_SLOTS, Setup
from sacb.live.storage import Store
from sacb.live.storage.schema import as_cells, as_texts
from sacb.live.validation import FindArms
from sacb.policies.core import inputs
from sacb.spelling import name_key

EXPORTED_NUMBERS = "slot", DEDUCTED_COST, "holdout_share", "holdout_hash"
_MIN_ROWS_TO_WARN = 20
# Shorter logs can be equal by chance, as when a history is given row by row, so they always count.
_MIN_ROWS_TO_RECOGNISE = 20
# What makes two rows the same. Attributes do not, since a row without any gets those of the day.
_COMPARED = "arm", "value", "probability", "unit", "context", "slot"


def rows(
    log: Any, setup: Setup, find: FindArms, arm: str, reward: str, probability: str | None, unit: str | None
) -> list[Any]:
    """Each row's arm, reward, probability, unit, context, attributes and slot."""
    if (columns := inputs.named_columns(log)) is None:
        raise InputError("a past log must be a frame with the features, the arm and the reward")
    refuse_as_features([arm, reward], setup.features)
    names, values = inputs.pick_columns(columns, [arm, reward], "the log")
    contexts, is_single = validation.contexts(log, setup)
    if is_single and len(setup.features) == len(setup.optional) and cells.is_many(names):
        contexts *= len(names)  # No feature was there to give the number of rows.
    listed = [[label(name)] for name in validation.numbers(names, len(contexts), "arms")]
    known = validation.known_arms(listed, setup, find)
    arms, count = [known[name] for (name,) in listed], len(contexts)
    slots, costs, shares, hashes = (_numbers(columns, name, count, setup) for name in EXPORTED_NUMBERS)
    if not np.isnan(costs).all():  # The model takes costs off by itself. Rounding gives back an exact 1.
        net = validation.rewards(values, count, replace(setup, rewards=None))
        values = np.round(net + np.nan_to_num(costs), 12)
    rewards = validation.rewards(values, count, setup)
    probabilities = validation.probabilities(_column(columns, probability, "probability", setup), len(arms))
    units = validation.optional_ids(_column(columns, unit, "unit", setup), len(arms), "unit")
    if len(rewards) >= _MIN_ROWS_TO_WARN and len(set(arms)) > 1 and min(rewards) == max(rewards) > 0:
        message = (
            f"Every row of the past log has the reward {rewards[0]:g}, which makes every arm look perfect. "
            "If it lists only successes, warm-start from the failures too."
        )
        warnings.warn(message, SuccessesOnlyWarning, stacklevel=3)
    # An export has the attributes that each arm had at the time. Otherwise it has today's.
    then = [_column(columns, None, ATTRIBUTE_PREFIX + name, setup) for name in setup.all_attributes]
    described: list[Any] = [one.attributes for one in arms]
    if any(column is not None for column in then):
        today = zip(*as_cells(described, len(then)), strict=True)
        then = [own if column is None else column for column, own in zip(then, today, strict=False)]
        described = as_texts(cells.rows(then, setup.all_attributes))
    for row in np.flatnonzero(~np.isnan(slots) & ~np.isin(slots, range(1, MAX_SLOTS + 1))).tolist():
        rule = f"a slot must be from 1 to {MAX_SLOTS}"
        raise RowError(f"{rule}, not {slots[row]:g}: mend the column, or rename it", row)
    places = [int(slot) or None for slot in np.nan_to_num(slots)]
    parts = [one.number for one in arms], rewards, probabilities, units, as_texts(contexts), described, places
    # As with its own holdout, the model learns nothing from an exported one, whose arms were not drawn.
    return list(compress(zip(*parts, strict=True), ~(hashes < shares)))


def unlearned(rows: list[Any], store: Store, setup: Setup) -> tuple[list[Any], list[range]]:
    """The rows that are new, and the numbers of the stored rows of an earlier log that this one begins with.

    Only a whole log is recognised, in any order, since equal rows may well be different decisions. It is
    compared with the rows that remain of it, since a digest would be a trace of those that were erased.
    """
    logs = [[range(*span) for span in log] for log in setup.warm_starts]
    logs = [log for log in logs if sum(map(len, log)) >= _MIN_ROWS_TO_RECOGNISE]
    if not logs:
        return rows, []
    pages = store.pages("past", _COMPARED, 0, next_number(setup) - 1)
    stored = list(chain.from_iterable(pages))
    numbers, width = [row[0] for row in stored], len(setup.features)
    contexts = as_texts(as_cells([row[-2] for row in stored], width))  # A feature may have been added since.
    old = [(*row[1:-2], context, row[-1]) for row, context in zip(stored, contexts, strict=True)]
    given = [(*row[:-2], row[-1]) for row in rows]

    def places(log: list[range]) -> list[range]:
        return [range(bisect_left(numbers, span.start), bisect_left(numbers, span.stop)) for span in log]

    for log in sorted(logs, key=lambda log: sum(map(len, places(log))), reverse=True):
        known = Counter(old[place] for place in chain(*places(log)))
        if known <= Counter(given[: sum(map(len, log))]):
            new = []
            for row, key in zip(rows, given, strict=True):
                known[key] -= 1
                if known[key] < 0:
                    new.append(row)
            return new, log
    return rows, []


def next_number(setup: Setup) -> int:
    """The first that no recorded log has had, even for a row that was erased."""
    return max((log[-1][1] for log in setup.warm_starts), default=1)


def extended(log: list[range], new: range) -> list[list[int]]:
    """A log's numbers as the setup keeps them. Adjacent ranges are joined."""
    spans = [*log[:-1], range(log[-1].start, new.stop)] if log and log[-1].stop == new.start else [*log, new]
    return [[span.start, span.stop] for span in spans]


def _numbers(columns: Mapping[Any, Any], name: str, count: int, setup: Setup) -> Floats:
    """An optional column of an export, with NaN wherever it has no value."""
    given = validation.numbers(_column(columns, None, name, setup), count, name)
    return np.array([cells.number(cell, name, row) for row, cell in enumerate(given)], np.float64)


def _column(columns: Mapping[Any, Any], given: str | None, usual: str, setup: Setup) -> Any:
    name = given or usual_column(usual, columns, setup.features)
    return name and inputs.pick_columns(columns, [name], "the log")[0]


def refuse_as_features(columns: Iterable[str], features: Iterable[str]) -> None:
    """A store made from a sample of an old log has that log's arm and reward among its features."""
    for name in (name for name in columns if name_key(name) in map(name_key, features)):
        raise InputError(
            f"{name!r} is also a feature of this bandit, but cannot be known before a decision: "
            "make the store again without that feature"
        )


def usual_column(name: str, columns: Iterable[Any], features: Iterable[str]) -> str | None:
    """What a history would call this column, if the log has one of that name."""
    name = column_name(name, features)
    return name if name_key(name) in (name_key(str(column)) for column in columns) else None
