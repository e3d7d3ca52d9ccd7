"""`evaluate`: from a log, in any form, to what it earned and what other policies would have."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sacb import arguments
from sacb.errors import InputError, argument
from sacb.evaluation import cross_fitting, intervals, lifts, replay
from sacb.evaluation.cross_fitting import Fit, Rule
from sacb.evaluation.doubly_robust import Scorer
from sacb.evaluation.intervals import Estimate, Target
from sacb.evaluation.log import MIN_ARM_ROWS, MIN_ARM_UNITS, Log, label_key
from sacb.evaluation.result import Replay, Result, TooFewRows, Value
from sacb.evaluation.wording import Wording
from sacb.experiments.factories import PolicyFactory, policy_factories
from sacb.experiments.runner import Progress
from sacb.files import StrPath
from sacb.live import Bandit, is_store

if TYPE_CHECKING:
    from pandas import DataFrame

    from sacb.evaluation.catalogue_log import CatalogueLog
    from sacb.evaluation.reading import ColumnOptions

_POOR_OVERLAP = 0.98
_NOT_ALWAYS_OFFERED = "Not every arm was always on offer, so two arms are compared where both were."
_CONTROL_NAMES = ("control", "holdout", "none")


class Evaluation(Result):
    """What `evaluate` returns: a `Result`, and its words, frames and page. Printing it gives the verdict."""

    @property
    def verdict(self) -> str:
        return Wording(self).verdict

    def findings(self) -> list[str]:
        """Sentences on the replays, on what a proof would take, and on what has no estimate."""
        return Wording(self).findings()

    # The modules behind these methods load pandas or Matplotlib.

    def to_dict(self) -> dict[str, Any]:
        """The result in JSON's types."""
        from sacb.evaluation import exports

        return exports.to_dict(self, self.verdict)

    def summary(self) -> "DataFrame":
        """One row for each value, gain, lift, and lead of the best arm over another."""
        from sacb.evaluation import exports

        return exports.summary(self)

    def over_time(self) -> "DataFrame":
        """What the logged decisions earned in each period, and each lift there."""
        from sacb.evaluation import exports

        return exports.over_time(self)

    def recommendations(self) -> "DataFrame":
        """Each row's recommended arm and its segment, in the log's own order."""
        from sacb.evaluation import exports

        return exports.recommendations(self)

    def report(self, path: StrPath) -> None:
        """Write one self-contained HTML page."""
        from sacb.evaluation.report import write_report

        write_report(self, path)

    def __str__(self) -> str:
        return self.verdict


def evaluate(
    log: Any,
    arm: str = "arm",
    reward: str = "reward",
    probability: str | None = None,
    *,
    randomised: bool = False,
    randomized: bool = False,
    unit: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    costs: Mapping[Any, float] | None = None,
    minimise: bool = False,
    minimize: bool = False,
    control: Any = None,
    exclude: Iterable[str] = (),
    include: Iterable[str] = (),
    categories: Iterable[str] = (),
    policies: Any = None,
    seed: int = 0,
    decimal: str | None = None,
    progress: Progress | None = None,
) -> Evaluation | Any:
    """Estimate what the logged decisions earned, and what each single arm or a learned rule would have.

    A store with slots or with over 100 arms gives a `CatalogueEvaluation`: its lift over random arms. So does
    its `log()`, as a frame or as a file.

    Args:
        log: The path of a table, a pandas or Polars frame, a `Bandit`, or the path of its store.
            A bandit knows its own columns and probabilities.
        probability: The column that holds the probability with which each row's arm was chosen.
        randomised: Instead of `probability`: the arms were drawn with the same shares for everyone.
        unit: The column whose rows belong together, such as a customer's id. By default any id that repeats.
        time: The column that tells when, or in which period, each decision was made.
        weight: The column that tells how many decisions each row stands for.
        costs: What giving an arm costs each time, in the reward's units.
        minimise: Lower rewards are better. Costs are then added to them.
        control: The arm that the others are compared with. By default one named control, holdout or none.
        exclude: Columns that are not features. Ids, times and copies of the reward are found without it.
        include: Columns that are features, though they look like one of those or like a weight.
        categories: Features whose numbers are only codes.
        policies: Policies to replay, given as for `simulate`. By default Multiscale, if the probabilities
            are those of an ordinary experiment.
        progress: Called with the steps done and their total.
    """
    # These load the table libraries.
    from sacb.evaluation.catalogue import CatalogueEvaluation
    from sacb.evaluation.reading import ColumnOptions

    seed = arguments.whole("seed", seed, 0)
    factories = None if policies is None else policy_factories(policies) if policies != [] else {}
    exclude, include, categories = (
        [names] if isinstance(names, str) else list(names) for names in (exclude, include, categories)
    )
    is_random = arguments.flag("randomised", randomised) or arguments.flag("randomized", randomized)
    is_loss = arguments.flag("minimise", minimise) or arguments.flag("minimize", minimize)
    options = ColumnOptions(
        arm, reward, probability, is_random, exclude, include, categories, unit, time, weight
    )
    rows = _read(log, options, decimal)
    if not isinstance(rows, Log):
        if costs or is_loss or control is not None or factories:
            names = ", ".join(map(argument, ("costs", "minimise", "control", "policies")))
            raise InputError(f"a catalogue is compared only with random arms, so it takes none of {names}")
        return CatalogueEvaluation.of(*rows)
    if is_loss and rows.is_net:
        raise InputError(f"this store's costs come off its rewards, so leave out {argument('minimise')}")
    rows = replace(rows, costs=_costs(rows, costs), minimise=is_loss)
    if len(rows.estimable) < 2:
        raise TooFewRows(rows)
    control = _control(rows, control)
    fit = cross_fitting.fit(rows, np.random.default_rng(seed), progress or (lambda done, total: None))
    if factories is None:
        can_replay = rows.has_fixed_shares and not replay.why_impossible(rows)
        factories = policy_factories("multiscale") if can_replay else {}
    return _score(fit, control, factories, seed)


def _read(source: Any, options: "ColumnOptions", decimal: str | None) -> "Log | CatalogueLog":
    from sacb.evaluation import catalogue_log, reading, stores
    from sacb.tables import read_table, table_of

    if isinstance(source, Bandit):
        return stores.read(source, options)
    if not isinstance(source, str | os.PathLike):
        table, name = table_of(source), "The log"
    else:
        # A pipe can be read only once, so it is never tested for being a store.
        is_pipe = os.path.exists(source) and not os.path.isfile(source)  # noqa: PTH110, PTH113
        if not is_pipe and is_store(source):
            return stores.read(source, options)
        table = read_table(source, decimal=decimal)
        name = Path(table.source).name
    return (catalogue_log if catalogue_log.is_one(table, options) else reading).read(table, name, options)


def _costs(log: Log, costs: Mapping[Any, float] | None) -> tuple[float, ...]:
    if costs is None:
        return ()
    if not isinstance(costs, Mapping):
        raise InputError(f"{argument('costs')} must be a dict from arms to numbers, not {costs!r}")
    by_arm = [0.0] * len(log.arm_names)
    for name, cost in costs.items():
        amount = arguments.number(f"the cost of {name!r}", cost, -arguments.MAX_MAGNITUDE)
        by_arm[log.position(name, argument("costs"))] = amount
    return tuple(by_arm)


def _control(log: Log, control: Any) -> str | None:
    names = [log.arm_names[arm] for arm in log.estimable]
    if control is None:
        return next((name for usual in _CONTROL_NAMES for name in names if label_key(name) == usual), None)
    if (name := log.arm_names[log.position(control, argument("control"))]) not in names:
        raise InputError(
            f"the control {name!r} has too few rows to be compared: name another, or collect more"
        )
    return name


def _score(fit: Fit, control: str | None, factories: dict[str, PolicyFactory], seed: int) -> Evaluation:
    log, scorer = fit.log, Scorer(fit)
    arms, arm_lifts, where_offered = {}, {}, {}
    for arm in log.estimable:
        name, target = log.arm_names[arm], scorer.always(arm)
        arms[name], arm_lifts[name] = (
            _value(log, target, intervals.value(log, target)),
            lifts.lift(log, target),
        )
        if log.has_eligibility and not (offered := fit.available[:, arm]).all():
            where_offered[name] = lifts.lift(log, target, offered)
    unestimated = {
        name: _why_unestimated(log, arm) for arm, name in enumerate(log.arm_names) if name not in arms
    }
    replays = {}
    if factories and (reason := replay.why_impossible(log)):
        unestimated |= dict.fromkeys(factories, f"the log allows no fair replay, because {reason}")
    else:
        for name, factory in factories.items():
            choices, decisions = replay.play(log, name, factory, seed)
            value, gain = scorer.value(Rule(choices)), scorer.gain(Rule(choices))
            replays[name] = Replay(**vars(value), decisions=decisions, gain=gain)
    return Evaluation(
        deployed=lifts.earned(log),
        lifts=arm_lifts,
        lifts_where_offered=where_offered,
        even_lift=lifts.lift(log, scorer.even_split()),
        control=control,
        arms=arms,
        learned=_value(log, scorer.following(fit.rule.choices), scorer.value(fit.rule)),
        gain=scorer.gain(fit.rule),
        replays=replays,
        unestimated=unestimated,
        notes=[*log.notes, *_overlap_notes(arms), *[_NOT_ALWAYS_OFFERED] * bool(where_offered)],
        log=log,
        fit=fit,
    )


def _value(log: Log, target: Target, estimate: Estimate) -> Value:
    copies = log.weights if log.is_grouped else np.ones(len(log))
    weights = target.weights * log.weights / copies
    return Value(
        **vars(estimate),
        rows=round(copies[weights > 0].sum()),
        effective_rows=float((copies @ weights) ** 2 / (copies @ weights**2 or 1.0)),
        overlap=1 - float(np.average(intervals.unreached(log, target, log.weights), weights=log.weights)),
    )


def _why_unestimated(log: Log, arm: int) -> str:
    if (count := log.counts[arm]) >= MIN_ARM_ROWS:
        return f"it was given in one unit, and needs {MIN_ARM_UNITS}"
    return (
        f"it has {count} row{'s' * int(count > 1)}, and needs {MIN_ARM_ROWS}"
        if count
        else "it was never played"
    )


def _overlap_notes(arms: dict[str, Value]) -> list[str]:
    poor = [f"“{name}” ({1 - arm.overlap:.0%})" for name, arm in arms.items() if arm.overlap < _POOR_OVERLAP]
    note = (
        f"Some arms had almost no chance in a share of the rows: {', '.join(poor)}. The log cannot show "
        "what they earn there, so their intervals allow for any reward. For a sharper answer, keep only rows "
        "in which every arm had a chance, or give each more of one, as a higher floor does."
    )
    return [note] if poor else []
