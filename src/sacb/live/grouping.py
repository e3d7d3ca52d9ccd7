"""Several callers' calls in one transaction, where one that is refused harms no other."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sacb.live.errors import StoreError

Call = TypeVar("Call")


def each(make_all: Callable[[Sequence[Call]], list[Any]], calls: Sequence[Call]) -> list[Any]:
    """Each call's result or exception. `make_all` gives the results, or raises and stores nothing."""
    try:
        return make_all(calls)
    except Exception as error:
        if len(calls) <= 1 or isinstance(error, StoreError):
            return [error] * len(calls)
    # Halving finds the calls at fault, and puts those that conflict with each other in order.
    half = len(calls) // 2
    return each(make_all, calls[:half]) + each(make_all, calls[half:])
