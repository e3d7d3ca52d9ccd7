"""What a fitted model of the arms' payoffs has learned: feature importance, reward curves and best arms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.plots.evaluation import Axis

_POINTS, _MAX_LEVELS, _COARSE_BINS = 40, 10, 8
_AVERAGED_ROWS, _NEAR_ROWS, _SHUFFLED_ROWS = 24, 1000, 400


class Importance(NamedTuple):
    """Permutation importance: the payoff that the rule loses, and the mean change in a prediction."""

    axis: Axis
    choice: float
    reward: float


class Winners(NamedTuple):
    """At each point of a mesh: the best arm, whether it clearly leads, and whether any rows are near."""

    arms: Ints
    decided: Mask
    populated: Mask


@dataclass(frozen=True)
class FittedModel:
    """A model, and a shuffled sample of the rows that it was fitted to.

    Attributes:
        predict: From contexts to each arm's payoff and the half-width of its band. Higher is better.
        given: Each row's arm, as a column of the predictions or one beyond them.
        levels: The text of each code, by the position of each feature that is a category.
    """

    predict: Callable[[Floats], tuple[Floats, Floats]]
    contexts: Floats
    given: Ints
    names: tuple[str, ...]
    levels: Mapping[int, tuple[str, ...]]

    def importances(self) -> list[Importance]:
        """One for each feature that varies."""
        contexts, found = self.contexts[:_SHUFFLED_ROWS], []
        means = self.predict(contexts)[0]
        for feature in range(len(self.names)):
            if len((axis := self._axis(feature)).points) < 2:
                continue
            shuffled = contexts.copy()
            shuffled[:, feature] = np.roll(contexts[:, feature], 1)
            changed = self.predict(shuffled)[0]
            loss = (means.max(axis=1) - means[np.arange(len(means)), changed.argmax(axis=1)]).mean()
            found.append(Importance(axis, loss, abs(changed - means).mean()))
        return found

    def curves(self, axis: Axis) -> Floats:
        """Each arm's mean and the two ends of its band, with shape (3, points, arms).

        Each point averages over rows near it, since correlated features cannot be varied separately.
        """
        feature, found = self.names.index(axis.name), []
        values = self.contexts[:, feature]
        for point in axis.points:
            equal = np.count_nonzero(values == point)
            count = min(equal, _NEAR_ROWS) if axis.labels and equal else _NEAR_ROWS
            near = self.contexts[np.argsort(abs(values - point), kind="stable")[:count]]
            near[:, feature] = point
            found.append(np.mean(self.predict(near), axis=1))
        means, margins = np.swapaxes(found, 0, 1)
        means = np.where(self._supported(means.shape[-1], axis), means, np.nan)
        return np.array([means, means - margins, means + margins])

    def winners(self, *axes: Axis) -> Winners:
        """A point is decided if one arm leads each other by over √(m₁² + m₂²), for margins m."""
        mesh = np.meshgrid(*(axis.points for axis in axes), indexing="ij")
        found = []
        for other in self.contexts[: _AVERAGED_ROWS if len(axes) < len(self.names) else 1]:
            contexts = np.tile(other, (mesh[0].size, 1))
            for axis, along in zip(axes, mesh, strict=True):
                contexts[:, self.names.index(axis.name)] = along.ravel()
            found.append(self.predict(contexts))
        means, margins = np.mean(found, axis=0).reshape(2, *mesh[0].shape, -1)
        first, supported = means.argmax(axis=-1, keepdims=True), self._supported(means.shape[-1], *axes)
        lead = np.take_along_axis(means, first, -1) - means
        is_behind = lead > np.hypot(np.take_along_axis(margins, first, -1), margins)
        decided = (is_behind.sum(axis=-1) == means.shape[-1] - 1) & np.take_along_axis(supported, first, -1)[
            ..., 0
        ]
        return Winners(first[..., 0], decided, supported.sum(axis=-1) > 0)

    def _supported(self, arms: int, *axes: Axis) -> Mask:
        """On a mesh, which arms were given in some row nearby."""
        values = self.contexts[:, [self.names.index(axis.name) for axis in axes]]
        known = np.isfinite(values).all(axis=1)
        bins = tuple(_coarse_bins(axis, own) for axis, own in zip(axes, values[known].T, strict=True))
        supported = np.zeros((*[_MAX_LEVELS + 1] * len(axes), arms + 1), dtype=bool)
        supported[(*bins, self.given[known])] = True
        return supported[..., :arms][np.ix_(*(_coarse_bins(axis, axis.points) for axis in axes))]

    def _axis(self, feature: int) -> Axis:
        name, values = self.names[feature], self.contexts[:, feature]
        values = values[~np.isnan(values)]
        levels, sizes = np.unique(values, return_counts=True)
        if feature in self.levels:
            common = np.sort(levels[np.argsort(-sizes, kind="stable")[:_MAX_LEVELS]])
            return Axis(name, common, tuple(self.levels[feature][int(code)] for code in common))
        if len(levels) <= _MAX_LEVELS:
            return Axis(name, levels, tuple(f"{level:g}" for level in levels))
        low, high = np.quantile(values, [0.01, 0.99])
        span = (low, high) if low < high else (levels[0], levels[-1])
        return Axis(name, np.linspace(*span, _POINTS), None)


def _coarse_bins(axis: Axis, values: Floats) -> Ints:
    """Coarse bins along an axis. Levels that it does not show share one beyond the others."""
    if axis.labels:
        return np.where(np.isin(values, axis.points), axis.points.searchsorted(values), _MAX_LEVELS)
    return np.linspace(axis.points[0], axis.points[-1], _COARSE_BINS + 1)[1:-1].searchsorted(values)
