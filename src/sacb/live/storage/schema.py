"""A store's tables, and their rows as Python sees them. docs/formats.md describes each column."""

import json
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from sacb.live.setup import Setup

VERSION = 2
# In the order in which they are copied.
TABLES = ("setup", "decisions", "rewards", "events", "journal", "past")
# `@` marks a table, which PostgreSQL qualifies by a schema. KEY_TYPE and BYTES_TYPE are each database's own.
SCHEMA = (
    "CREATE TABLE @setup (version TEXT NOT NULL, json TEXT NOT NULL, erasures BIGINT NOT NULL)",
    """CREATE TABLE @decisions (
        number KEY_TYPE PRIMARY KEY, id TEXT NOT NULL UNIQUE, time DOUBLE PRECISION NOT NULL,
        arm INTEGER NOT NULL, probability DOUBLE PRECISION NOT NULL, cost DOUBLE PRECISION NOT NULL,
        unit TEXT, choices INTEGER NOT NULL, arm_stats BYTES_TYPE NOT NULL, context TEXT NOT NULL,
        slot INTEGER, slots INTEGER, overlap DOUBLE PRECISION, is_unseen INTEGER,
        rewound_from DOUBLE PRECISION
    )""",
    "CREATE INDEX units ON @decisions (unit) WHERE unit IS NOT NULL",
    "CREATE INDEX rewinds ON @decisions (rewound_from) WHERE rewound_from IS NOT NULL",
    """CREATE TABLE @rewards (
        decision KEY_TYPE PRIMARY KEY, value DOUBLE PRECISION, reported DOUBLE PRECISION,
        is_final INTEGER NOT NULL
    )""",
    """CREATE TABLE @events (
        decision BIGINT NOT NULL, name TEXT NOT NULL, value DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (decision, name)
    )""",
    """CREATE TABLE @journal (
        position KEY_TYPE PRIMARY KEY, kind INTEGER NOT NULL, time DOUBLE PRECISION NOT NULL,
        remaining INTEGER NOT NULL, decision BIGINT NOT NULL, arm INTEGER NOT NULL,
        was_void INTEGER NOT NULL, earlier DOUBLE PRECISION, value DOUBLE PRECISION
    )""",
    "CREATE INDEX reports ON @journal (position) WHERE kind > 0",
    """CREATE TABLE @past (
        number KEY_TYPE PRIMARY KEY, arm INTEGER NOT NULL, value DOUBLE PRECISION NOT NULL,
        probability DOUBLE PRECISION, unit TEXT, context TEXT NOT NULL
    )""",
    """CREATE TABLE @snapshots (
        code TEXT PRIMARY KEY, revision TEXT NOT NULL, lessons BIGINT NOT NULL, position BIGINT NOT NULL,
        model BYTES_TYPE NOT NULL
    )""",
)
ARM_STATS = np.dtype([("arm", "<u4"), ("probability", "<f8"), ("estimate", "<f8"), ("sd", "<f8")])
Context = tuple[float | str | None, ...]
context_text = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def parse_contexts(texts: Sequence[str], features: int) -> list[list[float | str | None]]:
    """A feature that was added after a row was stored is missing there."""
    return [cells + [None] * (features - len(cells)) for cells in json.loads(f"[{','.join(texts)}]")]


class Kind(IntEnum):
    """The call that wrote an entry of the journal."""

    DECIDE = 0
    REWARD = 1
    CORRECT = 2


class StoreState(NamedTuple):
    """`version` changes with the setup, and `last_report` is the journal's last reward or correction."""

    setup: Setup
    version: str
    now: float
    last_decision: int
    last_decided_at: float
    last_report: float


class NewDecision(NamedTuple):
    """The last four are for a decision in a slot. `live/learning/positions.py` explains them."""

    id: str
    time: float
    arm: int
    probability: float
    cost: float
    unit: str | None
    choices: int
    arm_stats: bytes
    context: str
    slot: int | None = None
    slots: int | None = None
    overlap: float | None = None
    is_unseen: int | None = None


class StoredReward(NamedTuple):
    """A decision, and its reward if that `exists`. `value` is then None only if it is void.

    `reported` is the reward that came with no event. Once it `is_final`, no other such reward is taken.
    """

    decision: int
    arm: int
    decided_at: float
    exists: bool
    value: float | None
    reported: float | None
    is_final: bool


class Change(NamedTuple):
    """What a call did to one decision. `value` is its whole reward afterwards, and None if it has none."""

    decision: int
    arm: int
    was_void: int = 0
    earlier: float | None = None
    value: float | None = None


class Call(NamedTuple):
    """The journal's entries from one call, which end at `position`.

    `changes` have the fields of a `Change`. For each decision in a slot, `slots` has that slot, the length
    of its slate, its overlap and its change.
    """

    position: int
    kind: int
    time: float
    changes: list[tuple[int, int, int, float | None, float | None]]
    slots: Sequence[tuple[int, int, float, Any]] = ()


class Total(NamedTuple):
    """Sums over the decisions with one arm and status. `age` is 0 within a day, 1 within a week, else 2."""

    arm: int
    status: str
    age: int
    decisions: int
    known_rewards: int
    net_reward: float | None
    least: float | None
    most: float | None
