"""Each arm's predicted payoff in each row, from a model that saw neither the row nor its unit."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.evaluation.log import Log
from sacb.evaluation.reward_model import RewardModel
from sacb.experiments.runner import Progress

FOLDS = 5
# The number of rows that another fold's rule also chooses for, to estimate the covariance between folds.
_SWAP_ROWS = 5_000
# In time order, a block holds this share of the rows before it.
_BLOCK_GROWTH, _MIN_BLOCK_ROWS = 0.3, 50


class Rule(NamedTuple):
    """An arm for each row, and for `Fit.swap_rows` the arm that another fold's rule would have given."""

    choices: Ints
    swapped_choices: Ints | None = None


@dataclass(frozen=True)
class Fit:
    """The predictions, and the rule that picks the arm with the best one.

    Attributes:
        blocks: Each row's block, if the model learned from earlier blocks only, and not from other folds.
        available: The arms that the rule may pick in each row.
    """

    log: Log
    folds: Ints
    blocks: Ints | None
    models: list[RewardModel]
    means: Array
    available: Mask
    swap_rows: Ints
    rule: Rule

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        """The models' average payoffs and standard deviations."""
        means, deviations = np.mean([model.predict(contexts) for model in self.models], axis=0)
        return means.clip(*self.log.payoff_range), deviations


def fit(log: Log, generator: np.random.Generator, progress: Progress) -> Fit:
    log, folds = _with_folds(log, generator)
    available = np.broadcast_to(
        np.isin(np.arange(len(log.arm_names)), log.estimable), (len(log), len(log.arm_names))
    )
    if log.chances is not None and not log.has_fixed_shares:
        available = available & (log.chances > 0)
    # A bandit's later choices depend on earlier rewards, so later rows would give a held-out reward away.
    if log.is_experiment or log.is_grouped or (log.is_sorted and log.times is None):
        return _across_folds(log, folds, available, generator, progress)
    return _in_time_order(log, folds, available, generator, progress)


def best_arms(means: Array, available: Mask) -> Ints:
    return np.where(available, means, -np.inf).argmax(axis=1)


def _with_folds(log: Log, generator: np.random.Generator) -> tuple[Log, Ints]:
    """A unit stays in one fold. A line of a grouped log has its decisions dealt among all the folds."""
    if log.is_grouped and log.units is None:
        counts = generator.multinomial(log.weights.astype(np.int64), [1 / FOLDS] * FOLDS)
        rows, folds = np.nonzero(counts)
        return replace(log.take(rows), weights=counts[rows, folds].astype(np.float64)), folds
    units = np.arange(len(log)) if log.units is None else log.units
    return log, (generator.permutation(units.max() + 1) % FOLDS)[units]


def _across_folds(
    log: Log, folds: Ints, available: Mask, generator: np.random.Generator, progress: Progress
) -> Fit:
    means, models = np.empty(available.shape, dtype=np.float32), []
    swap_rows = generator.choice(len(log), min(_SWAP_ROWS, len(log)), replace=False)
    swapped = np.empty(len(swap_rows), dtype=np.int64)
    for fold in range(FOLDS):
        progress(fold, FOLDS)
        models.append(model := RewardModel(log))
        model.fit(np.flatnonzero(folds != fold), generator)
        means[folds == fold] = model.predict(log.contexts[folds == fold])[0]
        in_next_fold = folds[swap_rows] == (fold + 1) % FOLDS
        rows = swap_rows[in_next_fold]
        swapped[in_next_fold] = best_arms(model.predict(log.contexts[rows])[0], available[rows])
    rule = Rule(best_arms(means, available), swapped)
    return Fit(log, folds, None, models, means.clip(*log.payoff_range, out=means), available, swap_rows, rule)


def _in_time_order(
    log: Log, folds: Ints, available: Mask, generator: np.random.Generator, progress: Progress
) -> Fit:
    """With units, each half of them is predicted from the earlier rows of the other half."""
    halves = [np.ones(len(log), dtype=bool)] if log.units is None else [folds < 2, folds >= 2]
    models = [RewardModel(log) for _ in halves]
    means, blocks = np.empty(available.shape, dtype=np.float32), np.empty(len(log), dtype=np.int64)
    start = block = 0
    while start < len(log):
        progress(start, len(log))
        rows = np.arange(start, min(start + max(int(_BLOCK_GROWTH * start), _MIN_BLOCK_ROWS), len(log)))
        for model, taught, scored in zip(models, halves, halves[::-1], strict=True):
            means[rows[scored[rows]]] = model.predict(log.contexts[rows[scored[rows]]])[0]
            model.fit(np.flatnonzero(taught[: rows[-1] + 1]), generator)
        blocks[rows], start, block = block, rows[-1] + 1, block + 1
    rule, no_rows = Rule(best_arms(means, available)), np.zeros(0, dtype=np.int64)
    return Fit(log, folds, blocks, models, means.clip(*log.payoff_range, out=means), available, no_rows, rule)
