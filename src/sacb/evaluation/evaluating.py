"""`evaluate`: from a log, in any form, to the values of its arms and of a learned rule."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sacb import arguments
from sacb.errors import argument
from sacb.evaluation import cross_fitting, replay
from sacb.evaluation.cross_fitting import Fit, Rule
from sacb.evaluation.doubly_robust import Scorer
from sacb.evaluation.log import MIN_ARM_ROWS, Log
from sacb.evaluation.result import Replay, Result, TooFewRows, Value
from sacb.experiments.factories import PolicyFactory, policy_factories
from sacb.files import StrPath

_POOR_OVERLAP = 0.8
# Floors that add up to this much let a bandit's log prove a gain (docs/live.md).
_SUGGESTED_TOTAL_FLOOR = 0.3


class Evaluation(Result):
    # `report.py` reads a `Result`, so this method is on a subclass to avoid an import cycle.
    __doc__ = Result.__doc__

    def report(self, path: StrPath) -> None:
        """Write one self-contained HTML page."""
        from sacb.evaluation.report import write_report  # This loads Matplotlib.

        write_report(self, path)


def evaluate(
    log: Any,
    arm: str = "arm",
    reward: str = "reward",
    probability: str | None = None,
    *,
    randomised: bool = False,
    randomized: bool = False,
    exclude: Iterable[str] = (),
    include: Iterable[str] = (),
    categories: Iterable[str] = (),
    policies: Any = None,
    seed: int = 0,
    decimal: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Estimate what each single arm, and a rule that picks by the features, would have earned.

    Args:
        log: The path of a table, a pandas or Polars frame, a `Bandit`, or the path of its store.
            A bandit knows its own columns and probabilities.
        probability: The column that holds the probability with which each row's arm was chosen.
        randomised: Instead of `probability`: the arms were drawn with the same shares for everyone.
        exclude: Columns that are not features. Ids, times and copies of the reward are found without it.
        include: Columns that are features, though they look like one of those.
        categories: Features whose numbers are only codes.
        policies: Policies to replay, given as for `simulate`. By default Multiscale, if the probabilities
            are those of an ordinary experiment.
        progress: Called with the steps done and their total.
    """
    from sacb.evaluation import balance, reading  # These load the table libraries.

    seed = arguments.whole("seed", seed, 0)
    factories = None if policies is None else policy_factories(policies) if policies != [] else {}
    exclude, include, categories = (
        [names] if isinstance(names, str) else list(names) for names in (exclude, include, categories)
    )
    is_random = arguments.flag("randomised", randomised) or arguments.flag("randomized", randomized)
    options = reading.ColumnOptions(arm, reward, probability, is_random, exclude, include, categories)
    rows = reading.read(log, options, decimal)
    if len(rows.estimable) < 2:
        raise TooFewRows(rows)
    fit = cross_fitting.fit(rows, np.random.default_rng(seed), progress or (lambda done, total: None))
    if not rows.is_from_store:
        balance.check_adjustment(rows, fit)
    if factories is None:
        can_replay = rows.has_fixed_shares and not replay.why_impossible(rows)
        factories = policy_factories("multiscale") if can_replay else {}
    return _score(rows, fit, factories, seed)


def _score(log: Log, fit: Fit, factories: dict[str, PolicyFactory], seed: int) -> Evaluation:
    scorer = Scorer(log, fit, log.weights)
    arms = {log.arm_names[arm]: _value(log, scorer, scorer.always(arm)) for arm in log.estimable}
    unestimated = {
        name: f"it has {count} row{'s' * (count > 1)}, and needs {MIN_ARM_ROWS}"
        if count
        else "it was never played"
        for name, count in log.counts_by_name.items()
        if name not in arms
    }
    replays = {}
    if factories and (reason := replay.why_impossible(log)):
        unestimated |= dict.fromkeys(factories, f"the log allows no fair replay, because {reason}")
    elif factories:
        unclipped = Scorer(log, fit, 1 / np.maximum(log.probabilities, replay.acceptance_rate(log)))
        for name, factory in factories.items():
            choices, decisions = replay.play(log, name, factory, seed)
            value, gain = unclipped.value(Rule(choices)), unclipped.gain(Rule(choices))
            replays[name] = Replay(value.value, value.interval, decisions, gain)
    learned = _value(log, scorer, fit.rule)
    return Evaluation(arms, learned, scorer.gain(fit.rule), replays, unestimated, _notes(log, arms), log, fit)


def _value(log: Log, scorer: Scorer, rule: Rule) -> Value:
    weights = scorer.weights(rule)
    # Weights average 1 under full overlap, so only a shortfall beyond chance counts against it.
    is_short = 1 - weights.mean() > 2 * weights.std() / math.sqrt(len(weights))
    return Value(
        **vars(scorer.value(rule)),
        rows=int(np.count_nonzero(weights)),
        effective_rows=float(weights.sum() ** 2 / (weights @ weights or 1.0)),
        overlap=float(weights.mean()) if is_short and not log.has_fixed_shares else 1.0,
    )


def _notes(log: Log, arms: dict[str, Value]) -> list[str]:
    notes = list(log.notes)
    notes += [
        f"“{name}” predicts the reward unusually well. If it was recorded after the arm was chosen, it "
        f"hides the arms' effects: pass {argument('exclude', [name])}. If it was known before, keep it."
        for name in log.suspected_leaks
    ]
    if poor := [
        f"“{name}” ({1 - arm.overlap:.0%})" for name, arm in arms.items() if arm.overlap < _POOR_OVERLAP
    ]:
        notes.append(
            f"Some arms had almost no chance in a share of the rows: {', '.join(poor)}. The log cannot show "
            "what they earn there, so a model is used, and the intervals are wider. That can hide "
            "a real gain: to measure one, give every arm more of a chance, such as a bandit's floor of "
            f"{_SUGGESTED_TOTAL_FLOOR / len(arms):.2g}."
        )
    if log.propensities is not None and log.has_fixed_shares:
        played = log.counts > 0
        planned = np.bincount(log.arms, log.propensities)[np.flatnonzero(played)] / log.counts[played]
        shares, expected = log.counts[played] / len(log), planned / planned.sum()
        if planned.sum() < 0.95 and played.all():
            notes.append(
                f"The arms' probabilities sum to {planned.sum():.2f}, so the log lacks an arm, which "
                "cannot be estimated."
            )
        if (abs(shares - expected) > 0.02 * expected + 5 * np.sqrt(expected / len(log))).any():
            notes.append(
                "The arms' shares of the rows do not match their probabilities, so the shares were used. "
                "If rows were dropped according to their rewards, all the values are biased."
            )
    return notes
