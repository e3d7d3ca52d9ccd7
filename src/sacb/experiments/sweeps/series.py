"""One problem's final regrets across the horizons of a sweep."""

import numpy as np

from sacb.arrays import Floats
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

    def regret(self, policy: str) -> list[Mean]:
        return [Mean.of(runs) for runs in self._regret[policy].T]

    def regret_difference(self, policy: str, baseline: str) -> list[Mean]:
        return [Mean.of(runs) for runs in (self._regret[policy] - self._regret[baseline]).T]

    def slope(self, policy: str) -> Mean:
        return Mean.of(self._slope_by_run(policy))

    def slope_difference(self, policy: str, baseline: str) -> Mean:
        return Mean.of(self._slope_by_run(policy) - self._slope_by_run(baseline))

    def _slope_by_run(self, policy: str) -> Floats:
        return slope_by_run(np.array(self.horizons, dtype=float), self._regret[policy])
