"""`sacb evaluate` and `sacb report`."""

from pathlib import Path
from typing import Annotated

import typer

import sacb
from sacb.cli import options, terminal
from sacb.cli.outputs import check_writable
from sacb.errors import InputError
from sacb.evaluation.result import TooFewRows
from sacb.files import replacing
from sacb.tables.writing import write_csv

_OTHER_FORMATS = (".json", ".png", ".svg", ".pdf", ".txt", ".md", ".xlsx", ".db")


def evaluate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table of decisions, or a bandit's store.")],
    arm: Annotated[str, typer.Option(metavar="COLUMN", help="The arm that each row was given.")] = "arm",
    reward: Annotated[
        str, typer.Option(metavar="COLUMN", help="What it earned: a number, or yes/no.")
    ] = "reward",
    probability: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The probability with which that arm was chosen.")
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
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A feature that looks like an id or a time. Repeatable."),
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
    page, values = _outputs(out, file, overwrite) if out else (None, None)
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
        page.parent.mkdir(parents=True, exist_ok=True)
        evaluation.report(page)
        terminal.note(f"Wrote {page}")
    if values:
        values.parent.mkdir(parents=True, exist_ok=True)
        with replacing(values) as csv:
            write_csv(evaluation.summary(), csv)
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


def _outputs(out: Path, source: Path, overwrite: bool) -> tuple[Path | None, Path | None]:
    """Where the page and the CSV go. Checked before the work starts, so that a bad path wastes none of it."""
    paths: tuple[Path | None, Path | None] = out / "report.html", out / "values.csv"
    if out.suffix.lower() in (".html", ".htm"):
        paths = out, None
    elif out.suffix.lower() == ".csv":
        paths = None, out
    elif out.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"--out takes a file ending in .html or .csv, or a folder, not {out}")
    for path in filter(None, paths):
        if path.resolve() == source.resolve():
            raise InputError(f"--out would write over the input {source}: choose another name")
        check_writable(path, overwrite)
    return paths
