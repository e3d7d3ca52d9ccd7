"""The samples that a policy keeps for later refits, and when the next refit is due."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import inlined
from sacb.policies.core.state import doubled, record, record_type

# `steps` counts all rewards, and `kept` those in the buffer. A refit is due when `steps` reaches `due`.
_COUNTERS = record_type(steps="i8", kept="i8", due="i8")


class SampleBuffer(NamedTuple):
    log: Array
    samples: Floats  # A row is the context, the arm and the reward.

    @classmethod
    def empty(cls, dim: int, due: int, room: int = 64) -> "SampleBuffer":
        return cls(record(_COUNTERS, due=due), np.zeros((room, dim + 2)))

    @property
    def steps(self) -> int:
        return int(self.log["steps"][0])

    @property
    def rows(self) -> Floats:
        return self.samples[: self.log["kept"][0]]

    def columns(self) -> tuple[Floats, Ints, Floats]:
        """Copies of the contexts, arms and rewards."""
        return self.rows[:, :-2].copy(), self.rows[:, -2].astype(np.int64), self.rows[:, -1].copy()

    def is_due(self) -> bool:
        return self.steps == self.log["due"][0]

    def falls_due_within(self, rewards: int) -> bool:
        return self.steps < self.log["due"][0] <= self.steps + rewards

    def extended(self, contexts: Floats, arms: Ints, rewards: Floats) -> "SampleBuffer":
        kept, samples = len(self.rows), self.samples
        while len(samples) <= kept + len(arms):
            samples = doubled(samples)
        samples[kept : kept + len(arms)] = np.column_stack([contexts, arms, rewards])
        self.log["kept"] += len(arms)
        self.log["steps"] += len(arms)
        return self._replace(samples=samples)

    def with_room(self) -> "SampleBuffer":
        return self._replace(samples=doubled(self.samples)) if len(self.rows) == len(self.samples) else self


@inlined
def append(buffer: SampleBuffer, x: Floats, arm: int, reward: float) -> bool:
    """Keep a sample, and return whether the buffer is full or a refit is due."""
    log, samples = buffer.log[0], buffer.samples
    for axis in range(len(x)):
        samples[log.kept, axis] = x[axis]
    samples[log.kept, len(x)], samples[log.kept, len(x) + 1] = arm, reward
    log.kept += 1
    log.steps += 1
    return log.kept == len(samples) or log.steps == log.due
