"""A compiled policy's state: a named tuple of arrays, which may hold further named tuples.

Kernels reach each array by name. A saved policy stores them flat, so a name that comes a second time is
qualified by the tuples that hold it, as in "model.terms.context_basis.centres".
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from sacb.arrays import Array
from sacb.errors import InputError

# One element of a structured array, whose fields are attributes.
Record = Any
State = TypeVar("State")


def record_type(**fields: str) -> np.dtype[Any]:
    """A structured type whose fields are attributes also outside kernels, as under NUMBA_DISABLE_JIT."""
    return np.dtype((np.record, list(fields.items())))


def record(dtype: np.dtype[Any], **fields: float) -> Array:
    """An array of one record, which is how kernels get settings and counters."""
    array = np.zeros(1, dtype=dtype)
    for name, value in fields.items():
        array[name] = value
    return array


def doubled(array: Array) -> Array:
    """The array followed by as many rows of zeros."""
    grown = np.zeros((2 * len(array), *array.shape[1:]), dtype=array.dtype)
    grown[: len(array)] = array
    return grown


def flattened(state: Any) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    _mapped(state, arrays.setdefault, "", set())
    return arrays


def replaced(state: State, **arrays: Array) -> State:
    """The state with these arrays in place of those of the same names, at any depth."""
    return _mapped(state, arrays.get, "", set())


def restored(state: State, saved: dict[str, Array], unsaved: tuple[str, ...] = ()) -> State:
    """The state with saved arrays in place of its own, which they must match in kind."""
    arrays = {}
    for name, fresh in flattened(state).items():
        if name not in unsaved:
            if (saved[name].dtype, saved[name].ndim) != (fresh.dtype, fresh.ndim):
                raise InputError(f"the saved {name} do not fit the saved settings")
            arrays[name] = np.ascontiguousarray(saved[name]).view(fresh.dtype)
    return replaced(state, **arrays)


def _mapped(state: Any, function: Callable[[str, Array], Array], path: str, seen: set[str]) -> Any:
    parts = []
    for name, part in state._asdict().items():
        if isinstance(part, tuple):
            parts.append(_mapped(part, function, f"{path}{name}.", seen))
        else:
            parts.append(function(path + name if name in seen else name, part))
            seen.add(name)
    return type(state)(*parts)
