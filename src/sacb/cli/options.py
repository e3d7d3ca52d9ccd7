"""Options that several commands share."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from sacb.errors import InputError

SPEC_HELP = "name, name:key=value,key=value or module:name. See: sacb list"


def count(text: str) -> int:
    """A whole number, also as 2e6 or 2,000,000."""
    with suppress(ValueError):
        if (value := float(re.sub(r",(?=\d{3}\b)", "", str(text)))).is_integer():
            return int(value)
    raise typer.BadParameter(f"{text} is not one whole number")


def count_option(help: str) -> Any:
    return typer.Option(metavar="N", parser=count, help=help)


def column_option(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help)


File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="CSV, TSV, JSON Lines, Parquet or xlsx, gzipped or not. - is standard input."
    ),
]
Exclude = Annotated[list[str] | None, column_option("A column that is not a feature. Repeatable.")]
Include = Annotated[
    list[str] | None, column_option("A feature that looks like an id, a time or an outcome. Repeatable.")
]
Category = Annotated[list[str] | None, column_option("A column to read as categories. Repeatable.")]
Decimal = Annotated[str | None, typer.Option(metavar=".|,", help="The decimal mark, where it is ambiguous.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Fixes every random draw.")]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="By default one for each core. Results do not depend on it.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH", help="A folder for the plot and its CSV, or the name of a .png, .svg or .pdf."
    ),
]
Costs = Annotated[
    list[str] | None,
    typer.Option("--cost", "--costs", metavar="ARM=AMOUNT", help="What giving an arm costs. Repeatable."),
]
Control = Annotated[str | None, typer.Option(metavar="ARM", help="The arm to compare the others with.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Let --out replace existing files.")]


def share(text: str) -> float:
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def share_option(help: str) -> Any:
    return typer.Option(metavar="SHARE", parser=share, help=help)


def costs(written: list[str] | None) -> dict[str, float]:
    return amounts("--cost", written)


def amounts(flag: str, written: list[str] | None) -> dict[str, float]:
    found = {}
    for text in written or ():
        arm, _, amount = text.rpartition("=")
        try:
            found[arm] = (share if flag == "--cap" else float)(amount if arm else "")
        except ValueError:
            example = {"--cap": "20%", "--stock": "1000"}.get(flag, "2.5")
            raise InputError(
                f"{flag} takes an arm and a number, such as coupon={example}, not {text!r}"
            ) from None
    return found


def as_flag(name: str, value: object) -> str:
    """The option that stands for a library argument, as it would be typed."""
    flag = "--category" if name == "categories" else f"--{name.replace('_', '-')}"
    if value is ... or value is True:
        return flag
    return " ".join(
        f"{flag} {shlex.quote(str(one))}" for one in (value if isinstance(value, list) else [value])
    )
