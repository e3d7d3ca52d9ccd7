"""Doubly robust values of policies, and differences between them, with 95% intervals.

A policy scores b + w·(reward − b) on a row, where w is its probability of the logged arm over the log's, and
b is any prediction that did not see the row. The score is unbiased whatever b is, since w is never cut off.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.inference.outcomes import Outcomes

Z = 1.959964  # The normal distribution's 97.5% quantile.
# The mixture's width, in rows. It makes anytime intervals tightest near 25,000 rows.
_MIXTURE_ROWS = 3_000


@dataclass(frozen=True)
class Estimate:
    """A mean reward for each decision, or a difference of two.

    Attributes:
        interval: Holds the truth 95 times in 100, at one look.
        anytime_interval: In 95 logs of 100, holds the truth at every look as the log grows.
    """

    value: float
    interval: tuple[float, float]
    anytime_interval: tuple[float, float]

    def mapped(self, scale: float, shift: float = 0.0) -> "Estimate":
        """The estimate of scale · value + shift."""

        def ends(interval: tuple[float, float]) -> tuple[float, float]:
            low, high = sorted(scale * end + shift for end in interval)
            return low, high

        return Estimate(scale * self.value + shift, ends(self.interval), ends(self.anytime_interval))


@dataclass(frozen=True)
class Lift(Estimate):
    """What one policy earns, less what another does.

    Attributes:
        percent: That, in per cent of the other's value. None unless that value is surely above 0.
    """

    percent: Estimate | None


class Target(NamedTuple):
    """A policy to evaluate, as one number for each row of a log.

    Attributes:
        weights: Its probability of the logged arm, over the log's.
        predictions: Its predicted payoff.
        unreachable: Its probability of arms that had no chance, or None if the log does not tell.
    """

    weights: Floats
    predictions: Floats
    unreachable: Array | None = None

    def scores(self, log: Outcomes) -> Floats:
        return self.predictions + self.weights * (log.payoffs - self.predictions)


class Margins(NamedTuple):
    """What one policy adds to an interval besides its scores' variance. Each is a pair, (below, above).

    Attributes:
        extra_scores: The size of one large score that a small sample may have missed by luck.
        bounds: Manski's bounds: the most that the rows where it had no chance could move its mean.
    """

    extra_scores: Floats
    bounds: Floats


def by_means(log: Outcomes, weights: Floats, strata: Ints) -> Target:
    """The policy with these importance weights, predicted by its own mean in each stratum."""
    sums, counts = (np.bincount(strata, weights * log.weights * part) for part in (log.payoffs, 1))
    means = np.divide(sums, counts, out=np.full(len(sums), log.payoffs.mean()), where=counts > 0)
    return Target(weights, means[strata], np.zeros(len(log)))


def value(log: Outcomes, target: Target, rows: Mask | None = None, inflation: float = 1.0) -> Estimate:
    """The target's mean reward. If a feature may be the unit, the interval covers both readings."""
    found = _value(log, target, rows, inflation)
    if log.possible_units is None:
        return found
    other = _value(replace(log, units=log.possible_units), target, rows, inflation)
    ends = np.array([(one.interval, one.anytime_interval) for one in (found, other)])
    lows, highs = ends[..., 0].min(axis=0).tolist(), ends[..., 1].max(axis=0).tolist()
    return Estimate(found.value, (lows[0], highs[0]), (lows[1], highs[1]))


def lift(log: Outcomes, first: Target, second: Target, rows: Mask | None = None) -> Lift:
    """The first's mean reward less the second's. Its per cent's interval spans all ratios of their ends."""
    found = advantage(log, first, second, rows).mapped(-1.0 if log.minimise else 1.0)
    base = _value(log, second, rows)
    if base.interval[0] <= 0:
        return Lift(**vars(found), percent=None)

    def ends(lifts: tuple[float, float], bases: tuple[float, float]) -> tuple[float, float]:
        ratios = [
            100 * lift / one if one > 0 else math.copysign(math.inf, lift) for lift in lifts for one in bases
        ]
        return min(ratios), max(ratios)

    anytime = ends(found.anytime_interval, base.anytime_interval)
    percent = Estimate(100 * found.value / base.value, ends(found.interval, base.interval), anytime)
    return Lift(**vars(found), percent=percent)


def advantage(
    log: Outcomes, first: Target, second: Target, rows: Mask | None = None, inflation: float = 1.0
) -> Estimate:
    """How much better the first is, in the reward's units. Above 0 is better, even for a loss."""
    weights = log.weights if rows is None else log.weights * rows
    differing = weights * ((first.weights != second.weights) | (first.predictions != second.predictions))
    ours, theirs = (_margins(log, target, weights, differing) for target in (first, second))
    # The second is subtracted, so its margins count on the opposite sides.
    margins = Margins(
        np.maximum(ours.extra_scores, theirs.extra_scores[::-1]), ours.bounds + theirs.bounds[::-1]
    )
    found = _mean(log, first.scores(log) - second.scores(log), weights, [first, second], margins, inflation)
    span = log.payoff_range[1] - log.payoff_range[0]
    return _clipped(found, -span, span).mapped(abs(log.scale))


def unreached(log: Outcomes, target: Target, weights: Floats) -> Array:
    """Terms whose mean is the share of the weighted rows where the log cannot show what the target earns."""
    if target.unreachable is not None:
        return target.unreachable
    # Weights average 1 where the target's arm had a chance and 0 elsewhere, so a shortfall measures the rest.
    shortfalls = 1 - target.weights
    mean = weights @ shortfalls / weights.sum()
    errors, copies = _unit_totals(log, shortfalls - mean, weights)
    is_short = mean * weights.sum() > Z * math.sqrt(copies @ errors**2)
    return shortfalls if is_short else np.zeros(len(log))


def _value(log: Outcomes, target: Target, rows: Mask | None, inflation: float = 1.0) -> Estimate:
    weights = log.weights if rows is None else log.weights * rows
    margins = _margins(log, target, weights, weights)
    found = _mean(log, target.scores(log), weights, [target], margins, inflation)
    return _clipped(found, *log.payoff_range).mapped(log.scale, log.centre)


def _margins(log: Outcomes, target: Target, weights: Floats, differing: Floats) -> Margins:
    """`differing` has the weights of the rows that can add to the estimate's error."""
    if not differing.any():
        return Margins(np.zeros(2), np.zeros(2))
    low, high = log.payoff_range
    headrooms = np.array([target.predictions - low, high - target.predictions])
    # √(Σe⁴/Σe²) is the size of the residuals e that dominate the variance: near 1 for rare successes.
    squares = (log.payoffs - target.predictions) ** 2
    residual = (
        1.0 if log.is_constant else math.sqrt(log.weights @ squares**2 / (log.weights @ squares or 1.0))
    )
    largest_weight = target.weights.max() if log.is_grouped else (target.weights * log.weights).max()
    extra_scores = largest_weight * np.minimum(residual, headrooms @ differing / differing.sum())
    bounds = headrooms @ (differing * unreached(log, target, differing)) / weights.sum()
    return Margins(extra_scores, np.maximum(bounds, 0.0))


def _mean(
    log: Outcomes, scores: Floats, weights: Floats, targets: list[Target], margins: Margins, inflation: float
) -> Estimate:
    """A cluster-robust interval with Student's quantile, for the effective number of units."""
    total = float(weights.sum())
    mean = float(weights @ scores) / total
    errors, copies = _unit_totals(log, scores - mean, weights)
    leverages, effective = np.zeros(len(errors)), math.inf
    for target in targets:
        unit_weights = _unit_totals(log, target.weights, weights)[0]
        shares = unit_weights / (copies @ unit_weights or 1.0)
        leverages = np.maximum(leverages, shares)
        effective = min(effective, 1 / float(copies @ shares**2 or 1.0))
    # A unit pulls the mean towards itself, which shrinks its own error by 1 − its leverage.
    errors = errors / (1 - np.minimum(leverages, 0.9))
    variance, third_moment = inflation * float(copies @ errors**2), float(copies @ (errors**2 * errors))

    def interval(z: float) -> tuple[float, float]:
        quantile = stdtrit(max(effective - 1, 1.0), ndtr(z))
        below = _margin(quantile, variance, -third_moment, margins.extra_scores[0]) / total
        above = _margin(quantile, variance, third_moment, margins.extra_scores[1]) / total
        return float(mean - below - margins.bounds[0]), float(mean + above + margins.bounds[1])

    return Estimate(mean, interval(Z), interval(anytime_z(total)))


def anytime_z(rows: float) -> float:
    """Robbins's normal mixture boundary, which a mean's error crosses at any time with a chance of 5%."""
    ratio = max(rows / _MIXTURE_ROWS, 0.15)  # With fewer rows, its tail probability would underflow.
    return math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / 0.05**2))


def _unit_totals(log: Outcomes, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The independent terms of a weighted sum, and how many times each occurs."""
    if log.units is None and log.is_grouped:
        return values * (weights > 0), weights
    terms = values * weights if log.units is None else np.bincount(log.units, values * weights).astype(float)
    return terms, np.ones(len(terms))


def _margin(quantile: float, variance: float, third_moment: float, extra_score: float) -> float:
    """The margin on one side of a sum. For rare successes it is close to Poisson's mid-P interval.

    A sample that lacks its largest terms understates both its sum and its variance. So the sum counts as
    having at least one `extra_score`, and the margin has the Edgeworth term for a studentised mean's skew.
    """
    variance, third_moment = max(variance, extra_score**2), max(third_moment, extra_score**3)
    # The skew of a few units is mostly noise, for which Student's quantile has already allowed.
    shift = (2 * min(quantile, 2 * Z) ** 2 + 1) / 6 * third_moment / (variance or 1.0)
    return shift + math.sqrt(quantile**2 * variance + shift**2)


def _clipped(found: Estimate, low: float, high: float) -> Estimate:
    mean, *ends = np.clip([found.value, *found.interval, *found.anytime_interval], low, high).tolist()
    return Estimate(mean, (ends[0], ends[1]), (ends[2], ends[3]))
