"""A model with its place in a store's journal. It can always be rebuilt from the store."""

import io
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Mask
from sacb.live.learning import warm_start
from sacb.live.learning.final import FinalOutcomes
from sacb.live.learning.lessons import LESSON, adds_rewards, as_batches
from sacb.live.learning.model import Model, Rewards, can_revise
from sacb.live.learning.outcomes import Outcomes
from sacb.live.learning.pending import PendingOutcomes
from sacb.live.learning.positions import Positions
from sacb.live.setup import Setup
from sacb.live.storage import Records, Store
from sacb.live.storage.schema import Call, parse_contexts
from sacb.policies.core import hosting, saving
from sacb.policies.multiscale.change import INTERVAL

PAGE_ROWS = 1_000


class Task(NamedTuple):
    """One change of the model: `action` is `Model.learn`, `Model.revise` or `Model.refit`."""

    action: Callable[[Model, Rewards], None]
    rewards: Rewards


@dataclass
class Follower:
    """The journal has been read up to `position`, and the model has had so many `lessons`.

    Further lessons wait in `queue`, and then in `tasks` once their contexts have been read.
    """

    model: Model
    outcomes: Outcomes
    positions: Positions
    position: int = 0
    lessons: int = 0
    queue: deque[Array] = field(default_factory=deque)
    tasks: deque[Task] = field(default_factory=deque)

    @classmethod
    def warm_started(cls, setup: Setup, store: Store, last: int) -> "Follower":
        """The past rows count as decisions with negative numbers. The journal now ends at `last`."""
        with store.reading() as records:
            lessons, is_anchor = warm_start.lessons(records.past_rewards())
        model, times = Model.untrained(setup, tells_past=not is_anchor.all()), np.arange(-len(lessons), 0.0)
        if setup.silent_reward is not None:
            hosting.assume_balanced(model.reward_model)
        for start in range(0, len(lessons), PAGE_ROWS):
            page = slice(start, start + PAGE_ROWS)
            with store.reading() as records:
                model.learn(_rewards(model, records, lessons[page], times[page], ~is_anchor[page]))
        return cls(model, _outcomes(setup, last), Positions.unknown(setup.silent_reward))

    @classmethod
    def from_bytes(cls, setup: Setup, snapshot: bytes) -> "Follower":
        """Raises `InputError` if the bytes are damaged."""
        saved, outcomes = saving.read(io.BytesIO(snapshot)), _outcomes(setup)
        outcomes.restore(saved["outcomes"])
        model, positions = Model.restored(setup, saved["model"]), Positions(*saved["positions"])
        return cls(model, outcomes, positions, saved["position"], saved["lessons"])

    def to_bytes(self) -> bytes:
        """No lesson may be waiting."""
        saved: dict[str, Any] = {
            "position": self.position,
            "lessons": self.lessons,
            "positions": self.positions,
        }
        saving.write(
            file := io.BytesIO(), saved | {"model": self.model.saved(), "outcomes": self.outcomes.saved()}
        )
        return file.getvalue()

    def read(self, calls: list[Call]) -> None:
        for call in calls:
            self.queue.extend(self.outcomes.read(call))
            self.positions = self.positions.after(call) if call.slots else self.positions
            self.position = call.position

    def prepare(self, records: Records) -> None:
        """Turn the next batch of revisions, or up to a page of new rewards, into tasks."""
        batches, count = [self.queue[0]], len(self.queue[0])
        is_new = adds_rewards(batches[0])
        for batch in islice(self.queue, 1, None):
            if not (is_new and adds_rewards(batch) and count < PAGE_ROWS):
                break
            batches.append(batch)
            count += len(batch)
        lessons = np.concatenate(batches, dtype=LESSON) if len(batches) > 1 else batches[0]
        taken = PAGE_ROWS if is_new else count
        tasks = [
            task
            for batch in self._as_stored(records, lessons[:taken])
            for task in self._tasks(records, batch)
        ]
        for _ in batches:
            self.queue.popleft()
        if count > taken:
            self.queue.appendleft(lessons[taken:])
        self.tasks.extend(tasks)

    @property
    def must_refit(self) -> bool:
        """Whether the next task refits."""
        action, rewards = self.tasks[0]
        return action is not Model.revise and self.model.needs_refit(rewards.after)

    def do_task(self) -> None:
        action, rewards = self.tasks.popleft()
        action(self.model, rewards)
        self.lessons += max(len(rewards.arms), 1)
        if action is Model.revise and self.model.needs_refit(rewards.after[:0]):
            self.tasks.appendleft(Task(Model.refit, rewards.take(slice(0))))

    def _as_stored(self, records: Records, lessons: Array) -> list[Array]:
        """The lessons in batches of one kind, amended by what only their decisions' rows can tell."""
        lessons, numbers = lessons.copy(), lessons["number"].tolist()
        if not self.model.policy.can_revise:
            current = records.current_rewards(numbers)
            lessons["after"] = [current.get(number, after) for number, *_, after in lessons.tolist()]
            return [lessons[~np.isnan(lessons["after"])]]
        if not self.positions.totals.any():
            return [lessons]
        is_unseen = np.isin(numbers, records.unseen(numbers))
        for rewards in (lessons["before"], lessons["after"]):
            rewards[is_unseen & (rewards == self.positions.silence)] = np.nan
        # New rewards keep their order, so that it makes no difference how many were taken at a time.
        is_all_new = np.isnan(lessons["before"]).all()
        return [lessons[~np.isnan(lessons["after"])]] if is_all_new else list(as_batches(lessons))

    def _tasks(self, records: Records, lessons: Array) -> list[Task]:
        if not len(lessons):
            return []
        times, is_past = lessons["number"].astype(np.float64), np.zeros(len(lessons), dtype=np.bool_)
        rewards = _rewards(self.model, records, lessons, times, is_past)
        # New rewards go in batches so short that Multiscale can tell beforehand whether one needs a refit.
        action, size = (Model.learn, INTERVAL) if adds_rewards(lessons) else (Model.revise, len(lessons))
        return [
            Task(action, rewards.take(slice(start, start + size)))
            for start in range(0, len(rewards.arms), size)
        ]


def _outcomes(setup: Setup, built_at: int = 0) -> Outcomes:
    if not can_revise(setup):
        return FinalOutcomes(setup.wait, setup.silent_reward, built_at)
    if setup.silent_reward is None or setup.wait is None:
        return Outcomes()
    return PendingOutcomes(setup.wait, setup.silent_reward)


def _rewards(model: Model, records: Records, lessons: Array, times: Floats, is_past: Mask) -> Rewards:
    """Rows that have just been erased are left out. The model is then about to be rebuilt."""
    numbers = lessons["number"].tolist()
    texts = records.contexts(numbers)
    is_stored = np.array([number in texts for number in numbers], dtype=np.bool_)
    contexts = parse_contexts(
        [texts[number] for number in numbers if number in texts], len(model.setup.features)
    )
    return model.rewards(lessons[is_stored], model.encode(contexts, is_past[is_stored]), times[is_stored])
