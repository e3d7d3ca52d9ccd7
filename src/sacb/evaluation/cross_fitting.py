"""Cross-fitting: out-of-fold reward predictions for each row and arm, and the learned rule's choices."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.evaluation import strata
from sacb.evaluation.log import Log
from sacb.policies import Multiscale

FOLDS = 5
MAX_TRAINING_ROWS = 100_000
# The number of rows that another fold's rule also chooses for, to estimate the covariance between folds.
_SWAP_ROWS = 5_000
# A rule that learns in time order is updated whenever its rows have grown by this share.
_REFIT_GROWTH = 0.02
# Rewards count as sorted if their mean absolute step is under this share of their mean absolute deviation.
_SORTED_STEP = 0.3


class Rule(NamedTuple):
    """An arm for each row, and for `Fit.swap_rows` the arm that another fold's rule would have given."""

    choices: Ints
    swapped_choices: Ints | None = None


@dataclass(frozen=True)
class Fit:
    """Rewards and predictions are stored as (reward − centre) / scale, so that float32 is precise enough.

    Attributes:
        means: Each arm's prediction in each row, by the model that did not see the row's fold.
        bias_bounds: A bound on that prediction's error, used where no logged reward corrects it.
        unsupported: Where an arm in use was not eligible, or is absent from a whole region.
    """

    centre: float
    scale: float
    rewards: Floats
    folds: Ints
    models: list[Multiscale]
    means: Array
    bias_bounds: Array
    unsupported: Mask
    swap_rows: Ints
    rule: Rule

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        """The models' average means and standard deviations, in the rewards' own units."""
        means, deviations = np.mean([model.predict(contexts) for model in self.models], axis=0)
        means = means.clip(self.rewards.min(), self.rewards.max())
        return self.centre + self.scale * means, self.scale * deviations


def fit(log: Log, generator: np.random.Generator, progress: Callable[[int, int], None]) -> Fit:
    centre, scale = float(np.median(log.rewards)), float(np.ptp(log.rewards)) or 1.0
    rewards, contexts = (log.rewards - centre) / scale, log.contexts
    units = np.arange(len(log)) if log.units is None else log.units
    folds = (generator.permutation(units.max() + 1) % FOLDS)[units]
    shuffled = generator.permutation(len(log))
    swap_rows = shuffled[:_SWAP_ROWS]

    eligible = np.ones((len(log), len(log.counts)), dtype=bool) if log.eligible is None else log.eligible
    in_use = np.logical_or.accumulate(eligible) & np.logical_or.accumulate(eligible[::-1])[::-1]
    unsupported = strata.unsupported(log) | (in_use & ~eligible)
    unavailable = unsupported | ~eligible | ~np.isin(np.arange(len(log.counts)), log.estimable)
    means, bias_bounds = np.empty((2, *unavailable.shape), dtype=np.float32)
    models, swapped_choices = [], np.empty(len(swap_rows), dtype=np.int64)
    for fold in range(FOLDS):
        progress(fold, FOLDS)
        # In a shuffled order the model finds no drift, and so keeps every row.
        model, training = _new_model(log), shuffled[folds[shuffled] != fold][:MAX_TRAINING_ROWS]
        model.learn(contexts[training], log.arms[training], rewards[training])
        prediction = model.predict(contexts[folds == fold])
        means[folds == fold], bias_bounds[folds == fold] = prediction.mean, 2 * prediction.sd
        in_next_fold = folds[swap_rows] == (fold + 1) % FOLDS
        rows = swap_rows[in_next_fold]
        swapped_choices[in_next_fold] = best_arms(model.predict(contexts[rows]).mean, unavailable[rows])
        models.append(model)

    if log.has_fixed_shares or _is_sorted(log):
        rule = Rule(best_arms(means, unavailable), swapped_choices)
    else:
        rule = Rule(_sequential_choices(log, rewards, unavailable, generator))
    means.clip(rewards.min(), rewards.max(), out=means)
    # Before an arm was added or after it was retired, it may have drifted as the other arms did.
    residuals = rewards - means[np.arange(len(log)), log.arms]
    for arm in log.estimable:
        if not (during := in_use[:, arm]).all():
            bias_bounds[~during, arm] += 2 * abs(residuals[during].mean() - residuals[~during].mean())
    bias_bounds[unsupported] = 2 * rewards.std()
    return Fit(centre, scale, rewards, folds, models, means, bias_bounds, unsupported, swap_rows, rule)


def best_arms(means: Array, unavailable: Mask) -> Ints:
    return np.where(unavailable, -np.inf, means).argmax(axis=1)


def _new_model(log: Log) -> Multiscale:
    return Multiscale(len(log.counts), log.contexts.shape[1], categories=tuple(log.features.categories))


def _sequential_choices(log: Log, rewards: Floats, unavailable: Mask, generator: np.random.Generator) -> Ints:
    """Each row's arm by a rule fitted to earlier rows only, since a bandit's later rows leak its reward.

    The rows get shuffled times, so that the model has no drift to follow. A rule that followed it would earn
    a gain that owes nothing to the features, and the rows' order need not be that of time.
    """
    times = generator.permutation(len(log))
    model, contexts = _new_model(log), log.contexts
    choices = np.empty(len(log), dtype=np.int64)
    start = 0
    while start < len(log):
        rows = slice(start, start + max(int(_REFIT_GROWTH * start), 5))
        choices[rows] = best_arms(model.predict(contexts[rows]).mean, unavailable[rows])
        if start < FOLDS * MAX_TRAINING_ROWS:
            model.learn(contexts[rows], log.arms[rows], rewards[rows], times=times[rows])
        start = rows.stop
    return choices


def _is_sorted(log: Log) -> bool:
    """Whether earlier rows predict a row's arm or reward, which means that they are not in time order."""
    repeats = log.weights[1:] * (np.diff(log.arms) == 0)  # In order of time these average 1 at most.
    if log.units is not None or repeats.mean() > 1 + 4 * repeats.std() / math.sqrt(len(repeats)):
        return True
    steps = np.diff(log.probabilities)
    spread = np.abs(log.rewards - log.rewards.mean()).mean()
    is_smooth = np.abs(np.diff(log.rewards)).mean() < _SORTED_STEP * spread
    return bool(is_smooth or (steps >= 0).all() or (steps <= 0).all())
