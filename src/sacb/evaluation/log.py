"""Logged bandit feedback as arrays, whatever it was read from."""

import unicodedata
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

    from sacb.tables import Features

# An arm with fewer rows, or fewer units, gets no estimate.
MIN_ARM_ROWS, MIN_ARM_UNITS = 5, 2
_MAX_SPANS, _MIN_SPAN_ROWS = 12, 200


@dataclass(frozen=True)
class Log:
    """Rows in order of time where that is known, and shuffled where the file was sorted.

    Attributes:
        arms: Each row's arm, as a position in `arm_names`.
        features: In order of their names, so that the order of a file's columns makes no difference.
        listed_features: Their names in the file's order.
        positions: Each row's position in its source.
        labels: What an export calls each row: its number in the file, or its decision's id.
        weights: The number of decisions that each row stands for.
        is_grouped: Whether a weight counts decisions that all happened, or scales up one that was sampled.
        probabilities: The probability of each row's arm. Infinite where it is not known, for a weight of 0.
        chances: Every arm's probability in each row, with shape (n, K), if that is known.
        has_stated_probabilities: Whether the source gave probabilities.
        is_experiment: Whether the probabilities are the arms' shares of the log, or of each period.
        has_eligibility: Whether the source gave `chances`, so that a chance of 0 means "not on offer".
        times: Each row's time, NaN where it is blank. In days since 1970 if `is_dated`.
        is_sorted: Whether the source's rows were sorted, so that their order says nothing of time.
        units: Each row's unit, such as its customer, if any unit has several rows.
        costs: What each arm costs, by its position. Empty if nothing does.
        left_out: The reason for each column that is not a feature.
        notes: What a reader should know about how the log was read.
        is_net: Whether a store has taken costs off the rewards already.
        retired: The arms that a store no longer offers.
        attributes: A store's row for each arm.
    """

    name: str
    reward_name: str
    arm_names: tuple[str, ...]
    arms: Ints
    rewards: Floats
    features: "Features"
    listed_features: tuple[str, ...]
    positions: Ints
    labels: Array
    weights: Floats
    probabilities: Floats
    chances: Array | None = None
    is_grouped: bool = False
    has_stated_probabilities: bool = True
    is_experiment: bool = False
    has_eligibility: bool = False
    periods: int = 1
    time_column: str | None = None
    times: Floats | None = None
    is_dated: bool = False
    is_sorted: bool = False
    units: Ints | None = None
    costs: tuple[float, ...] = ()
    minimise: bool = False
    left_out: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_from_store: bool = False
    is_net: bool = False
    retired: tuple[str, ...] = ()
    attributes: "DataFrame | None" = None

    def __len__(self) -> int:
        return len(self.arms)

    def take(self, rows: Ints) -> Self:
        arrays: Any = {name: getattr(self, name) for name in self.__dataclass_fields__}
        taken: Any = {name: array[rows] for name, array in arrays.items() if isinstance(array, np.ndarray)}
        return replace(self, features=replace(self.features, values=self.features.values[rows]), **taken)

    def with_note(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def without(self, reasons: dict[str, str]) -> Self:
        """The log without these features."""
        old = self.features
        kept = [feature for feature, name in enumerate(old.names) if name not in reasons]
        if len(kept) == len(old.names):
            return replace(self, left_out=self.left_out | reasons)
        return replace(self, features=chosen_features(old, kept), left_out=self.left_out | reasons)

    def position(self, arm: object, argument: str) -> int:
        """The position of an arm that the user named in an argument."""
        for spelling in (str, label_key):
            if spelling(str(arm)) in (names := [spelling(name) for name in self.arm_names]):
                return names.index(spelling(str(arm)))
        raise InputError(f"{argument} names {arm!r}, but the arms of {self.name} are {list(self.arm_names)}")

    @property
    def contexts(self) -> Floats:
        """The features' values. A policy needs at least one column."""
        return self.features.values if self.features.names else np.zeros((len(self), 1))

    @property
    def has_fixed_shares(self) -> bool:
        """Whether each arm had the same chance in every row."""
        return self.is_experiment and self.periods == 1

    @cached_property
    def decisions(self) -> int:
        return round(self.weights.sum())

    @cached_property
    def counts(self) -> Ints:
        """Each arm's observed decisions."""
        counted = self.weights if self.is_grouped else None
        return np.bincount(self.arms, counted, len(self.arm_names)).astype(np.int64)

    @cached_property
    def counts_by_name(self) -> dict[str, int]:
        return dict(zip(self.arm_names, self.counts.tolist(), strict=True))

    @cached_property
    def unit_counts(self) -> Ints:
        """The number of units in which each arm was given."""
        if self.units is None:
            return self.counts
        count = len(self.arm_names)
        return np.bincount(np.unique(self.units * count + self.arms) % count, minlength=count)

    @cached_property
    def estimable(self) -> list[int]:
        return np.flatnonzero((self.counts >= MIN_ARM_ROWS) & (self.unit_counts >= MIN_ARM_UNITS)).tolist()

    @cached_property
    def inverse_probabilities(self) -> Floats:
        return 1 / self.probabilities

    @cached_property
    def centre(self) -> float:
        return float(np.median(self.rewards))

    @cached_property
    def scale(self) -> float:
        """The reward that one standard unit stands for. It is negative if lower rewards are better."""
        return (float(np.ptp(self.rewards)) or 1.0) * (-1 if self.minimise else 1)

    @cached_property
    def standard_costs(self) -> Floats:
        return np.array(self.costs or np.zeros(len(self.arm_names))) / abs(self.scale)

    @cached_property
    def payoffs(self) -> Floats:
        """Rewards net of costs in standard units, in which higher is better and float32 is precise enough."""
        return (self.rewards - self.centre) / self.scale - self.standard_costs[self.arms]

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

    def spans(self) -> list[tuple[float, float, Mask]]:
        """The start, end and rows of runs of about equal length, in days since 1970 or else in rows.

        Rows with no time are in none.
        """
        clock = self.times if self.times is not None and self.is_dated else np.arange(float(len(self)))
        known = clock[~np.isnan(clock)]
        count = min(max(self.counts.sum() // _MIN_SPAN_ROWS, 1), _MAX_SPANS)
        starts = np.unique(np.quantile(known, np.arange(count) / count, method="lower"))
        # The last one ends one tick of the clock after its last row.
        ticks = np.diff(np.unique(known))
        ends = np.append(starts[1:], known.max() + (ticks.min() if len(ticks) else 1.0))
        return [
            (start, end, (clock >= start) & (clock < end)) for start, end in zip(starts, ends, strict=True)
        ]

    def sample(self, count: int) -> Ints:
        """Up to `count` random decisions, as rows. A row of a grouped log may come many times."""
        generator = np.random.default_rng(0)
        if self.is_grouped:
            rate = min(2 * (count + 10) / self.decisions, 1.0)  # Amply more than `count`.
            copies = generator.binomial(self.weights.astype(np.int64), rate)
            return generator.permutation(np.repeat(np.arange(len(self)), copies))[:count]
        kept = np.flatnonzero(generator.random(len(self)) * self.weights.max() <= self.weights)
        return generator.choice(kept, min(count, len(kept)), replace=False)


def label_key(label: str) -> str:
    """An arm's label without case, letter width or a final full stop."""
    return (
        unicodedata.normalize("NFKC", label).casefold().strip().removesuffix(".").removesuffix("。").strip()
    )


def chosen_features(features: "Features", kept: list[int]) -> "Features":
    levels = {new: features.categories[old] for new, old in enumerate(kept) if old in features.categories}
    names = tuple(features.names[old] for old in kept)
    return replace(features, values=features.values.take(kept, axis=1), names=names, categories=levels)
