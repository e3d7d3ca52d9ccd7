"""Sticky decisions: within `sticky`, a unit gets its latest decision back, if that is still eligible."""

from collections.abc import Iterable, Sequence

from sacb.live.requests import Request
from sacb.live.storage import Records
from sacb.live.storage.schema import NewDecision, StoreState


class Offers:
    """The latest decision of each unit in some requests, with all of its slots."""

    def __init__(self, records: Records | None, state: StoreState, requests: Sequence[Request]) -> None:
        self._state, self._latest = state, dict[str | None, list[NewDecision]]()
        if records and state.setup.sticky:
            lasts = records.latest_decisions({unit for one in requests for unit in one.units if unit})
            pages = [(one.id.rpartition(":")[0], one.slot) for one in lasts if one.slot]
            others = records.find_decisions([f"{id}:{at}" for id, slot in pages for at in range(1, slot)])
            self.add([*sorted(others.values(), key=lambda one: one.slot or 0), *lasts])

    def add(self, decisions: Iterable[NewDecision]) -> None:
        for one in decisions if self._state.setup.sticky else ():
            earlier = self._latest.get(one.unit, []) if (one.slot or 1) > 1 else []
            self._latest[one.unit] = [*earlier, one]

    def repeat(
        self, request: Request, rows: list[int], answers: dict[str, NewDecision]
    ) -> tuple[list[int], list[int]]:
        """Put in `answers` what these rows get back.

        Returns the rows that need a decision, and those that must first see what an earlier row gets.
        """
        if not self._state.setup.sticky:
            return rows, []
        new, waiting, undecided = list[int](), list[int](), set[str]()
        for row in rows:
            if (unit := request.units[row]) is None:
                new.append(row)
            elif unit in undecided:
                waiting.append(row)
            elif (offer := self._latest.get(unit)) and self._stands(offer, request, row):
                answers.update(zip(request.slot_ids(request.ids[row]), offer, strict=False))
            else:
                new.append(row)
                undecided.add(unit)
        return new, waiting

    def _stands(self, offer: list[NewDecision], request: Request, row: int) -> bool:
        first, setup, is_held_out = offer[0], self._state.setup, request.held_out[row]
        until = min(first.sticky_until or 0.0, first.time + (setup.sticky or 0.0))
        if self._state.now >= until or (first.slots, bool(first.is_holdout)) != (request.slots, is_held_out):
            return False
        if (offer[-1].slot or 1) != len(offer):  # An erase or a prune in steps has removed some of its slots.
            return False
        if is_held_out:
            return first.arm == setup.by_name[str(setup.control)].number
        return all(request.eligible.allows(row, one.arm) for one in offer)
