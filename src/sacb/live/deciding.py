"""From contexts to recorded decisions. Arms are scored and drawn before the store is locked."""

import hashlib
import math
import secrets
import time
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import kernel
from sacb.live.errors import ReusedIdError, RowError
from sacb.live.learning.learner import Learner
from sacb.live.setup import Setup
from sacb.live.storage import Store
from sacb.live.storage.schema import ARM_STATS, Context, NewDecision, StoreState, context_text, parse_contexts
from sacb.live.validation import Decision, Eligible
from sacb.policies.core import randomness


class Request(NamedTuple):
    """The checked arguments of one call. `ids` are the caller's own, if any."""

    contexts: list[Context]
    eligible: Eligible
    ids: list[str] | None
    units: list[str | None]


class Decider:
    def __init__(self, store: Store, learner: Learner) -> None:
        self._store, self._learner = store, learner
        # A seed fixes a draw by its decision's number, which is known beforehand only while no calls overlap.
        self._is_alone = True

    def decide(self, state: StoreState, request: Request) -> list[Decision] | None:
        """`state.now` is the time of the decisions. None means that the store has moved on: ask again."""
        setup, ids = state.setup, request.ids or _new_ids(len(request.contexts))
        decisions = self._find_retries(setup, request) if request.ids else {}
        if new := [row for row in range(len(ids)) if row not in decisions]:
            seed = setup.seed if self._is_alone else None
            stats, columns = self._draw(
                setup, request, new, _random_states(seed, state.last_decision, len(new))
            )
            made = _as_rows(state, request, ids, new, stats, columns)
            if not self._store.add_decisions(state, made, must_be_next=seed is not None):
                self._is_alone &= self._store.state().version != state.version
                return None
            for row, decision in zip(new, made, strict=True):
                decisions[row] = Decision(decision.id, setup.arms[decision.arm], decision.probability)
        return [decisions[row] for row in range(len(ids))]

    def arm_stats(self, setup: Setup, request: Request) -> Array:
        """The ARM_STATS of one context as they are now."""
        return self._draw(setup, request, [0], _random_states(0, 0, 1))[0][0]

    def _draw(
        self, setup: Setup, request: Request, rows: list[int], random_states: Array
    ) -> tuple[Array, Ints]:
        """For each of `rows`: the ARM_STATS of the arms in question, and which of those was drawn."""
        arms, allowed, _ = request.eligible
        allowed = allowed.take(rows, axis=0) if len(allowed) > 1 else allowed
        counts = allowed.sum(axis=1)
        if not counts.all():
            raise RowError("eligible must list at least one arm that is not retired", rows[counts.argmin()])
        scores = self._learner.arm_scores([request.contexts[row] for row in rows], arms, allowed)
        # A store that has yet to be told what silence means chooses evenly, and so claims to know no arm.
        knows = scores.knows & (setup.silence is not None)
        stats, columns = np.empty((len(rows), len(arms)), ARM_STATS), np.empty(len(rows), dtype=np.int64)
        floor, spread = (0.0, setup.spread) if setup.floor is None else (setup.floor, 0.0)
        _draw_kernel(arms, knows, *scores[1:], allowed, counts, floor, spread, random_states, stats, columns)
        return stats, columns

    def _find_retries(self, setup: Setup, request: Request) -> dict[int, Decision]:
        ids, first_rows, decisions = request.ids or [], dict[str, int](), {}
        with self._store.reading() as records:
            found = records.find_decisions(ids)
        for row, id in enumerate(ids):
            if first_rows.setdefault(id, row) != row:
                raise ReusedIdError(f"the id {id!r} is given twice: each decision needs its own", row)
            if stored := found.get(id):
                # A feature that was added since is no difference.
                context = tuple(parse_contexts([stored.context], 0)[0])
                is_same = (
                    context == request.contexts[row][: len(context)] and stored.unit == request.units[row]
                )
                if not is_same or not request.eligible.lists(row, stored.arm):
                    raise ReusedIdError(
                        f"the id {id!r} belongs to a decision for another context, unit or eligible arms: "
                        "a retry must repeat them, and a new decision needs a new id",
                        row,
                    )
                arms = setup.arms if stored.arm < len(setup.arms) else self._store.state().setup.arms
                decisions[row] = Decision(id, arms[stored.arm], stored.probability)
        return decisions


def _as_rows(
    state: StoreState, request: Request, ids: list[str], rows: list[int], stats: Array, columns: Ints
) -> list[NewDecision]:
    allowed, costs = request.eligible.allowed, state.setup.arm_costs
    choices, drawn = allowed.sum(axis=1).tolist(), stats[np.arange(len(rows)), columns].tolist()
    blob, size = stats.tobytes(), stats[0].nbytes
    return [
        NewDecision(
            ids[row],
            state.now,
            arm,
            probability,
            costs.item(arm),
            request.units[row],
            None,
            choices[min(row, len(choices) - 1)],
            blob[place * size : (place + 1) * size],
            context_text(request.contexts[row]),
        )
        for place, (row, (arm, probability, _, _)) in enumerate(zip(rows, drawn, strict=True))
    ]


@kernel
def _draw_kernel(
    arms: Ints,
    knows: Mask,
    weights: Floats,
    estimates: Floats,
    deviations: Floats,
    allowed: Mask,
    counts: Ints,
    floor: float,
    spread: float,
    random_states: Array,
    stats: Array,
    columns: Ints,
) -> None:
    """Fill `stats` and `columns`, and overwrite `weights` with the probabilities.

    Of K eligible arms, one that is newer than the model gets q = 1/K, and the others split the rest in
    proportion to their weights. The floor f = min(floor + spread / K, 1/K) gives p = f + (1 − Kf)·q.
    """
    for row in range(len(stats)):
        own, count, shares = (
            allowed[min(row, len(allowed) - 1)],
            counts[min(row, len(counts) - 1)],
            weights[row],
        )
        known = total = 0.0
        for column in range(len(arms)):
            if own[column] and knows[column]:
                known, total = known + 1, total + shares[column]
        least = min(floor + spread / count, 1 / count)
        for column in range(len(arms)):
            share = known / count * shares[column] / total if knows[column] else 1 / count
            shares[column] = min(least + (1 - count * least) * share, 1.0) if own[column] else 0.0
            arm = stats[row, column]
            arm.arm, arm.probability = arms[column], shares[column]
            arm.estimate = estimates[row, column] if knows[column] else math.nan
            arm.sd = deviations[row, column] if knows[column] else math.inf
        columns[row] = randomness.draw(random_states[row : row + 1], shares)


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
