"""`sacb simulate` and `sacb replay`."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer
from rich.text import Text

import sacb
from sacb import specs
from sacb.arguments import MAX_ARMS
from sacb.cli import options, terminal
from sacb.cli.outputs import PlotFiles
from sacb.cli.users_code import running
from sacb.experiments.labelled import BEST_ARM, UNIFORM

_DEFAULT_PROBLEM = "power"
_DEFAULT_SIMULATED = ["multiscale", "sacb", "abse:smoothness=0.5", "abse:smoothness=0.2", "sacb-published"]
_DEFAULT_NOTE = (
    "Arm 0 pays ½ and arm 1 pays x^β, with β = 0.5. multiscale and sacb are not told β. abse is told the "
    "right one, and then one too low. sacb-published has the paper's constants, which need far longer runs. "
    "The β that sacb finds is that of the payoffs where the arms still compete, near x = ¼, so it is higher."
)
_DEFAULT_REPLAYED = ["multiscale", "sacb", "abse"]
REGRET_COLUMNS = {"regret": "Regret", "interval": "95% interval", "smoothness": "β found"}
_TWO_DECIMALS = {"smoothness", "seconds", "slope", "late_slope"}

Specs = Annotated[list[str] | None, typer.Option(metavar="SPEC", help=f"Repeatable: {options.SPEC_HELP}")]
Horizon = Annotated[
    int | None, options.count_option("Steps in a run. By default the problem's own, or all rows.")
]
Runs = Annotated[int, options.count_option("Independent runs of each policy.")]


def _batch(text: str) -> Any:
    return text if str(text)[:1].isalpha() else options.count(text)


Batch = Annotated[
    Any,
    typer.Option(
        metavar="N|SCHEDULE",
        parser=_batch,
        help="Hold rewards back for N decisions, or until the steps of geometric:M or grid:STEP,STEP,...",
    ),
]


def _slots(text: str) -> Any:
    parts = [specs.parse(part) for part in text.split(",")]
    return parts if len(parts) > 1 else parts[0]


Slots = Annotated[
    Any,
    typer.Option(
        metavar="N|P,P,...",
        parser=_slots,
        help="Show N distinct arms at each step, or give the chance that each slot is seen, as 1,0.6,0.3.",
    ),
]


def simulate(
    problem: Annotated[str, typer.Argument(metavar="[PROBLEM]", help=options.SPEC_HELP)] = _DEFAULT_PROBLEM,
    policy: Specs = None,
    horizon: Horizon = None,
    runs: Runs = 10,
    seed: options.Seed = 0,
    batch: Batch = 1,
    slots: Slots = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="A problem whose rows each policy learns before its run."),
    ] = None,
    source_size: Annotated[
        int | None, options.count_option("Rows of --source. By default its horizon.")
    ] = None,
    workers: options.Workers = None,
    as_json: options.AsJson = False,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare policies on a simulated problem.

    All see the same contexts and noise. Regret is the mean reward lost against always choosing the best arm,
    or with --slots the best slate.

    Example: sacb simulate power:smoothness=0.7 --policy sacb --policy uniform --horizon 1e6
    """
    files = PlotFiles(out, "regret", overwrite) if out else None
    with terminal.progress_bar("Simulating") as progress, running([problem, source or "", *(policy or ())]):
        chosen = sacb.problem(problem)
        results = sacb.simulate(
            chosen,
            policy or _default_policies(chosen, slots),
            horizon,
            runs,
            seed,
            batch=batch,
            slots=slots,
            source=source,
            source_size=source_size,
            workers=workers,
            progress=progress,
        )
    _report(results, as_json, files)
    if problem == _DEFAULT_PROBLEM and not (policy or horizon or slots or source):
        terminal.note(_DEFAULT_NOTE)


def _default_policies(problem: sacb.Problem, slots: Any) -> list[str]:
    """The papers' policies know neither attributes nor slots."""
    if problem.attributes is None and slots is None:
        return _DEFAULT_SIMULATED
    return ["multiscale", "uniform"] if problem.arms <= MAX_ARMS else ["multiscale"]


def replay(
    file: options.File,
    label: Annotated[str, options.column_option("The column that holds each row's class.")],
    policy: Specs = None,
    horizon: Horizon = None,
    runs: Runs = 5,
    seed: options.Seed = 0,
    keep_order: Annotated[
        bool, typer.Option("--keep-order", help="Play the rows in the file's order, as for a time series.")
    ] = False,
    batch: Batch = 1,
    workers: options.Workers = None,
    exclude: options.Exclude = None,
    include: options.Include = None,
    category: options.Category = None,
    decimal: options.Decimal = None,
    as_json: options.AsJson = False,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare policies on a labelled table.

    The arms are the classes, and the rows are shuffled unless you give --keep-order. A policy learns only
    whether its own answer was right, and its regret is the number of wrong answers. Uniform play and the best
    single arm are shown beside it.

    Example: sacb replay customers.csv --label segment --out results
    """
    files = PlotFiles(out, "regret", overwrite, file) if out else None
    data = sacb.LabelledData(
        file, label, exclude=exclude or (), include=include or (), categories=category or (), decimal=decimal
    )
    terminal.note(f"Features: {', '.join(data.features.names)}")
    if data.ids:
        terminal.note(f"Left out as ids: {', '.join(data.ids)}")
    terminal.note(f"Arms: {', '.join(data.classes)}. The best single arm is {data.classes[data.best_arm]}.")
    with terminal.progress_bar("Replaying") as progress, running(policy or []):
        results = sacb.replay(
            data,
            policy or _DEFAULT_REPLAYED,
            horizon,
            runs,
            seed,
            keep_order=keep_order,
            batch=batch,
            workers=workers,
            progress=progress,
        )
    _report(results, as_json, files)


def print_records(
    records: Sequence[dict[str, Any]], columns: dict[str, str], interval_of: str = "regret"
) -> None:
    """A table with two columns of text and then figures. `columns` maps the records' keys to headers."""

    def cell(key: str, value: Any) -> str | Text:
        if isinstance(value, list):
            return " to ".join(str(cell(interval_of, end)) for end in value)
        if isinstance(value, str | Text):
            return value
        return f"{value:.2f}" if key in _TWO_DECIMALS and value is not None else terminal.figure(value)

    rows = [[cell(key, record[key]) for key in columns] for record in records]
    terminal.print_table(list(columns.values()), rows, text_columns=2)


def _report(results: sacb.Results, as_json: bool, files: PlotFiles | None) -> None:
    if files:  # First, since a closed pipe ends the command at its first line of output.
        files.write(results.plot(), results.frame())
    records = results.records()
    steps, runs = int(results.checkpoints[-1]), len(results.runs[records[0]["name"]])
    if as_json:
        terminal.print_json(
            {
                "problem": results.name,
                "horizon": steps,
                "runs": runs,
                "policies": [record for record in records if record["name"] not in (UNIFORM, BEST_ARM)],
                "baselines": [record for record in records if record["name"] in (UNIFORM, BEST_ARM)],
            }
        )
    else:
        terminal.say(f"{results.name}: {runs} run{'s' * (runs > 1)} of {steps:,} decisions\n")
        terminal.print_chart(
            results.checkpoints, [results.regret(name).mean(axis=0) for name in results.runs]
        )
        marked = [record | {"marker": terminal.marker(index)} for index, record in enumerate(records)]
        last = {"hand_over_step": "At step", "seconds": "CPU s"}
        print_records(marked, {"marker": "", "name": "Policy"} | REGRET_COLUMNS | last)
    for text in results.notes():
        terminal.note(text)
