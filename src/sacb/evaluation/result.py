"""What an evaluation found, in numbers. Each figure is one estimator's value of a target, or a difference."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from sacb.arrays import Ints, Mask
from sacb.errors import InputError
from sacb.evaluation.estimators import cross_fitting, gains, replay, segments, targets
from sacb.evaluation.estimators.cross_fitting import Fit, Rule
from sacb.evaluation.estimators.segments import Segment
from sacb.evaluation.figures import ByArm, Period, Replay, RuleValue, Value
from sacb.evaluation.logs.log import MIN_ARM_ROWS, MIN_ARM_UNITS, Log
from sacb.experiments.factories import PolicyFactory
from sacb.experiments.runner import Progress
from sacb.inference import intervals
from sacb.inference.intervals import Estimate, Lift, Target, Z
from sacb.live import holdout
from sacb.live.setup import FEW_ARMS

if TYPE_CHECKING:
    from sacb.evaluation.estimators.attribute_curves import Curve
    from sacb.live.guardrails import Guardrails

_POWER_Z = 0.841621  # The normal distribution's 80% quantile.


@dataclass(eq=False, repr=False)
class Result:
    """Values, lifts and differences are in the reward's units, net of costs. A gain is above 0 if it is good.

    A figure is worked out when it is first read, so the model is fitted only if some figure needs it.
    """

    log: Log
    folds: Ints
    control: str | None
    policies: dict[str, PolicyFactory]
    seed: int
    progress: Progress | None = None

    def __post_init__(self) -> None:
        log = self.log
        self.per, self.features, self.left_out = log.per, log.listed_features, log.left_out
        self.carries_over = log.carried_over_by is not None
        self._names = [log.arm_names[arm] for arm in log.estimable]
        # The value of always giving each arm. Arms with too few rows are in `unestimated` instead.
        self.arms = ByArm(self._names, lambda name: Value.of(log, self._always(name)))
        self.deployed = intervals.value(log, targets.as_logged(log))
        # That less each arm's value: over all rows, and for some arms over the rows that offered them.
        self.lifts = ByArm(self._names, self._lift_over)
        sometimes = [name for name in self._names if log.has_eligibility and self._offering(name) is not None]
        self.lifts_where_offered = ByArm(sometimes, lambda name: self._lift_over(name, self._offering(name)))

    @cached_property
    def fit(self) -> Fit:
        generator = np.random.default_rng([self.seed, 2])
        return cross_fitting.fit(self.log, self.folds, generator, self.progress or (lambda done, total: None))

    @cached_property
    def even_lift(self) -> Lift:
        """What the logged decisions earned, less what an even split or random pages would have."""
        return self._lift(self._even)

    @cached_property
    def holdout(self) -> Lift | None:
        """A unit's total reward under the bandit, less that in its holdout, if it has one."""
        log = self.log
        if (rows := log.holdout_rows) is None:
            return None
        costs = rows["arm"].map(dict(zip(log.arm_names, log.scale * log.standard_costs, strict=True)))
        columns = rows["holdout_share"], rows["holdout_hash"], rows["reward"] - costs.fillna(0)
        shares, hashes, rewards = (column.to_numpy(np.float64) for column in columns)
        return holdout.lift(shares, hashes, rewards, log.minimise)

    @cached_property
    def guardrails(self) -> "Guardrails":
        from sacb.live import guardrails  # This loads pandas.

        rows = self.log.metric_rows
        return guardrails.Guardrails({}) if rows is None else guardrails.lifts(rows, self.control)

    @property
    def metrics(self) -> dict[str, Lift]:
        """Each other outcome's lift: over the holdout, or else the control, or else an even split."""
        return self.guardrails.lifts

    @cached_property
    def learned(self) -> Value:
        """The value of a rule that picks an arm from the features, on rows that it did not learn from."""
        target = self._targets.following(self.fit.rule.choices)
        return Value.of(self.log, target, gains.value(self._targets, self.fit.rule))

    @cached_property
    def gain(self) -> Estimate:
        """The learned rule's gain over the best single arm."""
        return self._gain(self.fit.rule)

    @cached_property
    def rule(self) -> RuleValue | None:
        """The user's own rule, if one was given."""
        if self.log.rule is None:
            return None
        target = self._targets.following(self.log.rule)
        lift = intervals.lift(self.log, target, targets.as_logged(self.log, target))
        lifts = ByArm(self._names, partial(self._compared, target))
        return RuleValue(**vars(Value.of(self.log, target)), lift=lift, lifts=lifts)

    @cached_property
    def replays(self) -> dict[str, Replay]:
        """What each policy would have earned while learning from scratch."""
        found = {}
        for name in (name for name in self.policies if name not in self.unestimated):
            choices, decisions = replay.play(self.log, name, self.policies[name], self.seed)
            value = gains.value(self._targets, Rule(choices))
            found[name] = Replay(**vars(value), decisions=decisions, gain=self._gain(Rule(choices)))
        return found

    @cached_property
    def unestimated(self) -> dict[str, str]:
        """The reason for each arm or policy that has no estimate."""
        counts = zip(self.log.arm_names, self.log.counts.tolist(), strict=True)
        found = {name: _why_unestimated(count) for name, count in counts if name not in self.arms}
        if self.policies and (reason := replay.why_impossible(self.log)):
            found |= dict.fromkeys(self.policies, f"the log allows no fair replay, because {reason}")
        return found

    @cached_property
    def ranking(self) -> list[str]:
        """The arms, from the best estimate to the worst.

        If some were not always on offer, each counts by its worst result against another where both were.
        """
        merits = self._targets.totals().sum(axis=1)[self.log.estimable]
        if self.lifts_where_offered and len(merits) <= FEW_ARMS:
            merits = self._targets.worst_leads()
        return [self._names[place] for place in np.argsort(-merits, kind="stable")]

    @cached_property
    def leading(self) -> list[str]:
        """The first hundred of the ranking, and the control."""
        return [name for at, name in enumerate(self.ranking) if at < FEW_ARMS or name == self.control]

    @property
    def best_arm(self) -> str:
        return self.ranking[0]

    @cached_property
    def leads(self) -> Mapping[str, Lift]:
        """The best arm's value, less each other arm's."""
        return ByArm(self.ranking[1:], partial(self.difference, self.best_arm))

    @property
    def has_best_arm(self) -> bool:
        """Whether one arm is shown to beat each of the others."""
        return all(self.improvement(lead).interval[0] > 0 for lead in self.leads.values())

    @property
    def has_gain(self) -> bool:
        """Whether the learned rule is shown to beat every single arm."""
        return bool(self.features) and self.gain.interval[0] > 0

    @property
    def has_lift(self) -> bool:
        """Whether the logged decisions are shown to beat an even split and, but for a catalogue, every arm.

        The first is by the anytime interval, so that looking daily at arms that are alike ends in no claim.
        With a holdout, it is whether they beat that, also by the anytime interval.
        """
        return all(low > 0 for _, low in self._lift_bounds())

    @cached_property
    def more_decisions(self) -> dict[str, int | None]:
        """How many more decisions would give each proof a chance of 80%, if the estimates are right.

        It is 0 for what is proved, and None where the estimate itself shows no benefit.
        """
        leads = [self.improvement(self.leads[name]) for name in self.leading[1:]]
        return {
            "lift": self.more_to_prove(self._lift_bounds()),
            "gain": self.more_to_prove([(self.gain.value, self.gain.interval[0])]),
            "best_arm": self.more_to_prove([(lead.value, lead.interval[0]) for lead in leads]),
        }

    @property
    def segments(self) -> list[Segment]:
        """The rule in words. Until choosing by the features is shown to help, everyone gets the best arm."""
        return self._tree[0]

    @cached_property
    def curves(self) -> "list[Curve]":
        """Reward against each of the arms' attributes, if the log is a store that has any."""
        from sacb.evaluation.estimators import attribute_curves  # This loads pandas.

        return attribute_curves.find(self.log, targets.even_weights(self.log))

    @cached_property
    def slots(self) -> dict[int, Estimate]:
        """What each slot of a page earned."""
        log, logged = self.log, targets.as_logged(self.log)
        numbers = [] if log.slots is None else np.unique(log.slots[log.slots > 0]).tolist()
        return {slot: intervals.value(log, logged, log.slots == slot) for slot in numbers}

    @cached_property
    def periods(self) -> list[Period]:
        """The figures for each of the log's spans."""
        log, found = self.log, []
        for start, end, rows in log.spans():
            sums = np.bincount(log.arms, log.weights * rows, len(log.arm_names))
            earned, even = intervals.value(log, targets.as_logged(log), rows), self._lift(self._even, rows)
            lifts = ByArm(self._names, partial(self._lift_over, rows=rows))
            found.append(Period(start, end, round(sums.sum()), sums / sums.sum(), earned, even, lifts))
        return found

    def fair_lift(self, name: str) -> Lift:
        """The lift over an arm, in the rows where it was on offer."""
        return (self.lifts_where_offered if name in self.lifts_where_offered else self.lifts)[name]

    def difference(self, first: object, second: object) -> Lift:
        """The first arm's value, less the second's, in any rows where both were on offer."""
        names = [self.log.arm_names[self.log.position(name, "difference")] for name in (first, second)]
        for name in (name for name in names if name not in self.arms):
            raise InputError(f"{name!r} cannot be estimated: {self.unestimated[name]}")
        return self._compared(self._always(names[0]), names[1], self._offering(*names))

    def improvement(self, estimate: Estimate) -> Estimate:
        """A difference, with its sign turned if lower rewards are better."""
        return estimate.mapped(-1.0 if self.log.minimise else 1.0)

    def recommended(self) -> tuple[Ints, Ints]:
        """Each row's recommended arm, and its position in `segments`."""
        log, fit = self.log, self.fit
        if self.should_personalise:
            parts = cross_fitting.batches(np.arange(len(log)))
            choices = [fit.best_arms(fit.predict(log.contexts[rows])[0], rows) for rows in parts]
            return np.concatenate(choices), self._tree[1]
        best = np.full(len(log), log.position(self.best_arm, "best_arm"))
        for arm in (log.position(name, "ranking") for name in reversed(self.leading)):
            best[log.offers(arm)] = arm
        return best, self._tree[1]

    @cached_property
    def _targets(self) -> targets.Targets:
        return targets.Targets(self.fit)

    @cached_property
    def _even(self) -> Target:
        return targets.random_draws(self.log) if self.log.is_catalogue else self._targets.even_split()

    def _always(self, name: str) -> Target:
        return self._targets.following(self.log.position(name, "arms"))

    def _offering(self, *names: str) -> Mask | None:
        """The rows that offered all of these arms, unless that is every row or none."""
        rows = np.all([self.log.offers(self.log.position(name, "arms")) for name in names], axis=0)
        return rows if rows.any() and not rows.all() else None

    def _lift(self, rival: Target, rows: Mask | None = None) -> Lift:
        return intervals.lift(self.log, targets.as_logged(self.log, rival), rival, rows)

    def _lift_over(self, name: str, rows: Mask | None = None) -> Lift:
        return self._lift(self._always(name), rows)

    def _compared(self, target: Target, name: str, rows: Mask | None = None) -> Lift:
        return intervals.lift(self.log, target, self._always(name), rows)

    def _gain(self, rule: Rule) -> Estimate:
        return gains.gain(self._targets, rule, [self.log.position(name, "arms") for name in self.leading])

    def _lift_bounds(self) -> list[tuple[float, float]]:
        """The value and the low end of each lift that `has_lift` needs."""
        if self.holdout:
            lift = self.improvement(self.holdout)
            return [(lift.value, lift.anytime_interval[0])]
        even = self.improvement(self.even_lift)
        lifts = map(self.improvement, map(self.fair_lift, [] if self.log.is_catalogue else self._names))
        return [(even.value, even.anytime_interval[0]), *((lift.value, lift.interval[0]) for lift in lifts)]

    @property
    def should_personalise(self) -> bool:
        # A lift may come from following drift alone, so the rule too must look better than the best arm.
        return self.has_gain or (self.has_lift and bool(self.features) and self.gain.value > 0)

    @cached_property
    def _tree(self) -> tuple[list[Segment], Ints]:
        if self.should_personalise:
            return segments.find(self.fit)
        everyone = Segment("everyone", self.best_arm, 1.0, 0, None, self.best_arm)
        return [everyone], np.zeros(len(self.log), dtype=np.int64)

    def more_to_prove(self, values_and_lows: list[tuple[float, float]]) -> int | None:
        """The further decisions that would give each interval an 80% chance of lying above 0.

        A margin shrinks as 1/√n, and for that power the value must be 1 + `_POWER_Z`/`Z` margins.
        """
        unproved = [(value, low) for value, low in values_and_lows if low <= 0]
        if any(value <= 1e-9 * abs(self.log.scale) for value, _ in unproved):
            return None
        growth = max((((1 + _POWER_Z / Z) * (1 - low / value)) ** 2 for value, low in unproved), default=1.0)
        return int(float(f"{(growth - 1) * self.log.decisions:.2g}"))


def _why_unestimated(rows: int) -> str:
    if rows >= MIN_ARM_ROWS:
        return f"it was given in one unit, and needs {MIN_ARM_UNITS}"
    return f"it has {rows} row{'s' * (rows > 1)}, and needs {MIN_ARM_ROWS}" if rows else "it was never played"
