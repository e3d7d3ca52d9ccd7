"""Keeps a process's model up to date with the store, without making a decision wait for a refit.

Incremental updates change the model in place. A refit is made on a copy, which then replaces the model and
is saved as the store's snapshot, so that no other process has to repeat it.
"""

import copy
import dataclasses
import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import Any

import numpy as np

from sacb.arrays import Mask
from sacb.compiling import SOURCE_HASH
from sacb.errors import InputError
from sacb.live import missing_rewards
from sacb.live.errors import StoreError
from sacb.live.forking import hold_during_fork
from sacb.live.model import NO_SCORES, ArmScores, Model, TrainingBatch
from sacb.live.setup import Setup
from sacb.live.storage import Store, StoreState
from sacb.policies.multiscale.summary import Summary

_PAGE_ROWS = 1_000
# Before deciding, a call may learn less than a page of rewards, or load a snapshot up to this size.
_SMALL_SNAPSHOT_BYTES = 2**19
# A snapshot is saved at least this often, which bounds the work of opening a store.
_MAX_UNSAVED_ROWS = 10_000
_learners: "weakref.WeakSet[Learner]" = weakref.WeakSet()


class Learner:
    """`_update_lock` guards every change, and is taken before the store's lock, which guards reads."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # Only the code that wrote a snapshot reads it, so its layout is free to change.
        self._code = f"{version('sacb')}-{SOURCE_HASH}"
        self._update_lock = threading.Lock()
        self.detector = missing_rewards.SuccessesOnlyDetector()
        self._saved_cursor = 0
        # Revision -1 is older than any in the store, so the first update replaces this model.
        self._model = Model.untrained(dataclasses.replace(store.state().setup, revision=-1))
        _learners.add(self)

    def arm_scores(self, contexts: Sequence[Sequence[Any]], eligible: Mask) -> ArmScores:
        with self._store.lock:
            return NO_SCORES if self.detector.only_successes else self._model.arm_scores(contexts, eligible)

    def summary(self) -> Summary:
        with self._store.lock:
            model = copy.deepcopy(self._model)
        # With many features this takes seconds, for which no decision should wait.
        return model.summary()

    def catch_up(self, now: float) -> None:
        with self._update_lock:
            self._update(now)

    def finish(self) -> None:
        """Wait for any update, and save a snapshot if that makes the next opening faster."""
        with self._update_lock:
            if self._model.cursor - self._saved_cursor >= _PAGE_ROWS and self._model.setup.revision >= 0:
                self._save_snapshot(self._model)

    def try_catch_up(self, state: StoreState, *, may_refit: bool) -> None:
        """Catch up, unless an update is running. A thread does any rebuild, and any disallowed refit."""
        if not self._update_lock.acquire(blocking=False):
            return
        is_done = True
        try:
            if state.setup.revision > self._model.setup.revision:
                is_done = self._adopt_small_snapshot(state.setup) and self._learn_without_refit(state)
            elif may_refit:
                self._update(state.time)
            else:
                is_done = self._learn_without_refit(state) or (
                    self._adopt_small_snapshot(state.setup) and self._learn_without_refit(state)
                )
        finally:
            if is_done:
                self._update_lock.release()
        if not is_done:
            threading.Thread(target=self._update_and_release, args=[state.time]).start()

    def _update_and_release(self, now: float) -> None:
        try:
            with suppress(StoreError):  # The next call that meets the fault reports it.
                self._update(now)
        finally:
            self._update_lock.release()

    def _learn_without_refit(self, state: StoreState) -> bool:
        """Return whether nothing is left to do: no refit, no further page and no snapshot to save."""
        rows = self._next_rows(self._model, state)
        for batch in self._model.training_batches(rows):
            if len(rows) == _PAGE_ROWS or self._model.needs_refit(batch):
                return False
            self._learn_in_place(batch)
        self.detector.update(self._store, state)
        return self._model.cursor - self._saved_cursor < _MAX_UNSAVED_ROWS

    def _learn_in_place(self, batch: TrainingBatch) -> None:
        with self._store.lock:
            try:
                self._model.learn(batch)
            except BaseException:
                # After Ctrl-C only part of the batch may have been learned, so force a rebuild.
                self._model.setup = dataclasses.replace(self._model.setup, revision=-1)
                raise

    def _adopt_small_snapshot(self, setup: Setup) -> bool:
        cursor = self._model.cursor if self._model.setup.revision == setup.revision else -1
        snapshot = self._load_snapshot(setup, after=cursor, max_bytes=_SMALL_SNAPSHOT_BYTES)
        self._model = snapshot or self._model
        return snapshot is not None

    def _update(self, now: float) -> None:
        state, model, was_refitted = self._store.state()._replace(time=now), self._model, False
        if state.setup.revision != model.setup.revision:
            snapshot = self._load_snapshot(state.setup, after=-1)
            model, was_refitted = snapshot or self._warm_started(state.setup), snapshot is None
        while rows := self._next_rows(model, state):
            for batch in model.training_batches(rows):
                needs_refit = model.needs_refit(batch)
                if needs_refit and (snapshot := self._load_snapshot(state.setup, after=model.cursor)):
                    model, was_refitted = snapshot, False
                    break
                if not needs_refit and model is self._model:
                    self._learn_in_place(batch)
                else:
                    model = copy.deepcopy(model) if model is self._model else model
                    model.learn(batch)
                    was_refitted |= needs_refit
        self._model = model
        self.detector.update(self._store, state)
        if was_refitted or model.cursor - self._saved_cursor >= _MAX_UNSAVED_ROWS:
            self._save_snapshot(model)

    def _next_rows(self, model: Model, state: StoreState) -> list[Any]:
        """The next page of training rows.

        If `silence` fills in rewards, decisions are learned in their own order once their wait is over, so
        that successes cannot come first. `state.time` was read under the write lock, so no reward is in
        flight for a decision that had expired by then.
        """
        if model.cursor >= (state.last_decision if model.setup.fills_silence else state.last_reward):
            return []
        with self._store.reading() as records:
            if model.setup.fills_silence:
                return records.expired_rows(model.setup, model.cursor, state.time, _PAGE_ROWS)
            return records.rewarded_rows(model.setup, model.cursor, state.last_reward, _PAGE_ROWS)

    def _warm_started(self, setup: Setup) -> Model:
        """The rows count as decisions with negative numbers.

        They are learned in a fixed shuffled order, so that a sorted file cannot pass for drift.
        """
        model = Model.untrained(setup)
        with self._store.reading() as records:
            count = records.count_warm_start()
        shuffled = np.random.default_rng(0).permutation(count) + 1
        for start in range(0, count, _PAGE_ROWS):
            numbers = shuffled[start : start + _PAGE_ROWS].tolist()
            with self._store.reading() as records:
                rows = records.warm_start_rows(setup, numbers, first_decision=start - count)
            for batch in model.training_batches(rows):
                model.learn(batch)
        return model

    def _load_snapshot(self, setup: Setup, after: int, max_bytes: int = 2**62) -> Model | None:
        with self._store.reading() as records:
            row = records.find_snapshot(self._code, setup.revision, after, max_bytes)
        if row:
            with suppress(InputError):  # A damaged snapshot only costs a rebuild.
                model, self._saved_cursor = Model.from_bytes(setup, *row), row[0]
                return model
        return None

    def _save_snapshot(self, model: Model) -> None:
        self._saved_cursor, saved = model.cursor, model.to_bytes()
        # The snapshot is only a cache, so a full disk here is no reason to fail the call.
        with suppress(StoreError), self._store.writing() as records:
            records.save_snapshot(self._code, model.setup.revision, model.cursor, saved)


def _lock_all(locks: ExitStack) -> None:
    for learner in sorted(_learners, key=id):
        locks.enter_context(learner._update_lock)


hold_during_fork(_lock_all)
