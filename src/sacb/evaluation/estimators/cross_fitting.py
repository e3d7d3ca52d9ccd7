"""Each arm's predicted payoff in each row, from a model that saw neither the row nor its unit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.evaluation.estimators.reward_model import MAX_TRAINING_ROWS, RewardModel, columns_of, modelled_arms
from sacb.evaluation.logs.log import Log
from sacb.experiments.runner import Progress

FOLDS = 5
# The number of rows that another fold's rule also chooses for, to estimate the covariance between folds.
_SWAP_ROWS = 5_000
# In time order, each block is this share as long as all before it. At most so many of its rows are learned.
_BLOCK_GROWTH, _MIN_BLOCK_ROWS, _MAX_TAUGHT_ROWS = 0.3, 50, 25_000
_PREDICTED_ROWS = 20_000
# A stratum's offset is shrunk towards 0, as if it had so many more rows with a residual of 0.
_PRIOR_ROWS = 10


class Rule(NamedTuple):
    """An arm for each row, and for `Fit.swap_rows` the arm that another fold's rule would have given."""

    choices: Ints
    swapped_choices: Ints | None = None


@dataclass(frozen=True)
class Fit:
    """The predictions, and the rule that picks the arm with the best one.

    Attributes:
        arms: The arms that the rule picks from. They have the first columns of `means`, in order.
        means: Each row's predicted payoffs before costs. See `columns`.
        blocks: Each row's block, if the model learned from earlier blocks only, and not from other folds.
        swapped: For each of `swap_rows`, the predictions of another fold's model.
    """

    log: Log
    folds: Ints
    arms: Ints
    models: list[RewardModel]
    means: Array
    blocks: Ints | None
    swap_rows: Ints
    swapped: Floats

    @cached_property
    def columns(self) -> Ints:
        return columns_of(self.log, self.arms)

    @cached_property
    def available(self) -> Mask:
        """Which of `arms` had a chance in each row."""
        log = self.log
        if log.chance_table is None or log.has_fixed_shares:
            return np.broadcast_to(True, (len(log), len(self.arms)))
        return (log.chance_table > 0)[:, self.arms][log.chance_rows]

    @cached_property
    def rule(self) -> Rule:
        choices = [self.best_arms(self.means[rows], rows) for rows in batches(np.arange(len(self.log)))]
        return Rule(np.concatenate(choices), self.best_arms(self.swapped, self.swap_rows))

    def best_arms(self, means: Array, rows: Ints) -> Ints:
        payoffs = means[:, : len(self.arms)] - self.log.standard_costs[self.arms]
        return self.arms[np.where(self.available[rows], payoffs, -np.inf).argmax(axis=1)]

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        """For each of `arms`, the models' average payoff before costs, and its standard deviation."""
        found = np.mean([model.predict(contexts) for model in self.models], axis=0)
        return found[0, :, : len(self.arms)], found[1, :, : len(self.arms)]


def with_folds(log: Log, generator: np.random.Generator) -> tuple[Log, Ints]:
    """A unit stays in one fold. A line of a grouped log has its decisions dealt among all the folds."""
    if log.is_grouped and log.units is None:
        counts = generator.multinomial(log.weights.astype(np.int64), [1 / FOLDS] * FOLDS)
        rows, folds = np.nonzero(counts)
        return replace(log.take(rows), weights=counts[rows, folds].astype(np.float64)), folds
    units = np.arange(len(log)) if log.units is None else log.units
    return log, (generator.permutation(units.max() + 1) % FOLDS)[units]


def fit(log: Log, folds: Ints, generator: np.random.Generator, progress: Progress) -> Fit:
    arms = modelled_arms(log)
    means = np.empty((len(log), columns_of(log, arms).max() + 1), dtype=np.float32)
    empty = Fit(log, folds, arms, [], means, None, np.zeros(0, dtype=np.int64), np.zeros((0, len(arms))))
    # A bandit's later choices depend on earlier rewards, so its rows are predicted from earlier ones only.
    is_timeless = log.is_experiment or log.is_grouped or (log.is_sorted and log.times is None)
    found = (_across_folds if is_timeless else _in_time_order)(empty, generator, progress)
    if log.strata is not None:
        means += _offsets(found, log.strata + 1)[:, None]
    return found


def batches(rows: Ints) -> Iterator[Ints]:
    return (rows[start : start + _PREDICTED_ROWS] for start in range(0, len(rows), _PREDICTED_ROWS))


def _across_folds(empty: Fit, generator: np.random.Generator, progress: Progress) -> Fit:
    log, models = empty.log, []
    # In a large log, several folds share a model, since the rest have all the rows that it can learn.
    folds = empty.folds // max(int(FOLDS * (1 - MAX_TRAINING_ROWS / len(log))), 1)
    count = int(folds.max()) + 1
    swap_rows = generator.choice(len(log), min(_SWAP_ROWS, len(log)), replace=False)
    swapped = np.empty((len(swap_rows), empty.means.shape[1]))
    for fold in range(count):
        progress(fold, count)
        models.append(model := RewardModel(log, empty.arms))
        model.learn(np.flatnonzero(folds != fold), generator)
        for rows in batches(np.flatnonzero(folds == fold)):
            empty.means[rows] = model.predict(log.contexts[rows])[0]
        in_next_fold = folds[swap_rows] == (fold + 1) % count
        swapped[in_next_fold] = model.predict(log.contexts[swap_rows[in_next_fold]])[0]
    return replace(empty, models=models, swap_rows=swap_rows, swapped=swapped)


def _in_time_order(empty: Fit, generator: np.random.Generator, progress: Progress) -> Fit:
    """Predict each block from the earlier ones. With units, from those of the other half of the units."""
    log, folds = empty.log, empty.folds
    halves = [np.ones(len(log), dtype=bool)] if log.units is None else [folds < 2, folds >= 2]
    models, blocks = [RewardModel(log, empty.arms) for _ in halves], np.empty(len(log), dtype=np.int64)
    start = block = 0
    while start < len(log):
        progress(start, len(log))
        rows = np.arange(start, min(start + max(int(_BLOCK_GROWTH * start), _MIN_BLOCK_ROWS), len(log)))
        for model, taught, scored in zip(models, halves, halves[::-1], strict=True):
            for part in batches(rows[scored[rows]]):
                empty.means[part] = model.predict(log.contexts[part])[0]
            model.learn(rows[taught[rows]], generator, _MAX_TAUGHT_ROWS)
        blocks[rows], start, block = block, rows[-1] + 1, block + 1
    return replace(empty, models=models, blocks=blocks)


def _offsets(found: Fit, strata: Ints) -> Floats:
    """The mean residual of each row's stratum in the other folds. It is added to all arms' predictions."""
    log = found.log
    residuals = (log.rewards - log.centre) / log.scale - found.means[
        np.arange(len(log)), found.columns[log.arms]
    ]
    cells, size = strata * FOLDS + found.folds, (strata.max() + 1) * FOLDS
    sums, counts = (
        np.bincount(cells, log.weights * terms, size).reshape(-1, FOLDS) for terms in (residuals, 1)
    )
    others = [each.sum(axis=1, keepdims=True) - each for each in (sums, counts)]
    return (others[0] / (others[1] + _PRIOR_ROWS)).ravel()[cells]
