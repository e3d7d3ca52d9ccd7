"""How kernels are compiled, cached on disk, and left out of timings."""

import hashlib
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they can do without reference counts, which would cost more than a whole step.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}

# Numba checks only a kernel's own file before it trusts its cache, and misses edits to helpers elsewhere.
_SHARED = ("arguments.py", "compiling.py", "estimation/**/*.py", "policies/**/*.py")
_SOURCES = sorted(path for pattern in _SHARED for path in Path(__file__).parent.glob(pattern))
SOURCE_HASH = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def inlined(function: Function) -> Function:
    """Mark a short helper that is compiled into each kernel that calls it."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def helper(function: Function) -> Function:
    """Mark a longer helper that kernels call. Its sums may be reordered so that they vectorise."""
    return cast(Function, register_jitable(fastmath={"reassoc", "contract"}, **_OPTIONS)(function))


def kernel(function: Function, *, owner: str = "", nogil: bool = True) -> Function:
    """Compile a function that Python calls. Closures made from one definition need distinct owners."""
    function.__qualname__ = f"{owner}.{function.__name__}.{SOURCE_HASH}".lstrip(".")
    try:
        return cast(Function, numba.njit(function, cache=True, nogil=nogil, **_OPTIONS))
    except RuntimeError:  # Neither the install folder nor the user's cache folder is writable.
        return cast(Function, numba.njit(function, nogil=nogil, **_OPTIONS))


def entry_point(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """A kernel's machine code for arguments of exactly these types, without the cost of checking them."""
    return function.compile(tuple(map(numba.typeof, examples)))  # type: ignore[attr-defined]


class _CompileTime(threading.local):
    seconds = 0.0
    depth = 0


class _CompileTimer(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        if _compile_time.depth == 0:
            _compile_time.seconds -= time.thread_time()
        _compile_time.depth += 1

    def on_end(self, _: object) -> None:
        _compile_time.depth -= 1
        if _compile_time.depth == 0:
            _compile_time.seconds += time.thread_time()


_compile_time = _CompileTime()
event.register("numba:compiler_lock", _CompileTimer())


def cpu_seconds() -> float:
    """This thread's CPU time, less what it spent compiling kernels or loading them from the cache."""
    return time.thread_time() - _compile_time.seconds
