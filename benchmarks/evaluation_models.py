"""A quick stand-in for the reward model, on which no validity rests."""

import numpy as np

from sacb.evaluation.estimators import reward_model


class BinnedMeans:
    """Each arm's mean, plus a shrunken mean for each eighth of each feature. It has Multiscale's methods."""

    def __init__(self, arms, dim, categories=(), attributes=None):
        self.sums, self.counts = np.zeros((2, dim, 8, arms))
        self.edges = None

    def learn(self, x, arms, rewards, weights=None):
        if self.edges is None:
            self.edges = np.quantile(np.nan_to_num(x), np.arange(1, 8) / 8, axis=0)
        cells = np.arange(x.shape[1]), self._bins(x), arms[:, None]
        weights = np.ones(len(x)) if weights is None else weights
        np.add.at(self.sums, cells, (weights * rewards)[:, None])
        np.add.at(self.counts, cells, weights[:, None])

    fit = learn

    def predict(self, x):
        overall = self.sums[0].sum() / max(self.counts[0].sum(), 1)
        means = (self.sums[0].sum(axis=0) + overall) / (self.counts[0].sum(axis=0) + 1)
        effects = (self.sums - means * self.counts) / (self.counts + 20)
        cells = np.arange(x.shape[1]), self._bins(x)
        return means + effects[cells].sum(axis=1), (self.counts[cells].mean(axis=1) + 1) ** -0.5 / 2

    def _bins(self, x):
        return np.zeros(x.shape, dtype=int) if self.edges is None else (x[:, None] > self.edges).sum(axis=1)


def use_binned_means():
    reward_model.Multiscale = BinnedMeans
