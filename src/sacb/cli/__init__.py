"""The `sacb` command: arguments in, tables out."""

import errno
import gc
import io
import sys
from importlib.metadata import version
from typing import Annotated

from sacb import collector

with collector.paused():
    import typer

    from sacb.cli import (
        admin,
        comparing,
        evaluating,
        listing,
        live,
        reproduce,
        serving,
        smoothness,
        sweep,
        theory,
        upkeep,
    )
    from sacb.cli.options import as_flag
    from sacb.errors import ARGUMENT_SPELLING, InputError
    from sacb.live.errors import OutageError, StoreError

    gc.freeze()  # What was imported lives to the end, and searching it for cycles would slow the exit.

# EX_TEMPFAIL, by which a script can tell that the same command may work later.
_OUTAGE_STATUS = 75
_USER_FIXABLE_ERRNOS = (errno.ENOSPC, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG)

app = typer.Typer(
    help="Contextual bandits that need no smoothness setting. Start with: sacb simulate",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(comparing.simulate)
app.command()(comparing.replay)
app.command()(sweep.sweep)
app.command()(evaluating.evaluate)
app.command()(reproduce.reproduce)
app.command()(smoothness.smoothness)
app.command()(theory.theory)
app.command()(evaluating.plan)
app.command()(admin.init)
app.command()(live.decide)
app.command()(live.reward)
app.command()(live.status)
app.command()(live.explain)
app.command()(evaluating.report)
app.command()(live.export)
app.command()(admin.change)
app.command("warm-start")(admin.warm_start)
app.command("back-up")(upkeep.back_up)
app.command()(upkeep.restore)
app.command()(upkeep.copy)
app.command()(upkeep.erase)
app.command()(upkeep.prune)
app.command()(serving.serve)
app.command("compile")(serving.compile_kernels)
app.command("list")(listing.list_names)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"sacb {version('sacb')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    spelling = ARGUMENT_SPELLING.set(as_flag)
    try:
        app(prog_name="sacb")
    except (InputError, StoreError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _USER_FIXABLE_ERRNOS:
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_OUTAGE_STATUS if isinstance(error, OutageError) else 2)
    finally:
        ARGUMENT_SPELLING.reset(spelling)
