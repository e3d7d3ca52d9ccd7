"""`sacb sweep`."""

from pathlib import Path
from typing import Annotated

import typer

import sacb
from sacb.cli import comparing, options, terminal
from sacb.cli.comparing import print_records
from sacb.cli.outputs import check_writable, save_csv, with_folder
from sacb.cli.users_code import running
from sacb.errors import InputError
from sacb.experiments.results import other_policies
from sacb.experiments.sweeps.presenting import guides_for
from sacb.files import replacing
from sacb.plots.labels import labels_for

_PLOT_FORMATS = {".pdf": "pdf", ".png": "png", ".svg": "svg"}
_TABLE_FORMATS = {".tex": "latex", ".md": "markdown"}

Specs = Annotated[list[str], typer.Option(metavar="SPEC", help=f"Repeatable: {options.SPEC_HELP}")]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler to use in place of the local cores."),
]


def sweep(
    problem: Specs,
    policy: Specs,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Stores each finished run. Sweeps may share one.")],
    horizon: Annotated[
        list[int] | None, options.count_option("Repeatable. By default each problem's own.")
    ] = None,
    runs: comparing.Runs = 10,
    seed: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="Repeatable: each seed gets --runs runs. By default 0."),
    ] = None,
    batch: comparing.Batch = 1,
    workers: options.Workers = None,
    cluster: Cluster = None,
    as_json: options.AsJson = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a row for each run.")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot regret against the horizon: .pdf, .png or .svg.")
    ] = None,
    guide: Annotated[
        float | None, typer.Option(metavar="ZETA", help="Draw T to this power in --plot, as a guide.")
    ] = None,
    table: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a table: .tex or .md.")] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="One of the policies. Gives paired differences from it."),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC=TEXT",
            help="Renames a policy or problem in --plot and --table. $...$ is mathematics. Repeatable.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let --csv, --plot and --table replace files.")
    ] = False,
) -> None:
    """Simulate a grid of problems, policies, horizons and seeds.

    Each run is stored as it ends, so the same command resumes after a kill, and a larger grid plays only
    what is new. Runs made with other settings or other code are never used.

    Example: sacb sweep --problem power --problem waves --policy sacb --horizon 1e5 --horizon 1e6 --out sweep
    """
    if csv:
        check_writable(csv, overwrite, "--csv")
    if plot:
        _check_output(plot, "--plot", _PLOT_FORMATS, overwrite)
    if table:
        _check_output(table, "--table", _TABLE_FORMATS, overwrite)
    if baseline is not None:
        other_policies(policy, baseline)
    guides_for(problem, guide)
    labels = _parse_labels(label or [], [*problem, *policy])
    with terminal.progress_bar("Sweeping") as progress, running([*problem, *policy]):
        results = sacb.sweep(
            problem,
            policy,
            horizon or None,
            runs,
            seed or [0],
            out=out,
            batch=batch,
            workers=workers,
            cluster=cluster,
            progress=progress,
        )
    if plot:  # First, since a label that cannot be drawn should leave no file behind.
        figure = results.plot(labels=labels, guide=guide)
        with replacing(with_folder(plot)) as file:
            figure.savefig(file, format=_PLOT_FORMATS[plot.suffix.lower()])
    if table:
        text = results.table(_TABLE_FORMATS[table.suffix.lower()], baseline=baseline, labels=labels)
        with replacing(with_folder(table)) as file:
            file.write(text.encode())
    if csv:
        save_csv(results.frame(), csv)
    if as_json:
        _print_json(results, baseline)
    else:
        _print_tables(results, baseline, has_slopes=len(horizon or ()) > 1)
    for text in results.notes():
        terminal.note(text)


def _check_output(path: Path, option: str, formats: dict[str, str], overwrite: bool) -> None:
    if path.suffix.lower() not in formats:
        raise InputError(f"{option} takes a file ending in {' or '.join(formats)}, not {path}")
    check_writable(path, overwrite, option)


def _parse_labels(given: list[str], names: list[str]) -> dict[str, str]:
    """Specs and labels may both hold =, so each is split after the longest spec that it starts with."""
    labels = {}
    for text in given:
        name = max((name for name in names if text.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            raise InputError(f"--label takes SPEC=TEXT, where SPEC is one of {names}, not {text!r}")
        labels[name] = text.removeprefix(f"{name}=")
    labels_for(names, labels)
    return labels


def _print_json(results: sacb.SweepResults, baseline: str | None) -> None:
    terminal.print_json(
        {
            "played": results.played,
            "reused": results.reused,
            "results": results.records(),
            "slopes": results.slope_records(),
            "differences": [] if baseline is None else results.difference_records(baseline),
        }
    )


def _print_tables(results: sacb.SweepResults, baseline: str | None, has_slopes: bool) -> None:
    records = [
        cell | record | {"policy": record["name"]}
        for cell in results.records()
        for record in cell["policies"]
    ]
    names = {"problem": "Problem", "policy": "Policy"}
    keys, interval = names | {"horizon": "Horizon"}, {"interval": "95% interval"}
    print_records(records, keys | comparing.REGRET_COLUMNS | {"seconds": "CPU s"})
    print_records(records, keys | {"median": "Median", "worst": "Worst run", "late_slope": "Late slope"})
    if has_slopes:
        columns = names | {"slope": "Slope of log regret on log T"} | interval
        print_records(results.slope_records(), columns, interval_of="slope")
    if baseline is not None:
        columns = keys | {"difference": f"Regret less {baseline}'s"} | interval
        print_records(results.difference_records(baseline), columns)
