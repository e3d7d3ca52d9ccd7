"""Fork safety. A child process inherits no threads, no file locks and no use of its parent's connections."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Generic, TypeVar

Value = TypeVar("Value")
_making: dict[int, threading.RLock] = {}


class ProcessLocal(Generic[Value]):
    """A value that is made anew in each process, from the one that it inherited.

    It goes by the process's id, since a fork from C, as uWSGI makes, runs none of Python's hooks.
    """

    def __init__(self, value: Value, renew: Callable[[Value], Value]) -> None:
        self._value, self._renew, self._process = value, renew, os.getpid()

    def get(self) -> Value:
        if self._process != (process := os.getpid()):
            with _making.setdefault(process, threading.RLock()):
                if self._process != process:
                    self._value = self._renew(self._value)
                    self._process = process
        return self._value


def hold_during_fork(acquire_locks: Callable[[ExitStack], None]) -> None:
    """Let other threads finish a change before Python forks. The last registered runs first.

    `acquire_locks` is called before each fork, and its locks are released after.
    """
    held = threading.local()

    def acquire() -> None:
        held.locks = ExitStack()
        acquire_locks(held.locks)

    def release() -> None:
        held.locks.close()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)
