"""Single arms, the even split and rules as targets to evaluate, and a rule's gain over the best arm."""

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.evaluation import intervals, lifts
from sacb.evaluation.cross_fitting import FOLDS, Fit, Rule
from sacb.evaluation.intervals import Estimate, Target

# The folds' rules were learned from each other's rewards, so their errors are correlated. For Gaussian
# predictions the covariance is 0.5 to 0.7 of the variance that swapping one rule for another causes.
_FOLD_COVARIANCE = 0.7
# A chance counts as none if it is under this share of the lowest at which the arm was ever given.
_REACH = 0.5


class Scorer:
    """Gives each policy the predictions of a fit."""

    def __init__(self, fit: Fit) -> None:
        self._fit, self._log = fit, fit.log
        log, self._rows = fit.log, np.arange(len(fit.log))
        self._unreachable = None
        if log.chances is not None:
            lowest = np.ones(len(log.arm_names))
            np.minimum.at(lowest, log.arms, log.probabilities)
            self._unreachable = log.chances < _REACH * lowest

    def following(self, choices: Ints) -> Target:
        cells = self._rows, choices
        unreachable = None if self._unreachable is None else self._unreachable[cells]
        predictions = self._fit.means[cells].astype(np.float64)
        return lifts.target(self._log, self._log.arms == choices, predictions, unreachable)

    def always(self, arm: int) -> Target:
        return self.following(np.broadcast_to(arm, len(self._log)))

    def mixing(self, shares: Array) -> Target:
        """The policy that gives each arm these probabilities, of shape (n, K)."""

        def mean(values: Array) -> Floats:
            return np.einsum("ij,ij->i", shares, values, dtype=np.float64)

        unreachable = None if self._unreachable is None else mean(self._unreachable)
        return lifts.target(self._log, shares[self._rows, self._log.arms], mean(self._fit.means), unreachable)

    def even_split(self) -> Target:
        """Among the arms on offer, if the log tells which those were."""
        log = self._log
        offered = np.isin(np.arange(len(log.arm_names)), log.estimable)[None]
        if log.has_eligibility:
            offered = np.where(self._fit.available.any(axis=1, keepdims=True), self._fit.available, offered)
        return self.mixing(
            np.broadcast_to(offered / offered.sum(axis=1, keepdims=True), self._fit.means.shape)
        )

    def value(self, rule: Rule) -> Estimate:
        target = self.following(rule.choices)
        inflation = self._inflation(target.scores(self._log), self._swap_differences(rule))
        return intervals.value(self._log, target, inflation=inflation)

    def gain(self, rule: Rule) -> Estimate:
        """The gain over the best single arm, whichever that truly is.

        To avoid the winner's curse, each fold is compared with the arm that is best in the other folds.
        That arm may not be the true best, so the interval's low end is the lowest against any arm.
        """
        log, fit, target = self._log, self._fit, self.following(rule.choices)
        scores, swaps = target.scores(log), self._swap_differences(rule)

        def over(other: Target, other_swaps: Floats | float = 0.0) -> Estimate:
            inflation = self._inflation(scores - other.scores(log), swaps - other_swaps)
            return intervals.advantage(log, target, other, inflation=inflation)

        sums = np.array(
            [
                np.bincount(fit.folds, log.weights * self.always(arm).scores(log), FOLDS)
                for arm in log.estimable
            ]
        )
        picks = np.array(log.estimable)[(sums.sum(axis=1, keepdims=True) - sums).argmax(axis=0)]
        best = Rule(picks[fit.folds], picks[fit.folds[fit.swap_rows] - 1])
        found = over(self.following(best.choices), self._swap_differences(best))
        rivals = [found, *(over(self.always(arm)) for arm in log.estimable)]
        if fit.blocks is not None and rule is fit.rule:
            rivals.append(over(self._blind(rule.choices, fit.blocks)))
        return Estimate(
            found.value,
            (min(rival.interval[0] for rival in rivals), found.interval[1]),
            (min(rival.anytime_interval[0] for rival in rivals), found.anytime_interval[1]),
        )

    def _blind(self, choices: Ints, blocks: Ints) -> Target:
        """The rule's shares of arms in each block, given at random. It follows drift, but no feature."""
        counts = np.zeros((blocks[-1] + 1, len(self._log.arm_names)), dtype=np.float32)
        np.add.at(counts, (blocks, choices), 1)
        return self.mixing((counts / counts.sum(axis=1, keepdims=True))[blocks])

    def _swap_differences(self, rule: Rule) -> Floats:
        """How the scores of some rows change if another fold's rule chooses for them."""
        rows, swapped = self._fit.swap_rows, rule.choices.copy()
        if rule.swapped_choices is not None:
            swapped[rows] = rule.swapped_choices
        return (self.following(rule.choices).scores(self._log) - self.following(swapped).scores(self._log))[
            rows
        ]

    def _inflation(self, scores: Floats, swaps: Floats) -> float:
        """The factor on the variance for the covariance between folds. Blocks in time order have none."""
        if not len(swaps):
            return 1.0
        weights = self._log.weights
        variance = np.average((scores - np.average(scores, weights=weights)) ** 2, weights=weights)
        swap_variance = np.average(swaps**2, weights=weights[self._fit.swap_rows])
        return 1 + _FOLD_COVARIANCE * float(swap_variance / (variance or 1.0))
