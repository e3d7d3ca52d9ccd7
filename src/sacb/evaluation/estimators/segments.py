"""The rule in words: a shallow tree, grown on some of the rows and scored on the others."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.evaluation.estimators import intervals
from sacb.evaluation.estimators.cross_fitting import Fit
from sacb.evaluation.estimators.intervals import Estimate
from sacb.evaluation.estimators.reward_model import RewardModel
from sacb.evaluation.estimators.targets import Targets

if TYPE_CHECKING:
    from sacb.tables import Features

_DEPTH, _THRESHOLDS, _GROWN_ROWS, _NAMED_LEVELS = 3, 40, 10_000, 6
# A segment holds at least this share of the rows, and a split adds this share of the model's whole gain.
_MIN_SIZE, _MIN_GAIN = 0.03, 0.05


@dataclass(frozen=True)
class Segment:
    """A leaf of the tree.

    Attributes:
        share: Its share of all decisions.
        rows: The held-out decisions in it, which the tree was not grown on.
        gain: On those, its arm's gain over `baseline`. None if they are the same arm, or it has no such rows.
        baseline: The single arm that was best on the other rows.
    """

    description: str
    arm: str
    share: float
    rows: int
    gain: Estimate | None
    baseline: str


class Condition(NamedTuple):
    """A feature is below a threshold, or among some levels. If `holds` is false, it is not."""

    feature: int
    cut: float | tuple[int, ...]
    holds: bool = True

    def applied_to(self, contexts: Floats) -> Mask:
        values = contexts[:, self.feature]
        return (np.isin(values, self.cut) if isinstance(self.cut, tuple) else values < self.cut) == self.holds


class Leaf(NamedTuple):
    conditions: tuple[Condition, ...]
    arm: int
    payoff: float


def find(fit: Fit) -> tuple[list[Segment], Ints]:
    """The segments, and each row's position among them."""
    log, generator = fit.log, np.random.default_rng(0)
    is_held_out = fit.folds >= 3 if fit.blocks is None else np.arange(len(log)) >= 0.6 * len(log)
    model = RewardModel(log, fit.arms)
    model.learn(np.flatnonzero(~is_held_out), generator)
    rows = log.sample(_GROWN_ROWS)
    predicted = model.predict(log.contexts[rows])[0][:, : len(fit.arms)] - log.standard_costs[fit.arms]
    means = np.where(fit.available[rows], predicted, log.payoff_range[0])
    whole_gain = means.max(axis=1).sum() - means.sum(axis=0).max()
    baseline = int(fit.arms[means.sum(axis=0).argmax()])
    grower = _Grower(log.features, _MIN_SIZE * len(rows), _MIN_GAIN * whole_gain)

    targets, positions = Targets(fit), np.empty(len(log), dtype=np.int64)
    segments: list[Segment] = []
    for leaf in grower.leaves(log.contexts[rows], means, ()):
        inside = np.ones(len(log), dtype=bool)
        for condition in leaf.conditions:
            inside &= condition.applied_to(log.contexts)
        positions[inside], scored, gain = len(segments), inside & is_held_out, None
        if (arm := int(fit.arms[leaf.arm])) != baseline and scored.any():
            gain = intervals.advantage(log, targets.always(arm), targets.always(baseline), scored)
        share, count = float(np.average(inside, weights=log.weights)), round(log.weights[scored].sum())
        description, names = _in_words(leaf.conditions, log.features), log.arm_names
        segments.append(Segment(description, names[arm], share, count, gain, names[baseline]))
    return segments, positions


@dataclass(frozen=True)
class _Grower:
    features: "Features"
    min_rows: float
    min_gain: float

    def leaves(self, contexts: Floats, means: Floats, path: tuple[Condition, ...]) -> list[Leaf]:
        """Splits are undone from the bottom up, since one may pay only through those below it."""
        sums = means.sum(axis=0)
        whole = [Leaf(path, int(sums.argmax()), float(sums.max()))]
        if len(path) == _DEPTH or (split := self._best_split(contexts, means)) is None:
            return whole
        parts = []
        for condition in (split, split._replace(holds=False)):
            inside = condition.applied_to(contexts)
            parts += self.leaves(contexts[inside], means[inside], (*path, condition))
        added = sum(leaf.payoff for leaf in parts) - whole[0].payoff
        return parts if added > max(self.min_gain, 1e-9) * (len(parts) - 1) else whole

    def _best_split(self, contexts: Floats, means: Floats) -> Condition | None:
        """The split that earns most. If none earns enough, the one across which the arms differ most."""
        differences = means - means.mean(axis=1, keepdims=True)
        differences -= differences.mean(axis=0)
        sums, best, top = means.sum(axis=0), None, (0.0, 0.0)
        for condition in self._candidates(contexts, means):
            inside = condition.applied_to(contexts)
            if min(count := inside.sum(), len(inside) - count) < max(self.min_rows, 1):
                continue
            part = inside @ means
            gain = part.max() + (sums - part).max() - sums.max()
            spread = ((inside @ differences) ** 2).sum() / (count * (len(inside) - count))
            if (merit := (gain * (gain > self.min_gain), spread)) > top:
                best, top = condition, merit
        return best

    def _candidates(self, contexts: Floats, means: Floats) -> list[Condition]:
        found = []
        for feature in range(len(self.features.names)):
            known = ~np.isnan(contexts[:, feature])
            if not len(values := contexts[known, feature]):
                continue
            if feature in self.features.categories:
                levels, cells = np.unique(values.astype(np.int64), return_inverse=True)
                winners = np.argmax([np.bincount(cells, column) for column in means[known].T], axis=0)
                groups = [levels[winners == arm] for arm in np.unique(winners)]
                groups += [levels[[cell]] for cell in np.argsort(-np.bincount(cells))[:_NAMED_LEVELS]]
                found += [Condition(feature, tuple(group.tolist())) for group in groups]
            else:
                cuts = np.quantile(values, np.linspace(0, 1, _THRESHOLDS + 1)[1:], method="lower")
                # Round to about a hundredth of the range, so that the words are the rule.
                digits = 2 - int(np.ceil(np.log10(np.ptp(cuts) or abs(cuts[0]) or 1.0)))
                found += [Condition(feature, cut) for cut in np.unique(cuts.round(digits)).tolist()]
        return found


def _in_words(conditions: tuple[Condition, ...], features: "Features") -> str:
    phrases = []
    for feature in dict.fromkeys(condition.feature for condition in conditions):
        own = [condition for condition in conditions if condition.feature == feature]
        if feature in features.categories:
            phrase = _levels_in_words(own, features.categories[feature])
        else:
            # A later condition on the same side is always the tighter one.
            cuts = {condition.holds: f"{condition.cut:,.12g}" for condition in own}
            phrase = " and ".join(
                f"{word} {cuts[side]}"
                for side, word in ((False, "at least"), (True, "under"))
                if side in cuts
            )
        if not any(condition.holds for condition in own) and np.isnan(features.values[:, feature]).any():
            phrase += " (or missing)"
        phrases.append(f"{features.names[feature]} is {phrase}")
    return ", and ".join(phrases) or "everyone"


def _levels_in_words(conditions: list[Condition], names: tuple[str, ...]) -> str:
    inside = np.ones(len(names), dtype=bool)
    for condition in conditions:
        inside &= np.isin(np.arange(len(names)), condition.cut) == condition.holds
    is_negated = inside.sum() > max(_NAMED_LEVELS, (~inside).sum()) or not inside.any()
    listed = [f"“{name}”" for name, is_inside in zip(names, inside, strict=True) if is_inside != is_negated]
    if len(listed) > _NAMED_LEVELS:
        listed[_NAMED_LEVELS - 1 :] = [f"one of {len(listed) - _NAMED_LEVELS + 1:,} others"]
    return "not " * is_negated + " or ".join(listed)
