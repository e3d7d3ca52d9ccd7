"""Finds when payoffs changed, and how much of what came before is still worth.

For a moment in the past, each arm's mean residual since then is compared with that before, within each region
of the `partition`. So customers who move between regions are no evidence, and neither is a region with no
rewards on one side. A change is a Gaussian step at every node of the tree, for one arm or for all, and may
come with a shift that all arms share. The moment, size and kind with the highest posterior odds win, if they
beat no change.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, kernel
from sacb.policies.core.state import Record, record, record_type
from sacb.policies.multiscale import likelihood, partition
from sacb.policies.multiscale.partition import FREEDOM, GROUPS, SQUARES, SUM, WEIGHT, Regions

# The test of change runs after every so many rewards. Its shortest window is half as long.
INTERVAL = 64
# The variances of a change that are tried, in units of the noise's, and that of a shared shift.
_SIZES = np.array([0.0, 0.003, 0.03, 0.3, 3.0])
_SHIFT_VARIANCE = 0.1
_KEPT_CHANGES = 64
# When all arms change, each is discounted as if it had at least one in so many of all the rewards.
_LINKED_ARMS = 4
# A moment is tested only once it is older than this quantile of the rewards' lateness, times this margin.
_SETTLED_SHARE, _SETTLED_MARGIN = 0.95, 1.5
# Rewards count as sorted by value if von Neumann's ratio is below this share of that for a random order.
_ORDERED = 0.1
_ALL_ARMS = -1
# A Gaussian message about a step has its precision and its score (the precision times its mean). In
# `messages` they are followed by the two that a node passes to its parent, and in `by_arm` by a Bayes factor.
_PRECISION, _SCORE, _PASSED_PRECISION, _PASSED_SCORE = range(4)
_LOG_FACTOR = 2
_FINDING = record_type(log_odds="f8", window="i8", variance="f8", arm="i8", shift="f8")


class Finding(NamedTuple):
    """The likeliest change before the last `window` rows, with its log odds against no change."""

    log_odds: float
    window: int
    variance: float  # Of the change in `arm`, in units of the noise's.
    arm: int
    shift: float  # The step that all arms share, in standard deviations of the noise.


NO_CHANGE = Finding(0.0, 0, 0.0, 0, 0.0)


class Changes(NamedTuple):
    """The changes found so far, oldest first, and the factor by which each discounted earlier rewards."""

    times: Floats
    discounts: Floats  # For each change and group of arms.

    @classmethod
    def none(cls) -> "Changes":
        return cls(np.zeros(0), np.zeros((0, GROUPS)))

    def added(self, time: float, discounts: Floats) -> "Changes":
        padded = np.append(discounts, np.ones(GROUPS - len(discounts)))
        times, discounts = np.append(self.times, time), np.vstack([self.discounts, padded])
        kept = np.argsort(times, kind="stable")[-_KEPT_CHANGES:]
        return Changes(times[kept], discounts[kept])

    def applied_to(self, times: Floats, arms: Ints) -> Floats:
        """The discounts of rewards from these times, as if they had been known all along."""
        products = np.cumprod(np.vstack([self.discounts, np.ones(GROUPS)])[::-1], axis=0)[::-1]
        return products[np.searchsorted(self.times, times, "right"), arms % GROUPS]


def settled_rows(rows: Array) -> int:
    """How many of these rows, in order of time, are so old that no more rewards of their time are due."""
    # Lateness is counted in rewards, so that one wrong time adds only 1 to that of the others.
    order, lateness = np.argsort(rows["arrival"], kind="stable"), np.zeros(len(rows) + 1)
    lateness[order] = np.arange(len(rows)) - order
    # The oldest rows are left out, so that one late load of old rewards does not hold up the test for ever.
    unsettled = _SETTLED_MARGIN * np.quantile(lateness[len(rows) // 8 :], _SETTLED_SHARE)
    return len(rows) - int(np.clip(unsettled, 0, len(rows)))


def find_settled_change(regions: Regions, rows: Array, hazard: float) -> Finding:
    """The likeliest change among rows in time order, leaving out the latest ones if more are still to come.

    Successes often arrive before the failures of the same period, and until those do, it looks like a change.
    """
    if len(rows) < INTERVAL:
        return NO_CHANGE
    settled = settled_rows(rows)
    remaining = regions.totals - partition.totals(rows[settled:], regions.totals.shape)
    finding = find_change(regions._replace(totals=remaining), rows[:settled], hazard)
    return finding._replace(window=finding.window + len(rows) - settled)


def find_lost_ranking(rows: Array, rewards: Record, hazard: float, steps: int = 0) -> Finding:
    """Whether the estimates that preceded these rewards have stopped telling the higher from the lower.

    The regions need an arm's rewards on both sides of a change, and among many arms few have them. This test
    pools all arms. The residuals' slope in the estimates is 0 if those are right, and −1 if they say nothing.
    Given the `steps` so far, each reward is tested once in each length of window.
    """
    windows = [window for window in (2 * INTERVAL, 8 * INTERVAL) if steps % window == 0]
    return max((_lost_ranking(rows[-window:], rewards, hazard) for window in windows), default=NO_CHANGE)


def _lost_ranking(rows: Array, rewards: Record, hazard: float) -> Finding:
    if len(rows) < INTERVAL or np.isnan(rows["mean"]).any():
        return NO_CHANGE
    estimates, earned = (
        (np.clip(rows[name], rewards.low, rewards.high) - rewards.centre) / rewards.scale
        for name in ("mean", "reward")
    )
    predictors = likelihood.predictors_of(rewards.link, estimates) - rows["trend"] + rows["trend"].mean()
    means, residuals = likelihood.scores(rewards, predictors, earned)[0], earned - estimates
    means -= means.mean()
    # The log likelihood ratio of the slope −1 against −½, since estimates are often somewhat too bold.
    ratio = -(np.minimum(rows["weight"], 1) * means) @ (residuals + 0.75 * means) / 2
    if ratio <= 0 or is_ordered_by_reward(rows["reward"]):
        return NO_CHANGE
    # An arm that pays rare jackpots is noisier than a run without one shows.
    expected = rewards.noise**2 if rewards.link == likelihood.LOGIT else rows["dispersion"].mean()
    variance = max(residuals.var(), rewards.noise**2, expected)
    ratio /= variance * partition.design_effect(residuals - residuals.mean())
    if (log_odds := ratio + math.log(hazard * len(rows))) > 0:
        return Finding(log_odds, len(rows), means.var() / rewards.noise**2, _ALL_ARMS, 0.0)
    return NO_CHANGE


def is_ordered_by_reward(rewards: Floats) -> bool:
    """Whether they come in long runs of one value, as when each batch lists its successes first."""
    if len(rewards) < 2:
        return True
    rewards = rewards / (np.ptp(rewards) or 1.0)  # Squares of tiny rewards would vanish.
    # One jump is not counted, or else rows that end just after their first run would seem to be in no order.
    jumps = np.diff(rewards) ** 2
    return bool((jumps.sum() - jumps.max()) / len(jumps) <= _ORDERED * 2 * rewards.var())


def find_change(regions: Regions, rows: Array, hazard: float, steps: int = 0) -> Finding:
    """The likeliest change, where `hazard` is the prior chance of one at each reward.

    Given the `steps` so far, a long window is tested only now and then, which keeps a step's cost flat.
    """
    finding, (nodes, arms, _) = record(_FINDING), regions.totals.shape
    scratch = np.zeros((nodes, arms, 4)), np.empty((nodes, 4)), np.empty((len(_SIZES), arms, 3))
    _search(regions, rows, steps, hazard, *scratch, finding)
    found = Finding(*finding.item())
    # Rewards that have always come sorted by value say nothing of time by their order.
    return NO_CHANGE if found.window and is_ordered_by_reward(rows["reward"][: -found.window]) else found


@kernel
def _search(
    regions: Regions,
    rows: Array,
    steps: int,
    hazard: float,
    recent: Floats,
    messages: Floats,
    by_arm: Floats,
    findings: Array,
) -> None:
    best, arms = findings[0], regions.totals.shape[1]
    window, added = INTERVAL // 2, 0
    while window + INTERVAL // 2 <= len(rows):
        if (steps // INTERVAL) % max(window // (4 * INTERVAL), 1):
            break
        for row in range(len(rows) - window, len(rows) - added):
            partition.add(recent, rows[row])
        for arm in range(arms):
            _weigh_arm(regions, recent, arm, messages, by_arm)
        # Each window stands for the moments between it and its neighbours.
        log_prior = math.log(min(hazard * window / 2, 0.5))
        null_precision = null_score = 0.0
        for arm in range(arms):
            null_precision += by_arm[0, arm, _PRECISION]
            null_score += by_arm[0, arm, _SCORE]
        for size in range(len(_SIZES)):
            log_factor = precision = score = 0.0
            for arm in range(arms):
                changed, unchanged = by_arm[size, arm], by_arm[0, arm]
                log_factor += changed[_LOG_FACTOR]
                precision += changed[_PRECISION]
                score += changed[_SCORE]
                if size > 0:  # This arm alone has changed.
                    log_odds = changed[_LOG_FACTOR] + log_prior - math.log(arms)
                    own_precision = null_precision - unchanged[_PRECISION] + changed[_PRECISION]
                    own_score = null_score - unchanged[_SCORE] + changed[_SCORE]
                    _offer(best, log_odds, own_precision, own_score, log_prior, window, size, arm)
            log_odds = log_factor + log_prior if size > 0 else 0.0
            _offer(best, log_odds, precision, score, log_prior, window, size, _ALL_ARMS)
        added, window = window, window * 2 if steps else int(window * 1.2)


@helper
def _weigh_arm(regions: Regions, recent: Floats, arm: int, messages: Floats, by_arm: Floats) -> None:
    """For each size of change, write an arm's log Bayes factor, and its message about a shared shift."""
    for index in range(len(regions.nodes)):
        whole, new, message = regions.totals[index, arm], recent[index, arm], messages[index]
        old = whole[WEIGHT] - new[WEIGHT]
        message[_PRECISION] = message[_SCORE] = 0.0
        if new[WEIGHT] > 0.0 and old > 1e-6:
            # Noise may be larger here than elsewhere, and a lone outlier must not pass for a change.
            noise = max(whole[SQUARES] / whole[FREEDOM], 1.0)
            variance = max(noise, new[SQUARES] / (3 * new[FREEDOM])) / new[WEIGHT] + noise / old
            variance *= regions.design_effect[0]
            message[_PRECISION] = 1 / variance
            message[_SCORE] = (new[SUM] / new[WEIGHT] - (whole[SUM] - new[SUM]) / old) / variance
    for size in range(len(_SIZES)):
        explained, determinant = 0.0, 1.0
        for index in range(len(regions.nodes) - 1, -1, -1):
            left, step = regions.nodes[index].left, regions.steps[index] * _SIZES[size]
            precision, score = messages[index, _PRECISION], messages[index, _SCORE]
            if left:
                precision = messages[left, _PASSED_PRECISION] + messages[left + 1, _PASSED_PRECISION]
                score = messages[left, _PASSED_SCORE] + messages[left + 1, _PASSED_SCORE]
            kept = 1 / (1 + step * precision)
            explained, determinant = explained + kept * step * score * score, determinant * kept
            messages[index, _PASSED_PRECISION] = kept * precision
            messages[index, _PASSED_SCORE] = kept * score
        by_arm[size, arm, _LOG_FACTOR] = (explained + math.log(determinant)) / 2
        by_arm[size, arm, _PRECISION] = messages[0, _PASSED_PRECISION]
        by_arm[size, arm, _SCORE] = messages[0, _PASSED_SCORE]


@helper
def _offer(
    best: Record,
    log_odds: float,
    precision: float,
    score: float,
    log_prior: float,
    window: int,
    size: int,
    arm: int,
) -> None:
    """Keep this change if it is the likeliest so far, with a shared shift if that makes it likelier."""
    shift = score / (precision + 1 / _SHIFT_VARIANCE)
    gain = (shift * score - math.log(1 + _SHIFT_VARIANCE * precision)) / 2 + log_prior
    if log_odds + max(gain, 0.0) > best.log_odds:
        best.log_odds, best.shift = log_odds + max(gain, 0.0), shift if gain > 0 else 0.0
        best.window, best.variance, best.arm = window, _SIZES[size], arm


def discounts(finding: Finding, rows: Array, groups: int) -> Floats:
    """The factor by which each group's rewards from before a change are to be multiplied.

    After a change of variance v, they are together worth no more than 1 / v rewards. The shared terms learn
    from every arm, so if all have changed, all their rewards together are worth only those of a few arms.
    """
    earlier = rows[: -finding.window]
    old = np.bincount(earlier["arm"] % groups, earlier["weight"], groups)
    if finding.arm == _ALL_ARMS:
        return 1 / (1 + np.maximum(old, old.sum() / _LINKED_ARMS) * finding.variance)
    return 1 / (1 + old * finding.variance * (np.arange(groups) == finding.arm))
