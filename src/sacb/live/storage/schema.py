"""A store's tables, and their rows as Python sees them. docs/reference/formats.md has each column."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import orjson

from sacb.live.setup import Setup

VERSION = 3
# In the order in which they are copied.
TABLES = ("setup", "arms", "decisions", "reports", "past", "spending")
# The journal is these two. Their rows are only ever added or erased.
JOURNAL = ("decisions", "reports")
# What is read of each table to learn from it, after the row's number.
JOURNAL_COLUMNS = {
    "decisions": (
        "time",
        "arm",
        "cost",
        "slot",
        "CASE WHEN choices < slots THEN choices ELSE slots END",
        "overlap",
    ),
    "reports": ("time", "decision", "kind", "earlier", "total", "happened"),
    "past": ("arm", "value", "probability", "slot"),
}
# What a model is told of a row. It learns nothing from the holdout, whose units have had another past, and so
# their arm reads as −1.
LESSON_COLUMNS = {
    "decisions": ("CASE WHEN is_holdout = 1 THEN -1 ELSE arm END", "context", "attributes"),
    "past": ("arm", "context", "attributes"),
}
# `@` marks a table, which PostgreSQL qualifies by a schema. KEY_TYPE and BYTES_TYPE are each database's own.
SCHEMA = (
    "CREATE TABLE @setup (version TEXT PRIMARY KEY, json TEXT NOT NULL, erasures BIGINT NOT NULL)",
    """CREATE TABLE @arms (
        number KEY_TYPE PRIMARY KEY, name TEXT NOT NULL UNIQUE, cost DOUBLE PRECISION NOT NULL,
        attributes TEXT, retired BIGINT NOT NULL
    )""",
    "CREATE INDEX retirements ON @arms (retired, number)",
    """CREATE TABLE @decisions (
        number KEY_TYPE PRIMARY KEY, id TEXT NOT NULL UNIQUE, time DOUBLE PRECISION NOT NULL,
        arm BIGINT NOT NULL, probability DOUBLE PRECISION NOT NULL, cost DOUBLE PRECISION NOT NULL,
        unit TEXT, choices INTEGER NOT NULL, arm_stats BYTES_TYPE NOT NULL, context TEXT NOT NULL,
        attributes TEXT, is_random INTEGER, slot INTEGER, slots INTEGER, overlap DOUBLE PRECISION,
        rewound_from DOUBLE PRECISION, holdout_share DOUBLE PRECISION, is_holdout INTEGER,
        sticky_until DOUBLE PRECISION, candidates TEXT
    )""",
    "CREATE INDEX units ON @decisions (unit, number) WHERE unit IS NOT NULL",
    "CREATE INDEX rewinds ON @decisions (rewound_from) WHERE rewound_from IS NOT NULL",
    """CREATE TABLE @reports (
        number KEY_TYPE PRIMARY KEY, decision BIGINT NOT NULL, kind INTEGER NOT NULL, event TEXT,
        amount DOUBLE PRECISION, earlier DOUBLE PRECISION, total DOUBLE PRECISION,
        happened DOUBLE PRECISION, time DOUBLE PRECISION NOT NULL, metric TEXT
    )""",
    "CREATE INDEX reported ON @reports (decision)",
    """CREATE TABLE @past (
        number KEY_TYPE PRIMARY KEY, arm BIGINT NOT NULL, value DOUBLE PRECISION NOT NULL,
        probability DOUBLE PRECISION, unit TEXT, context TEXT NOT NULL, attributes TEXT, slot INTEGER
    )""",
    """CREATE TABLE @spending (
        budget TEXT NOT NULL, period BIGINT NOT NULL, spent DOUBLE PRECISION NOT NULL,
        price DOUBLE PRECISION NOT NULL, PRIMARY KEY (budget, period)
    )""",
    """CREATE TABLE @snapshots (
        code TEXT PRIMARY KEY, revision TEXT NOT NULL, position BIGINT NOT NULL, model BYTES_TYPE NOT NULL
    )""",
)
ARM_STATS = np.dtype([("arm", "<u4"), ("probability", "<f8"), ("estimate", "<f8"), ("sd", "<f8")])
Cells = tuple[float | str | list[str] | None, ...]
# The features that a request gave, by the arm's name and their own.
Candidates = dict[str, dict[str, Any]]


def as_texts(rows: Sequence[Any]) -> list[str]:
    """Each row as JSON."""
    return [orjson.dumps(row).decode() for row in rows]


def as_cells(texts: Sequence[str | None], width: int | None = None) -> list[list[Any]]:
    """With a `width`, a feature that was added after a row was stored is missing there."""
    rows = orjson.loads(f"[{','.join([text or '[]' for text in texts])}]")
    return [
        cells if width is None or len(cells) == width else (cells + [None] * width)[:width] for cells in rows
    ]


class Kind(IntEnum):
    """A report is a decision's plain reward, a named part of its reward, or a new total."""

    REWARD = 0
    EVENT = 1
    CORRECTION = 2


class StoreState(NamedTuple):
    """`version` changes with the setup. The last decision and report are given by their numbers.

    `epoch` changes whenever committed rows may have been lost, as when another server has taken over.
    """

    setup: Setup
    version: str
    now: float
    last_decision: int
    last_decided_at: float
    last_report: int
    epoch: float


# The fields of a `StoreState` after the setup.
Head = tuple[str, float, int, float, int, float]


class NewDecision(NamedTuple):
    """`slot`, `slots` and `overlap` are for a decision in a slate. `live/learning/slots.py` explains them."""

    id: str
    time: float
    arm: int
    probability: float
    cost: float
    unit: str | None
    choices: int
    arm_stats: bytes
    context: str
    attributes: str | None
    is_random: int | None
    slot: int | None
    slots: int | None
    overlap: float | None
    holdout_share: float | None = None
    is_holdout: int | None = None
    sticky_until: float | None = None
    candidates: str | None = None
    rewound_from: float | None = None


class Spending(NamedTuple):
    """What has been spent under a name, such as a stock's, and its shadow price.

    A change is a new row with a higher `version`, which the table calls `period`. While a long snapshot keeps
    PostgreSQL from removing the old rows, a query would have to pass them all if they had the same key.
    """

    name: str
    version: int = 0
    spent: float = 0.0
    price: float = 0.0


class Report(NamedTuple):
    """It took a decision's whole reward from `earlier` to `total`, where None is no reward.

    `amount` is what the caller sent, and `happened` the time that it gave, if any. With a `metric`, it is
    about that outcome and not the reward.
    """

    decision: int
    kind: int
    event: str | None
    amount: float | None
    earlier: float | None
    total: float | None
    happened: float | None
    time: float
    metric: str | None = None
