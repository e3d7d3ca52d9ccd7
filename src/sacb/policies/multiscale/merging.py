"""Keeps the history bounded, by merging each arm's old rows within small cells where the estimates agree."""

import numpy as np

from sacb.arrays import Floats
from sacb.policies.core.state import Record
from sacb.policies.multiscale import encoding, likelihood
from sacb.policies.multiscale.fitting import Fit
from sacb.policies.multiscale.history import History
from sacb.policies.multiscale.levels import splitting
from sacb.policies.multiscale.levels.categories import Totals


def merge_old_rows(
    history: History,
    totals: Totals,
    fit: Fit,
    rewards: Record,
    categories: tuple[int, ...],
    generator: np.random.Generator,
) -> tuple[History, Totals]:
    """A merged row spans many periods and categories, so it is net of both. Totals keep the categories."""
    count, most = len(history.rows) - 3 * history.capacity // 8, history.capacity // 4
    old = history.take(slice(count)).copy()
    rows, earned = old.rows, np.clip(old.rows["reward"], rewards.low, rewards.high)
    residuals, weights = earned - rows["mean"], rows["weight"].copy()

    def means_at(predictors: Floats) -> Floats:
        return rewards.centre + rewards.scale * likelihood.scores(rewards, predictors, predictors)[0]

    parts, effects = [], np.zeros(count)
    for feature, (places, effect) in zip(categories, fit.effects.by_feature, strict=True):
        own, effect = places[places < count], effect[places < count]
        keys = np.full(len(own), feature), old.contexts[own, feature], rows["arm"][own]
        parts.append(Totals(*keys, weights[own], earned[own], means_at(fit.predictors[own] - effect)))
        effects[own] += effect
    exact = means_at(fit.predictors[:count])
    trend = np.average(rows["trend"], weights=weights)
    predictors = fit.predictors[:count] + trend - rows["trend"] - effects
    rows["mean"], rows["trend"], rows["effects"] = means_at(predictors), trend, rows["effects"] - effects
    groups = fit.regions.totals.shape[1]
    estimates = splitting.Rows(
        encoding.apply(fit.model.encoding, old.contexts), rows["arm"] % groups, weights, weights * predictors
    )
    places = np.argsort(splitting.grow(estimates, np.ones(count, np.bool_), groups, generator, 4).order)
    excess = residuals / (rewards.scale * rewards.noise) - rows["residual"]
    merged = old.merged(places, earned - exact, excess, most, generator)
    return merged.joined(history.take(slice(count, None))), totals.added(*parts)
