"""Each arm's predicted reward in each row, and the arm that a learned rule gives it, from other rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.evaluation import regions
from sacb.evaluation.log import Log
from sacb.policies import Multiscale

FOLDS = 5
MOST_LEARNED = 100_000
# How many rows the folds' rules are compared on.
_COMPARED = 5_000
# A rule that learns in order of time is renewed whenever its rows have grown by this share.
_RENEWAL = 0.02
# Neighbouring rewards that differ by only this share of their spread have been sorted.
_SMOOTH = 0.3


class Rule(NamedTuple):
    """An arm for each row, and for `Fit.compared` the arm that another fold's rule would have given."""

    choices: Ints
    rivals: Ints | None = None


@dataclass(frozen=True)
class Fit:
    """Rewards here are less `centre` and over `scale`, so that their units cost no precision.

    Attributes:
        means: Each arm's prediction in each row, by the model that did not see the row's fold.
        doubts: How far that prediction may be off, for rows where no logged reward can correct it.
        untried: Where an arm in use was not eligible, or is absent from a whole region.
    """

    centre: float
    scale: float
    rewards: Floats
    folds: Ints
    models: list[Multiscale]
    means: Array
    doubts: Array
    untried: Mask
    compared: Ints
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
    compared = shuffled[:_COMPARED]

    offered = np.ones((len(log), len(log.counts)), dtype=bool) if log.offered is None else log.offered
    in_use = np.logical_or.accumulate(offered) & np.logical_or.accumulate(offered[::-1])[::-1]
    untried = regions.untried(log) | (in_use & ~offered)
    barred = untried | ~offered | ~np.isin(np.arange(len(log.counts)), log.estimable)
    means, doubts = np.empty((2, *barred.shape), dtype=np.float32)
    models, rivals = [], np.empty(len(compared), dtype=np.int64)
    for fold in range(FOLDS):
        progress(fold, FOLDS)
        model, learned = _new_model(log), shuffled[folds[shuffled] != fold][:MOST_LEARNED]
        model.learn(contexts[learned], log.arms[learned], rewards[learned])
        prediction = model.predict(contexts[folds == fold])
        means[folds == fold], doubts[folds == fold] = prediction.mean, 2 * prediction.sd
        neighbours = folds[compared] == (fold + 1) % FOLDS
        rows = compared[neighbours]
        rivals[neighbours] = best_arms(model.predict(contexts[rows]).mean, barred[rows])
        models.append(model)

    if log.is_fixed or _is_sorted(log):
        rule = Rule(best_arms(means, barred), rivals)
    else:
        rule = Rule(_choices_in_order(log, rewards, barred))
    means.clip(rewards.min(), rewards.max(), out=means)
    # Before an arm was added or after it was retired, it may have drifted as the other arms did.
    residuals = rewards - means[np.arange(len(log)), log.arms]
    for arm in log.estimable:
        if not (during := in_use[:, arm]).all():
            doubts[~during, arm] += 2 * abs(residuals[during].mean() - residuals[~during].mean())
    doubts[untried] = 2 * rewards.std()
    return Fit(centre, scale, rewards, folds, models, means, doubts, untried, compared, rule)


def best_arms(means: Array, barred: Mask) -> Ints:
    return np.where(barred, -np.inf, means).argmax(axis=1)


def _new_model(log: Log) -> Multiscale:
    return Multiscale(len(log.counts), log.contexts.shape[1], categories=tuple(log.features.categories))


def _choices_in_order(log: Log, rewards: Floats, barred: Mask) -> Ints:
    """A bandit's later choices give away earlier rewards, so here the rule may see only the past."""
    model, contexts = _new_model(log), log.contexts
    choices = np.empty(len(log), dtype=np.int64)
    start = 0
    while start < len(log):
        rows = slice(start, start + max(int(_RENEWAL * start), 5))
        choices[rows] = best_arms(model.predict(contexts[rows]).mean, barred[rows])
        if start < FOLDS * MOST_LEARNED:
            model.learn(contexts[rows], log.arms[rows], rewards[rows])
        start = rows.stop
    return choices


def _is_sorted(log: Log) -> bool:
    """Whether earlier rows give away a row's own arm or reward, as they could not in order of time."""
    repeats = log.weights[1:] * (np.diff(log.arms) == 0)  # In order of time these average 1 at most.
    if log.units is not None or repeats.mean() > 1 + 4 * repeats.std() / math.sqrt(len(repeats)):
        return True
    steps = np.diff(log.probabilities)
    is_smooth = (
        np.abs(np.diff(log.rewards)).mean() < _SMOOTH * np.abs(log.rewards - log.rewards.mean()).mean()
    )
    return bool(is_smooth or (steps >= 0).all() or (steps <= 0).all())
