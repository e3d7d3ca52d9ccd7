"""From contexts to recorded decisions. Arms are scored and drawn before the store is locked."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from sacb.arrays import Array
from sacb.live import drawing
from sacb.live.drawing import Draws, Question
from sacb.live.errors import ReusedIdError, RowError
from sacb.live.learning.learner import Learner
from sacb.live.requests import Request, joined
from sacb.live.setup import Setup
from sacb.live.storage import Store
from sacb.live.storage.schema import NewDecision, StoreState, as_cells, as_texts

# A large batch on a large catalogue is scored in pieces of so many probabilities.
_MAX_CELLS = 2**19
# A catalogue's decision is stored with its own arm and so many of the likeliest.
_KEPT_ARMS = 10


class Decider:
    def __init__(self, store: Store, learner: Learner) -> None:
        self._store, self._learner = store, learner
        # A seed fixes a draw by its decision's number, which is known beforehand only while no calls overlap.
        self._is_alone = True

    def decide(self, state: StoreState, requests: Sequence[Request]) -> list[Any] | None:
        """Each request's answer, with all stored in one transaction. None if the store has moved on."""
        stored, names = self._find_retries([request for request in requests if request.has_own_ids])
        seed, made = state.setup.seed if self._is_alone else None, list[NewDecision]()
        for request in joined(requests):
            new = [
                row
                for row, id in enumerate(request.ids)
                if not stored or request.slot_ids(id)[0] not in stored
            ]
            bits = drawing.random_bits(seed, state.last_decision + len(made), len(new), request.slots or 1)
            for rows, question in _questions(request, new, bits):
                made += _decisions(
                    state, request, rows, question, drawing.draw(state.setup, self._learner, question)
                )
        if len(fresh := {decision.id: decision for decision in made}) < len(made):
            raise ReusedIdError("two calls have the same id")
        if made and not self._store.add_decisions(state, made, must_be_next=seed is not None):
            self._is_alone &= self._store.state().version != state.version
            return None
        names |= {arm: state.setup.arms[arm].name for arm in {decision.arm for decision in made}}
        stored |= fresh
        return [request.answer(stored, names) for request in requests]

    def arm_stats(self, setup: Setup, request: Request) -> Array:
        """The ARM_STATS of one context as they are now."""
        [(_, question)] = _questions(request, [0], drawing.random_bits(0, 0, 1, 1))
        return drawing.draw(setup, self._learner, question).stats[0, 0]

    def _find_retries(self, requests: list[Request]) -> tuple[dict[str, NewDecision], dict[int, str]]:
        """The decisions that have these ids already, and the names of their arms."""
        if not requests:
            return {}, {}
        with self._store.reading() as records:
            found = records.find_decisions(
                [own for one in requests for id in one.ids for own in one.slot_ids(id)]
            )
            arms = records.find_arms("number", {decision.arm for decision in found.values()})
        names = {arm.number: arm.name for arm in arms}
        for request in requests:
            _check_retries(request, found, names)
        return found, names


def _check_retries(request: Request, found: dict[str, NewDecision], names: dict[int, str]) -> None:
    first_rows = dict[str, int]()
    for row, id in enumerate(request.ids):
        if first_rows.setdefault(id, row) != row:
            raise ReusedIdError(f"the id {id!r} is given twice: each decision needs its own", row)
        for stored in filter(None, map(found.get, request.slot_ids(id))) if found else ():
            # A feature that was added since is missing from the stored context, and is no difference.
            context = as_cells([stored.context])[0]
            is_same = (tuple(context), stored.unit, stored.slots) == (
                request.contexts[row][: len(context)],
                request.units[row],
                request.slots,
            )
            if not (is_same and request.eligible.lists(row, names[stored.arm])):
                raise ReusedIdError(
                    f"the id {id!r} was used for another context, unit, slots or eligible arms: "
                    "a retry must repeat them, and a new decision needs a new id",
                    row,
                )


def _questions(request: Request, rows: list[int], bits: Array) -> Iterator[tuple[list[int], Question]]:
    """Rows whose slates have one length. With fewer eligible arms than slots, a slate is shorter."""
    (arms, allowed, _), slots = request.eligible, request.slots or 1
    counts, size = allowed.sum(axis=1).tolist(), max(_MAX_CELLS // max(len(arms) * slots, 1), 1)
    lengths = (
        [min(counts[row], slots) for row in rows] if len(counts) > 1 else [min(counts[0], slots)] * len(rows)
    )
    if 0 in lengths:
        raise RowError("eligible must list at least one arm that is not retired", rows[lengths.index(0)])
    for length in sorted(set(lengths), reverse=True):
        places = [place for place, own in enumerate(lengths) if own == length]
        for start in range(0, len(places), size):
            some = [rows[place] for place in places[start : start + size]]
            own = allowed[some] if len(allowed) > 1 else allowed
            contexts = [request.contexts[row] for row in some]
            yield some, Question(contexts, arms, own, length, bits.take(places[start : start + size], axis=0))


def _decisions(
    state: StoreState, request: Request, rows: list[int], question: Question, draws: Draws
) -> Iterator[NewDecision]:
    """One for each row and slot."""
    length, stats = question.slots, draws.stats.reshape(-1, len(question.arms))
    drawn = stats[np.arange(len(stats)), draws.columns.ravel()]
    arms = list(map(state.setup.arms.__getitem__, drawn["arm"].tolist()))
    kept = _kept_stats(state.setup, stats, draws.columns.ravel())
    blob, size = kept.tobytes(), kept.shape[1] * kept.itemsize

    def in_each_slot(values: list[Any]) -> list[Any]:
        return values if length == 1 else [value for value in values for _ in range(length)]

    ids = [request.ids[row] for row in rows]
    placing: list[Any] = [repeat(None)] * 3
    if request.slots:
        ids = [own for id in ids for own in request.slot_ids(id)[:length]]
        least = np.take_along_axis(draws.stats["probability"].min(axis=1), draws.columns, axis=1).ravel()
        overlaps = (least / drawn["probability"]).tolist()
        placing = [[*range(1, length + 1)] * len(rows), repeat(request.slots), overlaps]
    choices = question.allowed.sum(axis=1).tolist()
    columns = zip(
        ids,
        repeat(state.now),
        [arm.number for arm in arms],
        drawn["probability"].tolist(),
        [arm.cost for arm in arms],
        in_each_slot([request.units[row] for row in rows]),
        in_each_slot(choices * (len(rows) // len(choices))),
        [blob[start : start + size] for start in range(0, len(blob), size)],
        in_each_slot(as_texts(question.contexts)),
        [arm.attributes for arm in arms],
        in_each_slot(draws.is_random.view(np.uint8).tolist()),
        *placing,
    )
    return map(NewDecision._make, columns)


def _kept_stats(setup: Setup, stats: Array, columns: Array) -> Array:
    """Of a catalogue, only the arm drawn and the likeliest, so that a decision does not grow with it."""
    if not setup.is_catalogue or stats.shape[1] <= _KEPT_ARMS:
        return stats
    order = -stats["probability"]
    order[np.arange(len(order)), columns] = -2.0
    return np.take_along_axis(stats, np.argpartition(order, _KEPT_ARMS)[:, :_KEPT_ARMS], axis=1)
