"""The options that `sacb init` and `sacb change` share."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from sacb import specs
from sacb.cli import options

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([smhd])", text)):
        raise typer.BadParameter(f"write {text!r} with a unit, as in 90s, 30m, 24h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def _value(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, parser=specs.parse)


Rewards = Annotated[Any, _value("LOW..HIGH", "Rewards outside this range are refused.")]
Silence = Annotated[Any, _value("VALUE|ignore", "The reward of a decision that has none after --wait.")]
Wait = Annotated[
    float | None, typer.Option(metavar="TIME", parser=_duration, help="How long a reward may take, as 24h.")
]
Floor = Annotated[
    float | None, options.share_option("Each eligible arm's minimum probability. By default 5% in all.")
]
Holdout = Annotated[float | None, options.share_option("The share of the units that always get --control.")]
Sticky = Annotated[
    float | None,
    typer.Option(metavar="TIME", parser=_duration, help="For so long, a unit gets the same decision back."),
]
HigherIsBetter = Annotated[
    list[str] | None, typer.Option(metavar="METRIC", help="A metric of which more is no harm. Repeatable.")
]
Caps = Annotated[
    list[str] | None, typer.Option("--cap", metavar="ARM=SHARE", help="An arm's largest share. Repeatable.")
]
Stock = Annotated[
    list[str] | None,
    typer.Option(metavar="ARM=COUNT", help="How often an arm may be given in all. Repeatable."),
]
Budget = Annotated[float | None, typer.Option(metavar="AMOUNT", help="The most cost in each --period.")]
Period = Annotated[
    float | None, typer.Option(metavar="TIME", parser=_duration, help="That of --budget, as 7d.")
]
PeriodStart = Annotated[str | None, typer.Option(metavar="DATE", help="Any time at which a period begins.")]
StockUntil = Annotated[str | None, typer.Option(metavar="DATE", help="Make the stock last until then.")]
Items = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A table with a row for each arm: its name and attributes."),
]
ItemColumn = Annotated[
    str | None, options.column_option("The names in --items. By default the first column.")
]
