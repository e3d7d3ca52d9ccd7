"""Fork safety. A child process inherits no threads, so none may be in the middle of a change at a fork."""

import os
import threading
from collections.abc import Callable
from typing import Any


def hold_during_fork(acquire_locks: Callable[[], list[Any]]) -> None:
    """Call `acquire_locks` before each fork, and release its locks after. The last registered runs first."""
    held = threading.local()

    def acquire() -> None:
        held.locks = acquire_locks()

    def release() -> None:
        for lock in held.locks:
            lock.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)
