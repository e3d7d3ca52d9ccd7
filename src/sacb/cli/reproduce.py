"""`sacb reproduce`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from sacb.cli import options, terminal
from sacb.cli.sweep import Cluster


def reproduce(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the page, figures, data and stored runs.")],
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="adaptation, similarity, authors, rates, impossibility, estimators or matern. "
            "By default all.",
        ),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer and shorter runs, for a first look.")] = False,
    workers: options.Workers = None,
    cluster: Cluster = None,
    as_json: options.AsJson = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure the paper's claims, and write figures, their data and one HTML page.

    All seven studies take ten minutes or more. Each run is stored as it ends, so the same command resumes.

    Example: sacb reproduce --quick --out results
    """
    from sacb.reproduction.reproduce import reproduce
    from sacb.reproduction.verdicts import tally

    with terminal.progress_bar("Playing a part of the study") as progress:

        def starting(study: str) -> Callable[[int, int], None]:
            terminal.note(f"Study: {study}")
            return progress

        page, results = reproduce(
            name,
            out=out,
            quick=quick,
            workers=workers,
            cluster=cluster,
            overwrite=overwrite,
            progress=starting,
        )
    if as_json:
        studies = {study: [check.record() for check in result.checks] for study, result in results.items()}
        terminal.print_json({"page": str(page), "quick": quick, "studies": studies})
    else:
        for result in results.values():
            terminal.say(f"{result.title} ({tally(result.checks)})")
            rows = []
            for check in result.checks:
                rows.append([check.claim, check.measured, check.label])
                rows += [[f"Control: {c.name}", c.measured, f"({c.verdict})"] for c in check.controls]
            terminal.print_table(["Claim", "Measured", "Verdict"], rows, 3)
    if quick:
        terminal.note("A quick run has too few runs to settle most claims. For verdicts, leave out --quick.")
    terminal.note(f"Wrote {page}, with its figures and their data beside it.")
