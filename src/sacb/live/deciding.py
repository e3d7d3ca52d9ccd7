"""From contexts to recorded decisions. Arms are scored and drawn before the store is locked."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sacb.arrays import Array
from sacb.errors import InputError
from sacb.live import drawing
from sacb.live.errors import ReusedIdError, RowError
from sacb.live.learning.learner import Learner
from sacb.live.learning.model import Question
from sacb.live.requests import Request, joined
from sacb.live.setup import Setup
from sacb.live.storage import Store
from sacb.live.storage.schema import NewDecision, StoreState, context_text, parse_contexts
from sacb.live.validation import Decision

# A large batch on a large catalogue is scored in pieces of so many probabilities.
_MAX_CELLS = 2**19
# A catalogue's decision is stored with its own arm and so many of the likeliest.
_KEPT_ARMS = 10


class Decider:
    def __init__(self, store: Store, learner: Learner) -> None:
        self._store, self._learner = store, learner
        # A seed fixes a draw by its decision's number, which is known beforehand only while no calls overlap.
        self._is_alone = True

    def decide(self, state: StoreState, requests: Sequence[Request]) -> list[list[Decision]] | None:
        """Each request's decisions, for each row and slot, stored in one transaction at `state.now`.

        None if the store has moved on: ask again.
        """
        stored = self._find_retries([request for request in requests if request.has_own_ids])
        # One of them may be newer than `state`.
        arms = (self._store.state() if stored else state).setup.arms
        seed, made = state.setup.seed if self._is_alone else None, list[NewDecision]()
        for request in joined(requests):
            new = [row for row, id in enumerate(request.ids) if request.slot_ids(id)[0] not in stored]
            random_states = _random_states(seed, state.last_decision + len(made), len(new))
            made += self._draw(state, request, new, random_states)
        if len(fresh := {decision.id: decision for decision in made}) < len(made):
            raise ReusedIdError("two calls have the same id")
        if made and not self._store.add_decisions(state, made, must_be_next=seed is not None):
            self._is_alone &= self._store.state().version != state.version
            return None
        stored |= fresh
        return [
            [Decision(id, arms[stored[id].arm], stored[id].probability) for id in request.decision_ids]
            for request in requests
        ]

    def arm_stats(self, setup: Setup, request: Request) -> Array:
        """The ARM_STATS of one context as they are now."""
        question = _question(request, [0], _random_states(0, 0, 1))
        return drawing.draw(setup, question, self._learner.arm_scores(question)).stats[0, 0]

    def _draw(
        self, state: StoreState, request: Request, rows: list[int], random_states: Array
    ) -> Iterator[NewDecision]:
        setup, slots = state.setup, request.slots or 1
        size = max(_MAX_CELLS // max(len(request.eligible.arms) * slots, 1), 1)
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            question = _question(request, some, random_states[start : start + size])
            draws = drawing.draw(setup, question, self._learner.arm_scores(question))
            arms, probabilities = draws.drawn["arm"].tolist(), draws.drawn["probability"].tolist()
            choices, kept = draws.choices.tolist(), _kept_stats(setup, draws)
            in_slots = self._slot_fields(setup, question, draws) if request.slots else [[()]] * len(some)
            for place, row in enumerate(some):
                context = context_text(request.contexts[row])
                for slot, id in enumerate(request.slot_ids(request.ids[row])):
                    yield NewDecision(
                        id,
                        state.now,
                        arm := arms[place][slot],
                        probabilities[place][slot],
                        setup.arm_costs.item(arm),
                        request.units[row],
                        choices[place],
                        kept[place, slot].tobytes(),
                        context,
                        *in_slots[place][slot],
                    )

    def _slot_fields(self, setup: Setup, question: Question, draws: drawing.Draws) -> list[list[Any]]:
        """Each decision's slot, their number, its overlap, and whether it counts as unseen if silent."""
        drawn = draws.drawn
        in_every_slot = np.take_along_axis(draws.stats["probability"], draws.columns[:, None, :], axis=2)
        overlaps = in_every_slot.min(axis=1) / drawn["probability"]
        chances = self._learner.positions.silence_chances(drawn["estimate"] + setup.arm_costs[drawn["arm"]])
        is_unseen = np.random.default_rng(question.random_states).random(chances.shape) >= chances
        slots = question.slots
        return [
            list(zip(range(1, slots + 1), [slots] * slots, *fields, strict=True))
            for fields in zip(overlaps.tolist(), is_unseen.astype(int).tolist(), strict=True)
        ]

    def _find_retries(self, requests: list[Request]) -> dict[str, NewDecision]:
        if not requests:
            return {}
        with self._store.reading() as records:
            found = records.find_decisions([id for one in requests for id in _longer(one).decision_ids])
        for request in requests:
            _check_retries(request, found)
        return found


def _longer(request: Request) -> Request:
    """With one more slot, whose id only a longer slate with the same id has."""
    return request._replace(slots=request.slots + 1) if request.slots else request


def _check_retries(request: Request, found: dict[str, NewDecision]) -> None:
    longer, first_rows = _longer(request), dict[str, int]()
    for row, id in enumerate(request.ids):
        if first_rows.setdefault(id, row) != row:
            raise ReusedIdError(f"the id {id!r} is given twice: each decision needs its own", row)
        stored = [found[own] for own in longer.slot_ids(id) if own in found]
        is_whole = [decision.id for decision in stored] == request.slot_ids(id)
        if stored and not (is_whole and all(_repeats(request, row, decision) for decision in stored)):
            raise ReusedIdError(
                f"the id {id!r} was used for another context, unit, slots or eligible arms: "
                "a retry must repeat them, and a new decision needs a new id",
                row,
            )


def _repeats(request: Request, row: int, stored: NewDecision) -> bool:
    # A feature that was added since is no difference.
    context = tuple(parse_contexts([stored.context], 0)[0])
    return (
        context == request.contexts[row][: len(context)]
        and (stored.unit, stored.slot is None) == (request.units[row], request.slots is None)
        and request.eligible.lists(row, stored.arm)
    )


def _question(request: Request, rows: list[int], random_states: Array) -> Question:
    (arms, allowed, _), slots = request.eligible, request.slots or 1
    allowed = allowed.take(rows, axis=0) if len(allowed) > 1 else allowed
    counts = allowed.sum(axis=1).tolist()
    if request.eligible.listed is None and len(arms) < slots:
        raise InputError(f"{slots} slots need as many arms in use, but there are {len(arms)}")
    if min(counts) < slots:
        wanted = "one arm that is" if slots == 1 else f"{slots} arms, one for each slot, that are"
        raise RowError(f"eligible must list at least {wanted} not retired", rows[counts.index(min(counts))])
    return Question([request.contexts[row] for row in rows], arms, allowed, slots, random_states)


def _kept_stats(setup: Setup, draws: drawing.Draws) -> Array:
    """Of a catalogue, only the arm drawn and the likeliest, so that a decision does not grow with it."""
    if not setup.is_catalogue or draws.stats.shape[2] <= _KEPT_ARMS:
        return draws.stats
    order = -draws.stats["probability"]
    np.put_along_axis(order, draws.columns[..., None], -2.0, axis=2)
    return np.take_along_axis(draws.stats, np.argpartition(order, _KEPT_ARMS)[..., :_KEPT_ARMS], axis=2)


def _random_states(seed: int | None, first_number: int, count: int) -> Array:
    """A random state for each decision: with a seed, a hash of the seed and the decision's unique number."""
    if seed is None:
        random_bytes = secrets.token_bytes(8 * count)
    else:
        keys = (f"{seed}:{number}".encode() for number in range(first_number, first_number + count))
        random_bytes = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.frombuffer(bytearray(random_bytes), np.uint64)
