"""Lessons: what a model must be told so that its rewards match the store's."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sacb.arrays import Array

# The reward of the decision with this `number` goes from `before` to `after`. NaN is no reward, so a lesson
# adds a reward, changes one or withdraws one.
LESSON = np.dtype([("number", "i8"), ("arm", "i8"), ("before", "f8"), ("after", "f8")])
_PERIOD_ROWS = 500


def as_batches(lessons: Any) -> Iterator[Array]:
    """Batches of new rewards and of revisions, in the order of their decisions.

    So rewards that were sent in order of value cannot pass for drift. Nor can a period that has had its new
    failures, but not yet its late purchases.
    """
    rows = np.asarray(lessons, dtype=LESSON)
    rows = rows[np.argsort(rows["number"], kind="stable")]
    for start in range(0, len(rows), _PERIOD_ROWS):
        period = rows[start : start + _PERIOD_ROWS]
        is_new, is_gone = np.isnan(period["before"]), np.isnan(period["after"])
        for batch in (period[is_new & ~is_gone], period[~is_new & (period["before"] != period["after"])]):
            if len(batch):
                yield batch


def adds_rewards(batch: Array) -> bool:
    return math.isnan(batch["before"][0])


def or_nan(value: float | None) -> float:
    return math.nan if value is None else value
