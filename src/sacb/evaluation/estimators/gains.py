"""The value of a rule that was learned from the log, and its gain over the best single arm."""

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.evaluation.estimators.cross_fitting import Rule
from sacb.evaluation.estimators.targets import Targets
from sacb.inference import intervals
from sacb.inference.intervals import Estimate, Target

# The folds' rules were learned from each other's rewards, so their errors are correlated. For Gaussian
# predictions the covariance is 0.5 to 0.7 of the variance that swapping one rule for another causes.
_FOLD_COVARIANCE = 0.7


def value(targets: Targets, rule: Rule) -> Estimate:
    log, target = targets.fit.log, targets.following(rule.choices)
    inflation = _inflation(targets, target.scores(log), _swap_differences(targets, rule))
    return intervals.value(log, target, inflation=inflation)


def gain(targets: Targets, rule: Rule, rivals: list[int]) -> Estimate:
    """The gain over the best single arm, whichever of the `rivals` that truly is.

    To avoid the winner's curse, each fold is compared with the arm that is best in the other folds.
    That arm may not be the true best, so the interval's low end is the lowest against any rival.
    """
    fit, log, target = targets.fit, targets.fit.log, targets.following(rule.choices)
    scores, swaps = target.scores(log), _swap_differences(targets, rule)

    def over(other: Target, other_swaps: Floats | float = 0.0) -> Estimate:
        inflation = _inflation(targets, scores - other.scores(log), swaps - other_swaps)
        return intervals.advantage(log, target, other, inflation=inflation)

    sums = targets.totals()[log.estimable]
    picks = np.array(log.estimable)[(sums.sum(axis=1, keepdims=True) - sums).argmax(axis=0)]
    best = Rule(picks[fit.folds], picks[fit.folds[fit.swap_rows] - 1])
    found = over(targets.following(best.choices), _swap_differences(targets, best))
    others = [found, *(over(targets.following(arm)) for arm in rivals)]
    if fit.blocks is not None and rule is fit.rule:
        others.append(over(_blind(targets, rule.choices, fit.blocks)))
    return Estimate(
        found.value,
        (min(other.interval[0] for other in others), found.interval[1]),
        (min(other.anytime_interval[0] for other in others), found.anytime_interval[1]),
    )


def _blind(targets: Targets, choices: Ints, blocks: Ints) -> Target:
    """A rival that gives the rule's shares of arms in each block at random: it follows only drift."""
    counts = np.zeros((blocks[-1] + 1, len(targets.fit.log.arm_names)))
    np.add.at(counts, (blocks, choices), 1)
    return targets.mixing(counts / counts.sum(axis=1, keepdims=True), blocks)


def _swap_differences(targets: Targets, rule: Rule) -> Floats:
    """How the scores of some rows change if another fold's rule chooses for them."""
    log, rows, swapped = targets.fit.log, targets.fit.swap_rows, rule.choices.copy()
    if rule.swapped_choices is not None:
        swapped[rows] = rule.swapped_choices
    return (targets.following(rule.choices).scores(log) - targets.following(swapped).scores(log))[rows]


def _inflation(targets: Targets, scores: Floats, swaps: Floats) -> float:
    """The factor on the variance for the covariance between folds. Blocks in time order have none."""
    if not len(swaps):
        return 1.0
    weights = targets.fit.log.weights
    variance = np.average((scores - np.average(scores, weights=weights)) ** 2, weights=weights)
    swap_variance = np.average(swaps**2, weights=weights[targets.fit.swap_rows])
    return 1 + _FOLD_COVARIANCE * float(swap_variance / (variance or 1.0))
