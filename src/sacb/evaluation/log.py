"""A log of decisions as arrays, whatever it was read from."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sacb.arrays import Floats, Ints, Mask

if TYPE_CHECKING:
    from sacb.tables import Features

# An arm with fewer rows gets no estimate.
LEAST_ROWS = 5
# Probabilities that differ by less than this share differ only by rounding.
_ROUNDING = 0.02


@dataclass(frozen=True)
class Log:
    """Rows in order of time, where that is known.

    Attributes:
        arms: Each row's arm, as a position in `arm_names`.
        stated: The probability of each row's arm, or None if the arms were assigned at random.
        offered: Which arms had any chance in each row, with shape (n, K), if that is known.
        clock: The name of the column by which the rows were put in order, if there is one.
        days: Each row's time in days since 1970, if that column holds dates.
        units: Each row's group, if whole groups were given an arm, such as the visits of one customer.
        left_out: Why each other column is no feature.
        suspects: Features that behave like outcomes, though they need not be.
        notes: What a reader should know about which rows count.
        is_own: Whether a `Bandit` recorded it, so that its features and probabilities need no checks.
    """

    name: str
    reward_name: str
    arm_names: tuple[str, ...]
    arms: Ints
    rewards: Floats
    features: "Features"
    stated: Floats | None = None
    offered: Mask | None = None
    clock: str | None = None
    days: Floats | None = None
    units: Ints | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    suspects: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    is_own: bool = False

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
    def estimable(self) -> list[int]:
        return np.flatnonzero(self.counts >= LEAST_ROWS).tolist()

    @cached_property
    def is_fixed(self) -> bool:
        """Whether each arm had the same chance in every row, as in an ordinary experiment."""
        if self.stated is None:
            return True
        usual = np.bincount(self.arms, self.stated, len(self.counts)) / np.maximum(self.counts, 1)
        alike = (abs(self.stated / usual[self.arms] - 1) <= _ROUNDING).all()
        return bool(alike and usual.sum() <= 1 + 2 * _ROUNDING)

    @cached_property
    def probabilities(self) -> Floats:
        """In an ordinary experiment the arms' actual shares serve better than the planned ones."""
        return (self.counts / len(self))[self.arms] if self.stated is None or self.is_fixed else self.stated

    @cached_property
    def weights(self) -> Floats:
        """Inverse probabilities, cut off where a few rows would add more noise than they remove doubt."""
        cap = math.inf if self.is_fixed else max(math.sqrt(len(self)) / 3, 2 * len(self.counts), 10)
        return 1 / np.maximum(self.probabilities, 1 / cap)

    def sample(self, most: int) -> Ints:
        """Up to `most` random rows, no two of them from one unit."""
        return self._shuffled[:most]

    @cached_property
    def _shuffled(self) -> Ints:
        generator = np.random.default_rng(0)
        rows = generator.permutation(len(self))
        if self.units is not None:
            rows = generator.permutation(rows[np.unique(self.units[rows], return_index=True)[1]])
        return rows
