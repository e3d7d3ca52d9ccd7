"""The model of each arm's payoff. It only narrows intervals and picks arms: no validity rests on it."""

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.evaluation.log import Log
from sacb.policies import Multiscale
from sacb.policies.core import hosting

MAX_TRAINING_ROWS, _TRIAL_ROWS = 100_000, 2_000


class RewardModel:
    """Multiscale, fitted to some of a log's rows in a shuffled order, so that it has no drift to follow."""

    def __init__(self, log: Log) -> None:
        self._log, self._is_fitted = log, False
        self._policy = Multiscale(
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
            hosting.fit_afresh(self._policy, log.contexts[rows], log.arms[rows], log.rewards[rows], weights)

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        """Each arm's payoff, and the standard deviation of that prediction."""
        log, (means, deviations) = self._log, self._policy.predict(contexts)
        standardised = (means - log.centre) / log.scale if self._is_fitted else means
        return standardised - log.standard_costs, deviations / log.scale
