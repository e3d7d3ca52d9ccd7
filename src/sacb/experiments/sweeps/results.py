"""The results of a sweep, by problem and horizon."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sacb.experiments.results import Results, as_text, frame_with_intervals, other_policies
from sacb.experiments.sweeps import presenting
from sacb.experiments.sweeps.series import Series

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class SweepResults(Mapping[tuple[str, int], Results]):
    """The `Results` of each problem and horizon, as `results[problem, horizon]`, with all seeds pooled.

    Attributes:
        played: How many runs this call played.
        reused: How many it found stored.
    """

    def __init__(self, cells: dict[tuple[str, int], Results], played: int, reused: int, damaged: int) -> None:
        self._cells, self._damaged = cells, damaged
        self.played, self.reused = played, reused

    def __getitem__(self, key: tuple[str, int]) -> Results:
        return self._cells[key]

    def __iter__(self) -> Iterator[tuple[str, int]]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def records(self) -> list[dict[str, Any]]:
        """Plain values for each problem and horizon, with its `Results.records()` under "policies"."""
        return [
            {"problem": problem, "horizon": horizon, "policies": results.records()}
            for (problem, horizon), results in self.items()
        ]

    def summary(self) -> "DataFrame":
        """A row for each problem, horizon and policy, with the columns of `Results.summary()`."""
        import pandas as pd

        summaries = {key: results.summary() for key, results in self.items()}
        return pd.concat(summaries, names=["problem", "horizon", "policy"]).reset_index()

    def frame(self) -> "DataFrame":
        """A row for each run, with its final regret."""
        import pandas as pd

        rows = [
            {"problem": problem, "horizon": horizon} | dataclasses.asdict(run) | {"regret": run.regret[-1]}
            for (problem, horizon), results in self.items()
            for runs in results.runs.values()
            for run in runs
        ]
        return pd.DataFrame(rows).astype({"smoothness": float, "hand_over_step": float})

    def difference_records(self, baseline: str) -> list[dict[str, Any]]:
        """`differences` as plain values, with None for the interval of one run."""
        return [
            {"problem": problem, "horizon": horizon} | record
            for (problem, horizon), results in self.items()
            for record in results.difference_records(baseline)
        ]

    def differences(self, baseline: str) -> "DataFrame":
        """A row for each problem, horizon and other policy, with the columns of `Results.differences()`."""
        return frame_with_intervals(self.difference_records(baseline), "difference")

    def slope_records(self, baseline: str | None = None) -> list[dict[str, Any]]:
        """`slopes` as plain values, with None where there is no figure."""
        return [
            {"problem": problem, "policy": policy} | series.slope(policy, baseline).record("slope")
            for problem, series in self._series().items()
            for policy in (series.policies if baseline is None else other_policies(series.policies, baseline))
        ]

    def slopes(self, baseline: str | None = None) -> "DataFrame":
        """For each problem and policy, the slope of log mean regret on log horizon, with its 95% interval.

        With a baseline, each other policy's slope less the baseline's, from paired runs. A slope is NaN if
        there is one horizon, or if a mean regret is 0.
        """
        return frame_with_intervals(self.slope_records(baseline), "slope")

    def plot(
        self, *, labels: Mapping[str, str] | None = None, guide: float | Mapping[str, float] | None = None
    ) -> "Figure":
        """Regret against the horizon on logarithmic axes, with fitted slopes, in a panel for each problem.

        `labels` replaces the names of policies or problems. In a label `$...$` is mathematics.
        `guide` draws T^ζ, for one exponent ζ or a dict from problems to theirs.
        """
        return presenting.plot(self._series(), labels, guide)

    def table(
        self,
        format: str = "markdown",
        *,
        baseline: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """Regret at each horizon and its slope, as "markdown" or "latex". ± gives the 95% interval.

        The median, the worst run and the late slope are those at each problem's longest horizon.
        A baseline adds rows of paired differences from it. `labels` is as for `plot`.
        """
        return presenting.table(self._series(), format, baseline, labels)

    def _series(self) -> dict[str, Series]:
        by_problem: dict[str, dict[int, Results]] = {}
        for (problem, horizon), results in self.items():
            by_problem.setdefault(problem, {})[horizon] = results
        return {problem: Series(by_horizon) for problem, by_horizon in by_problem.items()}

    def notes(self) -> list[str]:
        """Counts of runs and warnings, to show beside the summary."""
        notes = [f"Runs played: {self.played:,}. Found stored: {self.reused:,}."]
        if self._damaged:
            notes.append(f"Stored runs that were damaged, and so played again: {self._damaged:,}.")
        for (problem, horizon), results in self.items():
            notes += [f"{problem}, {horizon:,} steps, {note}" for note in results.notes()]
        return notes

    def __repr__(self) -> str:
        summary = self.summary().drop(
            columns=["hand_over_step", "still_sampling", "seconds", "policy_seconds"]
        )
        return "\n".join([as_text(summary, index=False), *self.notes()])
