"""Means and slopes over independent runs, with their 95% intervals."""

from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Floats


class Mean(NamedTuple):
    """A mean over runs, and half the width of Student's 95% interval, which is NaN for one run."""

    value: float
    margin: float

    @classmethod
    def of(cls, runs: Floats) -> "Mean":
        return cls(float(runs.mean()), float(margin_of_mean(runs)))

    def record(self, name: str) -> dict[str, Any]:
        """Plain values, with None where there is no figure."""
        interval = None if np.isnan(self.margin) else [self.value - self.margin, self.value + self.margin]
        return {name: None if np.isnan(self.value) else self.value, "interval": interval}


def margin_of_mean(runs: Floats) -> Any:
    """Half the width of Student's 95% interval for the mean along the first axis."""
    from scipy.special import stdtrit

    count = len(runs)
    return stdtrit(count - 1, 0.975) * runs.std(axis=0, ddof=1) / np.sqrt(count) if count > 1 else np.nan


def slope_by_run(horizons: Floats, regret: Floats) -> Floats:
    """The least-squares slope of log mean regret on log horizon, plus each run's first-order effect on it.

    `regret` has shape (runs, horizons). The values' mean is the slope, and their standard error is the delta
    method's. A run's horizons share their draws, so they move together, and the residuals of the line would
    not give an interval. The values are NaN with one horizon, or where a mean is 0.
    """
    means = regret.mean(axis=0)
    if len(horizons) < 2 or not (means > 0).all():
        return np.full(len(regret), np.nan)
    centred = np.log(horizons) - np.log(horizons).mean()
    return (np.log(means) + regret / means - 1) @ centred / (centred @ centred)
