"""`sacb evaluate` and `sacb report`."""

from pathlib import Path
from typing import Annotated

import typer

import sacb
from sacb.cli import options, terminal
from sacb.cli.live import Store, opened
from sacb.cli.outputs import check_writable, save_csv, with_folder
from sacb.errors import InputError
from sacb.evaluation.result import TooFewRows
from sacb.live import is_store


def evaluate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table of decisions, or a bandit's store.")],
    arm: Annotated[str, options.column_option("The arm that each row was given.")] = "arm",
    reward: Annotated[str, options.column_option("What it earned: a number, or yes/no.")] = "reward",
    probability: Annotated[
        str | None, options.column_option("The probability with which that arm was chosen.")
    ] = None,
    randomised: Annotated[
        bool,
        typer.Option(
            "--randomised",
            "--randomized",
            help="The arms were drawn at random, with the same shares for all.",
        ),
    ] = False,
    exclude: options.Exclude = None,
    include: Annotated[
        list[str] | None, options.column_option("A feature that looks like an id or a time. Repeatable.")
    ] = None,
    category: options.Category = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help="A policy to replay, by default multiscale. Repeatable."),
    ] = None,
    seed: options.Seed = 0,
    decimal: options.Decimal = None,
    as_json: options.AsJson = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="An .html page, a .csv of the values, or a folder for both."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Estimate from a log whether personalising would help.

    Gives the value of each arm, of a rule that picks the arm from the other columns, and of a policy that
    learns as it goes. Say how the arms were assigned, with --probability or --randomised.

    Example: sacb evaluate trial.csv --arm offer --reward bought --randomised --out report.html
    """
    page = values = None
    if out and out.suffix.lower() != ".csv":
        page = _output_path(out, "report.html", file, overwrite)
    if out and page != out:
        values = _output_path(out, "values.csv", file, overwrite)
    with terminal.progress_bar("Evaluating") as progress:
        evaluation = sacb.evaluate(
            file,
            arm,
            reward,
            probability,
            randomised=randomised,
            exclude=exclude or (),
            include=include or (),
            categories=category or (),
            policies=policy,
            seed=seed,
            decimal=decimal,
            progress=progress,
        )
    terminal.note(f"Features: {', '.join(evaluation.features) or 'none'}")
    if evaluation.left_out:
        terminal.note(
            f"Left out: {', '.join(f'{name} ({why})' for name, why in evaluation.left_out.items())}"
        )
    if page:  # First, since a closed pipe ends the command at its first line of output.
        evaluation.report(with_folder(page))
        terminal.note(f"Wrote {page}")
    if values:
        save_csv(evaluation.summary(), values)
        terminal.note(f"Wrote {values}")
    if as_json:
        terminal.print_json(evaluation.to_dict())
    else:
        terminal.say(f"{evaluation.log.name}: {len(evaluation.log):,} rows")
        terminal.print_table(
            ["", "Value", "95% interval", "Rows", "Effective", "Overlap"], evaluation.lines()
        )
        for sentence in (evaluation.verdict, *evaluation.findings()):
            terminal.say(sentence)
    for note in evaluation.notes:
        terminal.note(note)


def report(
    store: Store,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PAGE", help="The page to write. By default the store's name, as .html."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write an HTML page on what a bandit has learned, and whether personalising has helped.

    Example: sacb report offers.db --out offers.html
    """
    from sacb.evaluation.report import write_report

    if store.is_file() and not is_store(store):
        raise InputError(f"{store} is not a bandit's store: for a table, use sacb evaluate FILE --out PAGE")
    with opened(store):  # Refuses a missing or damaged store.
        page = _output_path(out or store.with_suffix(".html"), "report.html", store, overwrite)
    found: sacb.Evaluation | TooFewRows
    with terminal.progress_bar("Evaluating") as progress:
        try:
            found = sacb.evaluate(store, progress=progress)
        except TooFewRows as too_few:
            found = too_few
    write_report(found, with_folder(page))
    terminal.say(str(found))
    terminal.note(f"Wrote {page}")


def _output_path(out: Path, name: str, source: Path, overwrite: bool) -> Path:
    """`out` itself, or `name` in that folder."""
    path = out if out.suffix and not out.is_dir() else out / name
    if not path.suffix.lower().startswith(Path(name).suffix[:4]):
        raise InputError(f"--out takes a folder or a file such as {name}, not {out}")
    check_writable(path, overwrite, source=source)
    return path
