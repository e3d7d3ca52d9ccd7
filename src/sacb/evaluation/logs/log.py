"""Logged bandit feedback as arrays, whatever it was read from."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.errors import InputError
from sacb.inference.outcomes import Outcomes
from sacb.live.names import ATTRIBUTE_PREFIX, prefixed
from sacb.live.setup import FEW_ARMS
from sacb.spelling import label_key

if TYPE_CHECKING:
    from pandas import DataFrame

    from sacb.tables import Features

# An arm with fewer rows, or fewer units, gets no estimate.
MIN_ARM_ROWS, MIN_ARM_UNITS = 5, 2
_MAX_SPANS, _MIN_SPAN_ROWS = 12, 200


@dataclass(frozen=True)
class Log(Outcomes):
    """Rows in order of time where that is known, and shuffled where the file was sorted."""

    name: str
    reward_name: str
    arm_names: tuple[str, ...]
    arms: Ints  # Positions in `arm_names`.
    probabilities: Floats  # Of each row's arm. Infinite if unknown, which gives an importance weight of 0.
    positions: Ints  # Each row's position in its source.
    labels: Array  # What an export calls each row: its number in the file, or its decision's id.
    features: "Features"  # In order of their names, so that the order of a file's columns does not matter.
    listed_features: tuple[str, ...] = ()  # Their names in the file's order.
    left_out: dict[str, str] = field(default_factory=dict)  # The reason for each other column.
    notes: tuple[str, ...] = ()
    is_sample: bool = False  # Whether the weights are sampling weights.
    rule: Ints | None = None  # The arm that the user's own rule gives each row.

    # How the arms were drawn.
    chance_table: Array | None = None  # Every arm's probability, if known. Row i has its `chance_rows[i]`.
    chance_rows: Ints | None = None
    has_stated_probabilities: bool = True
    is_experiment: bool = False  # Whether the probabilities are the arms' shares, in all or in each stratum.
    has_eligibility: bool = False  # Whether a chance of 0 means that the arm was not on offer.
    strata: Ints | None = None  # Each row's stratum, such as its campaign or its slot.
    slots: Ints | None = None  # Each row's place on its page, or 0 if it was shown alone.
    random_weights: Floats | None = None  # A catalogue's importance weights for random arms or pages.

    time_column: str | None = None
    times: Floats | None = None  # NaN where blank. In days since 1970 if `is_dated`.
    is_dated: bool = False
    is_sorted: bool = False  # Whether the source was sorted, so that its order says nothing of time.

    unit_name: str | None = None
    is_drawn_by_unit: bool = False  # Whether one draw gave a unit its arm for all of its rows.
    has_sure_units: bool = False  # Whether the units are surely subjects, and not versions of the arms.
    carried_over_by: str | None = None  # The id whose earlier arms are shown to affect its later rewards.
    may_hide_carry_over: bool = False  # Whether units return, and the test of that has little power.
    per: str = "decision"  # What one row is: a "decision", a "slot", or a "unit" with all its decisions.

    costs: tuple[float, ...] = ()  # By the arms' positions. Empty if nothing costs.
    is_net: bool = False  # Whether costs have been taken off the rewards already.

    # What a store adds.
    is_bandit: bool = False  # Whether it is a store, or a store's export.
    retired: tuple[str, ...] = ()  # The arms that a store no longer offers.
    attributes: "DataFrame | None" = None  # A store's row for each arm.
    control: str | None = None  # The one that a store was given.
    limited_arms: frozenset[str] = frozenset()  # Those that have a cap or a stock, or that spend a budget.
    holdout_rows: "DataFrame | None" = None  # A store's whole log. The rows above lack its holdout's.
    metric_rows: "DataFrame | None" = None  # As `Bandit.metrics` gives them.
    status: dict[str, Any] | None = None  # As `Bandit.status` gives it.
    higher_is_better: tuple[str, ...] = ()  # The metrics of which more is good.
    given_attributes: "DataFrame | None" = None  # For each row of the source, those that its arm had then.

    @classmethod
    def of(
        cls,
        name: str,
        reward_name: str,
        arm_names: tuple[str, ...],
        arms: Ints,
        probabilities: Floats,
        rewards: Floats,
        labels: Array,
    ) -> Self:
        """The rows of a source in their own order, with no weights or features yet."""
        from sacb.tables import Features  # This loads pandas.

        count = len(arms)
        given = name, reward_name, arm_names, arms, probabilities, np.arange(count), labels
        return cls(*given, Features(np.zeros((count, 0)), (), {}), rewards=rewards, weights=np.ones(count))

    def take(self, rows: Ints) -> Self:
        """A log of these rows. Every array but the table of chances has an entry for each row."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "chance_table"}
        taken: Any = {name: array[rows] for name, array in fields.items() if isinstance(array, np.ndarray)}
        return replace(self, features=replace(self.features, values=self.features.values[rows]), **taken)

    def with_note(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def with_chances(self, chances: Array) -> Self:
        """From every arm's probability in every row, with shape (n, K)."""
        return replace(self, chance_table=chances, chance_rows=np.arange(len(self)))

    def chances_of(self, arms: Ints | int) -> Array | None:
        """In each row, the probability of one arm or of that row's entry in `arms`, if the log tells."""
        return None if self.chance_table is None else self.chance_table[self.chance_rows, arms]

    def offers(self, arm: int) -> Mask:
        chances = self.chances_of(arm) if self.has_eligibility else None
        return np.ones(len(self), dtype=np.bool_) if chances is None else chances > 0

    def position(self, arm: object, argument: str) -> int:
        """The position of an arm that the user named in an argument."""
        for positions, key in zip(self._positions, (str(arm), label_key(str(arm))), strict=True):
            if key in positions:
                return positions[key]
        listed = str(list(self.arm_names[:20])) + " and others" * (len(self.arm_names) > 20)
        raise InputError(f"{argument} names {arm!r}, but the arms of {self.name} are {listed}")

    @cached_property
    def _positions(self) -> list[dict[str, int]]:
        return [{key(name): arm for arm, name in enumerate(self.arm_names)} for key in (str, label_key)]

    @property
    def contexts(self) -> Floats:
        """The features' values. A policy needs at least one column."""
        return self.features.values if self.features.names else np.zeros((len(self), 1))

    @property
    def row_attributes(self) -> "DataFrame":
        """For each row, the attributes that its arm had then."""
        import pandas as pd

        given = self.given_attributes
        frame = pd.DataFrame(index=self.positions) if given is None else given.iloc[self.positions]
        names = {name: key for key, name in prefixed(ATTRIBUTE_PREFIX, frame.columns).items()}
        return frame.reset_index(drop=True).rename(columns=names)

    @property
    def is_from_store(self) -> bool:
        return self.status is not None

    @property
    def has_fixed_shares(self) -> bool:
        """Whether each arm had the same chance in every row."""
        return self.is_experiment and self.strata is None

    @property
    def is_catalogue(self) -> bool:
        """Whether always giving one arm is no real alternative, as there are slots or very many arms."""
        return self.random_weights is not None or len(self.arm_names) > FEW_ARMS

    @cached_property
    def decisions(self) -> int:
        return round(self.weights.sum())

    @cached_property
    def counts(self) -> Ints:
        """Each arm's observed decisions."""
        counted = self.weights if self.is_grouped else None
        return np.bincount(self.arms, counted, len(self.arm_names)).astype(np.int64)

    @property
    def commonest(self) -> list[tuple[str, int]]:
        """Each arm's name and count, from the highest count down."""
        return sorted(zip(self.arm_names, self.counts.tolist(), strict=True), key=lambda pair: -pair[1])

    @cached_property
    def shares(self) -> Floats:
        return np.bincount(self.arms, self.weights, len(self.arm_names)) / self.weights.sum()

    @cached_property
    def estimable(self) -> list[int]:
        """The arms with enough rows and units. If a catalogue has no two such, all arms that were given."""
        count, units = len(self.arm_names), self.counts
        if self.units is not None:
            units = np.bincount(np.unique(self.units * count + self.arms) % count, minlength=count)
        found = np.flatnonzero((self.counts >= MIN_ARM_ROWS) & (units >= MIN_ARM_UNITS))
        if len(found) < 2 and self.is_catalogue and not self.is_experiment and len(self) >= 2 * MIN_ARM_ROWS:
            found = np.flatnonzero(self.counts)
        return found.tolist()

    @cached_property
    def standard_costs(self) -> Floats:
        return np.array(self.costs or np.zeros(len(self.arm_names))) / abs(self.scale)

    @cached_property
    def net_rewards(self) -> Floats:
        return self.rewards - self.scale * self.standard_costs[self.arms]

    @property
    def earnings(self) -> list[tuple[str, int, float, float]]:
        """Each arm that was given, with its decisions, total and mean reward, from the highest total."""
        shown, totals = (np.bincount(self.arms, self.weights * one).tolist() for one in (1, self.net_rewards))
        found = [
            (self.arm_names[arm], round(n), totals[arm], totals[arm] / n) for arm, n in enumerate(shown) if n
        ]
        return sorted(found, key=lambda line: (-line[2], line[0]))

    def spans(self) -> list[tuple[float, float, Mask]]:
        """Periods with about equal numbers of rows: the start, the end and the rows of each.

        The ends are in days since 1970, or else in rows. Rows with no time are in no period.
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
