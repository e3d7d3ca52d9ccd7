"""`sacb evaluate` and `sacb report`."""

from pathlib import Path
from typing import Annotated

import typer

import sacb
from sacb.cli import options, terminal, users_code
from sacb.cli.live import opened
from sacb.cli.outputs import check_writable, save_csv, with_folder
from sacb.errors import InputError
from sacb.evaluation.figures import TooFewRows
from sacb.evaluation.report.tables import tables
from sacb.evaluation.report.wording import Wording
from sacb.live import is_store

Minimise = Annotated[bool, typer.Option("--minimise", "--minimize", help="Lower rewards are better.")]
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
            help="The arms were drawn at random, with the same shares for all of a stratum.",
        ),
    ] = False,
    unit: Annotated[
        str | None,
        options.column_option("Rows that share it belong together, as one customer's do."),
    ] = None,
    strata: Annotated[
        list[str] | None,
        options.column_option("Its values each had their own split, as campaigns or dates may. Repeatable."),
    ] = None,
    time: Annotated[str | None, options.column_option("When, or in which period, a row was decided.")] = None,
    weight: Annotated[
        str | None, options.column_option("How many decisions, or impressions, a row stands for.")
    ] = None,
    rule: Annotated[
        str | None, options.column_option("Your own rule to score: a column of arms, or MODULE:FUNCTION.")
    ] = None,
    per_decision: Annotated[
        bool,
        typer.Option("--per-decision", help="Give figures for one decision, even if units were randomised."),
    ] = False,
    cost: options.Costs = None,
    minimise: Minimise = False,
    control: options.Control = None,
    exclude: options.Exclude = None,
    include: options.Include = None,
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

    Gives the value of each arm, of a rule learned from the other columns, of your own --rule, and of a
    policy that learns as it goes. Say how the arms were assigned, with --probability or --randomised.

    Example: sacb evaluate trial.csv --arm offer --reward bought --randomised --out report.html
    """
    page = values = None
    if out and out.suffix.lower() != ".csv":
        page = _output_path(out, "report.html", Path(file), overwrite)
    if out and page != out:
        values = _output_path(out, "values.csv", Path(file), overwrite)
    _check_recommendations(recommendations, Path(file), overwrite, page, values)
    with terminal.progress_bar("Evaluating") as progress, users_code.running([rule] if rule else []):
        evaluation = sacb.evaluate(
            file,
            arm,
            reward,
            probability,
            randomised=randomised,
            unit=unit,
            strata=strata,
            time=time,
            weight=weight,
            rule=rule,
            per_decision=per_decision,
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
    else:
        _print(evaluation)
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
    control: options.Control = None,
    recommendations: Recommendations = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a bandit's front page: whether it is healthy, what it has earned, and what it is doing.

    Example: sacb report offers.db --out offers.html
    """
    from sacb.evaluation.report.page import write_report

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
    for warning in found.log.status["warnings"] if found.log.status else ():
        terminal.note(f"Warning: {warning}")
    terminal.note(f"Wrote {page}")


def plan(
    rate: Annotated[float, options.share_option("The control's rate of success, as 0.03 or 3%.")],
    traffic: Annotated[int, options.count_option("New units, such as customers, a day.")],
    lift: Annotated[
        float, options.share_option("The least lift worth having. 10% takes a rate of 3% to 3.3%.")
    ],
    arms: Annotated[int, typer.Option(metavar="N", help="With the control.")] = 2,
    floor: Annotated[
        float | None, options.share_option("Each arm's least probability. By default 5% in all.")
    ] = None,
    holdout: Annotated[float | None, options.share_option("The units that always get the control.")] = None,
    sd: Annotated[
        float | None,
        typer.Option("--sd", metavar="AMOUNT", help="For rewards such as revenue, whose mean is --rate."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Say how many days a bandit will take to prove a lift.

    Example: sacb plan --rate 3% --traffic 5000 --lift 10% --holdout 10%
    """
    found = sacb.plan(rate, traffic, lift, arms=arms, floor=floor, holdout=holdout, sd=sd)
    if as_json:
        terminal.print_json(vars(found))
    else:
        terminal.say(str(found))


def _print(evaluation: sacb.Evaluation) -> None:
    words = Wording(evaluation)
    terminal.say(words.size)
    terminal.say(words.verdict)
    for name, table in tables(words).items():
        if name != "lifts" or evaluation.log.has_stated_probabilities:
            terminal.print_table(*table)
    for sentence in words.findings():
        terminal.say(sentence)


def _check_recommendations(path: Path | None, source: Path, overwrite: bool, *others: Path | None) -> None:
    if path is None:
        return
    if path.suffix.lower() != ".csv" or path.resolve() in [other.resolve() for other in others if other]:
        raise InputError(f"--recommendations takes a .csv file of its own, not {path}")
    check_writable(path, overwrite, "--recommendations", source)


def _save_recommendations(evaluation: sacb.Evaluation, path: Path | None) -> None:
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
