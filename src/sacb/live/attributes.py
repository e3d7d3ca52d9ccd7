"""What is known of the arms: read from a frame into rows that JSON can hold, and back into columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sacb.arrays import Array
from sacb.errors import InputError
from sacb.live import validation
from sacb.live.setup import CATEGORY, NUMBER, Setup, label
from sacb.policies.core import inputs
from sacb.spelling import is_missing


def kinds_of(given: Any) -> dict[str, str]:
    """A column of nothing but text, or that its frame calls categorical, is a category."""

    def is_category(column: Any) -> bool:
        known = [cell for cell in column if not is_missing(cell)]
        has_only_text = bool(known) and all(isinstance(cell, str) for cell in known)
        return has_only_text or isinstance(column, inputs.CategoricalColumn)

    return {
        label(name): CATEGORY if is_category(column) else NUMBER for name, column in _columns(given).items()
    }


def rows(given: Any, kinds: Mapping[str, str], arms: Sequence[str]) -> list[list[Any]]:
    """A row for each of the arms."""
    if not kinds:
        raise InputError("this bandit was made without attributes, so its arms can have none")
    columns = inputs.pick_columns(_columns(_in_order_of(arms, given)), kinds, "attributes")
    if any(len(column) != len(arms) for column in columns):
        raise InputError(f"attributes must have a row for each of the {len(arms):,} arms")
    listed = zip(*map(validation.as_list, columns), strict=True)
    return [list(validation.cells(cells, kinds, row)) for row, cells in enumerate(listed)]


def for_model(setup: Setup, arms: Sequence[int]) -> dict[str, Array] | None:
    return as_columns(setup.attributes, setup.described(arms))


def as_columns(kinds: Mapping[str, str], rows: Sequence[Sequence[Any]]) -> dict[str, Array] | None:
    columns = {
        name: np.array([row[at] for row in rows], dtype=np.float64 if kind == NUMBER else object)
        for at, (name, kind) in enumerate(kinds.items())
    }
    return columns or None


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


def _columns(given: Any) -> Mapping[Any, Any]:
    """The columns of an array are called a1, a2, ..."""
    if isinstance(given, list | tuple) and given and all(isinstance(row, Mapping) for row in given):
        return {
            name: [row.get(name) for row in given] for name in {name: None for row in given for name in row}
        }
    if hasattr(given, "to_frame"):
        given = given.to_frame(given.name or "a1")
    columns = inputs.named_columns(given)
    if columns is None and validation.is_many(given) and (table := np.array(given, dtype=object)).ndim <= 2:
        columns = {f"a{at}": column for at, column in enumerate(np.atleast_2d(table.T), 1)}
    if not columns or not all(validation.is_many(c) and not isinstance(c, Mapping) for c in columns.values()):
        raise InputError("attributes must be a frame, an array or a dict of lists, with a row for each arm")
    return columns
