"""Fork safety. A child process inherits no threads, so none may be in the middle of a change at a fork."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack


def hold_during_fork(acquire_locks: Callable[[ExitStack], None]) -> None:
    """Call `acquire_locks` before each fork, and release its locks after. The last registered runs first."""
    held = threading.local()

    def acquire() -> None:
        held.locks = ExitStack()
        acquire_locks(held.locks)

    def release() -> None:
        held.locks.close()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)
