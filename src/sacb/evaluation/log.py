"""Logged bandit feedback as arrays, whatever it was read from."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sacb.arrays import Floats, Ints, Mask

if TYPE_CHECKING:
    from sacb.tables import Features

# An arm with fewer rows gets no estimate.
MIN_ARM_ROWS = 5
# Probabilities that differ by less than this share differ only by rounding.
_ROUNDING = 0.02


@dataclass(frozen=True)
class Log:
    """Rows in order of time, where that is known.

    Attributes:
        arms: Each row's arm, as a position in `arm_names`.
        propensities: The probability of each row's arm, or None if the arms were assigned at random.
        eligible: Which arms had any chance in each row, with shape (n, K), if that is known.
        time_column: The name of the column by which the rows were put in order, if there is one.
        days: Each row's time in days since 1970, if that column holds dates.
        units: Each row's unit of randomisation, such as its customer, if a unit's rows share one arm.
        left_out: The reason for each column that is not a feature.
        suspected_leaks: Features that predict the reward so well that they may be outcomes.
        notes: What a reader should know about which rows count.
        is_from_store: Whether a `Bandit` recorded it, so that its features and probabilities need no checks.
    """

    name: str
    reward_name: str
    arm_names: tuple[str, ...]
    arms: Ints
    rewards: Floats
    features: "Features"
    propensities: Floats | None = None
    eligible: Mask | None = None
    time_column: str | None = None
    days: Floats | None = None
    units: Ints | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    suspected_leaks: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    is_from_store: bool = False

    def __len__(self) -> int:
        return len(self.arms)

    @property
    def contexts(self) -> Floats:
        """The features' values. A policy needs at least one column."""
        return self.features.values if self.features.names else np.zeros((len(self), 1))

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.arms, minlength=len(self.arm_names))

    @cached_property
    def counts_by_name(self) -> dict[str, int]:
        return dict(zip(self.arm_names, self.counts.tolist(), strict=True))

    @cached_property
    def estimable(self) -> list[int]:
        return np.flatnonzero(self.counts >= MIN_ARM_ROWS).tolist()

    @cached_property
    def has_fixed_shares(self) -> bool:
        """Whether each arm had the same chance in every row, as in an ordinary experiment."""
        if self.propensities is None:
            return True
        arm_means = np.bincount(self.arms, self.propensities, len(self.counts)) / np.maximum(self.counts, 1)
        is_constant = (abs(self.propensities / arm_means[self.arms] - 1) <= _ROUNDING).all()
        return bool(is_constant and arm_means.sum() <= 1 + 2 * _ROUNDING)

    @cached_property
    def probabilities(self) -> Floats:
        """The propensities, or with fixed shares the observed shares, which give a lower variance."""
        if self.propensities is None or self.has_fixed_shares:
            return (self.counts / len(self))[self.arms]
        return self.propensities

    @cached_property
    def weights(self) -> Floats:
        """Inverse propensity weights. Where propensities vary they are clipped at max(√n/3, 2K, 10)."""
        cap = math.inf if self.has_fixed_shares else max(math.sqrt(len(self)) / 3, 2 * len(self.counts), 10)
        return 1 / np.maximum(self.probabilities, 1 / cap)

    def sample(self, count: int) -> Ints:
        """Up to `count` random rows, no two of them from one unit."""
        return self._shuffled[:count]

    @cached_property
    def _shuffled(self) -> Ints:
        generator = np.random.default_rng(0)
        rows = generator.permutation(len(self))
        if self.units is not None:
            rows = generator.permutation(rows[np.unique(self.units[rows], return_index=True)[1]])
        return rows
