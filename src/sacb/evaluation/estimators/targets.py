"""The policies that the one estimator scores: what ran, single arms, random ones and rules."""

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.evaluation.estimators.cross_fitting import FOLDS, Fit
from sacb.evaluation.logs.log import Log
from sacb.inference.intervals import Target, by_means

# An arm counts as having had no chance in a row where its probability is under this share of the lowest
# with which it was ever drawn.
_REACH = 0.5


def as_logged(log: Log, rival: Target | None = None) -> Target:
    """The policy that ran. If it shares its rival's predictions, rows where both agree add no noise."""
    mean = np.full(len(log), np.average(log.payoffs, weights=log.weights))
    return Target(np.ones(len(log)), mean if rival is None else rival.predictions, np.zeros(len(log)))


def even_weights(log: Log) -> Floats:
    """The importance weights of an even split among the arms on offer, for each row by itself."""
    if log.random_weights is not None and log.slots is None:
        return log.random_weights
    if log.chance_table is None:
        return 1 / (len(log.arm_names) * log.probabilities)
    return _even_shares(log)[log.chance_rows, log.arms] / log.probabilities


def random_draws(log: Log) -> Target:
    """A catalogue's arms or pages drawn at random. It needs no model: each slot's mean will do."""
    weights = even_weights(log) if log.random_weights is None else log.random_weights
    slots = np.zeros(len(log), dtype=np.int64) if log.slots is None else log.slots
    return by_means(log, weights, slots)._replace(unreachable=None)


class Targets:
    """Gives each policy the predictions of a fit."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self._log, self._rows = fit, fit.log, np.arange(len(fit.log))
        self._least_chances = np.ones(len(fit.log.arm_names))
        np.minimum.at(self._least_chances, fit.log.arms, fit.log.probabilities)
        self._least_chances *= _REACH

    def following(self, choices: Ints | int) -> Target:
        """The policy that always gives one arm, or gives each row its entry of `choices`."""
        log, chances = self._log, self._log.chances_of(choices)
        predictions = self.fit.means[self._rows, self.fit.columns[choices]].astype(np.float64)
        unreachable = None if chances is None else chances < self._least_chances[choices]
        return Target(
            (log.arms == choices) / log.probabilities, predictions - log.standard_costs[choices], unreachable
        )

    def mixing(self, shares: Array, rows: Ints) -> Target:
        """The policy that gives the arms of row i the probabilities `shares[rows[i]]`."""
        log, predictions, unreachable = self._log, np.zeros(len(rows)), np.zeros(len(rows))
        for arm in np.flatnonzero(shares.any(axis=0)):
            target, own = self.following(int(arm)), shares[rows, arm]
            predictions += own * target.predictions
            unreachable += 0 if target.unreachable is None else own * target.unreachable
        weights = shares[rows, log.arms] / log.probabilities
        return Target(weights, predictions, None if log.chance_table is None else unreachable)

    def even_split(self) -> Target:
        """Among the arms on offer, if the log tells which those were."""
        log = self._log
        if log.chance_rows is None:
            return self.mixing(np.full((1, len(log.arm_names)), 1 / len(log.arm_names)), 0 * self._rows)
        return self.mixing(_even_shares(log), log.chance_rows)

    def totals(self) -> Floats:
        """Every arm's sum of scores in each fold, with shape (K, FOLDS), in one pass over the rows."""
        log, fit, count = self._log, self.fit, len(self._log.arm_names)
        errors = (log.payoffs - self.following(log.arms).predictions) * log.weights / log.probabilities
        sums = np.bincount(log.arms * FOLDS + fit.folds, errors, count * FOLDS).reshape(count, FOLDS)
        predicted = np.array([np.bincount(fit.folds, log.weights * column, FOLDS) for column in fit.means.T])
        return (
            sums
            + predicted[fit.columns]
            - np.outer(log.standard_costs, np.bincount(fit.folds, log.weights, FOLDS))
        )

    def worst_leads(self) -> Floats:
        """Each estimable arm's worst mean difference from another, over the rows where both were on offer."""
        log = self._log
        offered = np.column_stack([log.offers(arm) for arm in log.estimable])
        weights = offered * log.weights[:, None]
        scores = np.column_stack([self.following(arm).scores(log) for arm in log.estimable]) * weights
        sums, shared = scores.T @ offered, weights.T @ offered
        is_pair = (shared > 0) & ~np.eye(len(shared), dtype=np.bool_)
        worst = np.where(is_pair, (sums - sums.T) / np.maximum(shared, 1e-12), np.inf).min(axis=1)
        return np.where(is_pair.any(axis=1), worst, -np.inf)


def _even_shares(log: Log) -> Floats:
    """An even split for each row of the chance table. An experiment's rare arms may be typos, and get 0."""
    assert log.chance_table is not None
    offered = np.isin(np.arange(len(log.arm_names)), log.estimable) | (not log.is_experiment)
    on_offer = offered & ((log.chance_table > 0) | (not log.has_eligibility))
    on_offer = np.where(on_offer.any(axis=1, keepdims=True), on_offer, offered)
    return on_offer / on_offer.sum(axis=1, keepdims=True)
