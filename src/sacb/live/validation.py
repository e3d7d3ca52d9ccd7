"""Checks the arguments of a bandit's methods, and converts them to the values that are stored."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Ints, Mask
from sacb.errors import InputError
from sacb.live.cells import CHECKS, as_list, is_many, is_real, number, rows
from sacb.live.errors import RewardRangeError, RowError
from sacb.live.names import TAGS, TIME, label, moment
from sacb.live.setup import FEW_ARMS, Arm, Setup
from sacb.live.storage.schema import Candidates, Cells
from sacb.policies.core import inputs
from sacb.spelling import is_missing, name_key

_NULL_TYPES = ("NoneType", "NAType", "NaTType")
# An optional feature that was not given. It reads as a missing value.
_ABSENT = float("nan")
# Looks arms up in the store, as `Store.find_arms` does.
FindArms = Callable[[str, Any], list[Arm]]


class Decision(NamedTuple):
    """`probability` is the exact chance that this arm had of being drawn."""

    id: str
    arm: str
    probability: float

    @property
    def holdout(self) -> bool:
        """Whether its unit is held out. It is no field, so a decision still unpacks into three."""
        return isinstance(self, HeldOutDecision)


class TrialDecision(Decision):
    """One of a bandit with a holdout."""

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | {"holdout": self.holdout}


class HeldOutDecision(TrialDecision):
    """One for a unit in the holdout."""


class Context(dict[str, Any]):
    """A dict that is one context, so that lists in it are never taken for the columns of a batch."""


class Eligible(NamedTuple):
    """The arms in use that are in question, and a mask of them for each row, or one for all rows.

    `listed` holds each row's arms as they were given, retired ones too, or None if it may have any.
    `candidates` likewise holds the features that were given for each of them, if any were.
    """

    arms: Ints
    allowed: Mask
    listed: list[list[str] | None]
    candidates: list[Candidates] | None = None

    def mask(self, row: int) -> Mask:
        return self.allowed[min(row, len(self.allowed) - 1)]

    def described(self, row: int) -> Candidates:
        return self.candidates[min(row, len(self.candidates) - 1)] if self.candidates else {}

    def allows(self, row: int, arm: int) -> bool:
        place = self.arms.searchsorted(arm)
        return bool(place < len(self.arms) and self.arms[place] == arm and self.mask(row)[place])

    def lists(self, row: int, arm: str) -> bool:
        names = self.listed[min(row, len(self.listed) - 1)]
        return names is None or arm in names


def contexts(given: Any, setup: Setup) -> tuple[list[Cells], bool]:
    """The rows of a dict, a frame or a list of dicts, and whether they were a single context."""
    features = setup.features
    if isinstance(given, list | tuple) and all(isinstance(row, Mapping) for row in given):
        picked = [_columns(row, setup, f"row {n}") for n, row in enumerate(given)]
        return rows(list(zip(*picked, strict=True)), features) or [()] * len(given), False
    if (named := inputs.named_columns(given)) is None:
        raise InputError(f"a context must be a dict or a frame with the features {list(features)}")
    if TIME in features.values() and hasattr(given, "columns"):
        named = {**named, **_zoned_times(given)}
    columns = _columns(named, setup, "the context")
    present = [column for column in columns if column is not _ABSENT]
    if not present and hasattr(given, "columns"):  # No column is read, but a frame still has its rows.
        return [(None,) * len(features)] * len(given), False
    # A list is one cell of tags, so it takes another feature, or a list of lists, to show a batch.
    are_columns = hasattr(given, "columns") or any(
        is_many(own) and (kind != TAGS or any(map(is_many, own)))
        for own, kind in zip(columns, features.values(), strict=True)
    )
    if isinstance(given, Context) or not are_columns:
        return rows([[cell] for cell in columns], features) or [()], True
    if not all(map(is_many, present)) or len({len(column) for column in present}) > 1:
        raise InputError("a context needs one value a feature, and a batch needs columns of one length")
    return rows([[None] * len(present[0]) if own is _ABSENT else own for own in columns], features), False


def _zoned_times(frame: Any) -> dict[Any, list[Any]]:
    """As arrays these columns would be in UTC, and so lose the customer's hour."""
    import narwhals

    columns = narwhals.from_native(frame, eager_only=True).iter_columns()
    return {own.name: own.to_list() for own in columns if getattr(own.dtype, "time_zone", None)}


def _columns(named: Mapping[Any, Any], setup: Setup, source: str) -> list[Any]:
    if setup.optional:
        keys = {name_key(str(name)) for name in named}
        named = {**named, **{name: _ABSENT for name in setup.optional if name_key(name) not in keys}}
    return inputs.pick_columns(named, setup.features, source)


def ids(given: Any, what: str = "an id", allow_blank: bool = False) -> list[str]:
    """One id or many, as text. A `Decision` may be given in place of its id. A blank one becomes empty."""
    if hasattr(given, "columns"):
        raise InputError('ids must be one column, not a frame: pass frame["id"]')
    listed = as_list(given) if is_many(given) and not isinstance(given, Decision) else [given]
    listed = [id.id if isinstance(id, Decision) else id for id in listed]
    return ["" if allow_blank and _is_null(id) else _id(id, what, row) for row, id in enumerate(listed)]


def optional_ids(given: Any, count: int, name: str) -> list[str | None]:
    """A unit or an event for each of `count` rows, where any may be left out. A single one is repeated."""
    if given is None:
        return [None] * count
    listed = _one_for_each_row(given, count, f"{name}s")
    return [None if _is_null(id) else _id(id, f"each {name}", row) for row, id in enumerate(listed)]


def _is_null(id: Any) -> bool:
    is_nan = isinstance(id, float) and math.isnan(id)
    return is_nan or type(id).__name__ in _NULL_TYPES or str(id).strip() == ""


def _id(id: Any, what: str, row: int) -> str:
    if isinstance(id, str) and "\0" in id:
        raise RowError(f"{what} cannot hold the character NUL, as {id!r} does", row)
    if type(id) is str and (text := label(id)):
        return text
    is_inexact = isinstance(id, float) and not abs(id) < 2**53
    if is_inexact or is_many(id) or _is_null(id):
        raise RowError(f"{what} must be text or a whole number, not {id!r}", row)
    return label(id)


def numbers(given: Any, count: int, what: str) -> list[Any]:
    """One value for each of `count` decisions. A single one is repeated."""
    if isinstance(given, Mapping | Set) or hasattr(given, "columns"):
        raise InputError(
            f"{what} must be a number, or a list in the order of the ids, not a {type(given).__name__}"
        )
    return _one_for_each_row(given, count, what)


def rewards(given: Any, count: int, setup: Setup, parts: Sequence[str | None] | None = None) -> list[float]:
    """The declared range holds for a decision's whole reward, and not for named `parts`, such as refunds."""
    listed, whole = numbers(given, count, "rewards"), setup.reward_range
    for row, (value, event) in enumerate(zip(listed, parts or [None] * count, strict=True)):
        low, high = whole if event is None else (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        if not is_real(value) or value != value or not low <= value <= high:
            has_range = setup.rewards and event is None
            rule = f"a number from {low:g} to {high:g}" if has_range else "a finite number"
            raise RewardRangeError(f"a reward must be {rule}, not {value!r}", row)
    return list(map(float, listed))


def probabilities(given: Any, count: int) -> list[float | None]:
    listed = [None if is_missing(value) else value for value in numbers(given, count, "probabilities")]
    for row, value in enumerate(listed):
        if value is not None and not (is_real(value) and 1e-12 <= value <= 1):
            raise RowError(f"a probability must be above 0 and at most 1, not {value!r}", row)
    return [value and float(value) for value in listed]


def known_arms(lists: Sequence[Sequence[str]], setup: Setup, find: FindArms) -> Mapping[str, Arm]:
    """The arms by name, for a list of names in each row. Those that were retired long ago are looked up."""
    if not (others := set(chain(*lists)) - setup.by_name.keys()):
        return setup.by_name
    # One that is in use is newer than this setup, which cannot score it.
    found = setup.by_name | {arm.name: arm for arm in find("name", others) if arm.retired}
    for row, name in ((row, name) for row, names in enumerate(lists) for name in names if name not in found):
        in_use = [arm.name for arm in setup.in_use]
        advice = f": the arms are {in_use}" if len(in_use) <= FEW_ARMS else ""
        raise RowError(f"there is no arm {name!r}{advice}", row)
    return found


def eligibility(given: Any, count: int, setup: Setup, find: FindArms) -> Eligible:
    """From one list of arms or dict of their features, or from one for each row, where None allows all."""
    if given is None:
        return Eligible(setup.active, np.ones((1, len(setup.active)), dtype=np.bool_), [None])
    if not is_many(given):
        raise InputError(f"eligible must be a list of arms, or one list for each row, not {given!r}")
    lists = given if isinstance(given, Mapping) else as_list(given)
    if isinstance(lists, Mapping) or not any(map(is_many, lists)):
        lists = [lists]
    elif len(lists) != count or not all(arms is None or is_many(arms) for arms in lists):
        raise InputError(f"eligible must hold one list of arms for each of the {count:,} rows")
    listed = [None if arms is None else list(map(label, arms)) for arms in lists]
    known = known_arms(named := [names or [] for names in listed], setup, find)
    in_use = [[arm.number for name in names if not (arm := known[name]).retired] for names in named]
    # Of a catalogue, only the arms that are listed are scored.
    is_narrowed = setup.is_catalogue and None not in listed
    scored = np.unique(list(chain(*in_use))).astype(np.int64) if is_narrowed else setup.active
    allowed = np.zeros((len(listed), len(scored)), dtype=np.bool_)
    for row, arms in enumerate(in_use):
        allowed[row, slice(None) if listed[row] is None else scored.searchsorted(arms)] = True
    candidates = [
        _candidates(arms, setup, row) if isinstance(arms, Mapping) else {} for row, arms in enumerate(lists)
    ]
    return Eligible(scored, allowed, listed, candidates if any(candidates) else None)


def _candidates(given: Mapping[Any, Any], setup: Setup, row: int) -> Candidates:
    found: Candidates = {}
    for arm, features in given.items():
        if features is not None and not isinstance(features, Mapping):
            raise RowError(f"eligible must give {arm!r} a dict of its features, not {features!r}", row)
        found[label(arm)] = own = {}
        for key, cell in (features or {}).items():
            if (name := setup.arm_feature_names.get(name_key(str(key)))) is None:
                made = list(setup.arm_features) or "none"
                raise RowError(f"there is no arm feature {key!r}: the bandit was made with {made}", row)
            own[name] = CHECKS[setup.arm_features[name]](cell, name, row)
    return found


def moments(given: Any, count: int) -> list[float | None]:
    """When each of `count` rewards happened, where that is known. A number is in seconds since 1970."""

    def seconds(row: int, cell: Any) -> float | None:
        if _is_null(cell) or str(cell) == "NaT":
            return None
        return number(cell, "time", row) if is_real(cell) else moment(cell, "time", row)

    if given is None:
        return [None] * count
    return [seconds(row, cell) for row, cell in enumerate(numbers(given, count, "times"))]


def _one_for_each_row(given: Any, count: int, what: str) -> list[Any]:
    listed = as_list(given) if is_many(given) else [given] * count
    if len(listed) != count:
        raise InputError(f"there are {len(listed):,} {what} for {count:,} decisions")
    return listed
