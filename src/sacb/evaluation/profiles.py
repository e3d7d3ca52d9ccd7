"""What the fitted models say along one or two features, averaged over the others, and the log over time."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.evaluation.result import Evaluation
from sacb.evaluation.scoring import Z

_POINTS, _MOST_LEVELS, _PATCHES = 40, 10, 8
_AVERAGED_ROWS, _NEAR_ROWS, _SHUFFLED_ROWS, _SPREAD_ROWS = 24, 1000, 400, 20_000
_PERIODS, _ROWS_A_PERIOD = 24, 50


class Axis(NamedTuple):
    """Values of one feature in the user's units. It has `labels` if it takes only a few."""

    feature: int
    name: str
    points: Floats
    labels: tuple[str, ...] | None


class Influence(NamedTuple):
    """How much shuffling a feature costs the rule, and how far it moves a prediction, in reward."""

    axis: Axis
    choice: float
    reward: float


class Curves(NamedTuple):
    """Each arm's mean and the ends of its band, with one row for each point and one column for each arm."""

    means: Floats
    lows: Floats
    highs: Floats


class Winners(NamedTuple):
    arms: Ints
    decided: Mask
    populated: Mask


class Periods(NamedTuple):
    """The edges of runs of rows, in days or row numbers, and each run's mean reward and arms' shares."""

    edges: Floats
    means: Floats
    margins: Floats
    shares: Floats


def influences(evaluation: Evaluation) -> list[Influence]:
    """The features that vary, from the most important down."""
    log, found = evaluation.log, []
    contexts = log.contexts[log.sample(_SHUFFLED_ROWS)]
    means, rows = evaluation.fit.predict(contexts)[0][:, log.estimable], np.arange(len(contexts))
    for feature in range(len(evaluation.features)):
        if len((axis := _axis(evaluation, feature)).points) < 2:
            continue
        shuffled = contexts.copy()
        shuffled[:, feature] = np.roll(contexts[:, feature], 1)
        changed = evaluation.fit.predict(shuffled)[0][:, log.estimable]
        loss = (means.max(axis=1) - means[rows, changed.argmax(axis=1)]).mean()
        found.append(Influence(axis, float(loss), float(abs(changed - means).mean())))
    return sorted(found, key=lambda one: (-one.choice * (evaluation.gain.value > 0), -one.reward))


def curves(evaluation: Evaluation, axis: Axis) -> Curves:
    """Each point averages over rows near it, since features that go together cannot be varied apart."""
    log, rewards = evaluation.log, evaluation.log.rewards
    sample = log.contexts[log.sample(_SPREAD_ROWS)]
    values, found = sample[:, axis.feature], []
    for point in axis.points:
        is_own = values == point
        count = min(is_own.sum(), _NEAR_ROWS) if axis.labels and is_own.any() else _NEAR_ROWS
        near = sample[np.argsort(abs(values - point), kind="stable")[:count]]
        near[:, axis.feature] = point
        found.append(np.mean(evaluation.fit.predict(near), axis=1))
    means, deviations = np.swapaxes(found, 0, 1)
    margins = Z * deviations
    means = np.where(_tried(evaluation, axis), means, np.nan)
    return Curves(means, *np.clip([means - margins, means + margins], rewards.min(), rewards.max()))


def _averaged(evaluation: Evaluation, *axes: Axis) -> tuple[Floats, Floats]:
    """Means, and the half-widths of their bands, on a mesh."""
    log = evaluation.log
    others = log.contexts[log.sample(_AVERAGED_ROWS if len(axes) < len(evaluation.features) else 1)]
    mesh = np.meshgrid(*(axis.points for axis in axes), indexing="ij")
    sums = np.zeros((2, mesh[0].size, len(log.counts)))
    for other in others:
        contexts = np.tile(other, (mesh[0].size, 1))
        contexts[:, [axis.feature for axis in axes]] = np.column_stack([along.ravel() for along in mesh])
        sums += evaluation.fit.predict(contexts)
    means, deviations = sums.reshape(2, *mesh[0].shape, -1) / len(others)
    return means, Z * deviations


def winners(evaluation: Evaluation, *axes: Axis) -> Winners:
    """A place is decided if one arm leads every other by more than the two arms' doubt."""
    log, arms = evaluation.log, np.array(evaluation.log.estimable)
    means, margins = (array[..., arms] for array in _averaged(evaluation, *axes))
    first = means.argmax(axis=-1, keepdims=True)
    lead = np.take_along_axis(means, first, -1) - means
    is_behind = lead > np.hypot(np.take_along_axis(margins, first, -1), margins)
    best, decided = arms[first[..., 0]], is_behind.sum(axis=-1) == len(arms) - 1
    if evaluation.gain.value <= 0:  # The rows held out did not bear out the models' exceptions.
        decided &= best == log.arm_names.index(evaluation.best_arm)

    tried = _tried(evaluation, *axes)
    decided &= np.take_along_axis(tried, best[..., None], -1)[..., 0]
    return Winners(best, decided, tried.sum(axis=-1) > 0)


def _tried(evaluation: Evaluation, *axes: Axis) -> Mask:
    """On a mesh, which arms had a chance in some row nearby."""
    log = evaluation.log
    rows = log.sample(_SPREAD_ROWS)
    rows = rows[np.isfinite(log.contexts[rows][:, [axis.feature for axis in axes]]).all(axis=1)]
    patches = tuple(_patch(axis, log.contexts[rows, axis.feature]) for axis in axes)
    tried = np.zeros((*[_MOST_LEVELS + 1] * len(axes), len(log.counts)), dtype=bool)
    np.logical_or.at(tried, patches, ~evaluation.fit.untried[rows])
    return tried[np.ix_(*(_patch(axis, axis.points) for axis in axes))]


def periods(evaluation: Evaluation) -> Periods:
    log = evaluation.log
    count = min(max(len(log) // _ROWS_A_PERIOD, 2), _PERIODS)
    starts = np.linspace(0, len(log), count + 1).astype(np.int64)
    if log.days is not None and np.ptp(log.days):
        # Rows of one moment belong together, however the file orders them.
        starts = np.unique([*log.days.searchsorted(log.days[starts[:-1]]), len(log)])
        edges = log.days[np.minimum(starts, len(log) - 1)]
        edges[-1] = max(edges[-1], edges[-2] + np.diff(edges).max() * (edges[-1] == edges[-2]))
    else:
        edges = starts.astype(np.float64)
    rewards, arms = np.split(log.rewards, starts[1:-1]), np.split(log.arms, starts[1:-1])
    return Periods(
        edges,
        np.array([run.mean() for run in rewards]),
        np.array([Z * run.std() / np.sqrt(len(run)) for run in rewards]),
        np.array([np.bincount(run, minlength=len(log.counts)) / len(run) for run in arms]),
    )


def _axis(evaluation: Evaluation, feature: int) -> Axis:
    features = evaluation.log.features
    name, values = features.names[feature], features.values[:, feature]
    values = values[~np.isnan(values)]
    levels, sizes = np.unique(values, return_counts=True)
    if feature in features.categories:
        common = np.sort(levels[np.argsort(-sizes, kind="stable")[:_MOST_LEVELS]])
        return Axis(feature, name, common, tuple(features.categories[feature][int(code)] for code in common))
    if len(levels) <= _MOST_LEVELS:
        return Axis(feature, name, levels, tuple(f"{level:g}" for level in levels))
    low, high = np.quantile(values, [0.01, 0.99])
    span = (low, high) if low < high else (levels[0], levels[-1])
    return Axis(feature, name, np.linspace(*span, _POINTS), None)


def _patch(axis: Axis, values: Floats) -> Ints:
    """Coarse bins along an axis. Levels that it does not show share one beyond the others."""
    if axis.labels:
        return np.where(np.isin(values, axis.points), axis.points.searchsorted(values), _MOST_LEVELS)
    return np.linspace(axis.points[0], axis.points[-1], _PATCHES + 1)[1:-1].searchsorted(values)
