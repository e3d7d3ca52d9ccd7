"""Doubly robust values of rules, and of the differences between them, with 95% intervals."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.evaluation.cross_fitting import FOLDS, Fit, Rule
from sacb.evaluation.log import Log

Z = 1.959964  # The normal distribution's 97.5% quantile.
# The folds' rules were learned from each other's rewards, so their errors are correlated. For Gaussian
# predictions the covariance is 0.5 to 0.7 of the variance that swapping one rule for another causes.
_FOLD_COVARIANCE = 0.7


@dataclass(frozen=True)
class Estimate:
    """A mean reward for each decision, or a difference of two, and its 95% interval."""

    value: float
    interval: tuple[float, float]


class _ScaledEstimate(NamedTuple):
    value: float
    low: float
    high: float


class Scorer:
    """A rule π scores m(x, π(x)) + w·1[arm = π(x)]·(reward − m(x, arm)) on a row, for predictions m."""

    def __init__(self, log: Log, fit: Fit, weights: Floats) -> None:
        self._log, self._fit, self._weights = log, fit, weights
        self._rows = np.arange(len(log))
        self._residuals = fit.rewards - fit.means[self._rows, log.arms]
        self._range = float(fit.rewards.min()), float(fit.rewards.max())
        # √(Σe⁴/Σe²), the size of the residuals e that dominate the variance: near 1 for rare successes.
        squares = self._residuals**2
        self._residual_scale = math.sqrt((squares**2).sum() / (squares.sum() or 1.0))

    def always(self, arm: int) -> Rule:
        return Rule(np.broadcast_to(arm, len(self._log)))

    def weights(self, rule: Rule) -> Floats:
        return self._weights * (self._log.arms == rule.choices)

    def value(self, rule: Rule) -> Estimate:
        value, low, high = self._fit.centre + self._fit.scale * np.clip(self._estimate(rule), *self._range)
        return Estimate(float(value), (float(low), float(high)))

    def gain(self, rule: Rule) -> Estimate:
        """The gain over the best single arm, whichever that truly is.

        To avoid the winner's curse, each fold is compared with the arm that is best in the other folds.
        That arm may not be the true best, so the interval's low end is the lowest against any arm.
        """
        arms, folds = self._log.estimable, self._fit.folds
        sums = np.array([np.bincount(folds, self._scores(self.always(arm).choices), FOLDS) for arm in arms])
        picks = np.array(arms)[(sums.sum(axis=1, keepdims=True) - sums).argmax(axis=0)]
        value, low, high = self._estimate(rule, Rule(picks[folds], picks[folds[self._fit.swap_rows] - 1]))
        low = min(low, *(self._estimate(rule, self.always(arm)).low for arm in arms))
        return Estimate(self._fit.scale * value, (self._fit.scale * low, self._fit.scale * high))

    def _scores(self, choices: Ints, rows: Ints | slice = slice(None)) -> Floats:
        corrections = self._weights[rows] * self._residuals[rows] * (self._log.arms[rows] == choices)
        return self._fit.means[self._rows[rows], choices] + corrections

    def _estimate(self, rule: Rule, baseline: Rule | None = None) -> _ScaledEstimate:
        scores, swaps = self._scores(rule.choices), self._swap_differences(rule)
        counted = np.ones(len(scores), dtype=bool) if baseline is None else rule.choices != baseline.choices
        extra_scores, bias_bounds = self._allowances(rule, counted)
        if baseline is not None:
            scores, swaps = scores - self._scores(baseline.choices), swaps - self._swap_differences(baseline)
            # The baseline is subtracted, so its allowances count on the opposite sides.
            baseline_extra, baseline_bias = self._allowances(baseline, counted)
            extra_scores = np.maximum(extra_scores, baseline_extra[::-1])
            bias_bounds = bias_bounds + baseline_bias[::-1]
        value = float(scores.mean())
        errors = scores - value
        # A cluster-robust variance, which is then inflated for the covariance between folds.
        unit_errors = errors if self._log.units is None else np.bincount(self._log.units, errors)
        variance = float(unit_errors @ unit_errors)
        variance *= 1 + _FOLD_COVARIANCE * float(np.mean(swaps**2)) / (float(np.mean(errors**2)) or 1.0)
        third_moment = float((unit_errors**2) @ unit_errors)
        down = _margin(variance, -third_moment, extra_scores[0]) / len(scores) + bias_bounds[0]
        up = _margin(variance, third_moment, extra_scores[1]) / len(scores) + bias_bounds[1]
        return _ScaledEstimate(value, float(value - down), float(value + up))

    def _swap_differences(self, rule: Rule) -> Floats:
        """How the scores of some rows change if another fold's rule chooses for them."""
        rows = self._fit.swap_rows
        if rule.swapped_choices is None:
            return np.zeros(len(rows))
        return self._scores(rule.choices[rows], rows) - self._scores(rule.swapped_choices, rows)

    def _allowances(self, rule: Rule, counted: Mask) -> tuple[Floats, Floats]:
        """Two pairs (below, above) that widen an interval.

        The first is the score of one extra row with a typical weight and a large residual. The second is the
        bias bound, mean((1 − w)·b), where b bounds the model's error in a row.
        """
        if not counted.any():
            return np.zeros(2), np.zeros(2)
        cells = self._rows[counted], rule.choices[counted]
        weights, means = self.weights(rule)[counted], self._fit.means[cells]
        headrooms = means - self._range[0], self._range[1] - means
        typical_weight = (weights @ weights) / (weights.sum() or 1.0)
        extra_scores = typical_weight * np.minimum(self._residual_scale, [room.mean() for room in headrooms])
        if self._log.has_fixed_shares:
            return extra_scores, np.zeros(2)
        # E[w] is 1 where the arm has overlap, and 0 where the estimate rests on the model alone.
        bias_bounds = [(1 - weights) @ np.minimum(self._fit.bias_bounds[cells], room) for room in headrooms]
        return extra_scores, np.maximum(bias_bounds, 0.0) / len(self._log)


def _margin(variance: float, third_moment: float, extra_score: float) -> float:
    """The margin d on one side of a sum, from d² = Z²·(variance + d·third_moment / variance).

    As in Wilson's interval, the variance is taken at the interval's end, since a sample that lacks its
    largest terms understates both its sum and its variance.
    """
    variance, third_moment = variance + extra_score**2, third_moment + extra_score**3
    shift = Z**2 / 2 * max(third_moment, 0.0) / (variance or 1.0)
    return shift + math.sqrt(Z**2 * variance + shift**2)
