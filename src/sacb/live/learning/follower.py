"""A model that holds the rows of a journal's reading. To build one and to update one are the same step.

The step reads the journal, compares each row with what the model was taught, and teaches the difference.
"""

import io
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Floats, Mask
from sacb.live.learning import warm_start
from sacb.live.learning.feed import UPLOAD_SHARE
from sacb.live.learning.journal import Journal, as_table
from sacb.live.learning.model import Model
from sacb.live.learning.reading import read
from sacb.live.setup import Setup
from sacb.live.storage import Records, Store
from sacb.live.storage.records import LIST_LIMIT
from sacb.live.storage.schema import JOURNAL, JOURNAL_COLUMNS, StoreState, as_cells
from sacb.policies.core import saving

# An estimated reward or weight is taught anew once it is off by this share.
_TOLERANCE = 0.03
# Besides those that are waiting, so many of the latest decisions are kept and read again.
KEPT_DECISIONS = 2**18


class StaleError(Exception):
    """The model cannot follow the store from where it is, and must be built afresh."""


class Cursor(NamedTuple):
    """A table has been read up to `settled`, and so have the rows `beyond`. The `last` had this `time`."""

    settled: int = 0
    beyond: Any = ()
    last: int = 0
    time: float = 0.0

    def moved(self, settled: int, rows: Floats, times: Floats) -> "Cursor":
        latest = (int(rows[-1]), times[-1]) if len(rows) else self[2:]
        return Cursor(max(settled, self.settled), rows[rows > settled], *latest)


@dataclass(frozen=True)
class Follower:
    """`taught` has the reward and the weight that the model holds for each decision in `journal`.

    That was read at the time `read_at`, and the reading `lasts` so many seconds if no report comes.
    """

    model: Model
    journal: Journal
    taught: Floats
    cursors: tuple[Cursor, ...] = (Cursor(), Cursor())
    worth: Any = ()
    read_at: float = 0.0
    lasts: float = 0.0

    @classmethod
    def warm_started(cls, setup: Setup, store: Store) -> "Follower":
        """Past rows get negative times, in a shuffled order so that a sorted file cannot pass for drift."""
        with store.reading() as records:
            last = records.last("past")
        past = as_table(store.pages("past", JOURNAL_COLUMNS["past"], 0, last), "past")
        past = np.random.default_rng(0).permutation(past, axis=1)
        weights = warm_start.weights(past, setup.silent_reward or 0.0)
        model = Model.untrained(setup, tells_past=bool(weights[1].any()))
        if not model.tells_past:
            weights = np.array([weights.sum(axis=0), 0 * weights[1]])
        rows, is_past = np.nonzero(weights.T)
        after = np.array([past[2, rows], weights[is_past, rows]])
        _teach(
            model,
            store,
            "past",
            np.array([past[0, rows], np.arange(-len(rows), 0), is_past]),
            0 * after,
            after,
        )
        return cls(model, Journal(*(as_table([], name) for name in JOURNAL)), np.zeros((2, 0)))

    @classmethod
    def from_bytes(cls, setup: Setup, snapshot: bytes) -> "Follower | None":
        """Raises `InputError` if the bytes are damaged."""
        saved = saving.read(io.BytesIO(snapshot))
        model, cursors = Model.restored(setup, saved["model"]), tuple(map(Cursor._make, saved["cursors"]))
        if model is None:
            return None
        return cls(model, Journal(*saved["journal"]), saved["taught"], cursors, *saved["reading"])

    def to_bytes(self) -> bytes:
        saved: dict[str, Any] = {name: getattr(self, name) for name in ("journal", "taught", "cursors")}
        saved |= {"model": self.model.saved(), "reading": (self.worth, self.read_at, self.lasts)}
        saving.write(file := io.BytesIO(), saved)
        return file.getvalue()

    @property
    def position(self) -> int:
        return sum(cursor.last for cursor in self.cursors)

    def is_current(self, state: StoreState) -> bool:
        """Decisions teach nothing until a report comes, or time has passed."""
        is_read = self.cursors[1].settled == state.last_report >= self.cursors[1].last
        return is_read and abs(state.now - self.read_at) < self.lasts

    def follows(self, records: Records) -> bool:
        """Whether the store still has the last rows that were read, as it may not after a failover."""
        return all(
            not cursor.last
            or records.find_rows(name, ["time"], [cursor.last]) == {cursor.last: (cursor.time,)}
            for name, cursor in zip(JOURNAL, self.cursors, strict=True)
        )

    def updated(self, store: Store, state: StoreState, settled: list[int]) -> "Follower":
        """`settled` was found for each table of the journal before `state` was."""
        setup = state.setup
        if (model := self.model.for_setup(setup)) is None:
            raise StaleError
        if self.is_current(state):
            return replace(self, model=model)
        found = Journal.load(store, state, [cursor.settled for cursor in self.cursors])
        cursors = tuple(
            map(Cursor.moved, self.cursors, settled, (t[0] for t in found), (t[1] for t in found))
        )
        new = Journal(*(t[:, ~np.isin(t[0], old.beyond)] for t, old in zip(found, self.cursors, strict=True)))
        decisions, taught = _merged(self.journal.decisions, new.decisions, self.taught)
        journal = Journal(decisions, _merged(self.journal.reports, new.reports)[0])
        reading = read(journal, setup, state.now)
        wanted, lasts = np.array([reading.rewards, reading.weights]), reading.feed.lasts
        is_exact: Mask = np.array([reading.rewards == reading.values, reading.weights % 1 == 0])
        if not model.policy.can_revise:
            wanted, is_exact = np.array([reading.values, reading.is_final]), np.ones_like(is_exact)
            lasts = math.inf if setup.silent_reward is None else UPLOAD_SHARE * (setup.wait or 0)
        wanted[0, wanted[1] == 0] = 0.0
        scales = np.array([abs(wanted[0]), np.maximum(wanted[1], 0.25)])
        is_off = abs(wanted - taught) > _TOLERANCE * scales * ~is_exact
        rows = np.flatnonzero(is_off[1] | (is_off[0] & (taught[1] > 0)))
        numbers, before, after = _of_dropped_decisions(Journal(decisions, new.reports), setup.silent_reward)
        before, after = np.hstack([before, taught[:, rows]]), np.hstack([after, wanted[:, rows]])
        if before[1].any() and not model.policy.can_revise:
            raise StaleError
        if len(numbers := np.append(numbers, decisions[0, rows])):
            # A row's time is its number, which unlike the clock also orders the decisions of one batch.
            _teach(
                model := model.copied(),
                store,
                "decisions",
                np.array([numbers, numbers, 0 * numbers]),
                before,
                after,
            )
        taught[:, rows] = wanted[:, rows]

        is_settled = reading.is_final | reading.feed.is_lost | (setup.silent_reward is None)
        waiting = np.flatnonzero(~is_settled & ~np.isnan(reading.values))
        first = waiting.min(initial=max(len(is_settled) - KEPT_DECISIONS, 0))
        journal = Journal(decisions[:, first:], journal.reports[:, journal.owners() >= first])
        return Follower(model, journal, taught[:, first:], cursors, reading.worth, state.now, lasts)


def _merged(old: Floats, new: Floats, taught: Floats | None = None) -> tuple[Floats, Floats]:
    """Both tables in order of number, and `taught` with zeros for the new rows."""
    places = old[0].searchsorted(new[0])
    return np.insert(old, places, new, axis=1), old[:0] if taught is None else np.insert(
        taught, places, 0, axis=1
    )


def _of_dropped_decisions(journal: Journal, silence: float | None) -> tuple[Floats, Floats, Floats]:
    """Decisions that are reported on but no longer kept, and their rewards and weights before and after."""
    _, _, numbers, _, earlier, totals, _ = journal.reports[:, journal.owners() < 0]
    distinct, firsts = np.unique(numbers, return_index=True)
    before = np.nan_to_num(earlier[firsts], nan=math.nan if silence is None else silence)
    after = totals[::-1][np.unique(numbers[::-1], return_index=True)[1]]
    return distinct, *(np.array([np.nan_to_num(values), ~np.isnan(values)]) for values in (before, after))  # type: ignore[return-value]


def _teach(model: Model, store: Store, table: str, keys: Floats, before: Floats, after: Floats) -> None:
    """`keys` has each row's number in the table, its time, and whether it counts as past.

    All revisions come first, so that any refit sees every period with all of its rows up to date.
    """
    for is_new in (False, True):
        chosen = np.flatnonzero((after[1] > 0) & (before[1] == 0) if is_new else before[1] > 0)
        for start in range(0, len(chosen), LIST_LIMIT):
            rows = chosen[start : start + LIST_LIMIT]
            numbers = keys[0, rows].astype(np.int64).tolist()
            with store.reading() as records:
                found = records.find_rows(table, ["arm", "context", "attributes"], numbers)
            # A row may just have been erased, and the model is then about to be rebuilt.
            stored = [found.get(number, (-1, None, None)) for number in numbers]
            arms = np.array([row[0] for row in stored])
            if is_new and len(absent := np.unique(arms[model.places(arms) < 0])):
                model.add_arms(store.find_arms("number", absent.tolist()), needed=arms.tolist())
            places = model.places(arms)
            if not (
                stored := [row for row, place in zip(stored, places.tolist(), strict=True) if place >= 0]
            ):
                continue
            rows, places = rows[places >= 0], places[places >= 0]
            x = model.encode(as_cells([row[1] for row in stored], len(model.setup.features)), keys[2, rows])
            if is_new:
                model.learn(x, places, keys[1, rows], after[:, rows], [row[2] for row in stored])
            else:
                model.revise(x, places, keys[1, rows], before[:, rows], after[:, rows])
    model.refit_if_due()
