"""From contexts to recorded decisions, within one transaction."""

import hashlib
import secrets
import sqlite3
import time
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Mask
from sacb.live import ledger
from sacb.live.errors import ReusedIdError, RowError
from sacb.live.learner import Learner
from sacb.live.model import PROBABILITY
from sacb.live.requests import Context
from sacb.live.setup import Setup


class Decision(NamedTuple):
    """`probability` is the exact chance that this arm had of being drawn."""

    id: str
    arm: str
    probability: float


def decide(
    db: sqlite3.Connection,
    head: ledger.Head,
    learner: Learner,
    contexts: list[Context],
    eligible: Mask,
    own_ids: list[str] | None,
) -> list[Decision]:
    """`head.time` is the time of these decisions."""
    setup, ids = head.setup, own_ids or _new_ids(len(contexts))
    made = _retried(db, setup, ids, contexts, eligible) if own_ids else {}
    new = [row for row in range(len(ids)) if row not in made]
    outlooks = outlook(setup, learner, contexts, eligible, new)
    chances = outlooks[..., PROBABILITY]
    running = chances.cumsum(axis=1)
    draws = _uniforms(setup.seed, head.decisions, len(new))
    arms = (running <= (draws * running[:, -1])[:, None]).sum(axis=1)
    drawn = list(zip(new, arms.tolist(), chances[np.arange(len(new)), arms].tolist(), strict=True))
    ledger.add_decisions(
        db,
        setup,
        (
            (ids[row], head.time, arm, chance, seen.tobytes(), *contexts[row])
            for (row, arm, chance), seen in zip(drawn, outlooks.astype("<f8"), strict=True)
        ),
    )
    made |= {row: Decision(ids[row], setup.arms[arm], chance) for row, arm, chance in drawn}
    return [made[row] for row in range(len(ids))]


def outlook(
    setup: Setup, learner: Learner, contexts: list[Context], eligible: Mask, rows: list[int]
) -> Floats:
    """The model's outlook for some rows, with retired arms left out and the floor put in."""
    allowed = np.zeros((len(rows), len(setup.arms)), dtype=np.bool_)
    allowed[:, setup.active] = eligible[rows][:, setup.active]
    counts = allowed.sum(axis=1, keepdims=True)
    if not counts.all():
        raise RowError("eligible must list at least one arm that is not retired", rows[counts.argmin()])
    outlooks = learner.outlook([contexts[row] for row in rows], allowed)
    least = setup.least_probability(counts)
    chances = allowed * (least + (1 - counts * least) * outlooks[..., PROBABILITY])
    outlooks[..., PROBABILITY] = chances / chances.sum(axis=1, keepdims=True)
    return outlooks


def _retried(
    db: sqlite3.Connection, setup: Setup, ids: list[str], contexts: list[Context], eligible: Mask
) -> dict[int, Decision]:
    made, first_rows = {}, dict[str, int]()
    for row, id in enumerate(ids):
        if first_rows.setdefault(id, row) != row:
            raise ReusedIdError(f"the id {id!r} is given twice: each decision needs its own", row)
        if entry := ledger.find(db, setup, id):
            if entry.context != contexts[row] or not eligible[row, entry.arm]:
                raise ReusedIdError(
                    f"the id {id!r} belongs to a decision for another context or other eligible arms: "
                    "a retry must repeat both, and a new decision needs a new id",
                    row,
                )
            made[row] = Decision(id, setup.arms[entry.arm], entry.probability)
    return made


def _new_ids(count: int) -> list[str]:
    """Random, so that a restored backup reuses none, after a time, so that the index grows at its end."""
    prefix, noise = f"d{time.time_ns() // 10**6:011x}", secrets.token_hex(10 * count)
    return [prefix + noise[start : start + 20] for start in range(0, len(noise), 20)]


def _uniforms(seed: int | None, done: int, count: int) -> Floats:
    """Seeded draws follow from each decision's number, which no two processes can share."""
    if seed is None:
        noise = secrets.token_bytes(8 * count)
    else:
        keys = (f"{seed}:{number}".encode() for number in range(done, done + count))
        noise = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return (np.frombuffer(noise, "<u8") >> 16) * 2.0**-48
