"""The result of a study: its checks, figures and data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from matplotlib.figure import Figure
from pandas import DataFrame

from sacb.experiments.sweeps.results import SweepResults
from sacb.plots import style
from sacb.plots.studies import Series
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


def series(label: str, rows: DataFrame, x: str, y: str = "regret") -> Series:
    """Column `y` against column `x`, with the interval in the columns "low" and "high"."""
    xs, ys, low, high = (rows[name].to_numpy(float) for name in (x, y, "low", "high"))
    return Series(label, xs, ys, (low, high))


def regret_series(data: DataFrame, labels: Mapping[str, str]) -> list[Series]:
    """Regret against the assumed β, for each policy in `labels` that the data hold."""
    rows = dict(iter(data.groupby("policy")))
    return [series(label, rows[name], "assumed_smoothness") for name, label in labels.items() if name in rows]


def rounded(regret: float) -> str:
    return f"{regret:,.0f}" if abs(regret) >= 100 else f"{regret:.3g}"
