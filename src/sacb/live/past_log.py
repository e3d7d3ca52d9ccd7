"""Reads a warm start's frame into rows for the store."""

import hashlib
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate, compress
from typing import Any

import numpy as np

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.live import cells, validation
from sacb.live.errors import RowError, SuccessesOnlyWarning
from sacb.live.names import ATTRIBUTE_PREFIX, DEDUCTED_COST, column_name, label
from sacb.live.setup import MAX_SLOTS, Setup
from sacb.live.storage.schema import as_cells, as_texts
from sacb.live.validation import FindArms
from sacb.policies.core import inputs
from sacb.spelling import name_key

EXPORTED_NUMBERS = "slot", DEDUCTED_COST, "holdout_share", "holdout_hash"
_MIN_ROWS_TO_WARN = 20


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


def digests(rows: list[Any]) -> list[str]:
    """A digest of the first row, of the first two, and so on. Each is a sum, so their order plays no part.

    By these a store knows a log that it has learned, also one that has grown since. It cannot go by single
    rows, since equal rows may well be different decisions.
    """
    texts = as_texts([(*row[:-2], row[-1]) for row in rows])  # Without attributes, which may have changed.
    hashes = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return [f"{total:x}" for total in accumulate(map(int.from_bytes, hashes))]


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
