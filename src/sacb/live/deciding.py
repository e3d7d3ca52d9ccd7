"""From contexts to recorded decisions, within one transaction."""

import hashlib
import math
import secrets
import time

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import kernel
from sacb.live.errors import ReusedIdError, RowError
from sacb.live.learner import Learner
from sacb.live.setup import Setup
from sacb.live.storage import ESTIMATE, PROBABILITY, SD, Records, StoreState
from sacb.live.validation import Context, Decision
from sacb.policies.core import randomness

# By default the floors of the eligible arms add up to this.
_DEFAULT_TOTAL_FLOOR = 0.01


def decide(
    records: Records,
    state: StoreState,
    learner: Learner,
    contexts: list[Context],
    eligible: Mask,
    own_ids: list[str] | None,
) -> list[Decision]:
    """`state.time` is the time of these decisions."""
    setup, ids = state.setup, own_ids or _new_ids(len(contexts))
    decisions = _find_retries(records, setup, ids, contexts, eligible) if own_ids else {}
    new = [row for row in range(len(ids)) if row not in decisions]
    random_states = _random_states(setup.seed, state.last_decision, len(new))
    arm_stats, arms, probabilities = _draw_arms(setup, learner, contexts, eligible, new, random_states)
    drawn = list(zip(new, arms.tolist(), probabilities.tolist(), strict=True))
    blob, size = arm_stats.astype("<f8", copy=False).tobytes(), arm_stats[:1].nbytes
    records.add_decisions(
        setup,
        (
            (ids[row], state.time, arm, probability, blob[place * size : (place + 1) * size], *contexts[row])
            for place, (row, arm, probability) in enumerate(drawn)
        ),
    )
    decisions |= {row: Decision(ids[row], setup.arms[arm], probability) for row, arm, probability in drawn}
    return [decisions[row] for row in range(len(ids))]


def arm_stats(setup: Setup, learner: Learner, context: Context, eligible: Mask) -> Floats:
    """Each arm's current probability, estimate and standard deviation, with shape (K, 3)."""
    return _draw_arms(setup, learner, [context], eligible, [0], _random_states(0, 0, 1))[0][0]


def _draw_arms(
    setup: Setup,
    learner: Learner,
    contexts: list[Context],
    eligible: Mask,
    rows: list[int],
    random_states: Array,
) -> tuple[Floats, Ints, Floats]:
    """For each of `rows`: the arm stats, the arm drawn, and its probability."""
    allowed = eligible.take(rows, axis=0) & setup.in_use
    counts = allowed.sum(axis=1)
    if not counts.all():
        raise RowError("eligible must list at least one arm that is not retired", rows[counts.argmin()])
    arm_scores = learner.arm_scores([contexts[row] for row in rows], allowed)
    drawn = np.empty((*allowed.shape, 3)), np.empty(len(rows), dtype=np.int64), np.empty(len(rows))
    floor, total_floor = (0.0, _DEFAULT_TOTAL_FLOOR) if setup.floor is None else (setup.floor, 0.0)
    _draw_kernel(*arm_scores, allowed, counts, floor, total_floor, random_states, *drawn)
    return drawn


@kernel
def _draw_kernel(
    model_arms: Ints,
    weights: Floats,
    estimates: Floats,
    deviations: Floats,
    allowed: Mask,
    counts: Ints,
    floor: float,
    total_floor: float,
    random_states: Array,
    arm_stats: Floats,
    arms: Ints,
    probabilities: Floats,
) -> None:
    """Fill `arm_stats`, `arms` and `probabilities`.

    Of K eligible arms, one that is newer than the model gets q = 1/K, and the others split the rest in
    proportion to their weights. The floor f = min(floor + total_floor / K, 1/K) gives p = f + (1 − Kf)·q.
    """
    for row in range(len(allowed)):
        stats, uniform = arm_stats[row], 1 / counts[row]
        shares = stats[:, PROBABILITY]
        for arm in range(len(stats)):
            shares[arm], stats[arm, ESTIMATE], stats[arm, SD] = uniform, math.nan, math.inf
        model_share = total = 0.0
        for column in range(len(model_arms) - 1, -1, -1):
            arm = model_arms[column]
            stats[arm, ESTIMATE], stats[arm, SD] = estimates[row, column], deviations[row, column]
            if allowed[row, arm]:
                model_share, total, shares[arm] = model_share + shares[arm], total + weights[row, column], 0.0
        for column in range(len(model_arms)):
            if allowed[row, model_arms[column]]:
                shares[model_arms[column]] += model_share * weights[row, column] / total
        arm_floor = min(floor + total_floor * uniform, uniform)
        for arm in range(len(stats)):
            floored = arm_floor + (1 - counts[row] * arm_floor) * shares[arm]
            shares[arm] = allowed[row, arm] * min(floored, 1.0)
        arms[row] = randomness.draw(random_states[row : row + 1], shares)
        probabilities[row] = shares[arms[row]]


def _find_retries(
    records: Records, setup: Setup, ids: list[str], contexts: list[Context], eligible: Mask
) -> dict[int, Decision]:
    decisions, first_rows = {}, dict[str, int]()
    for row, id in enumerate(ids):
        if first_rows.setdefault(id, row) != row:
            raise ReusedIdError(f"the id {id!r} is given twice: each decision needs its own", row)
        if stored := records.find_decision(setup, id):
            if stored.context != contexts[row] or not eligible[row, stored.arm]:
                raise ReusedIdError(
                    f"the id {id!r} belongs to a decision for another context or other eligible arms: "
                    "a retry must repeat both, and a new decision needs a new id",
                    row,
                )
            decisions[row] = Decision(id, setup.arms[stored.arm], stored.probability)
    return decisions


def _new_ids(count: int) -> list[str]:
    """A timestamp, so that the index grows at its end, and random digits, so that a restore reuses no id."""
    prefix, digits = f"d{time.time_ns() // 10**6:011x}", secrets.token_hex(10 * count)
    return [prefix + digits[start : start + 20] for start in range(0, len(digits), 20)]


def _random_states(seed: int | None, first_number: int, count: int) -> Array:
    """A random state for each decision: with a seed, a hash of the seed and the decision's unique number."""
    if seed is None:
        random_bytes = secrets.token_bytes(8 * count)
    else:
        keys = (f"{seed}:{number}".encode() for number in range(first_number, first_number + count))
        random_bytes = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.frombuffer(bytearray(random_bytes), np.uint64)
