"""Lessons: what a model must be told so that its rewards match the store's."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sacb.arrays import Array

# The reward of the decision with this `number` goes from `before` to `after`. NaN is no reward, so a lesson
# adds a reward, changes one or withdraws one.
LESSON = np.dtype([("number", "i8"), ("arm", "i8"), ("before", "f8"), ("after", "f8")])


def as_batches(lessons: Any) -> Iterator[Array]:
    """The new rewards and then the revisions, each in the order of their decisions.

    So a batch that was sent in order of its rewards cannot pass for drift.
    """
    rows = np.asarray(lessons, dtype=LESSON)
    rows = rows[np.argsort(rows["number"], kind="stable")]
    is_new, is_gone = np.isnan(rows["before"]), np.isnan(rows["after"])
    for batch in (rows[is_new & ~is_gone], rows[~is_new & (rows["before"] != rows["after"])]):
        if len(batch):
            yield batch


def adds_rewards(batch: Array) -> bool:
    return math.isnan(batch["before"][0])


def or_nan(value: float | None) -> float:
    return math.nan if value is None else value
