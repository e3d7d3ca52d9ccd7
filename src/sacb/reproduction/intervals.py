"""95% intervals for any function of mean results, from the scatter between runs.

Runs with the same number share their random draws, whatever the policy, problem or horizon. So a run is left
out as a whole, which keeps comparisons paired.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import stats

if TYPE_CHECKING:
    Means: TypeAlias = pd.Series[float]
else:
    Means = pd.Series
Statistic = Callable[[Means], float]


class Interval(NamedTuple):
    """An estimate and its 95% interval, whose ends are NaN if there is only one run."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if not math.isfinite(self.value):
            return "not measurable"
        if math.isnan(self.low):
            return f"{self.value:z.2f} (no interval)"
        return f"{self.value:z.2f} ({self.low:z.2f} to {self.high:z.2f})"


def by_run(rows: pd.DataFrame, keys: list[str], values: str = "regret") -> pd.DataFrame:
    """A table with a row for each run, and a column for each combination of `keys`."""
    return rows.pivot(index="run", columns=keys, values=values)


def jackknife(runs: pd.DataFrame, statistic: Statistic) -> Interval:
    """`statistic` of the columns' means, with Student's interval from leaving out each run in turn."""
    count = len(runs)
    # A regret of 0 has no logarithm. The interval is then NaN, which no verdict rests on.
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(runs.mean()))
        if count < 2:
            return Interval(value, math.nan, math.nan)
        left_out = [statistic(runs.drop(index=run).mean()) for run in runs.index]
        half = float(stats.t.ppf(0.975, count - 1) * np.sqrt((count - 1) * np.var(left_out)))
    return Interval(value, value - half, value + half)


def ratio(runs: pd.DataFrame, statistic: Statistic) -> Interval:
    """The same for a ratio, whose interval is symmetric on a logarithmic scale."""
    return Interval(*np.exp(jackknife(runs, lambda means: np.log(statistic(means)))).tolist())
