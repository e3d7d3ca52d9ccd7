"""Digests that change whenever the code or data behind a run does.

A pickle's bytes will not do: they name a class without its code, and differ from one process to the next.
So a user's objects are walked as they stand in memory, down to the helpers and constants that they use.
"""

import copyreg
import dis
import hashlib
import importlib
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numba
import numpy as np
import scipy

from sacb.errors import InputError
from sacb.policies.core.compiled import CompiledPolicy


def _digest_of_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]


_PACKAGE = Path(__file__).resolve().parents[2]
_BEHIND_RUNS = (
    "*.py",
    *(f"{part}/**/*.py" for part in ("estimation", "policies", "problems", "experiments")),
)
# Read at import, so that it describes the code that is running.
LIBRARY = (
    f"sacb {_digest_of_files(path for pattern in _BEHIND_RUNS for path in _PACKAGE.glob(pattern))}, "
    f"Python {sys.version_info.major}.{sys.version_info.minor}, "
    f"NumPy {np.__version__}, SciPy {scipy.__version__}, Numba {numba.__version__}"
)
_IN_LIBRARY = {"sacb", "numpy", "scipy", "numba", *sys.stdlib_module_names}
_FOLDERS = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
_INSTALLED = [_PACKAGE, *(Path(folder).resolve() for folder in _FOLDERS)]
# What Python keeps in a class or a module for itself.
_BOOKKEEPING = re.compile(
    "_abc_impl|__(abstractmethods|annotations|builtins|cached|dataclass_fields|dataclass_params|dict|doc|file"
    "|firstlineno|loader|orig_bases|parameters|path|slotnames|spec|warningregistry|weakref)__"
)


class Fingerprint:
    """The `digest` of a value, and the names of the modules that it reaches.

    Attributes:
        own: The user's modules, whose code is in the digest.
        imported: The modules that a worker must import for itself, each with its `stamp`.
    """

    def __init__(self, name: str, value: Any) -> None:
        self.own: set[str] = set()
        self.imported: dict[str, str] = {}
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}  # Holds each object, lest another take its id.
        self._name = name
        stack = [value]
        while stack:
            self._hash.update(self._visit(stack.pop(), stack))
        self.digest = self._hash.hexdigest()

    def _visit(self, value: Any, stack: list[Any]) -> bytes:
        """Describe one value, and put what it is made of on the stack."""
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            return f"{value!r};".encode()
        if type(value) is bytes:
            return hashlib.sha256(value).digest()
        if type(value) not in (tuple, frozenset):  # Whether equal constants are one object is an accident.
            if id(value) in self._seen:
                return f"again {self._seen[id(value)][0]};".encode()
            self._seen[id(value)] = len(self._seen), value
        parts = self._parts(value)
        stack.extend(parts)
        return f"{type(value).__name__} of {len(parts)};".encode()

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (tuple, list):
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if type(value) in (set, frozenset):  # Their order differs between processes.
            return sorted(value, key=lambda member: Fingerprint(self._name, member).digest)
        if type(value) is np.ndarray and value.dtype.names:  # The padding between fields holds anything.
            return [(name, value[name]) for name in value.dtype.names]
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, value.tobytes()]
        if isinstance(value, ModuleType):
            return [value.__name__, self._contents(value.__name__, value)]
        if isinstance(value, type):
            contents = self._contents(value.__module__, value)
            return [value.__qualname__, contents, value.__bases__ if isinstance(contents, dict) else ()]
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars
            return [value.co_code, value.co_exceptiontable, value.co_consts, names]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, np.random.RandomState) and value is np.random.mtrand._rand:
            return []  # The process's own stream, which SciPy's distributions hold, starts anywhere.
        if isinstance(value, np.random.BitGenerator):  # Once reseeded, its first seed plays no part.
            return [value.state]
        if isinstance(value, CompiledPolicy):  # Its working space starts out uninitialised.
            return [type(value), vars(value) | {"_row": None, "_scratch": None}]
        # Compiled or cached functions. A wrapper of the user's own has code and settings too.
        if "__wrapped__" in getattr(value, "__dict__", ()) and _is_installed(type(value).__module__):
            return [value.__wrapped__]
        return self._object_parts(value)

    def _contents(self, module: str, holder: Any) -> dict[str, Any] | str:
        if not self._is_own(module):
            return self.imported[module]
        return {
            name: value for name, value in sorted(vars(holder).items()) if not _BOOKKEEPING.fullmatch(name)
        }

    def _function_parts(self, function: FunctionType) -> list[Any]:
        parts: list[Any] = [function.__code__, function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # A variable that was never assigned.
                parts.append(cell.cell_contents)
        module = function.__globals__.get("__name__", "__main__")
        if not self._is_own(module):
            return [*parts, self.imported[module]]
        parts += vars(function).items()
        for step in _instructions(function.__code__):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
                parts.append(function.__globals__[step.argval])
            elif step.opname == "IMPORT_NAME":
                parts.append(self._late_import(step.argval, function.__globals__.get("__package__")))
        return parts

    def _late_import(self, name: str, package: str | None) -> list[ModuleType]:
        """The modules that an import inside a function may mean."""
        found = []
        for candidate in filter(None, (name, package and f"{package}.{name}".rstrip("."))):
            with suppress(ImportError):
                found.append(importlib.import_module(candidate))
                self.imported[candidate] = stamp(candidate)
        return found

    def _object_parts(self, value: Any) -> list[Any]:
        """What `copy` would rebuild an object from."""
        reduce = copyreg.dispatch_table.get(type(value))
        try:
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except TypeError as error:
            raise InputError(
                f"a sweep cannot tell when {self._name} has changed, because it holds a "
                f"{type(value).__name__}: make that object in the function or constructor that uses it"
            ) from error
        if isinstance(recipe, str):
            return [recipe]
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]

    def _is_own(self, module: str) -> bool:
        if _is_installed(module):
            self.imported[module] = stamp(module)
            return False
        self.own.add(module)
        return True


def stamp(module: str) -> str:
    """A module's name, with the version and the source of its package."""
    package = module.partition(".")[0]
    return module if package in _IN_LIBRARY else f"{module} {_package_stamp(package)}"


@cache
def _package_stamp(name: str) -> str:
    package = importlib.import_module(name)
    sources = [path for folder in getattr(package, "__path__", ()) for path in Path(folder).rglob("*.py")]
    file = getattr(package, "__file__", None)
    return (
        f"{getattr(package, '__version__', '')} {_digest_of_files(sources or ([Path(file)] if file else []))}"
    )


def _is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module.partition(".")[0] in sys.stdlib_module_names
    return module != "__main__" and (_lies_in_a_library(file) or not file.endswith(".py"))


@cache
def _lies_in_a_library(file: str) -> bool:
    return any(map(Path(file).resolve().is_relative_to, _INSTALLED))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
