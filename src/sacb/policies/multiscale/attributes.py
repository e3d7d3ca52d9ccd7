"""The arms' attributes as callers give them, checked and turned into one row of numbers for each arm."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.policies.core import inputs
from sacb.policies.multiscale import categories
from sacb.spelling import is_missing, name_key

MAX_ATTRIBUTES = 1000


class Schema(NamedTuple):
    """The attributes' names, and the positions of the categories. Unnamed attributes are a1, a2 and so on."""

    names: tuple[str, ...] = ()
    categories: tuple[int, ...] = ()


def first_read(attributes: Any, count: int) -> tuple[Floats, Schema]:
    """Read the attributes that a policy is made with, which fix their names and kinds."""
    if attributes is None:
        return np.zeros((count, 0)), Schema()
    columns = _named_columns(attributes, count)
    if columns is None:
        columns = {f"a{place + 1}": column for place, column in enumerate(_unnamed_columns(attributes))}
    names = tuple(map(str, columns))
    if len(names) > MAX_ATTRIBUTES or len(set(map(name_key, names))) < len(names):
        raise InputError(f"attributes must have at most {MAX_ATTRIBUTES:,} columns, all with different names")
    cells = list(columns.values())
    schema = Schema(names, tuple(place for place, column in enumerate(cells) if _is_category(column)))
    return _as_numbers(cells, count, schema), schema


def read(attributes: Any, count: int, schema: Schema) -> Floats:
    """Read the attributes of `count` arms. None means that all are missing."""
    if attributes is None:
        return np.full((count, len(schema.names)), np.nan)
    named = _named_columns(attributes, count, schema.names)
    if not schema.names and named != {}:
        raise InputError("this policy was made without attributes: make it with attributes=...")
    if named is not None:
        return _as_numbers(inputs.pick_columns(named, schema.names, "attributes"), count, schema)
    is_one_row = count == 1 and np.asarray(attributes, dtype=object).shape == (len(schema.names),)
    cells = _unnamed_columns([attributes] if is_one_row else attributes)
    if len(cells) != len(schema.names):
        raise InputError(f"attributes must have {len(schema.names)} columns, not {len(cells)}")
    return _as_numbers(cells, count, schema)


def as_columns(values: Floats, schema: Schema) -> Mapping[str, Floats]:
    """What `first_read` reads as these values, with each category as its codes."""
    kinds = dict.fromkeys(schema.categories, inputs.CategoricalColumn)
    return {
        name: values[:, place].copy().view(kinds.get(place, np.ndarray))
        for place, name in enumerate(schema.names)
    }


def _named_columns(attributes: Any, count: int, names: tuple[str, ...] = ()) -> Mapping[Any, Any] | None:
    """A named series is a column, unless it is one arm's row of a frame, which is named after the arm."""
    columns, name = inputs.named_columns(attributes), getattr(attributes, "name", None)
    if isinstance(name, str) and name and hasattr(attributes, "to_frame"):
        is_row = columns is not None and count == 1 and name_key(name) not in map(name_key, names)
        columns = columns if is_row else inputs.named_columns(attributes.to_frame())
    for label, column in (columns or {}).items():
        if isinstance(column, Mapping):
            raise InputError(f"attribute {label!r} must be a list of values in the arms' order, not a dict")
    return columns


def _cells(values: Any) -> Any:
    """An array in which numbers among text stay numbers."""
    return np.asarray(values, dtype=None if isinstance(values, np.ndarray) else object)


def _unnamed_columns(attributes: Any) -> list[Any]:
    cells = _cells(attributes)
    if cells.ndim not in (1, 2):
        raise InputError("attributes must be a frame, a dict of columns, or an array with a row for each arm")
    return [cells] if cells.ndim == 1 else list(cells.T)


def _is_category(column: Any) -> bool:
    """A column of objects that holds no number is a category, even if all of it is missing."""
    cells = _cells(column)
    if cells.dtype.kind not in "OUT":
        return isinstance(column, inputs.CategoricalColumn)
    listed = cells.ravel().tolist()
    is_all_nan = all(isinstance(cell, float) for cell in listed)
    has_only_text = all(isinstance(cell, str) or is_missing(cell) for cell in listed)
    return isinstance(column, inputs.CategoricalColumn) or (has_only_text and not is_all_nan)


def _as_numbers(columns: list[Any], count: int, schema: Schema) -> Floats:
    values = np.empty((count, len(columns)))
    for place, (name, column) in enumerate(zip(schema.names, columns, strict=True)):
        cells = np.atleast_1d(_cells(column))
        if cells.shape != (count,):
            raise InputError(
                f"attribute {name!r} must have one value for each of {count} arms: {cells.shape}"
            )
        if place not in schema.categories and cells.dtype.kind in "OUT":
            for row, cell in enumerate(cells.tolist()):
                if isinstance(cell, str) and not is_missing(cell):
                    raise InputError(f"attribute {name!r} is numeric, but has the text {cell!r} in row {row}")
        values[:, place] = categories.as_numbers(f"attribute {name!r}", cells, True, False)[0]
        if len(refused := np.flatnonzero(abs(values[:, place]) > MAX_MAGNITUDE)):
            raise InputError(f"attribute {name!r} must be finite, but is not in row {refused[0]}")
    return values


def changed(values: Floats, attributes: Any, schema: Schema) -> Floats:
    """A copy of `values` (..., attributes), with the columns that are given by name in their place."""
    named = inputs.named_columns({} if attributes is None else attributes)
    keys = list(map(name_key, schema.names))
    if named is None:
        raise InputError("a decision's attributes must be a dict or a frame of columns")
    values = values.copy()
    for name, column in named.items():
        if name_key(name) not in keys:
            raise InputError(f"there is no attribute {name!r}: the policy was made with {list(schema.names)}")
        place, cells = keys.index(name_key(name)), _cells(column)
        if cells.shape not in (values.shape[:-1], values.shape[1:-1]):
            raise InputError(f"attribute {name!r} must have shape {values.shape[:-1]}, not {cells.shape}")
        alone = Schema((schema.names[place],), (0,) * (place in schema.categories))
        values[..., place] = _as_numbers([cells.ravel()], cells.size, alone).reshape(cells.shape)
    return values
