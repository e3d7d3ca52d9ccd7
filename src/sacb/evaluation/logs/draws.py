"""The test of randomisation: do some rows' arms predict another's better than its probabilities do?

It is a test by betting. Each row bets on the arms that were drawn more often than expected in earlier rows
like it, at the odds that its probabilities state. If the arms were drawn as stated, no bet can expect to win,
even in a bandit's log, so the total winnings are a supermartingale. The statistic is that total over its
standard deviation, and in an honest log it is no larger than a standard normal variable.
"""

import math

import numpy as np
from scipy.special import ndtri

from sacb.arrays import Floats, Ints
from sacb.evaluation.logs.groups import earlier_sums
from sacb.evaluation.logs.log import Log

FALSE_ALARM_RATE = 0.01
# Probabilities may be off by this share, as rounded ones are.
ROUNDING = 0.02
# The arms are grouped into at most so many classes, so that the test's cost does not grow with their number.
MAX_CLASSES = 8
# A very unlikely draw would swamp the variance, so a win is capped at this multiple of an even split's.
_MAX_PAYOUT = 8.0
TESTED_ROWS = 100_000


def threshold(tests: int) -> float:
    """The critical value for so many one-sided tests, by Bonferroni, with half of the false-alarm rate."""
    return float(-ndtri(FALSE_ALARM_RATE / 2 / max(tests, 1)))


def arm_classes(log: Log, most: int) -> Ints:
    """Each arm's class. The commonest arms are in different ones."""
    return np.argsort(np.argsort(-log.counts, kind="stable")) % most


def hits_and_chances(log: Log, rows: Ints, classes: Ints) -> tuple[Floats, Floats]:
    """Two arrays (rows, classes) with the same expectation: what was drawn, and what was to be expected.

    If only the logged arm's probability p is known, a hit counts 1/p, against 1 for each arm of a class.
    """
    members = classes[:, None] == np.arange(classes.max() + 1)
    hits = members[log.arms[rows]].astype(np.float64)
    if log.chance_table is not None and log.chance_rows is not None:
        used, positions = np.unique(log.chance_rows[rows], return_inverse=True)
        return hits, (log.chance_table[used] @ members.astype(np.float64))[positions]
    return hits / log.probabilities[rows, None] / members.sum(axis=0), np.ones(hits.shape)


class Draws:
    """A sample of a log's rows, each of which was given its arm by a draw of its own."""

    def __init__(self, log: Log, rows: Ints | None = None) -> None:
        if rows is None:
            rows = log.sample(TESTED_ROWS)
            # A bandit's later draws depend on its earlier ones, so only the past may predict.
            rows = rows if log.is_experiment or log.is_grouped else np.sort(rows)
        self.rows = rows[np.isfinite(log.probabilities[rows])]
        self.positions, self._knows_chances = log.positions[self.rows], log.chance_table is not None
        hits, self._chances = hits_and_chances(log, self.rows, arm_classes(log, MAX_CLASSES))
        cap = _MAX_PAYOUT * hits.shape[1]
        self._excess = np.minimum(hits, cap) - (1 + ROUNDING) * self._chances

    def within(self, cells: Ints) -> float:
        """The statistic for bets on the earlier rows of the same cell."""
        if not len(cells):
            return 0.0
        sums = earlier_sums(cells, np.column_stack([self._excess, np.ones(len(cells))]))
        # Dividing by √n gives small cells as much say as large ones, row for row.
        return self._statistic(sums[:, :-1] / np.sqrt(np.maximum(sums[:, -1:], 1)), slice(None))

    def between(self, ones: Ints, others: Ints) -> float:
        """The statistic for pairs of rows, by their places in `rows`. The later bets on the earlier's arm."""
        later, once = np.unique(np.maximum(ones, others), return_index=True)
        return self._statistic(self._excess[np.minimum(ones, others)[once]], later)

    def imbalance(self, scores: Floats) -> float:
        """The largest z statistic, over the classes of arms, for a mean score that differs from all rows'."""
        scores, excess = scores - scores.mean(), self._excess + ROUNDING * self._chances
        # The larger of the observed and the expected variance keeps a rare arm's skew from raising an alarm.
        variances = np.maximum(scores**2 @ excess**2, scores**2 @ (self._chances * (1 - self._chances)))
        return float((abs(scores @ excess) / np.sqrt(variances + 1e-12)).max())

    def _statistic(self, earlier: Floats, bettors: Ints | slice) -> float:
        """Each of the `bettors` stakes on each class its `earlier` excess of draws, if that is positive."""
        bets, chances = np.maximum(earlier, 0), self._chances[bettors]
        winnings, stakes = (np.einsum("ij,ij->i", bets, one) for one in (self._excess[bettors], chances))
        # A run of likely draws understates the variance, so the expected one serves if it is larger.
        expected = stakes @ stakes
        if self._knows_chances:
            expected = np.einsum("ij,ij,ij->", bets, bets, chances) - expected
        return float(winnings.sum()) / math.sqrt(max(winnings @ winnings, expected, 1e-9))
