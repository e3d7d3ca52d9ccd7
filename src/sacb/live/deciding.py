"""From contexts to recorded decisions. Those that depend on no earlier one are drawn with no lock held."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import repeat
from typing import Any

import numpy as np

from sacb.arrays import Array
from sacb.live import deadlines, drawing
from sacb.live.drawing import Draws, Question
from sacb.live.errors import ReusedIdError, RowError
from sacb.live.learning.learner import Learner
from sacb.live.limits import Ledger
from sacb.live.requests import Request, joined
from sacb.live.setup import Arm, Setup
from sacb.live.sticky import Offers
from sacb.live.storage import Records, Store
from sacb.live.storage.schema import ARM_STATS, Candidates, NewDecision, StoreState, as_cells, as_texts
from sacb.live.storage.store import rewound_from
from sacb.live.traffic import Traffic

# A large batch on a large catalogue is scored in pieces of so many probabilities.
_MAX_CELLS = 2**19
# A catalogue's decision is stored with its own arm and so many of the likeliest.
_KEPT_ARMS = 10


class Decider:
    def __init__(self, store: Store, learner: Learner) -> None:
        self._store, self._learner, self._traffic = store, learner, Traffic()
        # A seed fixes a draw by its decision's number, which is known beforehand only while no calls overlap.
        self._is_alone, self._is_warm = True, False

    def warm_up(self, state: StoreState) -> None:
        """Load the model and compile its scoring, which may take many seconds the first time."""
        if not self._is_warm:
            request = Request.checked(state.setup, self._store.find_arms, dict.fromkeys(state.setup.features))
            self.arm_stats(state, request, with_limits=False)
            self._is_warm = True

    def decide(self, state: StoreState, requests: Sequence[Request]) -> list[Any] | None:
        """Each request's answer, with all stored in one transaction. None if the store has moved on."""
        if not (state.setup.sticky or state.setup.limits):
            return self._decide(None, None, state, requests)
        # These decisions depend on earlier ones, so replicas take turns, and draw while they hold the lock.
        self.warm_up(state)  # Not under the lock, which PostgreSQL takes from a process that seems idle.
        count = sum(len(request.ids) * (request.slots or 1) for request in requests)
        with deadlines.for_rows(count), self._store.writing() as records:
            records.take_turn()
            if (latest := self._store.state(records)).version != state.version:
                return None
            state = latest._replace(now=state.now)
            ledger = Ledger(records, state, self._traffic, count) if state.setup.limits else None
            return self._decide(records, ledger, state, requests)

    def _decide(
        self, turn: Records | None, ledger: Ledger | None, state: StoreState, requests: Sequence[Request]
    ) -> list[Any] | None:
        """`turn` is the open transaction that holds the lock on deciding, if one is needed."""
        stored, names = self._find_retries(turn, [request for request in requests if request.has_own_ids])
        seed, made = state.setup.seed if self._is_alone else None, list[NewDecision]()
        offers = Offers(turn, state, requests)
        for request in joined(requests):
            ids = enumerate(request.ids)
            rows = [row for row, id in ids if not stored or request.slot_ids(id)[0] not in stored]
            while rows:
                new, rows = offers.repeat(request, rows, stored)
                number = state.last_decision + len(made)
                bits = drawing.random_bits(seed, number, len(new), request.slots or 1)
                offers.add(drawn := self._draw(state, ledger, request, new, bits))
                made += drawn
        if made and turn:
            if ledger:  # First, so that it shares the decisions' round trip.
                ledger.save(turn)
            turn.add_decisions(made)
        elif made and not self._store.add_decisions(state, made, must_be_next=seed is not None):
            self._is_alone &= self._store.state().version != state.version
            return None
        elif not (made or turn) and self._store.state().version != state.version:
            return None  # No write has checked the state, and the answer to a retry depends on it too.
        stored |= {decision.id: decision for decision in made}
        unnamed = {one.arm for one in stored.values()} - names.keys()
        names |= {arm: state.setup.arms[arm].name for arm in unnamed}
        return [request.answer(stored, names, bool(state.setup.salt)) for request in requests]

    def _draw(
        self, state: StoreState, ledger: Ledger | None, request: Request, rows: list[int], bits: Array
    ) -> list[NewDecision]:
        """The decisions of these rows, in order. For a held-out unit, the control is the one eligible arm."""
        setup, made, owners = state.setup, list[NewDecision](), list[int]()
        for is_held_out in sorted({request.held_out[row] for row in rows}):
            own = [place for place, row in enumerate(rows) if request.held_out[row] == is_held_out]
            if is_held_out:
                control, ledger = np.array([setup.by_name[str(setup.control)].number]), None
                only = request.eligible._replace(arms=control, allowed=np.ones((1, 1), np.bool_))
                request = request._replace(eligible=only)
            if ledger and len(own) > 1:  # A shadow price could not track a batch that is sorted.
                random.Random(0).shuffle(own)
            own_rows, own_bits = [rows[at] for at in own], bits.take(own, axis=0)
            for some, question, draws in self._answers(setup, ledger, request, own_rows, own_bits):
                made += _decisions(state, request, some, question, draws)
                owners += [row for row in some for _ in range(question.slots)]
        return made if owners == rows else [made[at] for at in np.argsort(owners, kind="stable").tolist()]

    def _answers(
        self,
        setup: Setup,
        ledger: Ledger | None,
        request: Request,
        rows: list[int],
        bits: Array,
        spends: bool = True,
    ) -> Iterator[tuple[list[int], Question, Draws]]:
        """The rows in parts, each with what the model was asked and what was drawn."""
        waiting = len(rows) * (request.slots or 1)
        for some, whole in _questions(request, rows, bits):
            done = 0
            while done < len(some):
                to_come = waiting if spends else 1
                question = ledger.limited(whole, done, some[done], to_come) if ledger else whole
                draws = drawing.draw(setup, self._learner, question)
                count = ledger.spend(question, draws) if ledger and spends else len(draws.columns)
                yield some[done : done + count], question.take(slice(count)), draws.first(count)
                done, waiting = done + count, waiting - count * question.slots

    def arm_stats(self, state: StoreState, request: Request, with_limits: bool = True) -> Array:
        """The ARM_STATS (n, A) of each context as they are now."""
        count, ledger = len(request.contexts), None
        if with_limits and state.setup.limits:
            with self._store.reading() as records:
                ledger = Ledger(records, state, self._traffic, 1)
        found = np.empty((count, len(request.eligible.arms)), ARM_STATS)
        bits = np.zeros((count, 3), np.uint64)
        answers = self._answers(state.setup, ledger, request, list(range(count)), bits, spends=False)
        for rows, _, draws in answers:
            found[rows] = draws.stats[:, 0]
        return found

    def _find_retries(
        self, turn: Records | None, requests: list[Request]
    ) -> tuple[dict[str, NewDecision], dict[int, str]]:
        """The decisions that have these ids already, and the names of their arms."""
        if not requests:
            return {}, {}
        ids = [own for one in requests for id in one.ids for own in one.slot_ids(id)]
        with nullcontext(turn) if turn else self._store.reading() as records:
            found = records.find_decisions(ids)
            arms = records.find_arms("number", {decision.arm for decision in found.values()})
        names = {arm.number: arm.name for arm in arms}
        for request in requests:
            _check_retries(request, found, names)
        if len(new := [id for id in ids if id not in found]) > len(set(new)):
            raise ReusedIdError("two calls have the same id")
        return found, names


def _check_retries(request: Request, found: dict[str, NewDecision], names: dict[int, str]) -> None:
    first_rows = dict[str, int]()
    for row, id in enumerate(request.ids):
        if first_rows.setdefault(id, row) != row:
            raise ReusedIdError(f"the id {id!r} is given twice: each decision needs its own", row)
        for stored in filter(None, map(found.get, request.slot_ids(id))) if found else ():
            # A feature that was added since is missing from the stored context, and is no difference.
            context = as_cells([stored.context])[0]
            asked = request.contexts[row][: len(context)], request.units[row], request.slots
            is_same = asked == (tuple(context), stored.unit, stored.slots)
            if not (is_same and (stored.is_holdout or request.eligible.lists(row, names[stored.arm]))):
                raise ReusedIdError(
                    f"the id {id!r} was used for another context, unit, slots or eligible arms: "
                    "a retry must repeat them, and a new decision needs a new id",
                    row,
                )


def _questions(request: Request, rows: list[int], bits: Array) -> Iterator[tuple[list[int], Question]]:
    """Rows whose slates have one length. With fewer eligible arms than slots, a slate is shorter."""
    (arms, allowed, _, described), slots = request.eligible, request.slots or 1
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
            candidates = described and list(map(request.eligible.described, some))
            own_bits = bits.take(places[start : start + size], axis=0)
            yield some, Question(contexts, arms, own, length, own_bits, candidates)


def _decisions(
    state: StoreState, request: Request, rows: list[int], question: Question, draws: Draws
) -> Iterator[NewDecision]:
    """One for each row and slot."""
    length, stats = question.slots, draws.stats.reshape(-1, len(question.arms))
    drawn = stats.take(np.arange(0, stats.size, stats.shape[1]) + draws.columns.ravel())
    arms = list(map(state.setup.arms.__getitem__, drawn["arm"].tolist()))
    kept = _kept_stats(state.setup, stats, draws.columns.ravel())
    blob, size = kept.tobytes(), kept.shape[1] * kept.itemsize

    def in_each_slot(values: Sequence[Any]) -> Sequence[Any]:
        return values if length == 1 else [value for value in values for _ in range(length)]

    ids = [request.ids[row] for row in rows]
    placing: list[Any] = [repeat(None)] * 3
    if request.slots:
        ids = [own for id in ids for own in request.slot_ids(id)[:length]]
        least = np.take_along_axis(draws.stats["probability"].min(axis=1), draws.columns, axis=1).ravel()
        overlaps = (least / drawn["probability"]).tolist()
        placing = [[*range(1, length + 1)] * len(rows), repeat(request.slots), overlaps]
    choices, units = question.allowed.sum(axis=1).tolist(), in_each_slot([request.units[row] for row in rows])

    def for_units(value: float | None) -> Iterable[Any]:
        return repeat(None) if value is None else [unit and value for unit in units]

    attributes: Sequence[str | None] = [arm.attributes for arm in arms]
    candidates: Iterable[str | None] = repeat(None)
    if given := question.candidates:
        pairs = zip(arms, in_each_slot(given), strict=True)
        attributes = as_texts([_attributes(state.setup, *pair) for pair in pairs])
        candidates = in_each_slot(as_texts(given))
    share, sticky = state.setup.holdout, state.setup.sticky
    columns = zip(
        ids,
        repeat(state.now),
        [arm.number for arm in arms],
        drawn["probability"].tolist(),
        [arm.cost for arm in arms],
        units,
        in_each_slot(choices * (len(rows) // len(choices))),
        [blob[start : start + size] for start in range(0, len(blob), size)],
        in_each_slot(as_texts(question.contexts)),
        attributes,
        in_each_slot(draws.is_random.view(np.uint8).tolist()),
        *placing,
        for_units(share),
        for_units(share and int(request.held_out[rows[0]])),
        for_units(sticky and state.now + sticky),
        candidates,
        repeat(rewound_from(state)),
    )
    return map(NewDecision._make, columns)


def _attributes(setup: Setup, arm: Arm, candidates: Candidates) -> list[Any]:
    """The arm's own, except where the request gave a value."""
    given, [own] = candidates.get(arm.name, {}), as_cells([arm.attributes], len(setup.all_attributes))
    return [
        cell if given.get(name) is None else given[name]
        for name, cell in zip(setup.all_attributes, own, strict=True)
    ]


def _kept_stats(setup: Setup, stats: Array, columns: Array) -> Array:
    """Of a catalogue, only the arm drawn and the likeliest, so that a decision does not grow with it."""
    if not setup.is_catalogue or stats.shape[1] <= _KEPT_ARMS:
        return stats
    order = -stats["probability"]
    order[np.arange(len(order)), columns] = -2.0
    return np.take_along_axis(stats, np.argpartition(order, _KEPT_ARMS)[:, :_KEPT_ARMS], axis=1)
