"""Problems and policies named in text: `name` or `module:name`, and then any `:key=value,key=value`."""

import difflib
import importlib
import inspect
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sacb.errors import InputError

_USER_SPEC = re.compile(r"(?P<module>\w[\w.-]*):(?P<name>[^\W\d]\w*)(?:[:,](?P<keys>.*))?")
# Frames in files under these paths are not the user's.
_LIBRARY_PATHS = ("<", str(Path(__file__).parent), *map(sysconfig.get_path, ("stdlib", "purelib")))
_EMPTY = inspect.Parameter.empty
_MISSING_ARGUMENT_HINTS = {
    "problem": "If it gives payoffs, wrap it in a sacb.Problem(payoffs, dim, noise) and name that",
    "policy": "The simulator gives only arguments named arms, dim, horizon and seed",
}


def keys(factory: Callable[..., Any], supplied: Collection[str] = ()) -> dict[str, Any]:
    """The keys that a spec may give to `factory`, with their defaults."""
    parameters = _parameters(factory, supplied).items()
    return {name: parameter.default for name, parameter in parameters if parameter.default is not _EMPTY}


def resolve(
    spec: str, kind: str, known: Mapping[str, Any], supplied: Collection[str] = (), *, importing: bool = False
) -> tuple[Any, dict[str, Any]]:
    """What `spec` names and the options that it gives.

    With `importing`, it may name any object of a module. That runs code, so never allow it for a stored spec.
    """
    name, _, rest = (part.strip() for part in spec.partition(":"))
    if importing and (match := _match_user_spec(spec, known)):
        name, rest = f"{match['module']}:{match['name']}", match["keys"]
        named = _import_attribute(match["module"], match["name"], _hint(match["module"], kind, known))
    elif name in known:
        named = known[name]
    else:
        raise InputError(_hint(name, kind, known) + " Name your own as module:name." * importing)
    parameters = _parameters(named, supplied)
    allowed = [key for key, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD]
    takes_any = name not in known and len(allowed) < len(parameters)
    options = {}
    for item in rest.split(",") if rest else ():
        key, equals, text = (part.strip() for part in item.partition("="))
        if not equals or not text:
            raise InputError(f"in {spec!r}, write {item!r} as key=value, and a range as key=low..high")
        if key not in allowed and (key in supplied or not takes_any):
            raise InputError(f"{name} has no key {key!r}: its keys are {', '.join(allowed) or 'none'}")
        if key in options:
            raise InputError(f"{spec!r} gives {key} twice")
        options[key] = parse(text)
    if missing := [key for key in allowed if parameters[key].default is _EMPTY and key not in options]:
        raise InputError(
            f"{name} must make a {kind}, but asks for {missing[0]!r}: "
            f"if that is a setting, write {name}:{missing[0]}=VALUE. {_MISSING_ARGUMENT_HINTS[kind]}"
        )
    return named, options


def imported(spec: str, hint: str) -> Any:
    """The object that `module:name` names. `hint` ends the message if there is no such module."""
    module, _, name = spec.strip().partition(":")
    return _import_attribute(module, name, hint)


def names_user_code(spec: str) -> bool:
    """Whether `spec` has the form `module:name`."""
    return bool(_USER_SPEC.fullmatch(spec.strip()))


@contextmanager
def reporting_user_errors(verb: str, *named: str) -> Iterator[None]:
    """If any spec names a user's code, turn an exception into an `InputError` with its file and line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        user_specs = [spec for spec in named if names_user_code(spec)]
        if isinstance(error, InputError) or not user_specs:
            raise
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_PATHS)]
        where = f" ({user_frames[-1].filename}, line {user_frames[-1].lineno})" if user_frames else ""
        action = f"{verb} {' with '.join(user_specs)}"
        raise InputError(f"{action} raised {type(error).__name__}: {error}{where}") from error


def _match_user_spec(spec: str, known: Collection[str]) -> re.Match[str] | None:
    """Match `module:name`. A built-in name counts as a module only if the current folder has such a file."""
    match = _USER_SPEC.fullmatch(spec.strip())
    if match and match["module"] in known and not Path(f"{match['module']}.py").exists():
        return None
    return match


def _hint(name: str, kind: str, known: Collection[str]) -> str:
    if "," in name:
        return f"{name!r} is not one {kind}: name each by itself."
    close = difflib.get_close_matches(name.lower(), known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}."
    return f"there is no {kind} {name!r}: {hint}"


def _import_attribute(module: str, name: str, hint: str) -> Any:
    if module.endswith(".py"):
        raise InputError(f"name the module, not its file: write {module.removesuffix('.py')}:{name}")
    # A console script's path lacks the current folder.
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    with reporting_user_errors("importing", f"{module}:{name}"):
        try:
            loaded = importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise InputError(f"no module {module!r} is installed or in {folder}, and {hint}") from None
        finally:
            # Move the folder to the end of the path, so that its files can be imported but shadow no library.
            sys.path.remove(folder)
            if folder not in sys.path:
                sys.path.append(folder)
    if not hasattr(loaded, name):
        close = difflib.get_close_matches(name, dir(loaded), 1)
        remedy = f"did you mean {close[0]!r}?" if close else "define it there"
        raise InputError(f"{loaded!r} has no {name!r}: {remedy}")
    return getattr(loaded, name)


def _parameters(named: Any, supplied: Collection[str]) -> dict[str, inspect.Parameter]:
    try:
        parameters = inspect.signature(named).parameters
    except (TypeError, ValueError):  # An instance, or a function written in C.
        return {}
    return {
        name: parameter
        for name, parameter in parameters.items()
        if name not in supplied and parameter.kind is not parameter.VAR_POSITIONAL
    }


def spell(value: Any) -> str:
    """Format a value as it is written in a spec: the inverse of `parse`."""
    if isinstance(value, tuple):
        return "..".join(map(spell, value))
    if value is None:
        return "auto"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def parse(text: str) -> Any:
    if ".." in text:
        return tuple(parse(end) for end in text.split(".."))
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "auto": None}.get(text.lower(), text)
