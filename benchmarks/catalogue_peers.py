"""Peers that have one model for all arms, through the arms' attributes. They get what `peers.py` gives."""

import numpy as np
import vowpalwabbit
from peers import LightGBM, Peer, VowpalWabbit


class WithAttributes(Peer):
    def __init__(self, arms, dim, seed, encoding, attributes):
        self.centre, self.spread = attributes.mean(axis=0), attributes.std(axis=0)
        self.items = (attributes - self.centre) / self.spread
        super().__init__(arms, dim, seed, encoding)

    def replace(self, arms, attributes):
        self.items[arms] = (attributes - self.centre) / self.spread


class Bilinear(WithAttributes):
    """LinUCB with α = 1 on the products of (1, x) and (1, a, a²)."""

    def start(self):
        size = (1 + self.columns) * (1 + 2 * self.items.shape[1])
        self.precision, self.sums = np.eye(size), np.zeros(size)

    def factors(self, x):
        return np.insert(x, 0, 1, axis=1), np.insert(np.hstack([self.items, self.items**2]), 0, 1, axis=1)

    def terms(self, x, arms):
        contexts, items = self.factors(x)
        return np.einsum("ni,nj->nij", contexts, items[arms]).reshape(len(x), -1)

    def decide(self, x):
        terms = np.einsum("ni,kj->nkij", *self.factors(x)).reshape(len(x), self.arms, -1)
        covariance = np.linalg.inv(self.precision)
        bonuses = np.sqrt(((terms @ covariance) * terms).sum(axis=2))
        return (terms @ (covariance @ self.sums) + bonuses).argmax(axis=1)

    def observe(self, x, arms, rewards):
        terms = self.terms(x, arms)
        self.precision += terms.T @ terms
        self.sums += rewards @ terms


class Hybrid(Bilinear):
    """Hybrid LinUCB: the same shared terms, and a constant for each arm, which is eliminated from the fit."""

    alpha, own_ridge = 0.5, 30.0

    def start(self):
        super().start()
        self.pulls, self.own_sums = np.full(self.arms, self.own_ridge), np.zeros(self.arms)
        self.term_sums = np.zeros((self.arms, len(self.sums)))

    def decide(self, x):
        centres = self.term_sums / self.pulls[:, None]
        covariance = np.linalg.inv(self.precision - centres.T @ self.term_sums)
        coefficients = covariance @ (self.sums - self.own_sums @ centres)
        terms = np.einsum("ni,kj->nkij", *self.factors(x)).reshape(len(x), self.arms, -1) - centres
        variances = np.einsum("nki,nki->nk", terms @ covariance, terms) + 1 / self.pulls
        means = terms @ coefficients + self.own_sums / self.pulls
        return (means + self.alpha * np.sqrt(variances)).argmax(axis=1)

    def observe(self, x, arms, rewards):
        super().observe(x, arms, rewards)
        np.add.at(self.pulls, arms, 1)
        np.add.at(self.own_sums, arms, rewards)
        np.add.at(self.term_sums, arms, self.terms(x, arms))

    def replace(self, arms, attributes):
        """The old arms' constants are eliminated for good, so their rewards still teach the shared terms."""
        super().replace(arms, attributes)
        centres = self.term_sums[arms] / self.pulls[arms, None]
        self.precision -= centres.T @ self.term_sums[arms]
        self.sums -= self.own_sums[arms] @ centres
        self.pulls[arms], self.own_sums[arms], self.term_sums[arms] = self.own_ridge, 0, 0


class SharedLightGBM(WithAttributes, LightGBM):
    """The recipe of `peers.LightGBM`, as one model on (x, a), with γ = 10 √(K n) / sd(y)."""

    def decide(self, x):
        if self.models is None:
            return self.generator.integers(self.arms, size=len(x))
        pairs = np.hstack([x.repeat(self.arms, axis=0), np.tile(self.items, (len(x), 1))])
        means = self.models(pairs).reshape(len(x), self.arms)
        best = np.arange(len(x)), means.argmax(axis=1)
        probabilities = 1 / (self.arms + self.gamma * (means[best][:, None] - means))
        probabilities[best] += 1 - probabilities.sum(axis=1)
        return self.draw(probabilities)

    def observe(self, x, arms, rewards):
        self.batches.append((np.hstack([x, self.items[arms]]), rewards))
        self.seen += len(x)
        if self.seen >= max(self.next_refit(), 100):
            pairs, rewards = self.training_rows()
            self.models, self.fitted = self.fit(pairs, rewards), self.seen
            self.gamma = 10 * np.sqrt(self.arms * self.seen) / (rewards.std() or np.inf)


class SharedVowpalWabbit(WithAttributes, VowpalWabbit):
    """SquareCB, with each arm's attributes and an id."""

    def start(self):
        super().start()
        self.model = vowpalwabbit.Workspace(f"--cb_explore_adf {self.settings} -q ax -q aa --quiet")
        self.ids, self.actions = iter(range(10**9)), [""] * self.arms
        self.describe(range(self.arms))

    def describe(self, arms):
        for arm in arms:
            values = " ".join(f"f{i}:{value:.6g}" for i, value in enumerate(self.items[arm]))
            self.actions[arm] = f"|a arm{next(self.ids)} {values}"

    def replace(self, arms, attributes):
        super().replace(arms, attributes)
        self.describe(arms)


CATALOGUE_PEERS = {
    "Bilinear": Bilinear,
    "Hybrid": Hybrid,
    "LightGBM": SharedLightGBM,
    "VW": SharedVowpalWabbit,
}
