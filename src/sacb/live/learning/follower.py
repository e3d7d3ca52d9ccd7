"""A model that holds the rows of a journal's reading. To build one and to update one are the same step.

The step reads the journal, compares each row with what the model was taught, and teaches the difference.
"""

import io
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.live import deadlines
from sacb.live.learning import lessons, warm_start
from sacb.live.learning.feed import UPLOAD_SHARE
from sacb.live.learning.journal import Journal, as_table
from sacb.live.learning.lessons import WEIGHT, Lessons
from sacb.live.learning.model import Model
from sacb.live.learning.reading import Reading, read
from sacb.live.learning.screening import Screen
from sacb.live.setup import Setup
from sacb.live.storage import Records, Store
from sacb.live.storage.schema import JOURNAL, JOURNAL_COLUMNS, Kind, StoreState
from sacb.policies.core import saving

# A follower keeps the decisions that are waiting and so many of the latest, and reads them at each update.
# It keeps more if refunds come later than that.
KEPT_DECISIONS, _MAX_KEPT_DECISIONS = 2**18, 2**21
# Wrong rewards may have made the model forget, so it is rebuilt once this share of them has been corrected.
_CORRECTED_SHARE = 1 / 32


class StaleError(Exception):
    """The model cannot follow the store from where it is, and must be built afresh."""


class Cursor(NamedTuple):
    """How far one table has been read. Rows commit out of order, so a gap in their numbers may yet fill.

    Attributes:
        settled: No row with a number up to this is still to come.
        beyond: The numbers of the later rows that have been read.
        last: The highest number read. With that row's `time`, it tells this journal from any other.
        rows: The count of the rows up to `settled`.
    """

    settled: int = 0
    beyond: Any = ()
    last: int = 0
    time: float = 0.0
    rows: int = 0

    def unread(self, table: Floats) -> Floats:
        """The new ones among these rows, which all come after `settled`."""
        return table[:, ~np.isin(table[0], self.beyond)]

    def moved(self, table: Floats, settled: int) -> "Cursor":
        numbers, times = table[:2]
        last, time = (int(numbers[-1]), times[-1]) if len(numbers) else (self.last, self.time)
        beyond = numbers[numbers > settled]
        return Cursor(max(settled, self.settled), beyond, last, time, self.rows + len(numbers) - len(beyond))

    def is_in(self, records: Records, table: str, in_full: bool) -> bool:
        """Whether the table still has the last row that was read, or `in_full` every one.

        Rows commit out of order, so a failover may lose earlier ones and spare the last. Their numbers are
        then never used again, so it is enough to count them.
        """
        if self.last and records.find_rows(table, ["time"], [self.last]) != {self.last: (self.time,)}:
            return False
        return not in_full or (
            records.count_rows(table, 0, self.settled)[0] == self.rows
            and len(records.find_rows(table, ["time"], list(map(int, self.beyond)))) == len(self.beyond)
        )


@dataclass(frozen=True)
class Follower:
    """
    Attributes:
        journal: The recent part of the store's.
        taught: The reward and the weight that the model holds for each decision in `journal`.
        cursors: One for the decisions, and one for the reports.
        worth: Each slot's.
        lasts: For so many seconds after `read_at`, the reading stays right unless a report comes.
        corrections: How many learned rewards have been corrected since the model was built.
        left_out: The numbers of the lost and void decisions that are no longer in `journal`.
        epoch: The store's when it was read. It changes with a failover.
    """

    model: Model
    journal: Journal
    taught: Floats
    cursors: tuple[Cursor, ...] = (Cursor(), Cursor())
    worth: Any = ()
    read_at: float = 0.0
    lasts: float = 0.0
    corrections: int = 0
    left_out: Any = ()
    epoch: float = 0.0

    @classmethod
    def warm_started(cls, setup: Setup, store: Store, screen: Screen | None = None) -> "Follower":
        """Past rows get negative times, in a shuffled order so that a sorted file cannot pass for drift."""
        with store.reading() as records:
            last = records.last("past")
        past = as_table(store.pages("past", JOURNAL_COLUMNS["past"], 0, last), "past")
        past = np.random.default_rng(0).permutation(past, axis=1)
        weights = warm_start.weights(past, setup.silent_reward or 0.0)
        model = Model.untrained(setup, tells_past=bool(weights[1].any()), screen=screen)
        if not model.tells_past:
            weights = np.array([weights.sum(axis=0), 0 * weights[1]])
        rows, is_past = np.nonzero(weights.T)
        numbers, after = past[0, rows], np.array([past[2, rows], weights[is_past, rows]])
        times = np.arange(-len(rows), 0.0)
        lessons.teach(model, store, "past", Lessons(numbers, times, is_past, np.zeros_like(after), after))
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
        saved |= {
            "model": self.model.saved(),
            "reading": (self.worth, self.read_at, self.lasts, self.corrections, self.left_out, self.epoch),
        }
        saving.write(file := io.BytesIO(), saved)
        return file.getvalue()

    @property
    def position(self) -> int:
        return sum(cursor.last for cursor in self.cursors)

    @property
    def last_report(self) -> int:
        return self.cursors[1].last

    def is_current(self, state: StoreState) -> bool:
        """Decisions teach nothing until a report comes, or time has passed."""
        is_read = self.cursors[1].settled == state.last_report >= self.last_report
        return is_read and abs(state.now - self.read_at) < self.lasts

    def follows(self, store: Store, state: StoreState) -> bool:
        """Whether the journal is still the one that was read, as it may not be after a failover."""
        with deadlines.for_rows(self.position), store.reading() as records:
            return state.setup.revision == self.model.setup.revision and all(
                cursor.is_in(records, table, in_full=state.epoch != self.epoch)
                for table, cursor in zip(JOURNAL, self.cursors, strict=True)
            )

    def updated(self, store: Store, state: StoreState, settled: list[int]) -> "Follower":
        """A follower that has read on. `settled` has each table's, and must be older than `state`."""
        if (model := self.model.for_setup(setup := state.setup)) is None:
            raise StaleError
        if self.is_current(state):
            return replace(self, model=model, epoch=state.epoch)
        found = Journal.load(store, state, [cursor.settled for cursor in self.cursors])
        new = Journal._make(map(Cursor.unread, self.cursors, found))
        if np.isin(new.reported, self.left_out).any():  # Only the whole journal tells if it now counts.
            raise StaleError
        journal, taught = self._with_rows(new)
        reading, can_revise = read(journal, setup, state.now), model.policy.can_revise
        wanted = lessons.to_be_taught(reading, taught, can_revise)
        if model.screen.is_due(state):
            screen = model.screen.renewed(store, state, journal.numbers, wanted)
            if screen.adds_to(model.screen):  # A new column needs all the old rows again.
                return self.warm_started(setup, store, screen).updated(store, state, settled)
            model = replace(model, screen=screen)
        late = lessons.of_dropped_decisions(Journal(journal.decisions, new.reports), setup.silent_reward)
        changes = Lessons.of_decisions(journal.numbers, taught, wanted)
        changes = late.joined(changes.take((wanted != taught).any(axis=0)))

        _, _, owners, kinds, *_ = new.reports
        revised = changes.numbers[changes.before[WEIGHT] > 0]
        corrections = self.corrections + int(np.isin(owners[kinds == Kind.CORRECTION], revised).sum())
        if corrections > _CORRECTED_SHARE * state.last_decision or (len(revised) and not can_revise):
            raise StaleError
        if len(changes.numbers):
            lessons.teach(model := model.copied(), store, "decisions", changes)

        lasts, first = reading.feed.lasts, _first_kept(journal, reading)
        if not can_revise and setup.silent_reward is not None:  # Rewards become final as time passes.
            lasts = UPLOAD_SHARE * (setup.window or math.inf)
        is_recent = np.maximum.accumulate(journal.owners() >= first)
        kept = Journal(journal.decisions[:, first:], journal.reports[:, is_recent])
        cursors = tuple(map(Cursor.moved, self.cursors, found, settled))
        is_left_out = (wanted[WEIGHT, :first] == 0) & (setup.silent_reward is not None)
        left_out = np.append(self.left_out, journal.numbers[:first][is_left_out])
        return Follower(
            model,
            kept,
            wanted[:, first:],
            cursors,
            reading.worth,
            state.now,
            lasts,
            corrections,
            left_out,
            state.epoch,
        )

    def _with_rows(self, new: Journal) -> tuple[Journal, Floats]:
        """The journal and `taught` with these rows in their places, which need not be the last."""
        places = [old[0].searchsorted(rows[0]) for old, rows in zip(self.journal, new, strict=True)]
        tables = [np.insert(*parts, axis=1) for parts in zip(self.journal, places, new, strict=True)]
        return Journal(*tables), np.insert(self.taught, places[0], 0.0, axis=1)


def _first_kept(journal: Journal, reading: Reading) -> int:
    """The place of the oldest decision to keep. To forecast refunds, it is well beyond most of theirs."""
    (numbers, times, *_), (_, reported, owners, kinds, earlier, *_) = journal
    is_later = (kinds == Kind.EVENT) & ~np.isnan(earlier)
    lags = np.append(0, numbers)[times.searchsorted(reported[is_later])] - owners[is_later]
    reach = 4 * np.quantile(np.append(lags, np.zeros(50)), 0.9)  # The zeros outweigh a few outliers.
    count = int(np.clip(reach, KEPT_DECISIONS, _MAX_KEPT_DECISIONS))
    is_waiting = ~(reading.is_final | reading.feed.is_lost | np.isnan(reading.values))
    return np.flatnonzero(is_waiting).min(initial=max(len(is_waiting) - count, 0))
