"""Keeps a process's model up to date with the store, without making a decision wait for a refit.

Quick lessons change the model in place. A refit is made on a copy, which then replaces the model and is
saved as a snapshot in the store, so that no other process has to repeat it.
"""

import copy
import logging
import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from sacb.compiling import SOURCE_HASH
from sacb.errors import InputError
from sacb.files import digest_of_files
from sacb.live.errors import StoreError
from sacb.live.forking import ProcessLocal, hold_during_fork
from sacb.live.learning.feed import Feed
from sacb.live.learning.follower import PAGE_ROWS, Follower
from sacb.live.learning.model import ArmScores, Model, Question
from sacb.live.learning.positions import Positions
from sacb.live.setup import Setup
from sacb.live.storage import Store
from sacb.live.storage.schema import StoreState
from sacb.policies.multiscale.summary import Summary

logger = logging.getLogger("sacb")
# Only the code that wrote a snapshot reads it, so its layout is free to change.
CODE = f"{version('sacb')}-{SOURCE_HASH}-{digest_of_files(Path(__file__).parent.glob('*.py'))}"
# Before deciding, a call may read and learn about so many rows, or load a snapshot up to this size.
_QUICK_ROWS, _SMALL_SNAPSHOT_BYTES = 2 * PAGE_ROWS, 2**19
# A snapshot is saved after so many entries of the journal, which bounds the work of opening a store.
_MAX_UNSAVED_ENTRIES = 20_000
# Decisions teach nothing until a report comes, but that call should not find many to read.
_UNREAD_DECISIONS = 500
_learners: "weakref.WeakSet[Learner]" = weakref.WeakSet()


class Moment(NamedTuple):
    """The time of a call, and the decisions that it is about to make."""

    now: float
    decisions: int = 0


class _TooSlowError(Exception):
    """The rest of an update must be left to a thread."""


@dataclass
class _Progress:
    """`update_lock` guards all of this, and is taken before `model_lock`, which guards the use of a model.

    `follower` is None if it must be loaded or rebuilt. `seen` is the state that it has caught up with.
    `stale_at` gives for a revision the position before which no snapshot will do.
    """

    follower: Follower | None = None
    seen: StoreState | None = None
    saved_position: int = 0
    has_refitted: bool = False
    stale_at: dict[str, int] = field(default_factory=dict)
    update_lock: threading.Lock = field(default_factory=threading.Lock)
    model_lock: threading.Lock = field(default_factory=threading.Lock)

    def in_child(self) -> "_Progress":
        """If a thread was changing the model at the fork, half of that change is missing."""
        return _Progress(None if self.update_lock.locked() else self.follower, None, self.saved_position)


class Learner:
    def __init__(self, store: Store, setup: Setup) -> None:
        self._store = store
        # What decisions use. It is the follower's model, except while that is being replaced.
        self._serving = Model.untrained(setup)
        self.positions = Positions.unknown(setup.silent_reward)
        self._progress = ProcessLocal(_Progress(), _Progress.in_child)
        _learners.add(self)

    def arm_scores(self, question: Question) -> ArmScores:
        with self._progress.get().model_lock:
            return self._serving.arm_scores(question)

    def report(self, moment: Moment) -> tuple[Summary, Feed]:
        """Catch up, and describe the model and the feed of rewards."""
        progress = self._progress.get()
        with progress.update_lock:
            follower = self._update(moment)
            model, feed = follower.model.copied(), copy.copy(follower.outcomes.feed)
        # With many features this takes seconds, for which no other call should wait.
        return model.summary(), feed

    def catch_up(self, moment: Moment) -> None:
        with self._progress.get().update_lock:
            self._update(moment)

    def finish(self) -> None:
        """Wait for any update, and save a snapshot if that makes the next opening faster."""
        progress = self._progress.get()
        with progress.update_lock:
            follower = progress.follower
            is_idle = follower and not (follower.queue or follower.tasks)
            if follower and is_idle and follower.position - progress.saved_position >= PAGE_ROWS:
                self._save_snapshot(follower)

    def catch_up_if_possible(self, moment: Moment) -> None:
        with _logging_faults(self._store):
            self.catch_up(moment)

    def after_writing(self, moment: Moment, may_refit: bool = True) -> None:
        """Learn what was just written, unless another update is running. A thread does any rebuild."""
        self._try_update(moment, may_refit)

    def before_deciding(self, state: StoreState, moment: Moment, *, may_wait: bool) -> None:
        progress = self._progress.get()
        seen, follower = progress.seen, progress.follower
        if (
            seen
            and follower
            and (seen.version, seen.last_report) == (state.version, state.last_report)
            and state.last_decision - seen.last_decision <= min(follower.outcomes.patience, _UNREAD_DECISIONS)
        ):
            return
        if may_wait:
            self.catch_up_if_possible(moment)
        elif not self._store.is_remote:
            self._try_update(moment, may_refit=False)
        elif progress.update_lock.acquire(blocking=False):
            self._hand_to_thread(moment)

    def _try_update(self, moment: Moment, may_refit: bool) -> None:
        lock = self._progress.get().update_lock
        if not lock.acquire(blocking=False):
            return
        is_handed_on = False
        try:
            with _logging_faults(self._store):
                try:
                    self._update(moment, may_refit=may_refit, may_rebuild=False)
                except _TooSlowError:
                    is_handed_on = True
        finally:
            if not is_handed_on:
                lock.release()
        if is_handed_on:
            self._hand_to_thread(moment)

    def _hand_to_thread(self, moment: Moment) -> None:
        """The thread takes over the update lock, which the caller holds."""
        lock = self._progress.get().update_lock

        def update() -> None:
            try:
                with _logging_faults(self._store):
                    self._update(moment)
            finally:
                lock.release()

        try:
            threading.Thread(target=update, name="sacb learner").start()
        except RuntimeError:  # Python is shutting down, or is out of threads.
            lock.release()

    def _update(self, moment: Moment, *, may_refit: bool = True, may_rebuild: bool = True) -> Follower:
        """Raises `_TooSlowError`, and leaves all in order, if it comes to work that it may not do."""
        progress = self._progress.get()
        last, state = self._journal_end()
        with _RefitTurn(self._store) as turn:
            follower = self._follower(state.setup, last, turn if may_rebuild else None)
            budget, is_current = math.inf if may_refit else _QUICK_ROWS, False
            while follower.tasks or follower.queue or not is_current:
                if budget <= 0:
                    raise _TooSlowError
                if follower.tasks:
                    budget -= len(follower.tasks[0].rewards.arms)
                    follower = self._do_task(follower, turn if may_refit else None)
                elif follower.queue:
                    with self._store.reading() as records:
                        follower.prepare(records)
                elif follower.position < last:
                    budget -= self._read(follower, last)
                    if follower.outcomes.is_stale:
                        progress.follower, progress.stale_at = None, {state.setup.revision: follower.position}
                        follower = self._follower(state.setup, last, turn if may_rebuild else None)
                else:
                    with self._changing():
                        follower.queue.extend(follower.outcomes.before_deciding(*moment))
                    is_current = True
                if follower is not progress.follower and follower.position < last:
                    is_current = False  # A snapshot has taken over, and may have read less.
            progress.follower, self._serving, self.positions = follower, follower.model, follower.positions
            if progress.has_refitted or follower.position - progress.saved_position >= _MAX_UNSAVED_ENTRIES:
                if not may_refit:
                    raise _TooSlowError
                self._save_snapshot(follower)
        # A report that came after the seal has yet to be read.
        progress.seen = state if state.last_report <= follower.position else None
        return follower

    def _journal_end(self) -> tuple[int, StoreState]:
        """The journal's last position, and a later state, whose setup therefore knows every arm in it."""
        revision = self._serving.setup.revision
        while True:
            last, state = self._store.seal(), self._store.state()
            # A restore between the two would pair one journal with another's setup.
            if state.setup.revision == revision:
                return last, state
            revision = state.setup.revision

    def _follower(self, setup: Setup, last: int, turn: "_RefitTurn | None") -> Follower:
        """The follower for this setup. One that is loaded or rebuilt serves only once it has caught up."""
        progress = self._progress.get()
        follower = progress.follower
        if follower and follower.position <= last and (model := follower.model.following(setup)):
            follower.model = self._serving = model
            return follower
        progress.follower = progress.seen = None
        if snapshot := self._snapshot_in_place_of_work(setup, -1, turn):
            return snapshot
        return Follower.warm_started(setup, self._store, last)

    def _read(self, follower: Follower, last: int) -> int:
        with self._store.reading() as records:
            calls = records.calls(follower.position, last, PAGE_ROWS)
        with self._changing():
            follower.read(calls)
        if not calls:  # The last entries have just been erased.
            follower.position = last
        return sum(len(call.changes) for call in calls)

    def _do_task(self, follower: Follower, turn: "_RefitTurn | None") -> Follower:
        """Do the next task, or return a snapshot that has done it."""
        is_serving = follower.model is self._serving
        if not follower.must_refit:
            with self._changing(), self._progress.get().model_lock if is_serving else nullcontext():
                follower.do_task()
            return follower
        if snapshot := self._snapshot_in_place_of_work(follower.model.setup, follower.lessons, turn):
            return snapshot
        with self._changing():
            follower.model = follower.model.copied() if is_serving else follower.model
            follower.do_task()
        self._serving = follower.model if is_serving else self._serving
        return follower

    def _snapshot_in_place_of_work(
        self, setup: Setup, after: int, turn: "_RefitTurn | None"
    ) -> Follower | None:
        """A snapshot with more lessons than `after`. If there is none, this process must do the work."""
        if turn:
            turn.wait()
        with self._store.reading() as records:
            earliest = self._progress.get().stale_at.get(setup.revision, 0)
            most = 2**62 if turn else _SMALL_SNAPSHOT_BYTES
            saved = records.find_snapshot(CODE, setup.revision, after, earliest, most)
        if saved is not None:
            try:
                follower = Follower.from_bytes(setup, saved)
            except InputError:
                logger.warning("The saved model in %s is damaged, so it is made again", self._store.name)
            else:
                if model := follower.model.following(setup):
                    follower.model, self._progress.get().saved_position = model, follower.position
                    return follower
        if not turn:
            raise _TooSlowError
        self._progress.get().has_refitted = True
        return None

    def _save_snapshot(self, follower: Follower) -> None:
        progress, revision = self._progress.get(), follower.model.setup.revision
        progress.saved_position, progress.has_refitted = follower.position, False
        if not self._store.takes_snapshots:
            return
        saved = follower.to_bytes()
        try:
            with self._store.writing() as records:
                # A model of an older revision may hold rows that have since been erased.
                if self._store.state(records).setup.revision == revision:
                    records.save_snapshot(CODE, revision, follower.lessons, follower.position, saved)
        except StoreError as error:  # It is only a cache, so this is no reason to fail the call.
            logger.warning("The model could not be saved: %s", error)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """After a fault or Ctrl-C, only part of a change may have been made, so the follower is dropped."""
        try:
            yield
        except BaseException:
            progress = self._progress.get()
            progress.follower = progress.seen = None
            raise


class _RefitTurn(ExitStack):
    """The store's lock on refitting. It is taken only if needed, and held until the snapshot is saved."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store, self._is_held = store, False

    def wait(self) -> None:
        if not self._is_held:
            self.enter_context(self._store.refitting())
            self._is_held = True


@contextmanager
def _logging_faults(store: Store) -> Iterator[None]:
    """A call that has been stored must not raise, and a decision can do with the model as it is."""
    try:
        yield
    except StoreError as error:
        logger.warning("Learning has to wait: %s", error)
    except Exception:
        logger.exception("Learning from %s failed, and will be tried again", store.name)


def _lock_all(locks: ExitStack) -> None:
    for learner in sorted(_learners, key=id):
        locks.enter_context(learner._progress.get().update_lock)


hold_during_fork(_lock_all)
