"""What the logged decisions earned, and their lift over another policy. No rule is learned here."""

from dataclasses import dataclass

import numpy as np

from sacb.arrays import Array, Floats, Mask
from sacb.evaluation import intervals
from sacb.evaluation.intervals import Estimate, Target
from sacb.evaluation.log import Log


@dataclass(frozen=True)
class Lift(Estimate):
    """What the logged decisions earned, less what another policy would have.

    Attributes:
        percent: That, in per cent of the other policy's value. None unless that value is surely above 0.
    """

    percent: Estimate | None


def target(
    log: Log, probabilities: Array, predictions: Floats | None = None, unreachable: Array | None = None
) -> Target:
    """A policy, from its probability of each row's logged arm. Predictions only narrow its intervals."""
    if predictions is None:
        predictions = as_logged(log).predictions
    return Target(probabilities * log.inverse_probabilities, predictions, unreachable)


def as_logged(log: Log) -> Target:
    mean = np.average(log.payoffs, weights=log.weights)
    return Target(np.ones(len(log)), np.full(len(log), mean), np.zeros(len(log)))


def earned(log: Log, rows: Mask | None = None) -> Estimate:
    return intervals.value(log, as_logged(log), rows)


def lift(log: Log, other: Target, rows: Mask | None = None) -> Lift:
    """Each row scores (1 − w)·(reward − prediction), so rows where both policies agree add no noise."""
    logged = as_logged(log)._replace(predictions=other.predictions)
    found = intervals.advantage(log, logged, other, rows).mapped(-1.0 if log.minimise else 1.0)
    return Lift(**vars(found), percent=_percent(found, earned(log, rows)))


def _percent(found: Estimate, deployed: Estimate) -> Estimate | None:
    """The ends allow for the worst pairing of the two intervals' ends."""

    def ends(lifts: tuple[float, float], earnings: tuple[float, float]) -> tuple[float, float]:
        ratios = [
            100 * lift / (total - lift) if total > lift else np.inf for lift in lifts for total in earnings
        ]
        return min(ratios), max(ratios)

    if deployed.interval[0] <= max(found.interval[1], 0.0):
        return None
    return Estimate(
        100 * found.value / (deployed.value - found.value),
        ends(found.interval, deployed.interval),
        ends(found.anytime_interval, deployed.anytime_interval),
    )
