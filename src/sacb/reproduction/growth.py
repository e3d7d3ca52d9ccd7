"""Regret against the horizon, in the worst case over a family of problems.

A table of runs has a column for each policy, horizon and width of the bumps. A single problem is a family
with the one width 1.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from sacb.experiments.estimates import margin_of_mean
from sacb.problems import Problem
from sacb.reproduction.intervals import Interval, Means, by_run, jackknife, ratio
from sacb.reproduction.results import Sweep

SLOPE_TOLERANCE, REGRET_TOLERANCE = 0.1, 1.5
TOLD, TOO_LITTLE, TOO_MUCH = "ABSE told β", "ABSE told β/4, L = 1", "ABSE told 1, L = 1"
SACB, UNIFORM = "SACB", "Uniform play"
# The problems at a horizon, by the width of their bumps.
Family = Callable[[int], Mapping[float, Problem | str]]


class Case(NamedTuple):
    smoothness: float
    margin: float
    dim: int

    def __str__(self) -> str:
        return f"β = {self.smoothness:g}, α = {self.margin:g}, d = {self.dim}"

    def widths(self, horizon: int) -> list[float]:
        """From 1 down, by about 2, to the width T^(−1/(2β + d)) of the lower bound's proof."""
        finest = horizon ** (1 / (2 * self.smoothness + self.dim))
        # Powers of 2 alone would line every bump up with ABSE's cells.
        across = {round(2 ** (step + 0.5)) for step in range(round(math.log2(finest) - 0.75))}
        return [1 / count for count in sorted({1, 2, *across, round(finest)})]

    def wrong_guesses(self) -> list[str]:
        """In theory, each has a steeper slope on the bumps than ABSE told β."""
        return [TOO_LITTLE, TOO_MUCH] if self.smoothness < 1 else [TOO_LITTLE]

    def bumps(self, horizon: int) -> dict[float, str]:
        """The family behind the lower bound."""
        keys = f"smoothness={self.smoothness},margin={self.margin},dim={self.dim}"
        return {width: f"bumps:{keys},width={width}" for width in self.widths(horizon)}


def horizons_and_runs(quick: bool) -> tuple[list[int], int]:
    powers, runs = (range(11, 16, 2), 3) if quick else (range(13, 20, 2), 10)
    return [2**power for power in powers], runs


def policies_for(smoothness: float, names: Iterable[str]) -> dict[str, str]:
    specs = {
        TOLD: f"abse:smoothness={smoothness}",
        # Without a fixed L, ABSE measures its bias, and so adapts too.
        TOO_LITTLE: f"abse:smoothness={smoothness / 4},lipschitz=1",
        TOO_MUCH: "abse:smoothness=1,lipschitz=1",
        SACB: "sacb",
        UNIFORM: "uniform",
    }
    return {name: specs[name] for name in names}


def play(
    sweep: Sweep, family: Family, policies: dict[str, str], horizons: Iterable[int], runs: int
) -> pd.DataFrame:
    """The table of runs."""
    frames = []
    for horizon in horizons:
        problems = {f"width {width!r}": problem for width, problem in family(horizon).items()}
        frame = sweep(problems, policies, horizon, runs).frame()
        frames.append(frame.assign(width=frame["problem"].str.removeprefix("width ").map(float)))
    return by_run(pd.concat(frames), ["policy", "horizon", "width"])


def slope(runs: pd.DataFrame, policy: str) -> Interval:
    """The least-squares slope of log worst-case regret on log horizon."""
    return jackknife(runs, lambda means: _slope(means, policy))


def slope_difference(runs: pd.DataFrame, policy: str, other: str) -> Interval:
    return jackknife(runs, lambda means: _slope(means, policy) - _slope(means, other))


def final_ratio(runs: pd.DataFrame, policy: str, other: str) -> Interval:
    """One policy's worst-case regret over another's, at the longest horizon."""
    return ratio(runs, lambda means: _worst(means, policy).iloc[-1] / _worst(means, other).iloc[-1])


def _worst(means: Means, policy: str) -> Means:
    return means.xs(policy).groupby("horizon").max()


def _slope(means: Means, policy: str) -> float:
    worst = _worst(means, policy)
    covariance = np.cov(np.log(worst.index.to_numpy(float)), np.log(worst.to_numpy()))
    return covariance[0, 1] / covariance[0, 0]


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each policy, horizon and width: the mean regret and Student's 95% interval."""
    mean, half = runs.mean(), margin_of_mean(runs.to_numpy())
    rows = pd.DataFrame({"regret": mean, "low": (mean - half).clip(lower=0), "high": mean + half})
    return rows.reset_index()


def worst_rows(runs: pd.DataFrame) -> pd.DataFrame:
    """The rows of `summary` at the worst widths, with each policy's slope and its interval."""
    rows = summary(runs)
    rows = rows.loc[rows.groupby(["policy", "horizon"], sort=False)["regret"].idxmax()]
    slopes = {policy: slope(runs, policy) for policy in rows["policy"].unique()}
    columns = pd.DataFrame(slopes, index=["slope", "slope_low", "slope_high"]).T
    return rows.join(columns, on="policy")
