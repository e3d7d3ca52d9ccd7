"""Reads a warm start's frame into rows for the store."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from sacb.errors import InputError
from sacb.live import cells, validation
from sacb.live.errors import RowError, SuccessesOnlyWarning
from sacb.live.names import ATTRIBUTE_PREFIX, column_name, label
from sacb.live.setup import MAX_SLOTS, Setup
from sacb.live.storage.schema import as_cells, as_texts
from sacb.live.validation import FindArms
from sacb.policies.core import inputs
from sacb.spelling import is_missing, name_key

_MIN_ROWS_TO_WARN = 20


def rows(
    log: Any, setup: Setup, find: FindArms, arm: str, reward: str, probability: str | None, unit: str | None
) -> list[Any]:
    """Each row's arm, reward, probability, unit, context, attributes and slot."""
    if (columns := inputs.named_columns(log)) is None:
        raise InputError("a past log must be a frame with the features, the arm and the reward")
    names, values = inputs.pick_columns(columns, [arm, reward], "the log")
    contexts, is_single = validation.contexts(log, setup)
    if is_single and len(setup.features) == len(setup.optional) and cells.is_many(names):
        contexts *= len(names)  # No feature was there to give the number of rows.
    listed = [[label(name)] for name in validation.numbers(names, len(contexts), "arms")]
    known = validation.known_arms(listed, setup, find)
    arms, rewards = [known[name] for (name,) in listed], validation.rewards(values, len(contexts), setup)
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
    slots = validation.numbers(_column(columns, None, "slot", setup), len(arms), "slots")
    numbers, slots = [one.number for one in arms], [_slot(cell, row) for row, cell in enumerate(slots)]
    return list(
        zip(numbers, rewards, probabilities, units, as_texts(contexts), described, slots, strict=True)
    )


def _slot(cell: Any, row: int) -> int | None:
    if is_missing(cell):
        return None
    if not (label(cell).isdecimal() and 1 <= int(label(cell)) <= MAX_SLOTS):
        raise RowError(
            f"a slot must be from 1 to {MAX_SLOTS}, not {cell!r}: mend the column, or rename it", row
        )
    return int(label(cell))


def _column(columns: Mapping[Any, Any], given: str | None, usual: str, setup: Setup) -> Any:
    name = given or usual_column(usual, columns, setup.features)
    return name and inputs.pick_columns(columns, [name], "the log")[0]


def usual_column(name: str, columns: Iterable[Any], features: Iterable[str]) -> str | None:
    """What a history would call this column, if the log has one of that name."""
    name = column_name(name, features)
    return name if name_key(name) in (name_key(str(column)) for column in columns) else None
