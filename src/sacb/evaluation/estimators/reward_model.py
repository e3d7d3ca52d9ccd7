"""The model of each arm's reward. It only narrows intervals and picks arms: no validity rests on it."""

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.evaluation.logs.log import Log
from sacb.live.setup import FEW_ARMS
from sacb.policies import Multiscale

MAX_TRAINING_ROWS, _MAX_PREDICTIONS = 100_000, 50_000_000


def modelled_arms(log: Log) -> Ints:
    """The commonest arms that can be estimated, and so few that their predictions fit in memory."""
    commonest = sorted(log.estimable, key=lambda arm: -log.counts[arm])
    return np.sort(commonest[: min(FEW_ARMS, max(_MAX_PREDICTIONS // len(log), 2))])


def columns_of(log: Log, arms: Ints) -> Ints:
    """Each arm's column among the predictions. Those that are not among `arms` share a last one."""
    columns = np.full(len(log.arm_names), len(arms))
    columns[arms] = np.arange(len(arms))
    return columns


class RewardModel:
    """Multiscale, with an arm for each of `arms` and one for all others."""

    def __init__(self, log: Log, arms: Ints) -> None:
        self._log, self._columns, self._has_learned = log, columns_of(log, arms), False
        count, attributes = int(self._columns.max()) + 1, None
        if log.attributes is not None and len(log.attributes.columns):
            attributes = log.attributes.iloc[arms].reset_index(drop=True).reindex(range(count))
        categories = tuple(log.features.categories)
        self._policy = Multiscale(count, log.contexts.shape[1], categories=categories, attributes=attributes)

    def learn(self, rows: Ints, generator: np.random.Generator, most: int = MAX_TRAINING_ROWS) -> None:
        """Learn up to `most` of these rows, shuffled so that they show no drift."""
        log = self._log
        if not len(rows):
            return
        rows = generator.permutation(rows)[:most]
        # A sampled row is one observation, however many it stands for.
        weights = log.weights[rows] / (1.0 if log.is_grouped else log.weights[rows].mean())
        teach = self._policy.learn if self._has_learned else self._policy.fit
        teach(log.contexts[rows], self._columns[log.arms[rows]], log.rewards[rows], weights=weights)
        self._has_learned = True

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        """Each column's payoff before costs, and the standard deviation of that prediction."""
        log, (means, deviations) = self._log, self._policy.predict(contexts)
        ends = np.sort((np.array([log.rewards.min(), log.rewards.max()]) - log.centre) / log.scale)
        payoffs = (means - log.centre) / log.scale if self._has_learned else np.zeros(means.shape)
        return payoffs.clip(*ends), deviations / abs(log.scale)
