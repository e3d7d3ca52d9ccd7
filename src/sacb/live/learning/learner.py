"""Keeps a process's model up to date with the store, without making a decision wait for that.

There is one update, which one thread at a time may run. It makes a new follower and then publishes it, so an
update that fails or is interrupted leaves the last one whole.
"""

import logging
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path

from sacb.compiling import SOURCE_HASH
from sacb.errors import InputError
from sacb.files import digest_of_files
from sacb.live.errors import StoreError
from sacb.live.forking import ProcessLocal, hold_during_fork
from sacb.live.learning.follower import KEPT_DECISIONS, Follower, StaleError
from sacb.live.learning.model import Model
from sacb.live.setup import Setup
from sacb.live.storage import Store
from sacb.live.storage.records import LIST_LIMIT
from sacb.live.storage.schema import JOURNAL, StoreState

logger = logging.getLogger("sacb")
# Only the code that wrote a snapshot reads it, so its layout is free to change.
CODE = f"{version('sacb')}-{SOURCE_HASH}-{digest_of_files(Path(__file__).parent.glob('*.py'))}"
# An update goes over all the rows that are kept, so it waits until their reports have grown by this share, or
# for so many seconds. That keeps its cost for each reward flat.
_NEWS_SHARE, _MAX_LAG_SECONDS = 1 / 256, 3600
_learners: "weakref.WeakSet[Learner]" = weakref.WeakSet()


class Learner:
    """`follower` is None until the first update. `state` gives the store's state, with the bandit's time."""

    def __init__(self, store: Store, state: Callable[[], StoreState]) -> None:
        self._store, self._state = store, state
        self.follower: Follower | None = None
        self._adapted: tuple[Follower, Setup, Model | None] | None = None
        self._saved_position = 0
        self._updating = ProcessLocal(threading.Lock(), lambda _: threading.Lock())
        _learners.add(self)

    def serving(self, setup: Setup) -> tuple[Follower, Model | None]:
        """The latest follower, and its model with this setup's arms if it can take them."""
        follower, adapted = self.follower or self.catch_up(), self._adapted
        if adapted is None or adapted[0] is not follower or adapted[1] is not setup:
            adapted = self._adapted = follower, setup, follower.model.for_setup(setup)
        return follower, adapted[2]

    def catch_up(self) -> Follower:
        with self._updating.get():
            return self._update()

    def keep_up(self, state: StoreState, *, decisions: int = 0, here: bool, must: bool = False) -> None:
        """Update if that is due, before so many decisions. A fault is logged, and fails no call.

        It runs `here` or else in a thread, as a rebuild does too. Unless it `must`, it gives way to one that
        is running.
        """
        if (follower := self.follower) is None:
            return
        needs_rebuild = follower.model.setup.revision != state.setup.revision or (
            not follower.model.policy.can_revise and self.serving(state.setup)[1] is None
        )
        if not needs_rebuild:
            news, age = abs(state.last_report - follower.cursors[1].last), abs(state.now - follower.read_at)
            is_due = news + decisions > _NEWS_SHARE * follower.journal.reports.shape[1]
            if follower.is_current(state) or not (is_due or age >= min(follower.lasts, _MAX_LAG_SECONDS)):
                return
        if must or (here and not needs_rebuild):
            self._try_update(must)
        elif not self._updating.get().locked():
            with suppress(RuntimeError):  # Python is shutting down, or is out of threads.
                threading.Thread(target=self._try_update, args=[False], name="sacb learner").start()

    def finish(self) -> None:
        """Wait for any update, and save a snapshot if that makes the next opening faster or repeatable."""
        with self._updating.get():
            if follower := self.follower:
                self._save(follower, LIST_LIMIT if follower.model.setup.seed is None else 1)

    def _try_update(self, blocking: bool) -> None:
        if not (lock := self._updating.get()).acquire(blocking):
            return
        try:
            self._update()
        except StoreError as error:
            logger.warning("Learning has to wait: %s", error)
        except Exception:
            logger.exception("Learning from %s failed, and will be tried again", self._store.name)
        finally:
            lock.release()

    def _update(self) -> Follower:
        """Go on from this process's follower, or else from the store's snapshot, or else from nothing."""
        with self._store.reading() as records:
            settled = [records.settled(table) for table in JOURNAL]
        state = self._state()
        for find in (lambda _: self.follower, self._snapshot):
            if (start := find(state.setup)) and start.follows(self._store, state.setup):
                with suppress(StaleError):
                    return self._publish(start.updated(self._store, state, settled), KEPT_DECISIONS // 4)
        start, self._saved_position = Follower.warm_started(state.setup, self._store), 0
        return self._publish(start.updated(self._store, state, settled), 0)

    def _publish(self, follower: Follower, unsaved: int) -> Follower:
        self.follower, self._adapted = follower, None
        self._save(follower, unsaved)
        return follower

    def _snapshot(self, setup: Setup) -> Follower | None:
        with self._store.reading() as records:
            saved = records.find_snapshot(CODE, setup.revision)
        try:
            follower = Follower.from_bytes(setup, saved) if saved else None
        except InputError:
            logger.warning("The saved model in %s is damaged, so it is made again", self._store.name)
            return None
        self._saved_position = follower.position if follower else 0
        return follower

    def _save(self, follower: Follower, unsaved: int) -> None:
        """Save a snapshot, if it has read at least so many rows since the last."""
        if follower.position - self._saved_position < unsaved or not self._store.takes_snapshots:
            return
        self._saved_position, revision = follower.position, follower.model.setup.revision
        saved = follower.to_bytes()
        try:
            with self._store.writing() as records:
                # A model of an older revision may hold rows that have since been erased.
                if self._store.state(records).setup.revision == revision:
                    records.save_snapshot(CODE, revision, follower.position, saved)
        except StoreError as error:  # It is only a cache, so this is no reason to fail the call.
            logger.warning("The model could not be saved: %s", error)


def _finish_updates(locks: ExitStack) -> None:
    for learner in sorted(_learners, key=id):
        locks.enter_context(learner._updating.get())


hold_during_fork(_finish_updates)
