"""`sacb evaluate` and `sacb report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import sacb
from sacb.cli import options, terminal
from sacb.cli.live import opened
from sacb.cli.outputs import check_writable, save_csv, with_folder
from sacb.errors import InputError
from sacb.evaluation.result import TooFewRows
from sacb.evaluation.wording import Wording
from sacb.live import is_store

if TYPE_CHECKING:
    from sacb.evaluation.catalogue import CatalogueEvaluation

_LEADING_ARMS = 10

Minimise = Annotated[bool, typer.Option("--minimise", "--minimize", help="Lower rewards are better.")]
Control = Annotated[str | None, typer.Option(metavar="ARM", help="The arm to compare the others with.")]
Recommendations = Annotated[
    Path | None, typer.Option(metavar="CSV", help="Write each row's recommended arm and segment.")
]


def evaluate(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table of decisions, or a bandit's store.")],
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
    unit: Annotated[
        str | None,
        options.column_option("Rows that share it belong together. By default any id that repeats."),
    ] = None,
    time: Annotated[str | None, options.column_option("When, or in which period, a row was decided.")] = None,
    weight: Annotated[str | None, options.column_option("How many decisions a row stands for.")] = None,
    cost: options.Costs = None,
    minimise: Minimise = False,
    control: Control = None,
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
    recommendations: Recommendations = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Estimate from a log what it earned, which arm is best, and whether personalising would help.

    Gives the value of each arm, of a rule that picks the arm from the other columns, and of a policy that
    learns as it goes. Say how the arms were assigned, with --probability or --randomised.

    Example: sacb evaluate trial.csv --arm offer --reward bought --randomised --out report.html
    """
    page = values = None
    if out and out.suffix.lower() != ".csv":
        page = _output_path(out, "report.html", Path(file), overwrite)
    if out and page != out:
        values = _output_path(out, "values.csv", Path(file), overwrite)
    _check_recommendations(recommendations, Path(file), overwrite, page, values)
    with terminal.progress_bar("Evaluating") as progress:
        evaluation = sacb.evaluate(
            file,
            arm,
            reward,
            probability,
            randomised=randomised,
            unit=unit,
            time=time,
            weight=weight,
            costs=options.costs(cost),
            minimise=minimise,
            control=control,
            exclude=exclude or (),
            include=include or (),
            categories=category or (),
            policies=policy,
            seed=seed,
            decimal=decimal,
            progress=progress,
        )
    _save_recommendations(evaluation, recommendations)
    if isinstance(evaluation, sacb.Evaluation):
        terminal.note(f"Features: {', '.join(evaluation.features) or 'none'}")
        if left_out := evaluation.left_out:
            terminal.note(f"Left out: {', '.join(f'{name} ({why})' for name, why in left_out.items())}")
    if page:  # First, since a closed pipe ends the command at its first line of output.
        evaluation.report(with_folder(page))
        terminal.note(f"Wrote {page}")
    if values:
        save_csv(evaluation.summary(), values)
        terminal.note(f"Wrote {values}")
    if as_json:
        terminal.print_json(evaluation.to_dict())
    elif isinstance(evaluation, sacb.Evaluation):
        _print(evaluation)
    else:
        _print_catalogue(evaluation)
    for note in evaluation.notes:
        terminal.note(note)


def report(
    store: Annotated[
        str,
        typer.Argument(metavar="STORE", help="The bandit's file or address, or a table that it exported."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="PAGE", help="The page to write. By default the file's name, as .html."),
    ] = None,
    control: Control = None,
    recommendations: Recommendations = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write an HTML page on what a bandit earned, its lift over each arm, and what it has learned.

    Example: sacb report offers.db --out offers.html
    """
    from sacb.evaluation.report import write_report

    if not (is_table := Path(store).is_file() and not is_store(store)):
        with opened(store, read_only=True):
            pass  # It refuses a missing or damaged store.
    beside = Path(store).with_suffix(".html") if Path(store).exists() else Path("report.html")
    page = _output_path(out or beside, "report.html", Path(store), overwrite)
    _check_recommendations(recommendations, Path(store), overwrite, page)
    found: sacb.Evaluation | TooFewRows
    with terminal.progress_bar("Evaluating") as progress:
        try:
            found = sacb.evaluate(store, control=control, progress=progress)
        except TooFewRows as too_few:
            found = too_few
        except InputError as error:
            if not is_table:
                raise
            hint = "For a table that is not a bandit's export, use sacb evaluate FILE --out PAGE"
            raise InputError(f"{error}. {hint}") from error
    if isinstance(found, TooFewRows):
        write_report(found, with_folder(page))
    else:
        _save_recommendations(found, recommendations)
        found.report(with_folder(page))
    terminal.say(str(found))
    terminal.note(f"Wrote {page}")


def _print(evaluation: sacb.Evaluation) -> None:
    words, log = Wording(evaluation), evaluation.log
    terminal.say(f"{log.name}: {log.decisions:,} {'rows' if log.decisions == len(log) else 'decisions'}")
    terminal.say(" ".join(words.answer))
    if log.has_stated_probabilities:
        headers = ["Against", "Lift", "Per cent", "95%, one look", "95%, any time", "As logged is"]
        terminal.print_table(headers, words.lift_lines())
    terminal.print_table(["", "Value", "95% interval", "Rows", "Effective", "Overlap"], words.value_lines())
    terminal.print_table(["Arms", "Difference", "95% interval", "The first is"], words.difference_lines())
    if len(segments := evaluation.segments) > 1:
        headers = ["If", "Give", "Share", f"Held-out gain over {segments[0].baseline}"]
        terminal.print_table(headers, words.segment_lines(), text_columns=2)
    for sentence in (words.verdict, *words.findings()):
        terminal.say(sentence)


def _print_catalogue(found: "CatalogueEvaluation") -> None:
    terminal.say(f"{found.log.name}: {len(found.log):,} decisions, which showed {len(found.items):,} arms")
    leaders = found.items.head(_LEADING_ARMS).itertuples()
    terminal.print_table(
        ["Leading arm", "Shown", "In all", "Mean reward"],
        [[str(arm), f"{shown:,}", *map(terminal.figure, earned)] for arm, shown, *earned in leaders],
    )
    if found.slots:
        terminal.print_table(
            ["Slot", "Mean reward", "95% interval"],
            [
                [str(slot), found.figure(earned.value), " to ".join(map(found.figure, earned.interval))]
                for slot, earned in found.slots.items()
            ],
        )
    terminal.say(found.verdict)


def _check_recommendations(path: Path | None, source: Path, overwrite: bool, *others: Path | None) -> None:
    if path is None:
        return
    if path.suffix.lower() != ".csv" or path.resolve() in [other.resolve() for other in others if other]:
        raise InputError(f"--recommendations takes a .csv file of its own, not {path}")
    check_writable(path, overwrite, "--recommendations", source)


def _save_recommendations(evaluation: sacb.Evaluation, path: Path | None) -> None:
    if path and not isinstance(evaluation, sacb.Evaluation):
        raise InputError("no rule is learned for a catalogue: leave out --recommendations")
    if path:
        save_csv(evaluation.recommendations(), path)
        terminal.note(f"Wrote {path}")


def _output_path(out: Path, name: str, source: Path, overwrite: bool) -> Path:
    """`out` itself, or `name` in that folder."""
    path = out if out.suffix and not out.is_dir() else out / name
    if not path.suffix.lower().startswith(Path(name).suffix[:4]):
        raise InputError(f"--out takes a folder or a file such as {name}, not {out}")
    check_writable(path, overwrite, source=source)
    return path
