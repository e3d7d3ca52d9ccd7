"""The regret of each policy and run in a simulation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.errors import InputError
from sacb.experiments.estimates import Mean, margin_of_mean
from sacb.plots.labels import labels_for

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

    def final_regret(self, policy: str) -> Floats:
        """One policy's regret at the horizon, for each run."""
        return self.regret(policy)[:, -1]

    def late_slope(self, policy: str) -> float | None:
        """The slope of log mean regret on log step, over the second half of the run.

        It is near 1 where a policy has stopped learning and still loses. None if the first half lost nothing.
        """
        half = np.searchsorted(self.checkpoints, self.checkpoints[-1] / 2, side="right") - 1
        mean = self.regret(policy).mean(axis=0)
        if half < 0 or mean[half] <= 0:
            return None
        return float(np.log(mean[-1] / mean[half]) / np.log(self.checkpoints[-1] / self.checkpoints[half]))

    def difference_records(self, baseline: str) -> list[dict[str, Any]]:
        """`differences` as plain values, with None for the interval of one run."""
        return [
            {"policy": policy, "baseline": baseline}
            | Mean.of(self.final_regret(policy) - self.final_regret(baseline)).record("difference")
            for policy in other_policies(list(self.runs), baseline)
        ]

    def differences(self, baseline: str) -> "DataFrame":
        """Each other policy's final regret less the baseline's, with a 95% interval from `low` to `high`.

        The runs are paired, since policies share each run's draws.
        """
        return frame_with_intervals(self.difference_records(baseline), "difference")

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
                    "median": float(np.median(self.final_regret(policy))),
                    "worst": float(self.final_regret(policy).max()),
                    "late_slope": self.late_slope(policy),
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
        """A row for each policy, with its `records` and the mean's 95% interval from `low` to `high`."""
        optional = "smoothness", "hand_over_step", "late_slope"
        return frame_with_intervals(self.records(), *optional).set_index("name")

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

    def plot(self, *, log: bool = False, labels: Mapping[str, str] | None = None) -> "Figure":
        """Mean regret against time with 95% bands, on linear or logarithmic axes.

        `labels` replaces the names of policies or of the problem. In a label `$...$` is mathematics.
        """
        from sacb.plots.curves import Curve, Panel, plot_panels

        shown = labels_for([self.name, *self.runs], labels)
        curves = [Curve(shown[policy], self.checkpoints, *self.band(policy)) for policy in self.runs]
        panel = Panel(shown[self.name], curves)
        return plot_panels([panel], "Decisions", "Regret (mean and 95% band)", log_x=log, log_y=log)

    def __repr__(self) -> str:
        table = as_text(self.summary()[["regret", "low", "high", "smoothness"]], index_names=False)
        return "\n".join([f"{self.name}, {self.checkpoints[-1]:,} steps", table, *self.notes()])

    def band(self, policy: str) -> tuple[Floats, Floats, Floats]:
        """The mean over runs, and Student's 95% interval for it. Regret is never negative."""
        regret = self.regret(policy)
        mean, margin = regret.mean(axis=0), margin_of_mean(regret)
        return mean, np.maximum(mean - margin, 0), mean + margin


def other_policies(policies: list[str], baseline: str) -> list[str]:
    """The policies to compare with a baseline, which must be one of them."""
    if baseline not in policies:
        raise InputError(f"the baseline must be one of the policies {policies}, not {baseline!r}")
    if len(policies) < 2:
        raise InputError(f"there is no other policy to compare with the baseline {baseline!r}")
    return [policy for policy in policies if policy != baseline]


def frame_with_intervals(records: list[dict[str, Any]], *optional: str) -> "DataFrame":
    """The records as a frame, with "interval" as the columns `low` and `high`.

    There and in the `optional` columns, None becomes NaN.
    """
    import pandas as pd

    frame = pd.DataFrame(records).astype(dict.fromkeys(optional, float))
    place = list(frame).index("interval")
    low, high = np.array([interval or [np.nan] * 2 for interval in frame.pop("interval")]).T
    frame.insert(place, "high", high)
    frame.insert(place, "low", low)
    return frame


def as_text(summary: "DataFrame", **options: Any) -> str:
    """A summary without the columns that no policy has a figure for."""
    return summary.dropna(axis="columns", how="all").round(2).to_string(**options)


def _mean_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
