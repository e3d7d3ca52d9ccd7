"""Labels for figures and tables: text in which `$...$` is mathematics, and `\\$` is a dollar sign.

A name becomes a label through `literal`, so it is never read as mathematics.
"""

import re
from collections.abc import Callable, Iterable, Mapping

from sacb.errors import InputError

_DELIMITER = re.compile(r"(?<!\\)\$")


def literal(text: str) -> str:
    """Keep a user's text from being read as mathematics."""
    return text.replace("$", r"\$")


def labels_for(names: Iterable[str], given: Mapping[str, str] | None) -> dict[str, str]:
    """Each name's label: the one given, or else the name as it stands."""
    labels = {name: literal(name) for name in names}
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"labels must be a dict from names to labels, not {given!r}")
    for name, label in (given or {}).items():
        if name not in labels:
            raise InputError(f"there is no {name!r} to label: the names are {list(labels)}")
        if not isinstance(label, str):
            raise InputError(f"the label of {name!r} must be text, not {label!r}")
        if len(_DELIMITER.findall(label)) % 2:
            raise InputError(f"the label of {name!r} has an unmatched $: write a dollar sign as \\$")
        labels[name] = label
    return labels


def translated(label: str, text: Callable[[str], str], mathematics: Callable[[str], str]) -> str:
    """The label with one function applied to its runs of text, and the other to its formulas."""
    return "".join(
        mathematics(part) if index % 2 else text(part.replace(r"\$", "$"))
        for index, part in enumerate(_DELIMITER.split(label))
    )
