"""Copies of a user's kernels that no later edit can reach, so that a digest of them describes what runs.

Numba bakes the values of globals into machine code, and notices no change to them or to a helper. A copy has
its own globals: those that the code names, as they are now, with each function and module among them copied
in the same way.
"""

import copy
from collections.abc import Collection
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from sacb.fingerprint import is_in_library, names_in


def frozen(value: Any, copies: dict[Any, Any], names: Collection[str] = ()) -> Any:
    """A copy of a value, for code that uses these `names`. `copies` gathers those of the user's functions."""
    if isinstance(value, np.ndarray):
        return copy.copy(value)
    if type(value) is tuple:
        return tuple(frozen(part, copies, names) for part in value)
    if isinstance(value, ModuleType) and not is_in_library(value.__name__):
        module = ModuleType("frozen module")
        for name in sorted(vars(value).keys() & names):
            setattr(module, name, frozen(vars(value)[name], copies, set(names) - {name}))
        return module
    if is_jitted(value) and not is_in_library(value.py_func.__module__):
        return numba.jit(locals=value.locals, **value.targetoptions)(frozen(value.py_func, copies))
    if isinstance(value, FunctionType) and not is_in_library(value.__module__):
        return copies.get(value) or _frozen_function(value, copies)
    return value


def _frozen_function(function: FunctionType, copies: dict[Any, Any]) -> FunctionType:
    names, cells = names_in(function.__code__), function.__closure__ or ()
    closure = tuple(CellType() for _ in cells)
    made = FunctionType(function.__code__, {"__name__": "__main__"}, None, function.__defaults__, closure)
    copies[function] = made
    for name in sorted(function.__globals__.keys() & names):
        made.__globals__[name] = frozen(function.__globals__[name], copies, names)
    for own, cell in zip(closure, cells, strict=True):
        own.cell_contents = frozen(cell.cell_contents, copies, names)
    return made
