"""What an evaluation found, in numbers."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.errors import InputError, argument
from sacb.evaluation import intervals, lifts, segments
from sacb.evaluation.cross_fitting import Fit, best_arms
from sacb.evaluation.doubly_robust import Scorer
from sacb.evaluation.intervals import Estimate, Z
from sacb.evaluation.lifts import Lift
from sacb.evaluation.log import MIN_ARM_ROWS, MIN_ARM_UNITS, Log
from sacb.evaluation.segments import Segment

if TYPE_CHECKING:
    from sacb.evaluation.attribute_curves import Curve

LEARNED, DEPLOYED, EVEN = "learned rule", "as logged", "an even split"
_POWER_Z = 0.841621  # The normal distribution's 80% quantile.
_PREDICTED_ROWS = 50_000


@dataclass(frozen=True)
class Value(Estimate):
    """The mean reward of an arm or a rule, had it been followed in every row.

    Attributes:
        rows: The rows in which the log did follow it.
        effective_rows: Kish's effective sample size, (Σw)² / Σw².
        overlap: The share of rows in which it had a chance. The interval allows for any reward in the rest.
    """

    rows: int
    effective_rows: float
    overlap: float


@dataclass(frozen=True)
class Replay(Estimate):
    """A policy's mean reward over its first `decisions`, and its gain over the best single arm."""

    decisions: int
    gain: Estimate


class Period(NamedTuple):
    """A run of rows, from `start` up to `end` in days since 1970 or in rows, with each arm's share of it."""

    start: float
    end: float
    decisions: int
    shares: Floats
    deployed: Estimate
    even_lift: Lift
    lifts: dict[str, Lift]


@dataclass(frozen=True)
class Result:
    """Values, lifts and differences are in the reward's units, net of costs. A gain is above 0 if it is good.

    Attributes:
        deployed: What the logged decisions earned.
        lifts: That, less what always giving each arm would have earned.
        lifts_where_offered: The same over only the rows that offered the arm, if some did not.
        even_lift: That, less what an even split of the arms would have earned.
        control: The arm that was named as the control, if any.
        arms: The value of always playing each arm. Arms with too few rows are in `unestimated` instead.
        learned: The value of a rule that picks an arm from the features, on rows that it did not learn from.
        gain: That rule's gain over the best single arm.
        replays: What each policy would have earned while learning from scratch.
        unestimated: The reason for each arm or policy that has no estimate.
        notes: What else a reader should know before relying on the figures.
    """

    deployed: Estimate
    lifts: dict[str, Lift]
    lifts_where_offered: dict[str, Lift]
    even_lift: Lift
    control: str | None
    arms: dict[str, Value]
    learned: Value
    gain: Estimate
    replays: dict[str, Replay]
    unestimated: dict[str, str]
    notes: list[str]
    log: Log = field(repr=False, compare=False)
    fit: Fit = field(repr=False, compare=False)

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(name for name in self.log.listed_features if name in self.log.features.names)

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that are not features, with the reason for each."""
        return self.log.left_out

    @cached_property
    def ranking(self) -> list[str]:
        """The arms, from the best estimate to the worst.

        If some were not always on offer, each counts by its worst result against another where both were.
        """
        if not self.lifts_where_offered:
            return sorted(self.arms, key=lambda name: -self.improvement(self.arms[name]).value)
        log, scorer = self.log, Scorer(self.fit)
        offered = self.fit.available[:, log.estimable]
        weights = offered * log.weights[:, None]
        scores = np.column_stack([scorer.always(arm).scores(log) for arm in log.estimable]) * weights
        sums, shared = scores.T @ offered, weights.T @ offered
        is_pair = (shared > 0) & ~np.eye(len(shared), dtype=np.bool_)
        worst = np.where(is_pair, (sums - sums.T) / np.maximum(shared, 1e-12), np.inf).min(axis=1)
        order = np.argsort(-np.where(is_pair.any(axis=1), worst, -np.inf), kind="stable")
        return [log.arm_names[log.estimable[place]] for place in order]

    @property
    def best_arm(self) -> str:
        return self.ranking[0]

    @property
    def has_gain(self) -> bool:
        """Whether the learned rule is shown to beat every single arm."""
        return bool(self.features) and self.gain.interval[0] > 0

    @property
    def has_lift(self) -> bool:
        """Whether the logged decisions are shown to beat every single arm, where it was on offer.

        They must also beat an even split by the anytime interval, so that looking every day at arms that are
        all alike does not end in a claim.
        """
        beats_arms = all(self.improvement(lift).interval[0] > 0 for lift in self.fair_lifts.values())
        return beats_arms and self.improvement(self.even_lift).anytime_interval[0] > 0

    @property
    def fair_lifts(self) -> dict[str, Lift]:
        """The lift over each arm, in the rows where it was on offer."""
        return self.lifts | self.lifts_where_offered

    @cached_property
    def leads(self) -> dict[str, Estimate]:
        """The best arm's value, less each other arm's."""
        return {name: self.difference(self.best_arm, name) for name in self.ranking[1:]}

    @property
    def has_best_arm(self) -> bool:
        """Whether one arm is shown to beat each of the others."""
        return all(self.improvement(lead).interval[0] > 0 for lead in self.leads.values())

    @property
    def more_decisions(self) -> dict[str, int | None]:
        """How many more decisions would give each proof a chance of 80%, if the estimates are right.

        It is 0 for what is proved, and None where the estimate itself shows no benefit.
        """
        needs = {
            "lift": [(one.value, one.interval[0]) for one in map(self.improvement, self.fair_lifts.values())],
            "gain": [(self.gain.value, self.gain.interval[0])],
            "best_arm": [(one.value, one.interval[0]) for one in map(self.improvement, self.leads.values())],
        }
        even = self.improvement(self.even_lift)
        needs["lift"].append((even.value, even.anytime_interval[0]))
        return {proof: self._more_decisions(pairs) for proof, pairs in needs.items()}

    @property
    def segments(self) -> list[Segment]:
        """The rule in words. Until choosing by the features is shown to help, everyone gets the best arm."""
        return self._tree[0]

    @cached_property
    def curves(self) -> "list[Curve]":
        """Reward against each of the arms' attributes, if the log is a store that has any."""
        from sacb.evaluation import attribute_curves  # This loads pandas.

        return attribute_curves.find(self.log, Scorer(self.fit).even_split())

    def difference(self, first: object, second: object) -> Estimate:
        """The first arm's value, less the second's, in any rows where both were on offer."""
        scorer, targets, offered = Scorer(self.fit), [], np.ones(len(self.log), dtype=np.bool_)
        for name in (first, second):
            arm = self.log.position(name, "difference")
            if reason := self.unestimated.get(self.log.arm_names[arm]):
                raise InputError(f"{name!r} cannot be estimated: {reason}")
            targets.append(scorer.always(arm))
            if self.log.arm_names[arm] in self.lifts_where_offered:
                offered &= self.fit.available[:, arm]
        rows = offered if offered.any() and not offered.all() else None
        return self.improvement(intervals.advantage(self.log, targets[0], targets[1], rows))

    def improvement(self, estimate: Estimate) -> Estimate:
        """A difference, with its sign turned if lower rewards are better."""
        return estimate.mapped(-1.0 if self.log.minimise else 1.0)

    @cached_property
    def periods(self) -> list[Period]:
        """The figures for each of the log's spans."""
        log, scorer, spans = self.log, Scorer(self.fit), self.log.spans()

        def by_period(target: intervals.Target) -> list[Lift]:
            return [lifts.lift(log, target, rows) for _, _, rows in spans]

        even = by_period(scorer.even_split())
        by_arm = {log.arm_names[arm]: by_period(scorer.always(arm)) for arm in log.estimable}
        found = []
        for index, (start, end, rows) in enumerate(spans):
            sums = np.bincount(log.arms, log.weights * rows, len(log.arm_names))
            earned, own = lifts.earned(log, rows), {name: by_arm[name][index] for name in by_arm}
            found.append(Period(start, end, round(sums.sum()), sums / sums.sum(), earned, even[index], own))
        return found

    def recommended(self) -> tuple[Ints, Ints]:
        """Each row's recommended arm, and its position in `segments`."""
        log, fit = self.log, self.fit
        if not self._should_personalise:
            ranks = [self.ranking.index(name) if name in self.arms else math.inf for name in log.arm_names]
            return best_arms(-np.array(ranks), fit.available), self._tree[1]
        parts = np.array_split(np.arange(len(log)), len(log) // _PREDICTED_ROWS + 1)
        choices = [best_arms(fit.predict(log.contexts[rows])[0], fit.available[rows]) for rows in parts]
        return np.concatenate(choices), self._tree[1]

    @property
    def _should_personalise(self) -> bool:
        # A lift may come from following drift alone, so the rule too must look better than the best arm.
        return self.has_gain or (self.has_lift and bool(self.features) and self.gain.value > 0)

    @cached_property
    def _tree(self) -> tuple[list[Segment], Ints]:
        if self._should_personalise:
            return segments.find(self.fit)
        everyone = Segment("everyone", self.best_arm, 1.0, 0, None, self.best_arm)
        return [everyone], np.zeros(len(self.log), dtype=np.int64)

    def _more_decisions(self, values_and_lows: list[tuple[float, float]]) -> int | None:
        """A margin shrinks as 1/√n, and the value must be 1 + `_POWER_Z`/`Z` margins for 80% power."""
        unproved = [(value, low) for value, low in values_and_lows if low <= 0]
        if any(value <= 1e-9 * abs(self.log.scale) for value, _ in unproved):
            return None
        growth = max((((1 + _POWER_Z / Z) * (1 - low / value)) ** 2 for value, low in unproved), default=1.0)
        return int(float(f"{(growth - 1) * self.log.decisions:.2g}"))


class TooFewRows(InputError):
    """A log in which no two arms can be compared yet, or one that lacks the `least` rows in all."""

    def __init__(self, log: Log, least: int | None = None) -> None:
        self.name = log.name
        if least is not None:
            self.counts, self.need = {"All arms": len(log)}, f"{least} settled rewards or more"
            super().__init__(f"{log.name}: a comparison needs {self.need}, and it has {len(log)}")
            return
        self.counts, self.need = (
            log.counts_by_name,
            f"two arms with {MIN_ARM_ROWS} settled rewards or more each",
        )
        listed = ", ".join(f"{name!r} has {count:,}" for name, count in list(self.counts.items())[:10])
        remedy = "An arm that was not played cannot be estimated: collect more rows"
        if log.units is not None:
            listed += f", from {log.units.max() + 1:,} units in all"
            remedy = f"Each arm also needs {MIN_ARM_UNITS} units: collect more, or check {argument('unit')}"
        elif not log.is_from_store and not log.is_grouped:
            remedy += f", or pass {argument('weight', 'COLUMN')} if a row stands for several decisions"
        super().__init__(
            f"{log.name}: a comparison needs two arms with {MIN_ARM_ROWS} rewards or more each, "
            f"but {listed}. {remedy}"
        )
