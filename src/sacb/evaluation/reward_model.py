"""The model of each arm's payoff. It only narrows intervals and picks arms: no validity rests on it."""

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.evaluation.log import Log
from sacb.policies import Multiscale
from sacb.policies.multiscale import likelihood
from sacb.policies.multiscale.history import ROW, History

MAX_TRAINING_ROWS, _TRIAL_ROWS = 100_000, 2_000


class _BatchMultiscale(Multiscale):
    def fit(self, contexts: Floats, arms: Ints, rewards: Floats, weights: Floats) -> None:
        """Replace all but the hyperparameters, in one refit. `learn` would take about fifteen."""
        rows = np.zeros(len(arms), dtype=ROW)
        rows["arm"], rows["reward"], rows["weight"], rows["time"] = (
            arms,
            rewards,
            weights,
            np.arange(len(arms)),
        )
        fresh, hyperparameters = Multiscale(self.arms, self.dim), self._refitter.hyperparameters
        self._arrays, self._refitter = fresh._arrays, fresh._refitter
        self._refitter.hyperparameters = hyperparameters
        self._arrays.progress["steps"] = self._arrays.progress["clock"] = len(arms)
        self._arrays.arm_stats["played"] = len(arms)
        self._arrays.arm_stats["pulls"] = np.bincount(arms, minlength=self.arms)
        for reward in np.unique(rewards)[: likelihood.MANY]:
            likelihood.note_value(self._arrays.likelihood[0], reward)
        self._refit(History(contexts, rows), self._arrays.arm_stats)


class RewardModel:
    """Multiscale, fitted to some of a log's rows in a shuffled order, so that it has no drift to follow."""

    def __init__(self, log: Log) -> None:
        self._log, self._is_fitted = log, False
        self._policy = _BatchMultiscale(
            len(log.arm_names), log.contexts.shape[1], categories=tuple(log.features.categories)
        )

    def fit(self, rows: Ints, generator: np.random.Generator) -> None:
        log = self._log
        if log.is_grouped and len(rows):
            counts = log.weights[rows].astype(np.int64)
            rows = np.repeat(rows, generator.binomial(counts, min(MAX_TRAINING_ROWS / counts.sum(), 1.0)))
        shuffled = generator.permutation(rows)[:MAX_TRAINING_ROWS]
        # A fit starts from the last one's hyperparameters, so the first needs a trial run.
        batches = [shuffled] if self._is_fitted else [shuffled[:_TRIAL_ROWS], shuffled]
        for rows in filter(len, batches):
            self._is_fitted = True
            weights = np.ones(len(rows)) if log.is_grouped else log.weights[rows] / log.weights[rows].min()
            rewards = (log.rewards[rows] - log.centre) / log.scale
            self._policy.fit(log.contexts[rows], log.arms[rows], rewards, weights)

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        """Each arm's payoff, and the standard deviation of that prediction."""
        means, deviations = self._policy.predict(contexts)
        return means - self._log.standard_costs, deviations
