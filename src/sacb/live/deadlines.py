"""How long a call may wait. A server gives each request a deadline, and every wait on the store reads it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from sacb.live.errors import AbandonedError

# With or without a deadline, no lock or reply is awaited for longer than this.
WAIT_SECONDS = 30.0
BULK_SECONDS, _SECONDS_A_ROW = 86_400.0, 0.0005


class Deadline(NamedTuple):
    """`at` is on the monotonic clock. `extension` is the extra time for each statement of bulk work."""

    at: float = math.inf
    is_abandoned: Callable[[], bool] | None = None
    extension: float = 0.0

    def seconds_left(self) -> float:
        return max(self.at - time.monotonic(), 0.0)

    def is_over(self) -> bool:
        return time.monotonic() >= self.at or bool(self.is_abandoned and self.is_abandoned())


_NONE = Deadline()
_current = ContextVar("deadline", default=_NONE)
current = _current.get


@contextmanager
def applying(deadline: Deadline) -> Iterator[None]:
    token = _current.set(deadline)
    try:
        yield
    finally:
        _current.reset(token)


def within(seconds: float) -> AbstractContextManager[None]:
    return applying(current()._replace(at=min(current().at, time.monotonic() + seconds)))


def extended(seconds: float = BULK_SECONDS) -> AbstractContextManager[None]:
    """For steps that take as long as the data are large, such as a copy. Any deadline still holds."""
    return applying(current()._replace(extension=current().extension + seconds))


def for_rows(count: int) -> AbstractContextManager[None]:
    """For a transaction in which Python works through so many rows."""
    return extended(count * _SECONDS_A_ROW)


def is_set() -> bool:
    return current().at < math.inf


def longest_wait() -> float:
    """The seconds that the next statement may take."""
    return min(current().seconds_left(), WAIT_SECONDS + current().extension)


def end_of_lock_wait() -> float:
    """When to stop waiting for a lock or a connection, however large the work that needs it."""
    return min(current().at, time.monotonic() + WAIT_SECONDS)


def check() -> None:
    """Called before each commit, so that nothing is stored for a caller who will never hear of it."""
    if current().is_over():
        raise AbandonedError("the call's deadline has passed, or its caller has left")
