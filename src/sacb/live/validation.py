"""Checks the arguments of a bandit's methods, and converts them to the values that are stored."""

import math
from collections.abc import Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Mask
from sacb.errors import InputError
from sacb.live.errors import RewardRangeError, RowError
from sacb.live.setup import NUMBER, Setup, label
from sacb.policies.core import inputs
from sacb.spelling import is_missing

_NULL_TYPES = ("NoneType", "NAType", "NaTType")
Context = tuple[float | str | None, ...]


class Decision(NamedTuple):
    """`probability` is the exact chance that this arm had of being drawn."""

    id: str
    arm: str
    probability: float


def is_many(value: Any) -> bool:
    return not isinstance(value, (str, float, int, bytes)) and np.iterable(value)


def contexts(given: Any, features: Mapping[str, str]) -> tuple[list[Context], bool]:
    """The rows of a dict, a frame or a list of dicts, and whether they were a single context."""
    if isinstance(given, list | tuple) and all(isinstance(row, Mapping) for row in given):
        rows = [inputs.pick_columns(row, features, f"row {n}") for n, row in enumerate(given)]
        return [_context(cells, features, row) for row, cells in enumerate(rows)], False
    if (named := inputs.named_columns(given)) is None:
        raise InputError(f"a context must be a dict or a frame with the features {list(features)}")
    if not features and hasattr(given, "columns"):  # No column is read, but a frame still has its rows.
        return [()] * len(given), False
    columns = inputs.pick_columns(named, features, "the context")
    if not any(map(is_many, columns)):
        return [_context(columns, features, 0)], True
    if not all(map(is_many, columns)) or len({len(column) for column in columns}) > 1:
        raise InputError("a context needs one value a feature, and a batch needs columns of one length")
    rows = list(zip(*map(_listed, columns), strict=True))  # type: ignore[arg-type]
    return [_context(cells, features, row) for row, cells in enumerate(rows)], False


def ids(given: Any) -> list[str]:
    """One id or many, as text. A `Decision` may be given in place of its id."""
    if hasattr(given, "columns"):
        raise InputError('ids must be one column, not a frame: pass frame["id"]')
    listed = _listed(given) if is_many(given) and not isinstance(given, Decision) else [given]
    listed = [id.id if isinstance(id, Decision) else id for id in listed]
    for row, id in enumerate(listed):
        is_inexact = isinstance(id, float) and not abs(id) < 2**53
        if is_inexact or is_many(id) or not label(id) or type(id).__name__ in _NULL_TYPES:
            raise RowError(f"an id must be text or a whole number, not {id!r}", row)
    return [label(id) for id in listed]


def rewards(given: Any, count: int, setup: Setup) -> list[float]:
    """One reward for each of `count` decisions. A single number is repeated."""
    if isinstance(given, Mapping | Set) or hasattr(given, "columns"):
        raise InputError(
            f"rewards must be a number, or a list in the order of the ids, not a {type(given).__name__}"
        )
    listed = _one_for_each_row(given, count, "rewards")
    low, high = setup.reward_range
    for row, reward in enumerate(listed):
        if not _is_real(reward) or reward != reward or not low <= reward <= high:
            rule = f"a number from {low:g} to {high:g}" if setup.rewards else "a finite number"
            raise RewardRangeError(f"a reward must be {rule}, not {reward!r}", row)
    return [float(reward) for reward in listed]


def arms(given: Any, count: int, setup: Setup) -> list[int]:
    return [setup.position(arm, row) for row, arm in enumerate(_one_for_each_row(given, count, "arms"))]


def eligibility(given: Any, count: int, setup: Setup) -> Mask:
    """A mask (count, K) over all arms, retired ones too, from one list of arms or one list for each row."""
    if given is None:
        return np.ones((count, len(setup.arms)), dtype=np.bool_)
    lists = _listed(given) if is_many(given) and not isinstance(given, Mapping) else None
    if lists is None:
        raise InputError(f"eligible must be a list of arms, or one list for each row, not {given!r}")
    if not any(map(is_many, lists)):
        lists = [lists]
    elif len(lists) != count or not all(map(is_many, lists)):
        raise InputError(f"eligible must hold one list of arms for each of the {count:,} rows")
    mask = np.zeros((len(lists), len(setup.arms)), dtype=np.bool_)
    for row, arms in enumerate(lists):
        mask[row, [setup.position(arm, row) for arm in arms]] = True
    return np.broadcast_to(mask, (count, len(setup.arms)))


def _one_for_each_row(given: Any, count: int, what: str) -> list[Any]:
    listed = _listed(given) if is_many(given) else [given] * count
    if len(listed) != count:
        raise InputError(f"there are {len(listed):,} {what} for {count:,} decisions")
    return listed


def _listed(values: Any) -> list[Any]:
    if getattr(getattr(values, "dtype", None), "kind", "") in ("M", "m"):
        return list(values)  # `tolist` would turn times into integers, which would be accepted.
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _is_real(value: Any) -> bool:
    return isinstance(value, float | int | Real | Decimal | np.bool_) and not isinstance(
        value, np.timedelta64
    )


def _context(cells: Any, features: Mapping[str, str], row: int) -> Context:
    return tuple(
        _number(cell, name, row) if kind == NUMBER else _category(cell)
        for cell, (name, kind) in zip(cells, features.items(), strict=True)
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
        raise RowError(f"feature {name!r} must be a finite number or missing, not {cell!r}", row)
    return value


def _category(cell: Any) -> str | None:
    if is_missing(cell):
        return None
    text = label(cell)
    # Python, JSON and spreadsheets each spell these in their own way.
    return text.lower() if text.lower() in ("true", "false") else text
