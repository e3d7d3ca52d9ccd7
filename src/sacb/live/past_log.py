"""Reads a warm start's frame into rows for the store."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from sacb.errors import InputError
from sacb.live import validation
from sacb.live.errors import SuccessesOnlyWarning
from sacb.live.setup import Setup, column_name
from sacb.live.storage.schema import context_text
from sacb.policies.core import inputs
from sacb.spelling import name_key

_MIN_ROWS_TO_WARN = 20


def rows(
    log: Any, setup: Setup, arm: str, reward: str, probability: str | None, unit: str | None
) -> list[Any]:
    """Each row's arm, reward, probability, unit and context."""
    if (columns := inputs.named_columns(log)) is None:
        raise InputError("a past log must be a frame with the features, the arm and the reward")
    names, values = inputs.pick_columns(columns, [arm, reward], "the log")
    contexts, is_single = validation.contexts(log, setup)
    if is_single and len(setup.features) == len(setup.optional) and validation.is_many(names):
        contexts *= len(names)  # No feature was there to give the number of rows.
    arms, rewards = (
        validation.arms(names, len(contexts), setup),
        validation.rewards(values, len(contexts), setup),
    )
    probabilities = validation.probabilities(_column(columns, probability, "probability", setup), len(arms))
    units = validation.optional_ids(_column(columns, unit, "unit", setup), len(arms), "unit")
    if len(rewards) >= _MIN_ROWS_TO_WARN and len(set(arms)) > 1 and min(rewards) == max(rewards) > 0:
        message = (
            f"Every row of the past log has the reward {rewards[0]:g}, which makes every arm look perfect. "
            "If it lists only successes, warm-start from the failures too."
        )
        warnings.warn(message, SuccessesOnlyWarning, stacklevel=3)
    return list(zip(arms, rewards, probabilities, units, map(context_text, contexts), strict=True))


def _column(columns: Mapping[Any, Any], given: str | None, usual: str, setup: Setup) -> Any:
    name = given or usual_column(usual, columns, setup.features)
    return name and inputs.pick_columns(columns, [name], "the log")[0]


def usual_column(name: str, columns: Iterable[Any], features: Iterable[str]) -> str | None:
    """What a history would call this column, if the log has one of that name."""
    name = column_name(name, features)
    return name if name in (name_key(str(column)) for column in columns) else None
