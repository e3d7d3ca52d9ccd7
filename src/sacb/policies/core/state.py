"""A compiled policy's state: a named tuple of arrays, which may hold further named tuples.

Kernels reach each array by name. Names are unique across the nesting, since a saved policy stores them flat.
"""

from typing import Any, TypeVar

import numpy as np

from sacb.arrays import Array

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
    for name, part in state._asdict().items():
        arrays |= flattened(part) if isinstance(part, tuple) else {name: part}
    return arrays


def replaced(state: State, **arrays: Array) -> State:
    """The state with these arrays in place of those of the same names, at any depth."""
    parts = state._asdict().items()  # type: ignore[attr-defined]
    return type(state)(
        *(
            replaced(part, **arrays) if isinstance(part, tuple) else arrays.get(name, part)
            for name, part in parts
        )
    )
