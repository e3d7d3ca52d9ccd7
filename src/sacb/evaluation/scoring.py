"""Doubly robust values of rules, and of the differences between them, with 95% intervals."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.evaluation.fitting import FOLDS, Fit, Rule
from sacb.evaluation.log import Log

Z = 1.959964
# The folds' rules were learned from each other's rewards, so their errors are correlated. For Gaussian
# predictions the covariance is 0.5 to 0.7 of the variance that swapping one rule for another causes.
_SHARED = 0.7


@dataclass(frozen=True)
class Estimate:
    """A mean reward for each decision, or a difference of two, and its 95% interval."""

    value: float
    interval: tuple[float, float]


class _Bounds(NamedTuple):
    value: float
    low: float
    high: float


class Scorer:
    def __init__(self, log: Log, fit: Fit, weights: Floats) -> None:
        self._log, self._fit, self._weights = log, fit, weights
        self._rows = np.arange(len(log))
        self._residuals = fit.rewards - fit.means[self._rows, log.arms]
        self._range = float(fit.rewards.min()), float(fit.rewards.max())
        # The size of the residuals that make up most of the variance: near 1 if successes are rare.
        squares = self._residuals**2
        self._surprise = math.sqrt((squares**2).sum() / (squares.sum() or 1.0))

    def always(self, arm: int) -> Rule:
        return Rule(np.broadcast_to(arm, len(self._log)))

    def weights(self, rule: Rule) -> Floats:
        return self._weights * (self._log.arms == rule.choices)

    def value(self, rule: Rule) -> Estimate:
        value, low, high = self._fit.centre + self._fit.scale * np.clip(self._bounds(rule), *self._range)
        return Estimate(float(value), (float(low), float(high)))

    def gain(self, rule: Rule) -> Estimate:
        """The gain over the best single arm, whichever that truly is.

        The arm that looks best owes part of its lead to luck, so each fold is compared with the arm that
        looks best in the others. That arm may not be the best, so the low end must hold against every arm.
        """
        arms, folds = self._log.estimable, self._fit.folds
        sums = np.array([np.bincount(folds, self._scores(self.always(arm).choices), FOLDS) for arm in arms])
        picks = np.array(arms)[(sums.sum(axis=1, keepdims=True) - sums).argmax(axis=0)]
        value, low, high = self._bounds(rule, Rule(picks[folds], picks[folds[self._fit.compared] - 1]))
        low = min(low, *(self._bounds(rule, self.always(arm)).low for arm in arms))
        return Estimate(self._fit.scale * value, (self._fit.scale * low, self._fit.scale * high))

    def _scores(self, choices: Ints, rows: Ints | slice = slice(None)) -> Floats:
        corrections = self._weights[rows] * self._residuals[rows] * (self._log.arms[rows] == choices)
        return self._fit.means[self._rows[rows], choices] + corrections

    def _bounds(self, rule: Rule, baseline: Rule | None = None) -> _Bounds:
        scores, swaps = self._scores(rule.choices), self._swaps(rule)
        counted = np.ones(len(scores), dtype=bool) if baseline is None else rule.choices != baseline.choices
        surprises, doubts = self._risks(rule, counted)
        if baseline is not None:
            scores, swaps = scores - self._scores(baseline.choices), swaps - self._swaps(baseline)
            others = self._risks(baseline, counted)
            surprises, doubts = np.maximum(surprises, others[0][::-1]), doubts + others[1][::-1]
        value = float(scores.mean())
        errors = scores - value
        # Rows of one unit err together, and that also inflates the variance that the folds share.
        together = errors if self._log.units is None else np.bincount(self._log.units, errors)
        variance = float(together @ together)
        variance *= 1 + _SHARED * float(np.mean(swaps**2)) / (float(np.mean(errors**2)) or 1.0)
        skew = float((together**2) @ together)
        down = _reach(variance, -skew, surprises[0]) / len(scores) + doubts[0]
        up = _reach(variance, skew, surprises[1]) / len(scores) + doubts[1]
        return _Bounds(value, float(value - down), float(value + up))

    def _swaps(self, rule: Rule) -> Floats:
        """How the scores of some rows change if another fold's rule chooses for them."""
        rows = self._fit.compared
        if rule.rivals is None:
            return np.zeros(len(rows))
        return self._scores(rule.choices[rows], rows) - self._scores(rule.rivals, rows)

    def _risks(self, rule: Rule, counted: Mask) -> tuple[Floats, Floats]:
        """Downwards and upwards: the score of one more unlucky row, and what the model alone may miss."""
        if not counted.any():
            return np.zeros(2), np.zeros(2)
        cells = self._rows[counted], rule.choices[counted]
        weights, means = self.weights(rule)[counted], self._fit.means[cells]
        rooms = means - self._range[0], self._range[1] - means
        typical = (weights @ weights) / (weights.sum() or 1.0)
        surprises = typical * np.minimum(self._surprise, [room.mean() for room in rooms])
        if self._log.is_fixed:
            return surprises, np.zeros(2)
        # A weight averages 1 where the arm had a fair chance, and 0 where the model stands uncorrected.
        doubts = [(1 - weights) @ np.minimum(self._fit.doubts[cells], room) for room in rooms]
        return surprises, np.maximum(doubts, 0.0) / len(self._log)


def _reach(variance: float, skew: float, surprise: float) -> float:
    """How far a sum may fall short of its mean. For rare successes this is near Wilson's interval.

    A sample that falls short tends to lack its largest terms, and so to understate its variance as well.
    """
    variance, skew = variance + surprise**2, skew + surprise**3
    shift = Z**2 / 2 * max(skew, 0.0) / (variance or 1.0)
    return shift + math.sqrt(Z**2 * variance + shift**2)
