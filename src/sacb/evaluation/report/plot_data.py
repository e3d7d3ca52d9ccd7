"""The arrays behind the report's figures: feature importance, reward curves and best arms."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.evaluation.estimators.intervals import Z
from sacb.evaluation.result import Result

_POINTS, _MAX_LEVELS, _COARSE_BINS = 40, 10, 8
_AVERAGED_ROWS, _NEAR_ROWS, _SHUFFLED_ROWS, _SAMPLED_ROWS = 24, 1000, 400, 20_000


class FeatureAxis(NamedTuple):
    """Values of one feature in the user's units. It has `labels` if it takes only a few."""

    feature: int
    name: str
    points: Floats
    labels: tuple[str, ...] | None


class Importance(NamedTuple):
    """Permutation importance: the reward that the rule loses, and the mean change in a prediction."""

    axis: FeatureAxis
    choice: float
    reward: float


class Curves(NamedTuple):
    """Each arm's mean and the worse and better ends of its band, with a column for each of the fit's arms."""

    means: Floats
    lows: Floats
    highs: Floats


class Winners(NamedTuple):
    """At each point of a mesh: the best arm, whether it clearly leads, and whether any rows are near."""

    arms: Ints
    decided: Mask
    populated: Mask


def importances(result: Result) -> list[Importance]:
    """The features that vary, from the most important down."""
    log, found = result.log, []
    contexts = log.contexts[log.sample(_SHUFFLED_ROWS)]
    means, rows = _predicted(result, contexts)[0], np.arange(len(contexts))
    for feature in range(len(log.features.names)):
        if len((axis := _axis(result, feature)).points) < 2:
            continue
        shuffled = contexts.copy()
        shuffled[:, feature] = np.roll(contexts[:, feature], 1)
        changed = _predicted(result, shuffled)[0]
        loss = (means.max(axis=1) - means[rows, changed.argmax(axis=1)]).mean()
        found.append(Importance(axis, *abs(log.scale * np.array([loss, abs(changed - means).mean()]))))
    return sorted(found, key=lambda one: (-one.choice * (result.gain.value > 0), -one.reward))


def curves(result: Result, axis: FeatureAxis) -> Curves:
    """Each point averages over rows near it, since correlated features cannot be varied separately."""
    log = result.log
    sample = log.contexts[log.sample(_SAMPLED_ROWS)]
    values, found = sample[:, axis.feature], []
    for point in axis.points:
        is_equal = values == point
        count = min(is_equal.sum(), _NEAR_ROWS) if axis.labels and is_equal.any() else _NEAR_ROWS
        near = sample[np.argsort(abs(values - point), kind="stable")[:count]]
        near[:, axis.feature] = point
        found.append(np.mean(_predicted(result, near), axis=1))
    means, deviations = np.swapaxes(found, 0, 1)
    margins = Z * deviations
    means = np.where(_supported(result, axis), means, np.nan)
    payoffs = np.clip([means, means - margins, means + margins], *log.payoff_range)
    return Curves(*(log.centre + log.scale * payoffs))


def _predicted(result: Result, contexts: Floats) -> tuple[Floats, Floats]:
    means, deviations = result.fit.predict(contexts)
    return means - result.log.standard_costs[result.fit.arms], deviations


def _partial_dependence(result: Result, *axes: FeatureAxis) -> tuple[Floats, Floats]:
    """Means, and the half-widths of their bands, on a mesh."""
    log = result.log
    others = log.contexts[log.sample(_AVERAGED_ROWS if len(axes) < len(log.features.names) else 1)]
    mesh = np.meshgrid(*(axis.points for axis in axes), indexing="ij")
    sums = np.zeros((2, mesh[0].size, len(result.fit.arms)))
    for other in others:
        contexts = np.tile(other, (mesh[0].size, 1))
        contexts[:, [axis.feature for axis in axes]] = np.column_stack([along.ravel() for along in mesh])
        sums += _predicted(result, contexts)
    means, deviations = sums.reshape(2, *mesh[0].shape, -1) / len(others)
    return means, Z * deviations


def winners(result: Result, *axes: FeatureAxis) -> Winners:
    """A point is decided if one arm leads each other by over Z·√(s₁² + s₂²), for posterior deviations s."""
    log, arms = result.log, result.fit.arms
    means, margins = _partial_dependence(result, *axes)
    first = means.argmax(axis=-1, keepdims=True)
    lead = np.take_along_axis(means, first, -1) - means
    is_behind = lead > np.hypot(np.take_along_axis(margins, first, -1), margins)
    best, decided = arms[first[..., 0]], is_behind.sum(axis=-1) == len(arms) - 1
    if result.gain.value <= 0:  # Held-out rows show no gain, so only the best single arm can win.
        decided &= best == log.arm_names.index(result.best_arm)

    supported = _supported(result, *axes)
    decided &= np.take_along_axis(supported, first, -1)[..., 0]
    return Winners(best, decided, supported.sum(axis=-1) > 0)


def _supported(result: Result, *axes: FeatureAxis) -> Mask:
    """On a mesh, which arms were given in some row nearby."""
    log = result.log
    rows = log.sample(_SAMPLED_ROWS)
    rows = rows[np.isfinite(log.contexts[rows][:, [axis.feature for axis in axes]]).all(axis=1)]
    bins = tuple(_coarse_bins(axis, log.contexts[rows, axis.feature]) for axis in axes)
    supported = np.zeros((*[_MAX_LEVELS + 1] * len(axes), len(result.fit.arms) + 1), dtype=bool)
    supported[(*bins, result.fit.columns[log.arms[rows]])] = True
    return supported[..., :-1][np.ix_(*(_coarse_bins(axis, axis.points) for axis in axes))]


def _axis(result: Result, feature: int) -> FeatureAxis:
    features = result.log.features
    name, values = features.names[feature], features.values[:, feature]
    values = values[~np.isnan(values)]
    levels, sizes = np.unique(values, return_counts=True)
    if feature in features.categories:
        common = np.sort(levels[np.argsort(-sizes, kind="stable")[:_MAX_LEVELS]])
        labels = tuple(features.categories[feature][int(code)] for code in common)
        return FeatureAxis(feature, name, common, labels)
    if len(levels) <= _MAX_LEVELS:
        return FeatureAxis(feature, name, levels, tuple(f"{level:g}" for level in levels))
    low, high = np.quantile(values, [0.01, 0.99])
    span = (low, high) if low < high else (levels[0], levels[-1])
    return FeatureAxis(feature, name, np.linspace(*span, _POINTS), None)


def _coarse_bins(axis: FeatureAxis, values: Floats) -> Ints:
    """Coarse bins along an axis. Levels that it does not show share one beyond the others."""
    if axis.labels:
        return np.where(np.isin(values, axis.points), axis.points.searchsorted(values), _MAX_LEVELS)
    return np.linspace(axis.points[0], axis.points[-1], _COARSE_BINS + 1)[1:-1].searchsorted(values)
