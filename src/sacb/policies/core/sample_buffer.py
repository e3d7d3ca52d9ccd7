"""Samples kept for a later fit, for kernels. A policy's state starts with the log."""

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import inlined
from sacb.policies.core.compiled import State, doubled, record

# `steps` counts all rewards, and `kept` those in the log. Python steps in when `steps` reaches `due`.
_LOG = np.dtype([("steps", "i8"), ("kept", "i8"), ("due", "i8")])


def new_log(dim: int, due: int) -> dict[str, Array]:
    """A row of `samples` is the context, the arm and the reward."""
    return {"log": record(_LOG, due=due), "samples": np.zeros((64, dim + 2))}


@inlined
def append(state: State, x: Floats, arm: int, reward: float) -> bool:
    """Keep a sample, and return whether the log is full or a fit is due."""
    log, samples = state[0][0], state[1]
    for axis in range(len(x)):
        samples[log.kept, axis] = x[axis]
    samples[log.kept, len(x)], samples[log.kept, len(x) + 1] = arm, reward
    log.kept += 1
    log.steps += 1
    return log.kept == len(samples) or log.steps == log.due


def grown(arrays: dict[str, Array]) -> dict[str, Array]:
    return {"samples": doubled(arrays["samples"])} if len(rows(arrays)) == len(arrays["samples"]) else {}


def steps(arrays: dict[str, Array]) -> int:
    return int(arrays["log"]["steps"][0])


def is_due(arrays: dict[str, Array]) -> bool:
    return steps(arrays) == arrays["log"]["due"][0]


def falls_due_within(arrays: dict[str, Array], rewards: int) -> bool:
    return steps(arrays) < arrays["log"]["due"][0] <= steps(arrays) + rewards


def rows(arrays: dict[str, Array]) -> Floats:
    return arrays["samples"][: arrays["log"]["kept"][0]]


def columns(arrays: dict[str, Array]) -> tuple[Floats, Ints, Floats]:
    """The contexts, arms and rewards."""
    kept = rows(arrays)
    return kept[:, :-2].copy(), kept[:, -2].astype(np.int64), kept[:, -1].copy()
