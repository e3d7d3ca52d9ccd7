"""The rows during one sweep of backfitting, with their predictors as each level leaves them.

Each row remembers its estimate and the parts of it, so a sweep starts where the last one ended. The rough
parts that it remembers leave out its own reward, or else their noise would pass for signal.
"""

import math

import numpy as np

from sacb.arrays import Floats
from sacb.policies.core.state import Record
from sacb.policies.multiscale import likelihood, partition
from sacb.policies.multiscale.history import History
from sacb.policies.multiscale.levels import cells, trees, trend
from sacb.policies.multiscale.noise import Noise
from sacb.policies.multiscale.smooth import SmoothFit


class Sweep:
    """Former arms are numbered after the present ones, so their own terms do not leak into shared ones."""

    noise: Noise

    def __init__(self, history: History, rewards: Record, arms: int, attributes: int) -> None:
        rows, (link, scale) = history.rows, (rewards.link, rewards.scale)
        self.rows, self.rewards, self.weights = rows, rewards, rows["weight"].copy()
        parts = np.hsplit(history.contexts, [history.contexts.shape[1] - attributes])
        self.x, self.attributes = map(np.ascontiguousarray, parts)
        gone, self.arms = np.unique(rows["arm"][rows["arm"] < 0]), rows["arm"].copy()
        self.arms[self.arms < 0] = arms + gone.searchsorted(self.arms[self.arms < 0])
        self.pulls = np.bincount(self.arms, self.weights, arms + len(gone)).astype(float)
        self.tree_columns = cells.columns_by_weight(self.pulls, trees.MAX_COLUMNS)
        self.y, self.freedom = likelihood.fit(rewards, rows["reward"], self.weights), 0.0
        self.unit, is_linear = likelihood.PRIOR_UNITS[rewards.link], rewards.link == likelihood.IDENTITY
        is_same_kind = link == rewards.link and 0.25 < scale / rewards.scale < 4
        self.is_fresh = not is_same_kind or bool(np.isnan(rows["mean"]).any())
        stretch = 0.0 if self.is_fresh else scale / rewards.scale if is_linear else 1.0
        stored, self.effects, self.trees = (stretch * rows[part] for part in ("trend", "effects", "trees"))
        # The effects' common level goes to the constant, or else it would grow from sweep to sweep.
        self.effects -= self.weights @ self.effects / (self.weights.sum() + 1)
        overall = (self.weights @ self.y + (not is_linear) / 2) / (self.weights.sum() + 1)
        means = np.full(len(rows), overall) if self.is_fresh else self.standardised(rows["mean"])
        # New rows have the trend as it was filtered online, which is noisy, so it is averaged by period.
        self.trend = trend.by_period(stored)
        self.predictors = likelihood.predictors_of(rewards.link, means) - stored + self.trend

    def standardised(self, rewards: Floats) -> Floats:
        return (rewards - self.rewards.centre) / self.rewards.scale

    def linearised(self) -> tuple[Floats, Floats]:
        """Each row's precision and score at the present predictors."""
        self.means, slopes, curvatures = likelihood.scores(self.rewards, self.predictors, self.y)
        self.dispersions = self.noise.dispersions(slopes, curvatures, self.freedom)
        self.scaled_weights = self.weights / self.dispersions[self.noise.regions, self.noise.groups]
        return self.scaled_weights * curvatures, self.scaled_weights * slopes

    def without_intercepts(self, smooth: SmoothFit) -> tuple[Floats, Floats]:
        """`linearised` without the arms' constants, for a part that must be fitted jointly with them."""
        precisions, scores = self.linearised()
        return precisions, scores + precisions * smooth.intercepts[self.arms]

    def add_beside_intercepts(self, part: Floats, precisions: Floats, smooth: SmoothFit) -> None:
        """Add a part that was fitted in that way, and take what it explains off the arms' constants."""
        before, count = smooth.intercepts, len(self.pulls)
        totals = np.bincount(self.arms, precisions, count) + 1 / smooth.intercept_variance
        smooth.intercepts = before - np.bincount(self.arms, precisions * part, count) / totals
        self.predictors += part + (smooth.intercepts - before)[self.arms]

    def write_rows(self, effect_variances: Floats, tree_variances: Floats) -> None:
        """Write each row's estimate and residual, with its rough parts about as if it were left out."""
        (precisions, scores), rows, rewards = self.linearised(), self.rows, self.rewards
        # The parts' variances were added up as if independent, but together they cannot exceed one reward's.
        scores = scores / np.maximum((effect_variances + tree_variances) * precisions, 1.0)
        rows["effects"] = self.effects - effect_variances * scores
        rows["trees"], rows["trend"] = self.trees - tree_variances * scores, self.trend
        self.predictors = self.predictors - (effect_variances + tree_variances) * scores
        self.linearised()
        rows["mean"], residuals = rewards.centre + rewards.scale * self.means, self.y - self.means
        # A heavy row is a mean, with one degree of freedom, unless it is a count of successes or of failures.
        is_count = (rewards.link == likelihood.LOGIT) & np.isin(self.y, (0, 1))
        freedom = np.where(is_count, self.weights, np.minimum(self.weights, 1)).sum()
        rewards.noise = math.sqrt((self.weights @ residuals**2 + 1) / (freedom + 1))
        rows["residual"] = partition.clipped(residuals / rewards.noise - rows["excess"])
        rows["region"] = self.noise.regions
