"""From contexts to recorded decisions, within one transaction."""

import hashlib
import math
import secrets
import sqlite3
import time

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import kernel
from sacb.live import ledger
from sacb.live.errors import ReusedIdError, RowError
from sacb.live.learner import Learner
from sacb.live.ledger import ESTIMATE, PROBABILITY, SD
from sacb.live.setup import Setup
from sacb.live.validation import Context, Decision
from sacb.policies.core import randomness

# By default the floors of the eligible arms add up to this.
_EXPLORED = 0.01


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
    streams = _streams(setup.seed, head.decisions, len(new))
    outlooks, arms, chances = _drawn(setup, learner, contexts, eligible, new, streams)
    drawn = list(zip(new, arms.tolist(), chances.tolist(), strict=True))
    blob, size = outlooks.astype("<f8", copy=False).tobytes(), outlooks[:1].nbytes
    ledger.add_decisions(
        db,
        setup,
        (
            (ids[row], head.time, arm, chance, blob[place * size : (place + 1) * size], *contexts[row])
            for place, (row, arm, chance) in enumerate(drawn)
        ),
    )
    made |= {row: Decision(ids[row], setup.arms[arm], chance) for row, arm, chance in drawn}
    return [made[row] for row in range(len(ids))]


def outlook(setup: Setup, learner: Learner, context: Context, eligible: Mask) -> Floats:
    """What a decision would be drawn from now."""
    return _drawn(setup, learner, [context], eligible, [0], _streams(0, 0, 1))[0][0]


def _drawn(
    setup: Setup, learner: Learner, contexts: list[Context], eligible: Mask, rows: list[int], streams: Array
) -> tuple[Floats, Ints, Floats]:
    """For some rows: every arm's outlook, the arm drawn, and its probability."""
    allowed = eligible.take(rows, axis=0) & setup.in_use
    counts = allowed.sum(axis=1)
    if not counts.all():
        raise RowError("eligible must list at least one arm that is not retired", rows[counts.argmin()])
    opinions = learner.opinions([contexts[row] for row in rows], allowed)
    drawn = np.empty((*allowed.shape, 3)), np.empty(len(rows), dtype=np.int64), np.empty(len(rows))
    floor, shared = (0.0, _EXPLORED) if setup.floor is None else (setup.floor, 0.0)
    _draw(*opinions, allowed, counts, floor, shared, streams, *drawn)
    return drawn


@kernel
def _draw(
    known: Ints,
    weights: Floats,
    estimates: Floats,
    deviations: Floats,
    allowed: Mask,
    counts: Ints,
    floor: float,
    shared_floor: float,
    streams: Array,
    outlooks: Floats,
    arms: Ints,
    chances: Floats,
) -> None:
    """An arm that the model does not know gets an even share, and the others split the rest by weight."""
    for row in range(len(allowed)):
        outlook, even = outlooks[row], 1 / counts[row]
        shares = outlook[:, PROBABILITY]
        for arm in range(len(outlook)):
            shares[arm], outlook[arm, ESTIMATE], outlook[arm, SD] = even, math.nan, math.inf
        rest = total = 0.0
        for own in range(len(known) - 1, -1, -1):
            arm = known[own]
            outlook[arm, ESTIMATE], outlook[arm, SD] = estimates[row, own], deviations[row, own]
            if allowed[row, arm]:
                rest, total, shares[arm] = rest + shares[arm], total + weights[row, own], 0.0
        for own in range(len(known)):
            if allowed[row, known[own]]:
                shares[known[own]] += rest * weights[row, own] / total
        least = min(floor + shared_floor * even, even)
        for arm in range(len(outlook)):
            shares[arm] = allowed[row, arm] * min(least + (1 - counts[row] * least) * shares[arm], 1.0)
        arms[row] = randomness.draw(streams[row : row + 1], shares)
        chances[row] = shares[arms[row]]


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


def _streams(seed: int | None, done: int, count: int) -> Array:
    """A random stream for each decision. Seeded ones follow from its number, which is never shared."""
    if seed is None:
        noise = secrets.token_bytes(8 * count)
    else:
        keys = (f"{seed}:{number}".encode() for number in range(done, done + count))
        noise = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.frombuffer(bytearray(noise), np.uint64)
