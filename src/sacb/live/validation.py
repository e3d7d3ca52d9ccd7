"""Checks the arguments of a bandit's methods, and converts them to the values that are stored."""

import math
from collections.abc import Mapping, Set
from datetime import UTC, datetime
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Ints, Mask
from sacb.errors import InputError, argument
from sacb.live.errors import RewardRangeError, RowError
from sacb.live.setup import NUMBER, Setup, label
from sacb.live.storage.schema import Context
from sacb.policies.core import inputs
from sacb.spelling import is_missing, name_key

_NULL_TYPES = ("NoneType", "NAType", "NaTType")
# An optional feature that was not given. It reads as a missing value.
_ABSENT = float("nan")


class Decision(NamedTuple):
    """`probability` is the exact chance that this arm had of being drawn."""

    id: str
    arm: str
    probability: float


class Eligible(NamedTuple):
    """The arms in use that are in question, and a mask of them for each row, or one for all rows.

    `listed` holds each row's arms as they were given, retired ones too. It is None if none were given.
    """

    arms: Ints
    allowed: Mask
    listed: list[list[int]] | None

    def mask(self, row: int) -> Mask:
        return self.allowed[min(row, len(self.allowed) - 1)]

    def lists(self, row: int, arm: int) -> bool:
        return self.listed is None or arm in self.listed[min(row, len(self.listed) - 1)]


def is_many(value: Any) -> bool:
    return not isinstance(value, (str, float, int, bytes)) and np.iterable(value)


def contexts(given: Any, setup: Setup) -> tuple[list[Context], bool]:
    """The rows of a dict, a frame or a list of dicts, and whether they were a single context."""
    features = setup.features
    if isinstance(given, list | tuple) and all(isinstance(row, Mapping) for row in given):
        rows = [_columns(row, setup, f"row {n}") for n, row in enumerate(given)]
        return [cells(own, features, row) for row, own in enumerate(rows)], False
    if (named := inputs.named_columns(given)) is None:
        raise InputError(f"a context must be a dict or a frame with the features {list(features)}")
    columns = _columns(named, setup, "the context")
    present = [column for column in columns if column is not _ABSENT]
    if not present and hasattr(given, "columns"):  # No column is read, but a frame still has its rows.
        return [(None,) * len(features)] * len(given), False
    if not any(map(is_many, present)):
        return [cells(columns, features, 0)], True
    if not all(map(is_many, present)) or len({len(column) for column in present}) > 1:
        raise InputError("a context needs one value a feature, and a batch needs columns of one length")
    listed = ([None] * len(present[0]) if column is _ABSENT else as_list(column) for column in columns)
    return [cells(own, features, row) for row, own in enumerate(zip(*listed, strict=True))], False


def _columns(named: Mapping[Any, Any], setup: Setup, source: str) -> list[Any]:
    if setup.optional:
        keys = {name_key(str(name)) for name in named}
        named = {**named, **{name: _ABSENT for name in setup.optional if name_key(name) not in keys}}
    return inputs.pick_columns(named, setup.features, source)


def ids(given: Any, what: str = "an id") -> list[str]:
    """One id or many, as text. A `Decision` may be given in place of its id."""
    if hasattr(given, "columns"):
        raise InputError('ids must be one column, not a frame: pass frame["id"]')
    listed = as_list(given) if is_many(given) and not isinstance(given, Decision) else [given]
    return [_id(id.id if isinstance(id, Decision) else id, what, row) for row, id in enumerate(listed)]


def optional_ids(given: Any, count: int, name: str) -> list[str | None]:
    """A unit or an event for each of `count` rows, where any may be left out. A single one is repeated."""
    if given is None:
        return [None] * count
    listed = _one_for_each_row(given, count, f"{name}s")
    return [None if _is_null(id) else _id(id, f"each {name}", row) for row, id in enumerate(listed)]


def _is_null(id: Any) -> bool:
    return (
        type(id).__name__ in _NULL_TYPES
        or (isinstance(id, float) and math.isnan(id))
        or str(id).strip() == ""
    )


def _id(id: Any, what: str, row: int) -> str:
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


def reward(given: Any, setup: Setup, row: int, *, is_part: bool = False) -> float:
    """The declared range holds for a decision's whole reward, and not for a part such as a refund."""
    is_ranged = setup.rewards and not is_part
    low, high = setup.reward_range if is_ranged else (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    if not _is_real(given) or given != given or not low <= given <= high:
        rule = f"a number from {low:g} to {high:g}" if is_ranged else "a finite number"
        raise RewardRangeError(f"a reward must be {rule}, not {given!r}", row)
    return float(given)


def rewards(given: Any, count: int, setup: Setup) -> list[float]:
    return [reward(value, setup, row) for row, value in enumerate(numbers(given, count, "rewards"))]


def probabilities(given: Any, count: int) -> list[float | None]:
    listed = [None if is_missing(value) else value for value in numbers(given, count, "probabilities")]
    for row, value in enumerate(listed):
        if value is not None and not (_is_real(value) and 1e-12 <= value <= 1):
            raise RowError(f"a probability must be above 0 and at most 1, not {value!r}", row)
    return [value and float(value) for value in listed]


def arms(given: Any, count: int, setup: Setup) -> list[int]:
    return [setup.position(arm, row) for row, arm in enumerate(_one_for_each_row(given, count, "arms"))]


def eligibility(given: Any, count: int, setup: Setup) -> Eligible:
    """From one list of arms, or one list for each row."""
    if given is None:
        return Eligible(setup.active, np.ones((1, len(setup.active)), dtype=np.bool_), None)
    lists = as_list(given) if is_many(given) and not isinstance(given, Mapping) else None
    if lists is None:
        raise InputError(f"eligible must be a list of arms, or one list for each row, not {given!r}")
    if not any(map(is_many, lists)):
        lists = [lists]
    elif len(lists) != count or not all(map(is_many, lists)):
        raise InputError(f"eligible must hold one list of arms for each of the {count:,} rows")
    listed = [[setup.position(arm, row) for arm in arms] for row, arms in enumerate(lists)]
    in_use = [[arm for arm in arms if setup.in_use[arm]] for arms in listed]
    # Of a catalogue, only the arms that are listed are scored.
    scored = np.unique(list(chain(*in_use))).astype(np.int64) if setup.is_catalogue else setup.active
    allowed = np.zeros((len(listed), len(scored)), dtype=np.bool_)
    for row, arms in enumerate(in_use):
        allowed[row, scored.searchsorted(arms)] = True
    return Eligible(scored, allowed, listed)


def moment(given: Any, name: str) -> float:
    """Seconds since 1970, from a date, a time or their ISO text. One with no zone is in UTC."""
    try:
        when = datetime.fromisoformat(given if isinstance(given, str) else given.isoformat())
    except (AttributeError, ValueError):
        raise InputError(
            f"{argument(name)} must be a date or a time, such as 2026-01-31, not {given!r}"
        ) from None
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()


def _one_for_each_row(given: Any, count: int, what: str) -> list[Any]:
    listed = as_list(given) if is_many(given) else [given] * count
    if len(listed) != count:
        raise InputError(f"there are {len(listed):,} {what} for {count:,} decisions")
    return listed


def as_list(values: Any) -> list[Any]:
    if getattr(getattr(values, "dtype", None), "kind", "") in ("M", "m"):
        return list(values)  # `tolist` would turn times into integers, which would be accepted.
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _is_real(value: Any) -> bool:
    return isinstance(value, float | int | Real | Decimal | np.bool_) and not isinstance(
        value, np.timedelta64
    )


def cells(given: Any, features: Mapping[str, str], row: int) -> Context:
    return tuple(
        _number(cell, name, row) if kind == NUMBER else _category(cell)
        for cell, (name, kind) in zip(given, features.items(), strict=True)
    )


def _number(cell: Any, name: str, row: int) -> float | None:
    if type(cell) is float and abs(cell) <= MAX_MAGNITUDE:
        return cell
    if is_missing(cell):
        return None
    try:
        value = float(cell) if _is_real(cell) or isinstance(cell, str) else math.nan
    except (ValueError, OverflowError):
        value = math.nan
    if not abs(value) <= MAX_MAGNITUDE:
        raise RowError(f"{name!r} must be a finite number or missing, not {cell!r}", row)
    return value


def _category(cell: Any) -> str | None:
    if is_missing(cell):
        return None
    text = label(cell)
    # Python, JSON and spreadsheets each spell these in their own way.
    return text.lower() if text.lower() in ("true", "false") else text
