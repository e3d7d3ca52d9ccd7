"""`evaluate`: from a log, in any form, to the values of its arms and of a learned rule."""

import math
import shlex
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sacb import arguments
from sacb.evaluation import fitting, replaying
from sacb.evaluation.log import LEAST_ROWS, Log
from sacb.evaluation.result import Evaluation, Replay, TooFewRows, Value
from sacb.evaluation.scoring import Scorer
from sacb.experiments.factories import PolicyFactory, policy_factories

_POOR_OVERLAP = 0.8
# Floors that add up to this much let a bandit's log prove a gain (docs/live.md).
_PROVING_SHARE = 0.3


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
        randomised: States, in place of that, that the arms were drawn with the same shares for everyone.
        exclude: Columns that are not features. Ids, times and copies of the reward are found without it.
        include: Columns that are features, though they look like one of those.
        categories: Features whose numbers are only codes.
        policies: Policies to replay, given as for `simulate`. By default Multiscale, if the probabilities
            are those of an ordinary experiment.
        progress: Called with the steps done and their total.
    """
    from sacb.evaluation import checks, reading  # These load the table libraries.

    seed = arguments.whole("seed", seed, 0)
    makers = None if policies is None else policy_factories(policies) if policies != [] else {}
    exclude, include, categories = (
        [names] if isinstance(names, str) else list(names) for names in (exclude, include, categories)
    )
    is_random = arguments.flag("randomised", randomised) or arguments.flag("randomized", randomized)
    request = reading.Request(arm, reward, probability, is_random, exclude, include, categories)
    rows = reading.read(log, request, decimal)
    if len(rows.estimable) < 2:
        raise TooFewRows(rows)
    fit = fitting.fit(rows, np.random.default_rng(seed), progress or (lambda done, total: None))
    if not rows.is_own:
        checks.check_adjustment(rows, fit)
    if makers is None:
        makers = policy_factories("multiscale") if rows.is_fixed and not replaying.obstacle(rows) else {}
    return _score(rows, fit, makers, seed)


def _score(log: Log, fit: fitting.Fit, makers: dict[str, PolicyFactory], seed: int) -> Evaluation:
    scorer = Scorer(log, fit, log.weights)
    arms = {log.arm_names[arm]: _value(log, scorer, scorer.always(arm)) for arm in log.estimable}
    unestimated = {
        name: f"it has {count} row{'s' * (count > 1)}, and needs {LEAST_ROWS}"
        if count
        else "it was never played"
        for name, count in zip(log.arm_names, log.counts.tolist(), strict=True)
        if name not in arms
    }
    replays = {}
    if makers and (obstacle := replaying.obstacle(log)):
        unestimated |= dict.fromkeys(makers, f"the log allows no fair replay, because {obstacle}")
    elif makers:
        uncut = Scorer(log, fit, 1 / np.maximum(log.probabilities, replaying.rate(log)))
        for name, maker in makers.items():
            choices, decisions = replaying.play(log, name, maker, seed)
            value, gain = uncut.value(fitting.Rule(choices)), uncut.gain(fitting.Rule(choices))
            replays[name] = Replay(value.value, value.interval, decisions, gain)
    learned = _value(log, scorer, fit.rule)
    return Evaluation(arms, learned, scorer.gain(fit.rule), replays, unestimated, _notes(log, arms), log, fit)


def _value(log: Log, scorer: Scorer, rule: fitting.Rule) -> Value:
    weights = scorer.weights(rule)
    # Weights average 1 under full overlap, so only a shortfall beyond chance counts against it.
    is_short = 1 - weights.mean() > 2 * weights.std() / math.sqrt(len(weights))
    return Value(
        **vars(scorer.value(rule)),
        rows=int(np.count_nonzero(weights)),
        effective_rows=float(weights.sum() ** 2 / (weights @ weights or 1.0)),
        overlap=float(weights.mean()) if is_short and not log.is_fixed else 1.0,
    )


def _notes(log: Log, arms: dict[str, Value]) -> list[str]:
    notes = list(log.notes)
    notes += [
        f"“{name}” foretells the reward unusually well. If it was recorded after the arm was chosen, it "
        f"hides the arms' effects: pass --exclude {shlex.quote(name)}. If it was known before, all is well."
        for name in log.suspects
    ]
    if poor := [
        f"“{name}” ({1 - arm.overlap:.0%})" for name, arm in arms.items() if arm.overlap < _POOR_OVERLAP
    ]:
        notes.append(
            f"Some arms had almost no chance in a share of the rows: {', '.join(poor)}. The log cannot show "
            "what they earn there, so a model stands in, and the intervals are wider for it. That can hide "
            "a real gain: to measure one, give every arm more of a chance, such as a bandit's floor of "
            f"{_PROVING_SHARE / len(arms):.2g}."
        )
    if log.stated is not None and log.is_fixed:
        played = log.counts > 0
        due = np.bincount(log.arms, log.stated)[np.flatnonzero(played)] / log.counts[played]
        shares, expected = log.counts[played] / len(log), due / due.sum()
        if due.sum() < 0.95 and played.all():
            notes.append(
                f"The arms' probabilities sum to {due.sum():.2f}, so the log lacks an arm, which cannot be "
                "estimated."
            )
        if (abs(shares - expected) > 0.02 * expected + 5 * np.sqrt(expected / len(log))).any():
            notes.append(
                "The arms' shares of the rows do not match their probabilities, so the shares were used. "
                "If rows were dropped according to their rewards, all the values are biased."
            )
    return notes
