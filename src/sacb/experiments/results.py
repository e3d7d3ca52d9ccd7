"""The regret of each policy and run in a simulation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sacb.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class Run:
    """One policy's run. `seconds` is CPU time with drawing and scoring; `policy_seconds` is without."""

    policy: str
    seed: int
    run: int
    regret: Floats
    seconds: float
    policy_seconds: float
    smoothness: float | None
    hand_over_step: int | None
    still_sampling: bool


class Results:
    """Regret at log-spaced `checkpoints`, for each policy and run."""

    def __init__(self, name: str, checkpoints: Ints, runs: list[Run]) -> None:
        self.name = name
        self.checkpoints = checkpoints
        self.runs: dict[str, list[Run]] = {}
        for run in runs:
            self.runs.setdefault(run.policy, []).append(run)

    def regret(self, policy: str) -> Floats:
        """One policy's regret so far, with shape (runs, checkpoints)."""
        return np.array([run.regret for run in self.runs[policy]])

    def records(self) -> list[dict[str, Any]]:
        """The summary as plain values, with None where there is no figure."""
        records = []
        for policy, runs in self.runs.items():
            mean, low, high = (float(curve[-1]) for curve in self.band(policy))
            records.append(
                {
                    "name": policy,
                    "regret": mean,
                    "interval": [low, high] if len(runs) > 1 else None,
                    "smoothness": _mean_of_known([run.smoothness for run in runs]),
                    "hand_over_step": _mean_of_known([run.hand_over_step for run in runs]),
                    "still_sampling": sum(run.still_sampling for run in runs),
                    "seconds": sum(run.seconds for run in runs),
                    "policy_seconds": sum(run.policy_seconds for run in runs),
                }
            )
        return records

    def notes(self) -> list[str]:
        """Warnings to show beside the summary."""
        return [
            f"{policy}: sampling never ended in {count} of {len(runs)} runs, which have no estimate of β."
            for policy, runs in self.runs.items()
            if (count := sum(run.still_sampling for run in runs))
        ]

    def summary(self) -> "DataFrame":
        """A row for each policy: mean final regret, its 95% interval from `low` to `high`, β̂ and time."""
        import pandas as pd

        records = self.records()
        intervals = np.array([record.pop("interval") or [np.nan] * 2 for record in records])
        summary = (
            pd.DataFrame(records).set_index("name").astype({"smoothness": float, "hand_over_step": float})
        )
        summary.insert(1, "low", intervals[:, 0])
        summary.insert(2, "high", intervals[:, 1])
        return summary

    def frame(self) -> "DataFrame":
        """A tidy frame with the columns policy, run, step and regret. Runs are numbered across seeds."""
        import pandas as pd

        runs = [run for runs in self.runs.values() for run in runs]
        numbers = [number for runs in self.runs.values() for number in range(len(runs))]
        return pd.DataFrame(
            {
                "policy": np.repeat([run.policy for run in runs], len(self.checkpoints)),
                "run": np.repeat(numbers, len(self.checkpoints)),
                "step": np.tile(self.checkpoints, len(runs)),
                "regret": np.concatenate([run.regret for run in runs]),
            }
        )

    def plot(self, *, log: bool = False) -> "Figure":
        """Mean regret against time with 95% bands, on linear or logarithmic axes."""
        from sacb.plots.regret import plot_regret

        return plot_regret(self.name, self.checkpoints, {name: self.band(name) for name in self.runs}, log)

    def __repr__(self) -> str:
        table = self.summary()[["regret", "low", "high", "smoothness"]].round(2).to_string(index_names=False)
        return "\n".join([f"{self.name}, {self.checkpoints[-1]:,} steps", table, *self.notes()])

    def band(self, policy: str) -> tuple[Floats, Floats, Floats]:
        """The mean over runs, and Student's 95% interval for it. Regret is never negative."""
        from scipy.special import stdtrit

        regret = self.regret(policy)
        runs, mean = len(regret), regret.mean(axis=0)
        half = stdtrit(runs - 1, 0.975) * regret.std(axis=0, ddof=1) / np.sqrt(runs) if runs > 1 else np.nan
        return mean, np.maximum(mean - half, 0), mean + half


def _mean_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
