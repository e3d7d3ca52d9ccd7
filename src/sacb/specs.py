"""Problems and policies named in text, as `name` or `name:key=value,key=value`."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from sacb.errors import InputError

Factory = TypeVar("Factory", bound=Callable[..., Any])


def keys(factory: Callable[..., Any], supplied: Collection[str] = ()) -> dict[str, Any]:
    """The keys that a spec may give to `factory`, with their defaults."""
    return {
        name: parameter.default
        for name, parameter in inspect.signature(factory).parameters.items()
        if name not in supplied and parameter.default is not parameter.empty
    }


def resolve(
    spec: str, kind: str, known: Mapping[str, Factory], supplied: Collection[str] = ()
) -> tuple[Factory, dict[str, Any]]:
    """The factory that `spec` names and the options that it gives."""
    name, _, rest = (part.strip() for part in spec.partition(":"))
    if name not in known:
        close = difflib.get_close_matches(name.lower(), known, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
        raise InputError(f"there is no {kind} {name!r}: {hint}")
    allowed = keys(known[name], supplied)
    options = {}
    for item in rest.split(",") if rest else ():
        key, equals, text = (part.strip() for part in item.partition("="))
        if not equals or not text:
            raise InputError(f"in {spec!r}, write {item!r} as key=value, and a range as key=low..high")
        if key not in allowed:
            raise InputError(f"{name} has no key {key!r}: its keys are {', '.join(allowed) or 'none'}")
        if key in options:
            raise InputError(f"{spec!r} gives {key} twice")
        options[key] = _parse(text)
    return known[name], options


def spell(value: Any) -> str:
    """A value as a spec would give it."""
    if isinstance(value, tuple):
        return "..".join(map(spell, value))
    if value is None:
        return "auto"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def _parse(text: str) -> Any:
    if ".." in text:
        return tuple(_parse(end) for end in text.split(".."))
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "auto": None}.get(text.lower(), text)
