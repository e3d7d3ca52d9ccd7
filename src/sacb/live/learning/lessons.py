"""Lessons: what a model must be told so that its rows match those of a reading."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.live.learning.journal import Journal
from sacb.live.learning.model import Model
from sacb.live.learning.reading import Reading
from sacb.live.storage import Store
from sacb.live.storage.records import LIST_LIMIT
from sacb.live.storage.schema import LESSON_COLUMNS, as_cells

REWARD, WEIGHT = 0, 1
# An estimated reward or weight is taught anew once it is off by this share. For small weights, the share is
# taken of _LIGHT_WEIGHT.
_TOLERANCE, _LIGHT_WEIGHT = 0.03, 0.25


class Lessons(NamedTuple):
    """The rows with these `numbers` go from the REWARD and WEIGHT `before` (2, n) to those `after`.

    The model knows a row by its time. A weight of 0 is no row, so a lesson adds, changes or withdraws one.
    """

    numbers: Floats
    times: Floats
    is_past: Array
    before: Floats
    after: Floats

    @classmethod
    def of_decisions(cls, numbers: Floats, before: Floats, after: Floats) -> "Lessons":
        """A decision's time is its number, which unlike the clock also orders those of one batch."""
        return cls(numbers, numbers, np.zeros(len(numbers)), before, after)

    def take(self, rows: Ints | Mask) -> "Lessons":
        return Lessons._make(part[..., rows] for part in self)

    def joined(self, other: "Lessons") -> "Lessons":
        return Lessons._make(map(np.hstack, zip(self, other, strict=True)))


def to_be_taught(reading: Reading, taught: Floats, can_revise: bool) -> Floats:
    """Each row's REWARD and WEIGHT: the reading's, unless it is an estimate that has hardly moved.

    A policy that cannot revise gets only final rewards.
    """
    if not can_revise:
        return np.array([np.where(reading.is_final, reading.values, 0.0), reading.is_final])
    rewards, weights = np.where(reading.weights > 0, reading.rewards, 0.0), reading.weights
    reward_room = _TOLERANCE * abs(rewards) * (rewards != reading.values)
    weight_room = _TOLERANCE * np.maximum(weights, _LIGHT_WEIGHT) * ((weights > 0) & (weights < 1))
    is_near = (abs(rewards - taught[REWARD]) <= reward_room) & (abs(weights - taught[WEIGHT]) <= weight_room)
    return np.where(is_near, taught, [rewards, weights])


def of_dropped_decisions(journal: Journal, silence: float | None) -> Lessons:
    """Lessons from reports on decisions that are too old to be kept. Those were learned with weight 1."""
    _, _, numbers, _, earlier, totals, _ = journal.reports[:, journal.owners() < 0]
    distinct, firsts = np.unique(numbers, return_index=True)
    before = np.nan_to_num(earlier[firsts], nan=np.nan if silence is None else silence)
    after = totals[::-1][np.unique(numbers[::-1], return_index=True)[1]]
    rows = [np.array([np.nan_to_num(rewards), ~np.isnan(rewards)]) for rewards in (before, after)]
    return Lessons.of_decisions(distinct, *rows)


def teach(model: Model, store: Store, table: str, lessons: Lessons) -> None:
    """All revisions come first, so that any refit sees every period with all of its rows up to date."""
    is_known = lessons.before[WEIGHT] > 0
    for rows in map(np.flatnonzero, (is_known, ~is_known & (lessons.after[WEIGHT] > 0))):
        for start in range(0, len(rows), LIST_LIMIT):
            _teach_alike(model, store, table, lessons.take(rows[start : start + LIST_LIMIT]))
    model.refit_if_due()


def _teach_alike(model: Model, store: Store, table: str, lessons: Lessons) -> None:
    """Teach lessons that are all new rows, or else all revisions."""
    numbers, are_new = lessons.numbers.astype(np.int64).tolist(), not lessons.before[WEIGHT].any()
    with store.reading() as records:
        found = records.find_rows(table, LESSON_COLUMNS[table], numbers)
    # A row may just have been erased, and the model is then about to be rebuilt.
    arms = np.array([found.get(number, [-1])[0] for number in numbers])
    if are_new and len(absent := np.unique(arms[model.places(arms) < 0])):
        model.add_arms(store.find_arms("number", absent.tolist()), needed=arms.tolist())
    places = model.places(arms)
    lessons, places = lessons.take(places >= 0), places[places >= 0]
    if not len(places):
        return
    _, contexts, attributes = zip(*map(found.__getitem__, lessons.numbers.tolist()), strict=True)
    x = model.encode(as_cells(contexts, len(model.setup.features)), lessons.is_past)
    if are_new:
        model.learn(x, places, lessons.times, lessons.after, attributes)
    else:
        model.revise(x, places, lessons.times, lessons.before, lessons.after)
