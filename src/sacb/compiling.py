"""How kernels are compiled, cached on disk, and left out of timings."""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event
from numba.core.typing.templates import infer_global
from numba.extending import is_jitted

from sacb.files import digest_of_files
from sacb.fingerprint import is_in_library

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they can do without reference counts, which would cost more than a whole step.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}

# Numba checks only a kernel's own file before it trusts its cache, and misses edits to helpers elsewhere.
_SHARED = ("arguments.py", "compiling.py", "estimation/**/*.py", "policies/**/*.py")
SOURCE_HASH = digest_of_files(path for pattern in _SHARED for path in Path(__file__).parent.glob(pattern))


def inlined(function: Function) -> Function:
    """Mark a short helper that is compiled into each kernel that calls it."""
    return _for_kernels(function, forceinline=True, fastmath=False)


def helper(function: Function) -> Function:
    """Mark a longer helper that kernels call. Its sums may be reordered so that they vectorise."""
    return _for_kernels(function, forceinline=False, fastmath={"reassoc", "contract"})


def pasted(function: Function) -> Function:
    """Mark a helper that mostly calls others, whose code would be optimised once more if it were compiled.

    Numba copies its body into the caller instead. Only kernels may call it.
    """
    return cast(Function, numba.njit(function, inline="always", **_OPTIONS))


def checked(function: Function) -> Function:
    """Mark a user's function that kernels call. An index out of bounds raises an error in it."""
    return _for_kernels(function, forceinline=True, boundscheck=True)


def _for_kernels(function: Function, **options: Any) -> Function:
    """Python still calls the plain function. `register_jitable` would compile it for each kind of caller."""
    if not numba.config.DISABLE_JIT:
        compiled = numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options, **_OPTIONS)
        function.compiled = compiled  # type: ignore[attr-defined]  # Numba holds it only weakly.
        infer_global(function, numba.typeof(compiled))
    return function


def kernel(function: Function, *, owner: str = "", nogil: bool = True) -> Function:
    """Compile a function that Python calls. Closures made from one definition need distinct owners.

    The disk cache is keyed by sacb's source and the owner, so a function from elsewhere stays out of it.
    """
    if numba.config.DISABLE_JIT:  # Compiled code overflows and divides by zero without a warning.
        return np.errstate(all="ignore")(function)
    function.__qualname__ = f"{owner}.{function.__name__}.{SOURCE_HASH}".lstrip(".")
    compiled = numba.njit(function, nogil=nogil, no_cfunc_wrapper=True, **_OPTIONS)
    if not is_in_library(function.__module__):
        return cast(Function, compiled)
    with suppress(RuntimeError):  # Neither the install folder nor the user's cache folder is writable.
        compiled._cache = _TolerantCache(function)  # What `cache=True` does, with another class.
    return cast(Function, compiled)


def entry_point(function: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel's machine code for arguments of exactly these types, without the cost of checking them."""
    return function.compile(tuple(map(numba.typeof, examples))) if is_jitted(function) else function


def _field_names(kind: Any) -> tuple[Any, ...]:
    """Numba knows a named tuple by its class's name, though a user may have reordered its fields since."""
    if not isinstance(kind, numba.types.BaseNamedTuple):
        return ()
    return tuple(zip(kind.fields, map(_field_names, kind.types), strict=True))


class _ReadableIfFilled:
    """Numba passes over a folder that it cannot write to, even if that holds all the code that it needs."""

    def ensure_cache_path(self: Any) -> None:
        try:
            super().ensure_cache_path()  # type: ignore[misc]
        except OSError:
            if not any(Path(self.get_cache_path()).glob(f"*.{SOURCE_HASH}-{self.get_disambiguator()}.*.nbi")):
                raise


class _Locations(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = tuple(
        type(locator.__name__, (_ReadableIfFilled, locator), {})
        for locator in caching.CompileResultCacheImpl._locator_classes
    )


class _TolerantCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, except that a failed read or write only costs a compilation."""

    _impl_class = _Locations

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """The file's name tells closures apart. Numba would pickle them, which differs in each process."""
        return signature, tuple(map(_field_names, signature)), codegen.magic_tuple()

    @contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        """Numba runs every load and save inside this."""
        try:
            yield
        except Exception:  # Unpickling a damaged file can raise almost anything.
            with suppress(OSError):
                self.flush()  # The index may be damaged, or name a file that was never written.


class _CompileTimer(threading.local, event.Listener):  # type: ignore[misc]
    """Each thread's CPU time under Numba's compiler lock, which is re-entrant."""

    seconds = 0.0
    depth = 0

    def on_start(self, _: object) -> None:
        if self.depth == 0:
            self.seconds -= time.thread_time()
        self.depth += 1

    def on_end(self, _: object) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.seconds += time.thread_time()


class _CollectorPause(threading.local, event.Listener):  # type: ignore[misc]
    """A compilation makes millions of objects that live until its end, so collecting them only costs time."""

    def __init__(self) -> None:
        self._were_enabled: list[bool] = []

    def on_start(self, _: object) -> None:
        self._were_enabled.append(gc.isenabled())
        gc.disable()

    def on_end(self, _: object) -> None:
        if self._were_enabled.pop():
            gc.enable()


event.register("numba:compile", _CollectorPause())
_compile_timer = _CompileTimer()
event.register("numba:compiler_lock", _compile_timer)


def cpu_seconds() -> float:
    """This thread's CPU time, less what it spent compiling kernels or loading them from the cache."""
    return time.thread_time() - _compile_timer.seconds
