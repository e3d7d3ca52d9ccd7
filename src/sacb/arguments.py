"""Checks of single arguments. Each returns the plain Python value or names what is wrong."""

import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from sacb.arrays import Floats
from sacb.compiling import kernel
from sacb.errors import InputError

MAX_ARMS = 1_000
# Multiscale and simulated problems take more arms.
MAX_CATALOGUE = 10_000
MAX_DIM = 1_000
MAX_HORIZON = 10**12
MAX_SMOOTHNESS = 8.0
# A range in which β is sought must lie within these.
SMOOTHNESS_LIMITS = (0.01, MAX_SMOOTHNESS)
# Squares of values this large can still be summed without overflow.
MAX_MAGNITUDE = 1e100
MAX_STATE_BYTES = 2 * 2**30


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """A whole number. Floats such as 2e6 count."""
    is_whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not is_whole or not least <= value <= most:
        span = f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def number(name: str, value: Any, least: float = 0.0, most: float = MAX_MAGNITUDE) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        span = f"of at least {least:g}" if most == MAX_MAGNITUDE else f"from {least:g} to {most:g}"
        raise InputError(f"{name} must be a finite number {span}, not {value!r}")
    return float(value)


def positive(name: str, value: Any, most: float = MAX_MAGNITUDE) -> float:
    if isinstance(value, Real) and value <= 0:
        raise InputError(f"{name} must be above 0, not {value!r}")
    return number(name, value, 0.0, most)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def interval(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    if not isinstance(value, tuple | list | np.ndarray) or len(value) != 2:
        raise InputError(f"{name} must be a pair (low, high), written low..high in a spec, not {value!r}")
    low, high = (number(f"each end of {name}", end, least, most) for end in value)
    if low >= high:
        raise InputError(f"{name} must have its low end below its high end, not {value!r}")
    return low, high


def smoothness_range(value: Any) -> tuple[float, float]:
    return interval("smoothness", value, *SMOOTHNESS_LIMITS)


def refuse_large_margin(margin: float, smoothness: float) -> None:
    """A gap that grows from 0 as distance^β is below δ on a volume of δ^(1/β), so α ≤ 1/β."""
    if margin * smoothness > 1 + 1e-12:
        raise InputError(f"margin must be at most {1 / smoothness:g} at this smoothness, not {margin:g}")


def floats(name: str, values: Any) -> Floats:
    """An array of numbers in the one layout that the kernels are compiled for."""
    if type(values) is np.ndarray and values.dtype == np.float64 and values.flags.carray:
        return values
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"found {'text' if array.dtype.kind in 'US' else array.dtype}")
        if np.ma.isMaskedArray(values):
            array = np.ma.filled(values.astype(np.float64), np.nan)
        return np.require(array, np.float64, ["C", "W", "A", "E"])
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def all_within(array: Floats, low: float, high: float) -> bool:
    """Whether an array from `floats` lies in a range, which NaN does not."""
    return _count_within(array.reshape(-1), low, high) == array.size


@kernel
def _count_within(values: Floats, low: float, high: float) -> int:
    count = 0
    for index in range(len(values)):
        count += (values[index] >= low) & (values[index] <= high)
    return count


def refuse_large_state(size: float, what: str, remedy: str) -> None:
    if size > MAX_STATE_BYTES:
        raise InputError(f"{what} would need more than the limit of {MAX_STATE_BYTES >> 30} GiB: {remedy}")


def call_with_accepted(factory: Callable[..., Any], options: Mapping[str, Any], **offered: Any) -> Any:
    """Make a policy from its options, and from those offered arguments that it has as parameters.

    One that has `**keywords` also gets `arms`, `dim` and `seed`, which every `Policy` takes.
    """
    signature = inspect.signature(factory)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    accepted = {*signature.parameters, *(("arms", "dim", "seed") if takes_any else ())}
    given = {name: value for name, value in offered.items() if name in accepted}
    try:
        signature.bind(**given, **options)
    except TypeError as error:
        raise InputError(f"{error}. A policy is given only arguments named {', '.join(offered)}") from None
    return factory(**given, **options)
