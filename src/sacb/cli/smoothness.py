"""`sacb smoothness`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from sacb import arguments
from sacb.cli import options, terminal
from sacb.cli.outputs import PlotFiles
from sacb.errors import InputError, argument
from sacb.estimation.smoothness import SmoothnessEstimate, estimate_smoothness
from sacb.tables import Features, Table, read_table


def smoothness(
    file: options.File,
    value: Annotated[str, options.column_option("The column whose smoothness is wanted.")],
    span: Annotated[
        str, typer.Option("--smoothness", metavar="LOW..HIGH", help="The range in which to look.")
    ] = "0.1..1",
    exclude: options.Exclude = None,
    decimal: options.Decimal = None,
    as_json: options.AsJson = False,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Estimate how smoothly one column depends on the others.

    The smoothness β is near 0 for a jump, 0.5 for a square root, 1 for a kink, and higher for a function with
    derivatives. It takes thousands of rows, and at most three features.

    Example: sacb smoothness sales.csv --value revenue --exclude id --out results
    """
    bounds = _bounds(span)
    files = PlotFiles(out, "smoothness", overwrite, file) if out else None
    table = read_table(file, decimal=decimal)
    values = table.numbers(value)
    features = _numeric_features(file, table, [value, *(exclude or ())])
    terminal.note(f"Features: {', '.join(features.names)}")
    estimate = estimate_smoothness(features.values, values, bounds)
    if as_json:
        terminal.print_json({**asdict(estimate), "features": features.names, "rows": len(values)})
    else:
        terminal.say(f"{table.find(value)}: {len(values):,} rows\n")
        _describe(estimate)
    if estimate.interval != bounds and estimate.smoothness == bounds[1] < arguments.MAX_SMOOTHNESS:
        terminal.note("That is the top of the range, so the truth may be higher: widen --smoothness to see.")
    if files:
        files.write(estimate.plot(), estimate.frame())


def _bounds(span: str) -> tuple[float, float]:
    try:
        low, high = map(float, span.split(".."))
    except ValueError:
        raise InputError(f"--smoothness must be a range such as 0.1..2, not {span!r}") from None
    return arguments.smoothness_range((low, high))


def _numeric_features(file: Path, table: Table, exclude: list[str]) -> Features:
    features = table.features(exclude=exclude)
    if not features.names:
        raise InputError(f"{file} has no feature left: it needs a column of numbers besides --value")
    if texts := [features.names[column] for column in features.categories]:
        remedy = argument("exclude", texts)
        raise InputError(
            f"{file} has text in {', '.join(map(repr, texts))}, and smoothness needs numbers: pass {remedy}"
        )
    for name, column in zip(features.names, features.values.T, strict=True):
        if len(missing := np.flatnonzero(np.isnan(column))):
            raise InputError(
                f"{table.place(missing[0])}, column {name!r} has a missing value ({len(missing):,} in all): "
                f"fill them in, remove those rows, or pass {argument('exclude', [name])}"
            )
    return features


def _describe(estimate: SmoothnessEstimate) -> None:
    low, high = estimate.interval
    if estimate.reason:
        terminal.say(f"The data cannot tell: {estimate.reason}.\n")
    guess = "" if estimate.conclusive else " (only a guess)"
    terminal.say(f"Smoothness β   {estimate.smoothness:.2f}{guess}")
    terminal.say(f"90% interval   {low:.2f} to {high:.2f}")
    terminal.say(f"Constant L     {terminal.figure(estimate.lipschitz)}")
    terminal.say(f"Noise σ        {terminal.figure(estimate.noise)}")
