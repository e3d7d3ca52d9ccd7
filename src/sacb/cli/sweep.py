"""`sacb sweep`."""

from pathlib import Path
from typing import Annotated

import typer

import sacb
from sacb.cli import comparing, options, terminal
from sacb.cli.outputs import check_writable, save_csv
from sacb.cli.users_code import running

Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler to use in place of the local cores."),
]


def sweep(
    problem: Annotated[
        list[str],
        typer.Option(metavar="SPEC", help="name, name:key=value or module:name. Repeatable. See: sacb list"),
    ],
    policy: Annotated[
        list[str], typer.Option(metavar="SPEC", help="A policy, named in the same way. Repeatable.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Stores each finished run. Sweeps may share one.")],
    horizon: Annotated[
        list[int] | None,
        typer.Option(metavar="N", parser=options.count, help="Repeatable. By default each problem's own."),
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
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let --csv replace a file.")] = False,
) -> None:
    """Simulate a grid of problems, policies, horizons and seeds.

    Each run is stored as it ends, so the same command resumes after a kill, and a larger grid plays only
    what is new. Runs made with other settings or other code are never used.

    Example: sacb sweep --problem power --problem waves --policy sacb --horizon 1e5 --horizon 1e6 --out sweep
    """
    if csv:
        check_writable(csv, overwrite, "--csv")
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
    if csv:
        save_csv(results.frame(), csv)
    if as_json:
        terminal.print_json(
            {"played": results.played, "reused": results.reused, "results": results.records()}
        )
    else:
        rows = [
            [
                cell["problem"],
                record["name"],
                f"{cell['horizon']:,}",
                *comparing.regret_cells(record),
                f"{record['seconds']:.2f}",
            ]
            for cell in results.records()
            for record in cell["policies"]
        ]
        terminal.print_table(
            ["Problem", "Policy", "Horizon", "Regret", "95% interval", "β found", "CPU s"], rows, 2
        )
    for text in results.notes():
        terminal.note(text)
