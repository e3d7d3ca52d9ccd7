"""`sacb list`."""

import inspect
from typing import Any

from sacb import specs
from sacb.cli import options, terminal
from sacb.experiments.factories import SUPPLIED
from sacb.policies import POLICIES
from sacb.policies.core.policy import Options
from sacb.problems import PROBLEMS


def list_names(as_json: options.AsJson = False) -> None:
    """List the problems and policies, with their keys."""
    not_listed = *SUPPLIED, *Options.__annotations__  # Every policy has these.
    listing: dict[str, list[dict[str, Any]]] = {
        kind: [
            {
                "name": name,
                "about": (inspect.getdoc(factory) or "").partition("\n\n")[0].replace("\n", " "),
                "keys": specs.keys(factory, not_listed if known is not PROBLEMS else ()),
            }
            for name, factory in known.items()
        ]
        for kind, known in (("problems", PROBLEMS), ("policies", dict(sorted(POLICIES.items()))))
    }
    if as_json:
        terminal.print_json(listing)
        return
    for kind, entries in listing.items():
        rows = [
            (
                entry["name"],
                entry["about"],
                " ".join(f"{k}={specs.spell(v)}" for k, v in entry["keys"].items()),
            )
            for entry in entries
        ]
        terminal.print_table([kind.capitalize(), "What it is", "Keys and defaults"], rows, 3)
    terminal.say("Name one as name or name:key=value,key=value. Write a range as low..high.")
    terminal.say("Name your own as module:name or module:name:key=value, with module.py in this folder.")
