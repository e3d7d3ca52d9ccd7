"""One problem's final regrets across the horizons of a sweep."""

from functools import partial

import numpy as np

from sacb.experiments.estimates import Mean, slope_by_run
from sacb.experiments.results import Results


class Series:
    """Run i has the same draws for every policy and horizon, so comparisons are paired by run."""

    def __init__(self, by_horizon: dict[int, Results]) -> None:
        self.horizons = sorted(by_horizon)
        self.policies = list(by_horizon[self.horizons[0]].runs)
        self.longest = by_horizon[self.horizons[-1]]
        self._regret = {
            policy: np.column_stack([by_horizon[horizon].final_regret(policy) for horizon in self.horizons])
            for policy in self.policies
        }

    def regret(self, policy: str, baseline: str | None = None) -> list[Mean]:
        """At each horizon, the policy's regret, less the baseline's if there is one."""
        runs = self._regret[policy] - (0 if baseline is None else self._regret[baseline])
        return [Mean.of(at_horizon) for at_horizon in runs.T]

    def slope(self, policy: str, baseline: str | None = None) -> Mean:
        slope_of = partial(slope_by_run, np.array(self.horizons, dtype=float))
        less = 0 if baseline is None else slope_of(self._regret[baseline])
        return Mean.of(slope_of(self._regret[policy]) - less)
