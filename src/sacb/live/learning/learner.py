"""Keeps a process's model up to date with the store, without making a decision wait for that.

There is one update, which one thread at a time may run. It makes a new follower and then publishes it, so an
update that fails or is interrupted leaves the last one whole.
"""

import logging
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from sacb.compiling import SOURCE_HASH
from sacb.errors import InputError
from sacb.files import digest_of_files
from sacb.live import deadlines
from sacb.live.errors import OutageError, StoreError
from sacb.live.forking import ProcessLocal, hold_during_fork
from sacb.live.learning.follower import KEPT_DECISIONS, Follower, StaleError
from sacb.live.learning.model import Model
from sacb.live.setup import Setup
from sacb.live.storage import Records, Store
from sacb.live.storage.records import LIST_LIMIT
from sacb.live.storage.schema import JOURNAL, StoreState

logger = logging.getLogger("sacb")
# Only the code that wrote a snapshot reads it, so its layout is free to change.
CODE = f"{version('sacb')}-{SOURCE_HASH}-{digest_of_files(Path(__file__).parent.glob('*.py'))}"
# An update goes over all the rows that are kept, so it waits until their reports have grown by this share, or
# for so many seconds. That keeps its cost for each reward flat.
_NEWS_SHARE, _MAX_LAG_SECONDS = 1 / 256, 3600
# An update that failed is tried again after this many times as long as it took.
_RETRY_PAUSE = 10
# An update that has run for so long counts as stalled.
_STALLED_SECONDS = 300
_learners: "weakref.WeakSet[Learner]" = weakref.WeakSet()


class Progress(NamedTuple):
    """The reports that the model has yet to learn, how far it lags, and why it has stalled, if it has."""

    unlearned: int
    lag_seconds: float
    stalled: str | None


class _Failure(NamedTuple):
    """The times are on the monotonic clock."""

    reason: str
    since: float
    retry_at: float


class Learner:
    """`follower` is None until the first update. `state` gives the store's state, with the bandit's time."""

    def __init__(self, store: Store, state: Callable[[Records | None], StoreState]) -> None:
        self._store, self._state = store, state
        self.follower: Follower | None = None
        self._adapted: tuple[Follower, Setup, Model | None] | None = None
        self._failure: _Failure | None = None
        self._saved_position, self._began = 0, 0.0
        self._updating = ProcessLocal(threading.Lock(), lambda _: threading.Lock())
        _learners.add(self)

    def serving(self, setup: Setup) -> tuple[Follower, Model | None]:
        """The latest follower, and its model with this setup's arms if it can take them."""
        follower, adapted = self.follower or self.catch_up(), self._adapted
        if adapted is None or adapted[0] is not follower or adapted[1] is not setup:
            adapted = self._adapted = follower, setup, follower.model.for_setup(setup)
        return follower, adapted[2]

    def catch_up(self) -> Follower:
        """The latest follower. Only the store's faults are raised: any other shows in `progress`."""
        if self.follower and deadlines.is_set():
            self._update_in_thread(waits=True)
            return self.follower
        with self._updating.get():
            return self._update()

    def keep_up(self, state: StoreState, *, decisions: int = 0, here: bool, must: bool = False) -> None:
        """Update the model if that is due. A fault is logged, and fails no call.

        Args:
            decisions: How many are about to be made. The more, the sooner an update is due.
            here: Run it in this thread, unless it is a rebuild or another thread is updating.
            must: Wait for it in any case.
        """
        follower, failure = self.follower, self._failure
        if follower is None or (failure and time.monotonic() < failure.retry_at):
            return
        needs_rebuild = (
            follower.model.setup.revision != state.setup.revision
            or follower.epoch != state.epoch
            or (not follower.model.policy.can_revise and self.serving(state.setup)[1] is None)
        )
        if not (needs_rebuild or failure):
            news, age = state.last_report - follower.last_report, abs(state.now - follower.read_at)
            is_due = news < 0 or news + decisions > _NEWS_SHARE * follower.journal.reports.shape[1]
            if follower.is_current(state) or not (is_due or age >= min(follower.lasts, _MAX_LAG_SECONDS)):
                return
        if (must or (here and not needs_rebuild)) and not deadlines.is_set():
            self._try_update(-1 if must else 0)
        elif must or not self._updating.get().locked():
            self._update_in_thread(waits=must)

    def progress(self) -> Progress:
        failure, now = self._failure, time.monotonic()
        with self._store.reading() as records:
            state, last = self._state(records), self.follower.last_report if self.follower else 0
            unlearned, oldest = records.count_rows("reports", last, state.last_report)
        lag = max(state.now - oldest, 0.0) if oldest is not None else 0.0
        if failure:
            return Progress(unlearned, max(lag, now - failure.since), failure.reason)
        if self._updating.get().locked() and (running := now - self._began) > _STALLED_SECONDS:
            return Progress(unlearned, max(lag, running), f"an update has been running for {running:,.0f} s")
        return Progress(unlearned, lag, None)

    def finish(self) -> None:
        """Wait for any update, and save a snapshot if that makes the next opening faster or repeatable."""
        with self._updating.get():
            if follower := self.follower:
                self._save(follower, LIST_LIMIT if follower.model.setup.seed is None else 1)

    def _update_in_thread(self, waits: bool) -> None:
        """If the call `waits`, that is for half of its deadline at most. It then uses the old model."""
        seconds = deadlines.current().seconds_left() / 2 if waits else 0
        thread = threading.Thread(target=Context().run, args=[self._try_update, seconds], name="sacb learner")
        with suppress(RuntimeError):  # Python is shutting down, or is out of threads.
            thread.start()
            thread.join(seconds)

    def _try_update(self, timeout: float) -> None:
        if (lock := self._updating.get()).acquire(timeout=timeout):
            try:
                with suppress(StoreError):  # It has been logged.
                    self._update()
            finally:
                lock.release()

    def _update(self) -> Follower:
        self._began = time.monotonic()
        try:
            follower, self._failure = self._follow(), None
        except Exception as error:
            self._note(error)
            if isinstance(error, StoreError) or self.follower is None:
                raise
            return self.follower
        return follower

    def _note(self, error: Exception) -> None:
        is_outage, earlier, now = isinstance(error, StoreError), self._failure, time.monotonic()
        reason = "the store could not be read" if is_outage else f"{type(error).__name__}: {error}"
        if earlier is None or earlier.reason != reason:
            logger.error("Learning from %s has stalled: %s", self._store.name, error, exc_info=not is_outage)
        pause = 0 if is_outage else _RETRY_PAUSE * (now - self._began)
        self._failure = _Failure(reason, earlier.since if earlier else self._began, now + pause)

    def _follow(self) -> Follower:
        """Go on from this process's follower, or else from the store's snapshot, or else from nothing."""
        with self._store.reading() as records:
            settled, state = [records.settled(table) for table in JOURNAL], self._state(records)
        fallback = self.follower
        for find in (lambda _: self.follower, self._snapshot):
            if (start := find(state.setup)) and start.follows(self._store, state):
                fallback = fallback or start
                try:
                    return self._publish(start.updated(self._store, state, settled), KEPT_DECISIONS // 4)
                except StoreError:
                    raise
                except Exception as error:  # A model that is built afresh may not meet the same fault.
                    if not isinstance(error, StaleError):
                        self._note(error)
        start, self._saved_position = Follower.warm_started(state.setup, self._store), 0
        try:
            return self._publish(start.updated(self._store, state, settled), 0)
        except Exception as error:
            if not isinstance(error, StoreError):  # A process that has just started can still decide.
                self.follower = fallback or start
            raise

    def _publish(self, follower: Follower, unsaved: int) -> Follower:
        if self._state(None).epoch != follower.epoch:
            raise OutageError(f"another server took over {self._store.name} while it was being read")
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
            logger.info("The model could not be saved: %s", error)


def _finish_updates(locks: ExitStack) -> None:
    for learner in sorted(_learners, key=id):
        locks.enter_context(learner._updating.get())


hold_during_fork(_finish_updates)
