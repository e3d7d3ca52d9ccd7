"""Digests that change whenever the code or data behind a run or a user's kernel does.

Installed packages are hashed by their source files. A user's code is hashed as it is loaded, by cloudpickle,
since a notebook has no source file and a module's file may have changed since it was imported.
"""

import ast
import hashlib
import importlib.machinery
import io
import linecache
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numba
import numpy as np
import scipy

from sacb.errors import InputError
from sacb.files import digest_of_files

_PACKAGE = Path(__file__).resolve().parent
# Read at import, so that it describes the code that is running.
LIBRARY = (
    f"sacb {digest_of_files(_PACKAGE.rglob('*.py'))}, "
    f"Python {sys.version_info.major}.{sys.version_info.minor}, "
    f"NumPy {np.__version__}, SciPy {scipy.__version__}, Numba {numba.__version__}"
)
_IN_LIBRARY = {"sacb", "numpy", "scipy", "numba", *sys.stdlib_module_names}
_LIBRARY_FOLDERS = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
_INSTALL_FOLDERS = [_PACKAGE, *(Path(folder).resolve() for folder in _LIBRARY_FOLDERS)]
# Attributes that Python adds to a module or class, and that cannot be pickled or vary between processes.
_IGNORED = {"__builtins__", "__firstlineno__", "__loader__", "__slotnames__", "__spec__", "_abc_impl"}


class Fingerprint(cloudpickle.Pickler):  # type: ignore[misc]
    """The `digest` of a value: the hash of a pickle that is the same in every process, and is never loaded.

    Attributes:
        user_modules: The user's modules that the value refers to.
        requirements: The modules that a Dask worker must import itself, each with its `module_version`.
    """

    def __init__(self, name: str, value: Any) -> None:
        super().__init__(pickled := io.BytesIO())
        self.user_modules: set[str] = set()
        self.requirements: dict[str, str] = {}
        try:
            self.dump(value)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"sacb cannot tell when {name} has changed ({error}): "
                "make that object in the function or constructor that uses it"
            ) from error
        self.dump(sorted(self.requirements.values()))
        self.digest = hashlib.sha256(pickled.getvalue()).hexdigest()
        self.clear_memo()  # The memo and the pickle may hold copies of large arrays.
        pickled.close()

    def persistent_id(self, value: Any) -> Any:
        """Hide what varies between processes: the order of a set, and which equal constants are shared."""
        if type(value) in (str, bytes):
            return int.from_bytes(hashlib.sha256(pickle.dumps(value)).digest())
        if type(value) in (set, frozenset):
            return [type(value), *sorted(value, key=repr)]
        return list(value) if type(value) is tuple else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            with pickled_by_value(filter(self._track, [value.__module__ or "__main__"])):
                reduced = super().reducer_override(value)
            if not self._track(value.__globals__.get("__name__", "__main__")):
                return reduced
            return dict, (), [reduced, self._local_imports(value)]
        if callable(value) and isinstance(module := getattr(value, "__module__", None), str):
            self._track(module)  # A compiled extension's function is pickled by name alone.
        state = self._stable_state(value)
        # Pickle records an object before its state, so the state may refer back to the object.
        return super().reducer_override(value) if state is None else (dict, (), [type(value).__name__, state])

    def _stable_state(self, value: Any) -> Any:
        """What to hash in place of a value whose own pickle omits code or varies. None for all others."""
        if isinstance(value, ModuleType) and self._track(value.__name__):
            return _attributes(vars(value))
        if isinstance(value, type):
            is_own = self._track(value.__module__)
            return (type(value), value.__mro__, _attributes(vars(value))) if is_own else None
        if isinstance(value, CellType) and _holds_class_body(value):
            return _attributes(value.cell_contents)
        if isinstance(value, CodeType):  # Without its position, so that comments and notebook cells can move.
            code = value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
            return self.dispatch_table[CodeType](code)
        if isinstance(value, cached_property):  # It holds a lock.
            return value.func
        if isinstance(value, np.ndarray | np.void) and value.dtype.names:  # Padding is uninitialised.
            return {name: value[name] for name in value.dtype.names}
        if value is np.random.mtrand._rand:  # The global generator, which SciPy's distributions hold.
            return "unseeded"
        if isinstance(value, np.random.BitGenerator):  # Its first seed no longer matters after reseeding.
            return value.state
        if "__wrapped__" in getattr(value, "__dict__", ()) and not self._track(type(value).__module__):
            return value.__wrapped__, getattr(value, "targetoptions", None)  # A cached or compiled function.
        return None

    def _local_imports(self, function: FunctionType) -> list[Any]:
        """The modules that a function imports in its body, which cloudpickle does not follow."""
        names, package = names_in(function.__code__), function.__globals__.get("__package__")
        if not (source := linecache.getlines(function.__code__.co_filename)):
            # As after `exec`. Any name may then be a module's, so their files are hashed and not run.
            return [_file_digest(name.partition(".")[0]) for name in sorted(names)]
        modules = []
        for name in _imported_in_functions("".join(source)):
            if name.lstrip(".") in names:
                with suppress(ImportError):
                    modules.append(module := importlib.import_module(name, package))
                    self.requirements[module.__name__] = module_version(module.__name__)
        return modules

    def _track(self, module: str) -> bool:
        """Record that the value depends on a module, and return whether it is the user's own."""
        if _is_installed(module):
            self.requirements[module] = module_version(module)
            return False
        self.user_modules.add(module)
        return True


@contextmanager
def pickled_by_value(modules: Iterable[str]) -> Iterator[None]:
    """Make cloudpickle write the code of these modules, and not just their names."""
    with ExitStack() as registered:
        for name in (set(modules) & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


@cache
def module_version(module: str) -> str:
    """The version and source digest of a module's package, unless `LIBRARY` covers it."""
    name = module.partition(".")[0]
    if name != module:
        return module_version(name)
    if name in _IN_LIBRARY:
        return name
    package = importlib.import_module(name)
    sources = [path for folder in getattr(package, "__path__", ()) for path in Path(folder).rglob("*.py")]
    if file := getattr(package, "__file__", None):
        sources.append(Path(file))
    return f"{name} {getattr(package, '__version__', '')} {digest_of_files(sources)}"


def is_in_library(module: str | None) -> bool:
    """Whether `LIBRARY` covers a module."""
    return module is not None and module.partition(".")[0] in _IN_LIBRARY and _is_installed(module)


def names_in(code: CodeType) -> set[str]:
    """The globals, attributes and modules that this code names, and the functions defined in it."""
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if type(inner) is CodeType))


@cache
def _imported_in_functions(source: str) -> list[str]:
    """The modules that a file imports inside its functions, with leading dots if they are relative."""
    found: set[str] = set()
    with suppress(SyntaxError):  # The file is being edited.
        for function in ast.walk(ast.parse(source)):
            for node in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
                if isinstance(node, ast.Import):
                    found.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    found.add("." * node.level + (node.module or ""))
    return sorted(found)


def _file_digest(module: str) -> str:
    """The digest of the user's module or package of this name, or an empty string."""
    spec = importlib.machinery.PathFinder.find_spec(module)
    if not spec or not spec.origin or _is_installed_file(spec.origin):
        return ""
    file = Path(spec.origin)
    return digest_of_files(file.parent.rglob("*.py") if spec.submodule_search_locations else [file])


def _attributes(namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in sorted(namespace.items()) if name not in _IGNORED}


def _holds_class_body(cell: CellType) -> bool:
    """From Python 3.14 annotations are functions, and those in a class close over its namespace."""
    try:
        contents = cell.cell_contents
    except ValueError:  # The variable is not bound.
        return False
    return type(contents) is dict and {"__module__", "__firstlineno__"} <= contents.keys()


def _is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module.partition(".")[0] in sys.stdlib_module_names
    return module != "__main__" and _is_installed_file(file)


@cache
def _is_installed_file(file: str) -> bool:
    return not file.endswith(".py") or any(map(Path(file).resolve().is_relative_to, _INSTALL_FOLDERS))
