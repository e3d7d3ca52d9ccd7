"""Changes to a bandit's arms, and their attributes as callers give them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arguments import MAX_CATALOGUE, MAX_MAGNITUDE
from sacb.errors import InputError
from sacb.live import cells
from sacb.live.names import CATEGORY, NUMBER, label
from sacb.live.setup import Arm, Setup
from sacb.live.storage import Records
from sacb.live.storage.schema import as_texts
from sacb.policies import Multiscale
from sacb.policies.core import inputs
from sacb.spelling import is_missing, name_key


def first_arms(setup: Setup, given: Any, attributes: Any, costs: Any) -> Setup:
    """The setup of a new store, with these arms."""
    if isinstance(given, str) or not np.iterable(given):
        raise InputError(f"arms must be a list of names, not {given!r}")
    names = ["" if not isinstance(arm, str) and is_missing(arm) else label(arm) for arm in given]
    faults = [name for name, count in Counter(names).items() if count > 1 or not name]
    if faults or len(names) < 2:
        raise InputError(f"arms must be at least two different names, not {(faults or names)[:20]}")
    _check_count(len(names))
    kinds, described, priced = {}, [None] * len(names), _costs(costs)
    if attributes is not None:
        # The policy says which columns are categories, so that a bandit and a bare policy agree.
        read = Multiscale(len(names), 0, attributes=_columns(attributes, names)).attributes
        kinds = {
            label(n): CATEGORY if isinstance(c, inputs.CategoricalColumn) else NUMBER for n, c in read.items()
        }
        described = _described(attributes, kinds, names)  # type: ignore[assignment]
    for name in priced.keys() - set(names):
        raise InputError(f"costs names {name!r}, which is no arm")
    arms = {at: Arm(at, name, priced.get(name, 0.0), described[at], 0) for at, name in enumerate(names)}
    setup = setup.changed(arms=arms, attributes=kinds)
    setup.require_arms(["caps", "stock"])
    return setup


def put_in_use(
    records: Records, setup: Setup, names: list[str], attributes: Any, costs: Any, retire_others: bool
) -> Setup:
    """The arms may be new, retired or in use already. Without `attributes`, old arms keep theirs."""
    if len(listed := set(names)) < len(names):
        raise InputError(f"the arm {Counter(names).most_common(1)[0][0]!r} is listed twice")
    known, last = {arm.name: arm for arm in records.find_arms("name", names)}, records.last("arms")
    new = [name for name in names if name not in known]
    known |= {name: Arm(number, name, 0.0, None, 0) for number, name in enumerate(new, last + 1)}
    arms = [known[name]._replace(retired=0) for name in names]
    if attributes is not None:
        described = _described(attributes, setup.attributes, names)
        arms = [arm._replace(attributes=own) for arm, own in zip(arms, described, strict=True)]
    records.save_arms(arms)
    others = [arm for arm in setup.in_use if retire_others and arm.name not in listed]
    is_repriced = any(arm.number <= last for arm in reprice(records, _costs(costs)))
    return retire(records, setup.revised() if is_repriced else setup, others)


def retire(records: Records, setup: Setup, arms: list[Arm]) -> Setup:
    turn = max(arm.retired for arm in setup.arms.values()) + 1
    records.save_arms([arm._replace(retired=turn) for arm in set(arms) if not arm.retired])
    setup = replace(setup, arms=records.recent_arms())
    _check_count(len(setup.in_use))
    return setup.changed()


def replace_costs(records: Records, setup: Setup, costs: Any) -> None:
    reprice(records, dict.fromkeys(setup.by_name, 0.0) | _costs(costs))


def reprice(records: Records, costs: dict[str, float]) -> list[Arm]:
    """Return the arms whose costs have changed."""
    arms = records.find_arms("name", costs)
    for name in costs.keys() - {arm.name for arm in arms}:
        raise InputError(f"costs names {name!r}, which is no arm")
    changed = [arm._replace(cost=costs[arm.name]) for arm in arms if arm.cost != costs[arm.name]]
    records.save_arms(changed)
    return changed


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_CATALOGUE:
        raise InputError(f"a bandit needs from 1 to {MAX_CATALOGUE:,} arms in use")


def _costs(given: Any) -> dict[str, float]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"costs must be a dict from arms to numbers, not {given!r}")
    return {
        label(arm): arguments.number(f"the cost of {label(arm)!r}", cost, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        for arm, cost in (given or {}).items()
    }


def _described(given: Any, kinds: Mapping[str, str], arms: Sequence[str]) -> list[str]:
    """Each arm's attributes as they are stored."""
    columns = _columns(given, arms)
    if unknown := [name for name in columns if name_key(str(name)) not in map(name_key, kinds)]:
        raise InputError(
            f"there is no attribute {unknown[0]!r}: the bandit was made with {list(kinds) or 'none'}"
        )
    return as_texts(cells.rows(inputs.pick_columns(columns, kinds, "attributes"), kinds))


def _columns(given: Any, arms: Sequence[str]) -> Mapping[Any, Any]:
    """The columns of an array are called a1, a2, ..."""
    given = _in_order_of(arms, given)
    if isinstance(given, list | tuple) and given and all(isinstance(row, Mapping) for row in given):
        given = {name: [row.get(name) for row in given] for name in {n: None for row in given for n in row}}
    if hasattr(given, "to_frame"):
        given = given.to_frame(given.name or "a1")
    columns = inputs.named_columns(given)
    if columns is None and cells.is_many(given) and (table := np.array(given, dtype=object)).ndim <= 2:
        columns = {f"a{at}": column for at, column in enumerate(np.atleast_2d(table.T), 1)}
    if not columns or not all(cells.is_many(c) and not isinstance(c, Mapping) for c in columns.values()):
        raise InputError("attributes must be a frame, an array or a dict of lists, with a row for each arm")
    if any(len(column) != len(arms) for column in columns.values()):
        raise InputError(f"attributes must have a row for each of the {len(arms):,} arms")
    return columns


def _in_order_of(arms: Sequence[str], given: Any) -> Any:
    """The rows of a pandas frame or series are found by their labels, if those name the arms."""
    import pandas as pd

    if not isinstance(given, pd.DataFrame | pd.Series):
        return given
    labels = pd.Index(map(label, given.index))
    if given.index.name is None and given.index.dtype.kind in "iu":  # These may be mere row numbers.
        is_default = given.index.equals(pd.RangeIndex(len(given)))
        if not is_default and sorted(labels) == sorted(arms) and list(labels) != list(arms):
            raise InputError(
                "the index of attributes lists the arms in another order: "
                "name it with rename_axis('arm') to match by it, or drop it to match by position"
            )
        return given
    if not labels.isin(arms).any():
        return given
    counts = labels.value_counts().reindex(list(arms), fill_value=0)
    for arm, count in counts[counts != 1].items():
        raise InputError(f"the index of attributes names the arms, but has {count} rows for {arm!r}")
    return given.set_axis(labels).loc[list(arms)]
