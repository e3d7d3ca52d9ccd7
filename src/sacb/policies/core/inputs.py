"""What callers hand to a policy, checked and turned into arrays before any state changes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sacb import arguments
from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError
from sacb.spelling import name_key


class Schema(NamedTuple):
    """The features' names, if known, and the positions of those that held text."""

    features: tuple[str, ...] | None
    text: frozenset[int]


class CategoricalColumn(np.ndarray[Any, Any]):
    """A column that its frame types as categorical."""


def feature_names(names: Any, dim: int) -> tuple[str, ...]:
    if isinstance(names, str) or not np.iterable(names):
        raise InputError(f"features must be a list of {dim} names, not {names!r}")
    texts = tuple(map(str, names))
    if len(texts) != dim or len(set(map(name_key, texts))) != dim:
        raise InputError(f"the policy needs {dim} features with different names, not {list(texts)}")
    return texts


def feature_bounds(bounds: Any, dim: int) -> tuple[tuple[float, float], ...]:
    pairs = arguments.floats("bounds", bounds)
    if pairs.shape not in ((2,), (dim, 2)):
        raise InputError(f"bounds must be one (low, high) pair, or one for each of the {dim} features")
    rows = np.broadcast_to(pairs, (dim, 2)).tolist()
    return tuple(arguments.interval("bounds", pair, -MAX_MAGNITUDE, MAX_MAGNITUDE) for pair in rows)


def named_columns(x: Any) -> Mapping[Any, Any] | None:
    """The columns of a frame, or the entries of a dict or of a frame's row. None if `x` has no names."""
    if isinstance(x, list | tuple) and x and isinstance(x[0], Mapping):
        raise InputError("give rows with names as a frame, or as one dict of columns, not as a list of dicts")
    if isinstance(x, np.ndarray | list | tuple):
        return None
    if isinstance(x, Mapping):
        return x
    import narwhals

    native = narwhals.from_native(x, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(native, narwhals.DataFrame):
        kinds = {narwhals.Categorical: CategoricalColumn, narwhals.Enum: CategoricalColumn}
        return {
            column.name: column.to_numpy().view(kinds.get(type(column.dtype), np.ndarray))
            for column in native.iter_columns()
        }
    if isinstance(native, narwhals.Series) and native.implementation.is_pandas_like():
        return x.to_dict() if all(isinstance(label, str) for label in x.index) else None
    return None


def pick_columns(columns: Mapping[Any, Any], features: Iterable[str], source: str = "x") -> list[Any]:
    spellings = defaultdict(list)
    for name in columns:
        spellings[name_key(str(name))].append(name)
    picked = []
    for feature in features:
        matches = spellings[name_key(feature)]
        if len(matches) != 1:
            count = "more than one" if matches else "no"
            raise InputError(f"{source} has {count} column {feature!r}: its columns are {list(columns)}")
        picked.append(columns[matches[0]])
    return picked


def cells_with_text(x: Any, dim: int) -> list[Any] | None:
    """The columns of unnamed rows, if they are not all numbers."""
    if isinstance(x, np.ndarray) and x.dtype.kind not in "OUT":
        return None
    cells = np.asarray(x, dtype=object)
    has_text = cells.shape[-1:] == (dim,) and any(isinstance(cell, str) for cell in cells.flat)
    return list(np.moveaxis(cells, -1, 0)) if has_text else None


def stack(arrays: Sequence[Floats]) -> Floats:
    if len({array.shape for array in arrays}) > 1:
        raise InputError("the columns of x must all have the same length")
    return np.stack(arrays, axis=-1) if arrays else np.zeros(0)


def contexts(x: Any, dim: int) -> tuple[Floats, bool]:
    """The contexts as rows, and whether `x` was a single row."""
    array = arguments.floats("x", x)
    if array.shape == (dim,) or (array.shape == () and dim == 1):
        return array.reshape(1, dim), True
    if array.shape == (0,) or (array.ndim == 2 and array.shape[1] == dim):
        return array.reshape(len(array), dim), False
    raise InputError(f"x must have shape ({dim},) for one row or (n, {dim}) for many, not {array.shape}")


def refuse_contexts(rows: Floats, refused: Mask, features: Sequence[str] | None, remedy: str) -> None:
    if refused.any():
        row, column = np.argwhere(refused)[0]
        feature = repr(features[column]) if features else column
        raise InputError(f"x is {rows[row, column]:g} in row {row}, feature {feature}: {remedy}")


def arms(values: Any, count: int, rows: int) -> Ints:
    array = _per_row("arms", values, rows)
    refused = ~((array >= 0) & (array < count) & (array == np.floor(array)))
    if refused.any():
        row = int(refused.argmax())
        raise InputError(f"arms has {array[row]:g} in row {row}: arms are numbered from 0 to {count - 1}")
    return array.astype(np.int64)


def distinct_arms(values: Any, count: int) -> Ints:
    listed = np.atleast_1d(arguments.floats("arms", list(values) if isinstance(values, set) else values))
    if listed.ndim != 1 or len(np.unique(listed)) < len(listed):
        raise InputError(f"arms must be a list in which no arm comes twice, not {values!r}")
    return arms(listed, count, len(listed))


def rewards(values: Any, low: float, high: float, rows: int) -> Floats:
    array = _per_row("rewards", values, rows)
    refused = ~((array >= low) & (array <= high))
    if refused.any():
        row = int(refused.argmax())
        rule = f"lie in the range {low:g} to {high:g}" if np.isfinite(array[row]) else "be finite numbers"
        raise InputError(f"rewards has {array[row]:g} in row {row}: rewards must {rule}")
    return array


def times(values: Any, rows: int) -> Floats:
    array = _per_row("times", values, rows)
    if len(refused := np.flatnonzero(~(abs(array) <= MAX_MAGNITUDE))):
        raise InputError(f"times has {array[refused[0]]:g} in row {refused[0]}: times must be finite numbers")
    return array


def eligibility(eligible: Any, count: int, rows: int) -> Mask:
    """A mask with one row for all contexts, or one for each, from masks or lists of arm numbers."""
    if eligible is None:
        return np.ones((1, count), dtype=np.bool_)
    if hasattr(eligible, "to_numpy"):
        eligible = eligible.to_numpy()
    if not np.iterable(eligible) or isinstance(eligible, Mapping):
        raise InputError(f"eligible must be a list of arms, or one list for each row, not {eligible!r}")
    lists = list(eligible)
    if not (lists and np.iterable(lists[0])):
        return _mask(lists, count).reshape(1, count)
    if len(lists) != rows:
        raise InputError(f"eligible has {len(lists)} lists for {rows} rows of x")
    return np.array([_mask(row, count) for row in lists])


def _mask(eligible: Any, count: int) -> Mask:
    listed = np.asarray(
        list(eligible) if np.iterable(eligible) and not isinstance(eligible, Mapping) else None
    )
    if listed.dtype == np.bool_ and listed.shape == (count,) and listed.any():
        return listed
    if listed.ndim != 1 or listed.dtype.kind not in "iu" or listed.min() < 0 or listed.max() >= count:
        raise InputError(f"eligible must list at least one arm from 0 to {count - 1}, not {eligible!r}")
    mask = np.zeros(count, dtype=np.bool_)
    mask[listed] = True
    if mask.sum() < len(listed):
        raise InputError(f"eligible lists an arm twice in {eligible!r}: a mask must hold True and False")
    return mask


def _per_row(name: str, values: Any, rows: int) -> Floats:
    array = np.atleast_1d(arguments.floats(name, values))
    if array.shape != (rows,):
        raise InputError(f"{name} must have one entry for each of the {rows} rows of x, not {array.shape}")
    return array
