"""Keeps a process's model up with the record, without ever making a decision wait for a refit.

Quick updates change the model in place. Slow ones are made on a copy, which then takes its place and is
stored as the snapshot, so that no other process need repeat them.
"""

import copy
import dataclasses
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from itertools import takewhile
from typing import Any

from sacb.arrays import Mask
from sacb.compiling import SOURCE_HASH
from sacb.errors import InputError
from sacb.live import ledger, missing_rewards
from sacb.live.errors import StoreError
from sacb.live.model import NO_OPINIONS, Lessons, Model, Opinions
from sacb.live.setup import Setup
from sacb.live.store import Store, around_forks
from sacb.policies.multiscale.summary import Summary

_PAGE = 1_000
# A decision itself takes in less than a page of rewards, or a snapshot up to this size.
_SMALL_SNAPSHOT = 2**19
# Opening a store never has more rewards than this to learn.
_UNSAVED = 10_000
_learners: "weakref.WeakSet[Learner]" = weakref.WeakSet()


class Learner:
    """`_working` is held for any change, and is taken first. The store's lock guards the model's use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # Only the code that wrote a snapshot reads it, so its layout is free to change.
        self._code = f"{version('sacb')}-{SOURCE_HASH}"
        self._working = threading.Lock()
        self.hearing = missing_rewards.Hearing()
        self._saved_cursor = 0
        # It is behind every revision, so the first catching up replaces it.
        self._model = Model.fresh(dataclasses.replace(store.head().setup, revision=-1))
        _learners.add(self)

    def opinions(self, contexts: Sequence[Sequence[Any]], eligible: Mask) -> Opinions:
        with self._store.lock:
            return NO_OPINIONS if self.hearing.only_successes else self._model.opinions(contexts, eligible)

    def summary(self) -> Summary:
        with self._store.lock:
            return self._model.summary()

    def catch_up(self, now: float) -> None:
        with self._working:
            self._work(now)

    def finish(self) -> None:
        """Wait for any work, and spare the next opening a long catching up."""
        with self._working:
            if self._model.cursor - self._saved_cursor >= _PAGE and self._model.setup.revision >= 0:
                self._save(self._model)

    def keep_up(self, head: ledger.Head, *, may_refit: bool) -> None:
        """Learn what is quick to learn, and leave the rest to a thread."""
        if not self._working.acquire(blocking=False):
            return
        is_done = True
        try:
            if head.setup.revision > self._model.setup.revision:
                is_done = self._adopt_small_snapshot(head.setup) and self._learn_quickly(head)
            elif may_refit:
                self._work(head.time)
            else:
                is_done = self._learn_quickly(head) or (
                    self._adopt_small_snapshot(head.setup) and self._learn_quickly(head)
                )
        finally:
            if is_done:
                self._working.release()
        if not is_done:
            threading.Thread(target=self._work_and_release, args=[head.time]).start()

    def _work_and_release(self, now: float) -> None:
        try:
            with suppress(StoreError):  # The next call that meets the fault reports it.
                self._work(now)
        finally:
            self._working.release()

    def _learn_quickly(self, head: ledger.Head) -> bool:
        rows = self._due(self._model, head)
        if rows:
            lessons = self._model.lessons(rows)
            if len(rows) == _PAGE or not self._model.learns_quickly(lessons):
                return False
            self._learn_in_place(lessons)
        self.hearing.review(self._store, head)
        return self._model.cursor - self._saved_cursor < _UNSAVED

    def _learn_in_place(self, lessons: Lessons) -> None:
        with self._store.lock:
            try:
                self._model.learn(lessons)
            except BaseException:
                # After Ctrl-C it is not known which were learned, so the model must be made afresh.
                self._model.setup = dataclasses.replace(self._model.setup, revision=-1)
                raise

    def _adopt_small_snapshot(self, setup: Setup) -> bool:
        cursor = self._model.cursor if self._model.setup.revision == setup.revision else -1
        stored = self._stored(setup, after=cursor, most_bytes=_SMALL_SNAPSHOT)
        self._model = stored or self._model
        return stored is not None

    def _work(self, now: float) -> None:
        head, model, was_slow = self._store.head()._replace(time=now), self._model, False
        if head.setup.revision != model.setup.revision:
            stored = self._stored(head.setup, after=-1)
            model, was_slow = stored or self._from_the_past(head.setup), stored is None
        while rows := self._due(model, head):
            lessons = model.lessons(rows)
            is_quick = model.learns_quickly(lessons)
            if not is_quick and (stored := self._stored(head.setup, after=model.cursor)):
                model, was_slow = stored, False
            elif is_quick and model is self._model:
                self._learn_in_place(lessons)
            else:
                model = copy.deepcopy(model) if model is self._model else model
                model.learn(lessons)
                was_slow |= not is_quick
        self._model = model
        self.hearing.review(self._store, head)
        if was_slow or model.cursor - self._saved_cursor >= _UNSAVED:
            self._save(model)

    def _due(self, model: Model, head: ledger.Head) -> list[Any]:
        """The next page of what there is to learn, as of `head`.

        Where silence counts, decisions are learned in their own order once their wait is over, so that
        successes cannot come first. `head.time` was read under the write lock, so no reward for a decision
        that had expired by then is still on its way in.
        """
        if model.cursor >= (head.decisions if model.setup.fills_silence else head.rewards):
            return []
        setup, features = model.setup, ledger.feature_columns(model.setup)
        with self._store.reading() as db:
            if setup.fills_silence:
                rows = db.execute(
                    f"SELECT d.number, arm, CASE WHEN decision IS NULL THEN ? ELSE value END, {features}, "
                    "d.time FROM decisions d LEFT JOIN rewards ON decision = d.number "
                    "WHERE d.number > ? ORDER BY d.number LIMIT ?",
                    [setup.silence, model.cursor, _PAGE],
                )
                due = [row[:-1] for row in takewhile(lambda row: setup.has_expired(row[-1], head.time), rows)]
                rows.close()
                return due
            return db.execute(
                f"SELECT r.number, arm, value, {features} FROM rewards r JOIN decisions d "
                "ON decision = d.number WHERE r.number > ? AND r.number <= ? ORDER BY r.number LIMIT ?",
                [model.cursor, head.rewards, _PAGE],
            ).fetchall()

    def _from_the_past(self, setup: Setup) -> Model:
        model = Model.fresh(setup)
        query = f"SELECT number, arm, value, {ledger.feature_columns(setup)} FROM past WHERE number > ?"
        while True:
            with self._store.reading() as db:
                rows = db.execute(f"{query} ORDER BY number LIMIT ?", [model.cursor, _PAGE]).fetchall()
            if not rows:
                model.cursor = 0
                return model
            model.learn(model.lessons(rows))

    def _stored(self, setup: Setup, after: int, most_bytes: int = 2**62) -> Model | None:
        with self._store.reading() as db:
            row = db.execute(
                "SELECT cursor, model FROM snapshot "
                "WHERE code = ? AND revision = ? AND cursor > ? AND length(model) <= ?",
                [self._code, setup.revision, after, most_bytes],
            ).fetchone()
        if row:
            with suppress(InputError):  # A damaged snapshot only costs a rebuild.
                model, self._saved_cursor = Model.from_bytes(setup, *row), row[0]
                return model
        return None

    def _save(self, model: Model) -> None:
        self._saved_cursor, saved = model.cursor, model.to_bytes()
        # The record is safe already, so a full disk here is no reason to fail the call.
        with suppress(StoreError), self._store.writing() as db:
            place = [self._code, model.setup.revision, model.cursor]
            if not db.execute(
                "SELECT 1 FROM snapshot WHERE code = ? AND (revision, cursor) > (?, ?)", place
            ).fetchone():
                db.execute("DELETE FROM snapshot")
                db.execute("INSERT INTO snapshot VALUES (?, ?, ?, ?)", [*place, saved])


def _pause_all() -> list[Any]:
    """A child inherits no threads, so none may be in the middle of a change."""
    locks = [learner._working for learner in sorted(_learners, key=id)]
    for lock in locks:
        lock.acquire()
    return locks


around_forks(_pause_all)
