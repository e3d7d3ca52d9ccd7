"""What a study hands to the page."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from matplotlib.figure import Figure
from pandas import DataFrame

from sacb.experiments.sweeps.results import SweepResults
from sacb.plots import style

# `sacb.sweep`, with its folder and its workers already chosen.
Sweep = Callable[..., SweepResults]


@dataclass(frozen=True)
class Check:
    """A claim and what was measured. `holds` is None for a question on which no paper has a claim."""

    claim: str
    measured: str
    holds: bool | None = None

    @property
    def verdict(self) -> str:
        return "No claim" if self.holds is None else "Holds" if self.holds else "Does not hold"


@dataclass(frozen=True)
class Exhibit:
    """A figure and its data, which are written as `name`.png and `name`.csv."""

    name: str
    caption: str
    figure: Figure
    data: DataFrame

    @cached_property
    def png(self) -> bytes:
        return style.png(self.figure)


@dataclass(frozen=True)
class Finding:
    title: str
    method: str
    checks: list[Check]
    exhibits: list[Exhibit]


def rounded(regret: float) -> str:
    return f"{regret:,.0f}" if abs(regret) >= 100 else f"{regret:.3g}"
