"""The results of a sweep, by problem and horizon."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sacb.experiments.results import Results

if TYPE_CHECKING:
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

    def notes(self) -> list[str]:
        """Counts of runs and warnings, to show beside the summary."""
        notes = [f"Runs played: {self.played:,}. Found stored: {self.reused:,}."]
        if self._damaged:
            notes.append(f"Stored runs that were damaged, and so played again: {self._damaged:,}.")
        for (problem, horizon), results in self.items():
            notes += [f"{problem}, {horizon:,} steps, {note}" for note in results.notes()]
        return notes

    def __repr__(self) -> str:
        columns = ["problem", "horizon", "policy", "regret", "low", "high", "smoothness"]
        return "\n".join([self.summary()[columns].round(2).to_string(index=False), *self.notes()])
