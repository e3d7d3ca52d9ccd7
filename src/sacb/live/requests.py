"""The checked arguments of `decide`, and how several callers' calls become one batch."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sacb import arguments
from sacb.errors import InputError
from sacb.live import holdout, validation
from sacb.live.errors import StoreError
from sacb.live.learning.model import can_revise
from sacb.live.setup import MAX_SLOTS, Setup
from sacb.live.storage.schema import Cells, NewDecision
from sacb.live.validation import Decision, Eligible, FindArms, HeldOutDecision, TrialDecision

if TYPE_CHECKING:
    from pandas import Index


class Request(NamedTuple):
    """The first five have an entry for each row. It `is_single` if what was `given` is no batch."""

    contexts: list[Cells]
    eligible: Eligible
    ids: list[str]
    units: list[str | None]
    held_out: list[bool]
    slots: int | None
    has_own_ids: bool
    is_single: bool
    given: Any

    @classmethod
    def checked(
        cls,
        setup: Setup,
        find: FindArms,
        context: Any,
        eligible: Any = None,
        id: Any = None,
        unit: Any = None,
        slots: int | None = None,
    ) -> "Request":
        slots = None if slots is None else arguments.whole("slots", slots, 1, MAX_SLOTS)
        contexts, is_single = validation.contexts(context, setup)
        ids = _new_ids(len(contexts)) if id is None else validation.ids(id)
        if len(ids) != len(contexts):
            raise InputError(f"there are {len(ids):,} ids for {len(contexts):,} contexts")
        allowed = validation.eligibility(eligible, len(contexts), setup, find)
        units = validation.optional_ids(unit, len(contexts), "unit")
        if slots and not can_revise(setup):
            raise InputError(f"the policy {setup.policy} fills no slots: use the default one")
        held_out = [False] * len(units)
        if setup.holdout:
            held_out = [own < setup.holdout for own in holdout.hashes(setup.salt, units)]
        return cls(contexts, allowed, ids, units, held_out, slots, id is not None, is_single, context)

    def slot_ids(self, id: str) -> list[str]:
        return [id] if self.slots is None else [f"{id}:{slot}" for slot in range(1, self.slots + 1)]

    def labels(self) -> "Index[Any]":
        import pandas as pd

        return self.given.index if isinstance(self.given, pd.DataFrame) else pd.RangeIndex(len(self.ids))

    def answer(self, stored: Mapping[str, NewDecision], names: Mapping[int, str], has_holdout: bool) -> Any:
        """What `decide` returns, given the arms' names. A frame keeps the index of the one that was given."""
        ids = (
            [own for id in self.ids for own in self.slot_ids(id) if own in stored] if self.slots else self.ids
        )
        made = list(map(stored.__getitem__, ids))
        if self.is_single:
            kind = HeldOutDecision if made[0].is_holdout else TrialDecision if has_holdout else Decision
            decisions = [kind(one.id, names[one.arm], one.probability) for one in made]
            return decisions if self.slots else decisions[0]
        import pandas as pd

        index = self.labels()
        columns = (
            [one.id for one in made],
            [names[one.arm] for one in made],
            [one.probability for one in made],
        )
        frame = pd.DataFrame(dict(zip(Decision._fields, columns, strict=True)))
        if has_holdout:
            frame["holdout"] = np.array([one.is_holdout for one in made], np.bool_)
        if not self.slots:
            return frame.set_axis(index)
        slots = np.array([one.slot for one in made], np.int64)
        return frame.assign(slot=slots).set_axis(index[np.cumsum(slots == 1) - 1])


def reusable(call: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments with any generators as lists, since it may take several tries."""
    return {name: _listed(value) for name, value in call.items()}


def _listed(value: Any) -> Any:
    first = value[0] if isinstance(value, list | tuple) and value else None
    return list(map(_listed, value)) if isinstance(value, Iterator) or isinstance(first, Iterator) else value


def each(make_all: Callable[[Sequence[Any]], list[Any]], calls: Sequence[Any]) -> list[Any]:
    """Each call's result or exception. `make_all` gives the results, or raises and stores nothing."""
    try:
        return make_all(calls)
    except Exception as error:
        if len(calls) <= 1 or isinstance(error, StoreError):
            return [error] * len(calls)
    # Halving finds the calls at fault, and puts those that conflict with each other in order.
    half = len(calls) // 2
    return each(make_all, calls[:half]) + each(make_all, calls[half:])


def joined(requests: Sequence[Request]) -> Iterator[Request]:
    """One request to draw for, in place of all that score the same arms for as many slots."""
    alike = defaultdict(list)
    for request in requests:
        alike[request.slots, request.eligible.arms.tobytes()].append(request)
    for parts in alike.values():
        yield parts[0] if len(parts) == 1 else _concatenated(parts)


def _concatenated(parts: list[Request]) -> Request:
    masks = [part.eligible.mask(row) for part in parts for row in range(len(part.ids))]
    candidates = [part.eligible.described(row) for part in parts for row in range(len(part.ids))]
    arms = parts[0].eligible.arms
    return parts[0]._replace(
        contexts=[context for part in parts for context in part.contexts],
        eligible=Eligible(
            arms, np.array(masks, dtype=np.bool_), [None], candidates if any(candidates) else None
        ),
        ids=[id for part in parts for id in part.ids],
        units=[unit for part in parts for unit in part.units],
        held_out=[flag for part in parts for flag in part.held_out],
    )


def _new_ids(count: int) -> list[str]:
    """A timestamp, so that the index grows at its end, and random digits, so that a restore reuses no id."""
    prefix = f"d{time.time_ns() // 10**6:011x}"
    digits = secrets.token_hex(10 * count)
    return sorted([prefix + digits[start : start + 20] for start in range(0, len(digits), 20)])
