"""The commands that put a bandit on the network."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from sacb.cli import terminal
from sacb.cli.live import Store
from sacb.errors import InputError
from sacb.evaluation.evaluating import evaluate
from sacb.live import Bandit

_TRIAL_ROWS = 400


def serve(
    store: Store,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65_535, help="0 takes any that is free.")
    ] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")
    ] = "127.0.0.1",
    workers: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="Processes that answer.")] = 1,
) -> None:
    """Serve a bandit over HTTP. Its front page is at /, and its routes are described at /docs.

    With SACB_TOKEN set, calls need the header Authorization: Bearer TOKEN. Changes and the front page then
    need the token in SACB_ADMIN_TOKEN.

    Example: sacb serve offers.db --port 8000
    """
    try:
        from sacb.server import running
    except ImportError as error:
        raise InputError(f"serving needs the extra sacb[serve]: {error}") from None
    running.serve(store, host, port, workers, lambda url: terminal.note(f"Serving on {url}. See {url}/docs"))


def compile_kernels(
    policy: Annotated[
        list[str] | None, typer.Option(metavar="SPEC", help="A policy besides the default. Repeatable.")
    ] = None,
) -> None:
    """Compile all that a live bandit and its report need, as when an image is built.

    The code is kept beside the package, or in NUMBA_CACHE_DIR if that is set, and may then be read-only.
    """
    generator = np.random.default_rng(0)
    for spec in ["multiscale", *(policy or ())]:
        features, settings = {"x": "number", "kind": "category"}, dict[str, Any](policy=spec, seed=0)
        if spec == "multiscale":
            settings["attributes"] = {"price": [1, 2, 3], "brand": ["one", "one", "other"]}
        settings |= {"silence": "ignore", "horizon": _TRIAL_ROWS, "bounds": {"x": (0, 1)}}
        with (
            tempfile.TemporaryDirectory() as folder,
            Bandit.create(Path(folder, "store"), ["a", "b", "c"], features, **settings) as bandit,
        ):
            x = generator.random(_TRIAL_ROWS)
            ids = bandit.decide({"x": x, "kind": x > 0.5})["id"]
            bandit.reward(ids, generator.random(_TRIAL_ROWS))
            bandit.correct(ids[0], 1)
            if spec == "multiscale":
                evaluate(bandit).report(Path(folder, "report.html"))
    terminal.say("Compiled")
