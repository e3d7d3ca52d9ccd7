"""What a shop would try first. Each gets standardised features, and learns a batch at a time."""

import lightgbm
import numpy as np
from scipy.special import expit


class Hybrid:
    """Thompson sampling on a logistic or linear model, with shared slopes and smaller own ones.

    Its draws have half of the posterior's standard deviation, which loses less than the whole.
    """

    def __init__(self, arms, dim, seed):
        self.arms, self.dim, self.generator = arms, dim, np.random.default_rng(seed)
        sds = np.concatenate([[10], np.ones(dim), *[[0.2, *[0.1] * dim]] * arms])
        self.precision, self.means, self.unit = np.diag(sds**-2.0), np.zeros(len(sds)), None

    def with_constant(self, x):
        return np.column_stack([np.ones(len(x)), x[:, : self.dim]])

    def choose(self, x):
        if self.unit is None:
            return self.generator.integers(self.arms, size=len(x))
        draws = self.generator.multivariate_normal(
            self.means, np.linalg.inv(self.precision) / 4, len(x), method="cholesky"
        )
        own = draws.reshape(len(x), self.arms + 1, -1)[:, 1:]
        return (own @ self.with_constant(x)[:, :, None]).argmax(axis=1)[:, 0]

    def learn(self, x, arms, rewards):
        """A Laplace approximation, with the last posterior as the prior."""
        if self.unit is None:
            self.is_binary = np.isin(rewards, [0, 1]).all()
            self.unit = 1.0 if self.is_binary else rewards.std()
        blocks = np.column_stack([np.ones(len(x)), np.eye(self.arms)[arms]])
        design = (blocks[:, :, None] * self.with_constant(x)[:, None]).reshape(len(x), -1)
        means = self.means
        for _ in range(6 if self.is_binary else 1):
            fitted = expit(design @ means) if self.is_binary else design @ means
            precision = self.precision + design.T * (fitted * (1 - fitted) if self.is_binary else 1) @ design
            slope = (rewards / self.unit - fitted) @ design - self.precision @ (means - self.means)
            means = means + np.linalg.solve(precision, slope)
        self.means, self.precision = means, precision


def thompson(arms, dim, seed):
    """The same with no features: a plain multi-armed bandit."""
    return Hybrid(arms, 0, seed)


class Boosted:
    """One LightGBM model of the features and the arm, with inverse-gap weighting."""

    def __init__(self, arms, dim, seed):
        self.arms, self.generator = arms, np.random.default_rng(seed)
        self.designs, self.rewards, self.count, self.fitted_at = [], [], 0, 0

    def design(self, x, arms):
        return np.column_stack([x, np.eye(self.arms)[np.broadcast_to(arms, len(x))]])

    def choose(self, x):
        if not self.count:
            return self.generator.integers(self.arms, size=len(x))
        means = np.transpose(
            [self.model.predict(self.design(x, arm), num_threads=1) for arm in range(self.arms)]
        )
        means += 1e-9 * self.generator.random(means.shape)  # The trees often ignore the arm.
        gaps = (means.max(axis=1, keepdims=True) - means) / self.sd
        chances = (gaps > 0) / (self.arms + 10 * np.sqrt(self.arms * self.count) * gaps)
        chances += (gaps == 0) * (1 - chances.sum(axis=1, keepdims=True))
        return (chances.cumsum(axis=1)[:, :-1] < self.generator.random((len(x), 1))).sum(axis=1)

    def learn(self, x, arms, rewards):
        self.designs.append(self.design(x, arms))
        self.rewards.append(rewards)
        self.count += len(rewards)
        if self.count >= 1.3 * self.fitted_at:
            data = lightgbm.Dataset(np.concatenate(self.designs), every := np.concatenate(self.rewards))
            settings = {"num_leaves": 15, "min_data_in_leaf": 100, "num_threads": 1, "verbose": -1}
            self.model, self.sd, self.fitted_at = lightgbm.train(settings, data, 60), every.std(), self.count


SHOP_PEERS = {"Thompson": thompson, "Hybrid": Hybrid, "LightGBM": Boosted}
