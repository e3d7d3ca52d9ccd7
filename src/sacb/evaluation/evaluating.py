"""`evaluate`: from a log, in any form, to what it earned and what other policies would have."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sacb import arguments
from sacb.errors import InputError, argument
from sacb.evaluation.estimators import cross_fitting, replay
from sacb.evaluation.figures import TooFewRows
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.log import Log
from sacb.evaluation.report.evaluation import Evaluation
from sacb.evaluation.report.wording import Wording
from sacb.experiments.factories import policy_factories
from sacb.experiments.runner import Progress
from sacb.live import Bandit, is_store
from sacb.live.setup import usual_control
from sacb.spelling import name_key


def evaluate(
    log: Any,
    arm: str = "arm",
    reward: str = "reward",
    probability: str | None = None,
    *,
    randomised: bool = False,
    randomized: bool = False,
    unit: str | None = None,
    strata: str | Iterable[str] | None = None,
    time: str | None = None,
    weight: str | None = None,
    rule: str | Callable[[Any], Any] | None = None,
    per_decision: bool = False,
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
) -> Evaluation:
    """Estimate what the logged decisions earned, and what each arm, a learned rule or your own would have.

    Args:
        log: The path of a table, a pandas or Polars frame, a `Bandit`, or the path of its store.
            A bandit knows its own columns and probabilities.
        probability: The column that holds the probability with which each row's arm was chosen.
        randomised: Instead of `probability`: the arms were drawn with the same shares for all of a stratum.
        unit: The column whose rows belong together, such as a customer's id.
        strata: Columns whose values each had their own shares of the arms, such as a campaign or a date.
        time: The column that tells when, or in which period, each decision was made.
        weight: The column that tells how many decisions each row stands for, such as impressions.
        rule: A rule to score: a column of arms, or a function from the features, as a frame, to the arms.
        per_decision: Give figures for one decision, even if whole units were randomised.
        costs: What giving an arm costs each time, in the reward's units.
        minimise: Lower rewards are better. Costs are then added to them.
        control: The arm that the others are compared with. By default one named control, holdout or none.
        exclude: Columns that were recorded after the arm was chosen, or are no features for another reason.
        include: Columns that are features, though they look like an id, a time, a weight or an outcome.
        categories: Features whose numbers are only codes.
        policies: Policies to replay, given as for `simulate`. By default Multiscale, if the probabilities
            are those of an ordinary experiment.
        progress: Called with the steps done and their total.
    """
    from sacb.evaluation.logs.units import by_unit  # This loads the table libraries.

    seed = arguments.whole("seed", seed, 0)
    factories = None if policies is None else policy_factories(policies) if policies != [] else {}
    is_random = arguments.flag("randomised", randomised) or arguments.flag("randomized", randomized)
    is_loss = arguments.flag("minimise", minimise) or arguments.flag("minimize", minimize)
    lists = map(_names, (strata, exclude, include, categories))
    design = Design(arm, reward, probability, is_random, unit, time, weight, rule, *lists)
    rows = _read(log, design, decimal)
    if is_loss and rows.is_net:
        raise InputError(f"this store's costs come off its rewards, so leave out {argument('minimise')}")
    rows = replace(rows, costs=_costs(rows, costs), minimise=is_loss)
    if len(rows.estimable) > 1 and not arguments.flag("per_decision", per_decision):
        rows = by_unit(rows)
    if len(rows.estimable) < 2:
        raise TooFewRows(rows)
    if factories is None:
        can_replay = rows.has_fixed_shares and not rows.is_catalogue and not replay.why_impossible(rows)
        factories = policy_factories("multiscale") if can_replay else {}
    rows, folds = cross_fitting.with_folds(rows, np.random.default_rng(seed))
    found = Evaluation(rows, folds, _control(rows, control), factories, seed, progress)
    # The verdict needs these slow figures. Any other is worked out when it is read.
    _ = found.even_lift, found.rule, Wording(found).compares_arms and found.fit
    if progress or policies is not None:  # Now, while progress is shown and a faulty policy can be refused.
        _ = found.replays
    found.progress = None
    return found


def _names(given: Any) -> tuple[str, ...]:
    return () if given is None else (str(given),) if isinstance(given, str | int) else tuple(given)


def _read(source: Any, design: Design, decimal: str | None) -> Log:
    from sacb.evaluation.logs import reading, stores
    from sacb.tables import read_table, table_of

    if isinstance(source, Bandit):
        return stores.read(source, design)
    if not isinstance(source, str | os.PathLike):
        frame = _with_index(source)
        return reading.read(frame, table_of(frame), "The log", design)
    # A pipe can be read only once, so it is never tested for being a store.
    is_pipe = os.path.exists(source) and not os.path.isfile(source)  # noqa: PTH110, PTH113
    if not is_pipe and is_store(source):
        return stores.read(source, design)
    table = read_table(source, decimal=decimal)
    return reading.read(source, table, Path(table.source).name, design)


def _with_index(frame: Any) -> Any:
    """A named index may hold the unit or the campaign, so it must not escape the audit."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        return frame
    taken = {name_key(str(name)) for name in frame.columns}
    levels = [name for name in frame.index.names if name is not None and name_key(str(name)) not in taken]
    return frame.reset_index(levels) if levels else frame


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
        return log.control if log.control in names else usual_control(names)
    if (name := log.arm_names[log.position(control, argument("control"))]) not in names:
        raise InputError(
            f"the control {name!r} has too few rows to be compared: name another, or collect more"
        )
    return name
