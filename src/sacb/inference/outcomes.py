"""Rewards as an interval sees them: how much each counts, which belong together, and their scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sacb.arrays import Floats, Ints


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    rewards: Floats
    weights: Floats  # The number of decisions that each row stands for.
    is_grouped: bool = False  # Whether a weight counts decisions that each had a draw of their own.
    units: Ints | None = None  # Each row's unit, such as its customer, if any unit has several rows.
    possible_units: Ints | None = None  # The values of a feature that may be a customer's id.
    minimise: bool = False

    def __len__(self) -> int:
        return len(self.rewards)

    @cached_property
    def centre(self) -> float:
        return float(np.median(self.rewards))

    @cached_property
    def scale(self) -> float:
        """The reward that one standard unit stands for. It is negative if lower rewards are better."""
        return (float(np.ptp(self.rewards)) or 1.0) * (-1 if self.minimise else 1)

    @cached_property
    def net_rewards(self) -> Floats:
        return self.rewards

    @cached_property
    def standard_costs(self) -> Floats:
        """Each arm's cost in standard units."""
        return np.zeros(1)

    @cached_property
    def payoffs(self) -> Floats:
        """Rewards net of costs in standard units, in which higher is better and float32 is precise enough."""
        return (self.net_rewards - self.centre) / self.scale

    @cached_property
    def is_constant(self) -> bool:
        """Equal rewards do not show how far one may differ, so they are taken to be yes/no outcomes."""
        return bool(self.rewards.min() == self.rewards.max())

    @cached_property
    def payoff_range(self) -> tuple[float, float]:
        """The least and the most that any arm can pay, going by the rewards seen."""
        seen = [self.rewards.min(), self.rewards.max(), *([0, 1] if self.is_constant else [])]
        ends = (np.array(seen) - self.centre) / self.scale
        return float(ends.min() - self.standard_costs.max()), float(ends.max() - self.standard_costs.min())
