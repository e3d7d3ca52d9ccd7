"""The result of a study: its checks, figures and data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from matplotlib.figure import Figure
from pandas import DataFrame, concat

from sacb.experiments.sweeps.results import SweepResults
from sacb.plots import style
from sacb.plots.curves import Curve
from sacb.reproduction.verdicts import Check

# `sacb.sweep`, with its folder and its workers already chosen.
Sweep = Callable[..., SweepResults]


@dataclass(frozen=True)
class StudyFigure:
    """A figure and its data, which are written as `name`.png and `name`.csv."""

    name: str
    caption: str
    figure: Figure
    data: DataFrame

    @cached_property
    def png(self) -> bytes:
        return style.png(self.figure)


@dataclass(frozen=True)
class StudyResult:
    title: str
    method: str
    checks: list[Check]
    figures: list[StudyFigure]


def curve_of(label: str, rows: DataFrame, x: str, y: str = "regret") -> Curve:
    """Column `y` against column `x`, with the interval in the columns "low" and "high"."""
    xs, ys, low, high = (rows[name].to_numpy(float) for name in (x, y, "low", "high"))
    return Curve(label, xs, ys, low, high)


def curves_by(column: str, rows: DataFrame, x: str, y: str = "regret") -> list[Curve]:
    """A curve for each value in `column`, which is its label."""
    return [curve_of(str(label), own, x, y) for label, own in rows.groupby(column, sort=False)]


def by_assumed_smoothness(*sweeps: SweepResults) -> DataFrame:
    """A row for each problem and policy, whose name `NAME:smoothness=β` is split into two columns."""
    data = concat([results.summary() for results in sweeps], ignore_index=True)
    data["assumed_smoothness"] = data["policy"].str.partition("=")[2].replace("", None).astype(float)
    data["policy"] = data["policy"].str.partition(":")[0]
    return data[["problem", "horizon", "policy", "assumed_smoothness", "regret", "low", "high"]]


def regret_curves(data: DataFrame, labels: Mapping[str, str]) -> list[Curve]:
    """Regret against the assumed β, for each policy in `labels` that the data hold."""
    rows = dict(iter(data.groupby("policy")))
    return [
        curve_of(label, rows[name], "assumed_smoothness") for name, label in labels.items() if name in rows
    ]


def rounded(regret: float) -> str:
    return f"{regret:,.0f}" if abs(regret) >= 100 else f"{regret:.3g}"
