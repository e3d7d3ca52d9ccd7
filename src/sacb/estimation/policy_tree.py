"""A shallow policy tree, grown on each arm's predicted payoff, and its leaves in words."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Mask

_DEPTH, _THRESHOLDS, _NAMED_LEVELS = 3, 40, 6
# A leaf holds at least this share of the rows, and a split adds this share of the predictions' whole gain.
_MIN_SIZE, _MIN_GAIN = 0.03, 0.05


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

    def holds(self, contexts: Floats) -> Mask:
        inside = np.ones(len(contexts), dtype=np.bool_)
        for condition in self.conditions:
            inside &= condition.applied_to(contexts)
        return inside


def leaves(contexts: Floats, means: Floats, categories: Collection[int]) -> list[Leaf]:
    """`means` has a row for each context and a column for each arm."""
    whole_gain = means.max(axis=1).sum() - means.sum(axis=0).max()
    return _Grower(categories, _MIN_SIZE * len(means), _MIN_GAIN * whole_gain).leaves(contexts, means, ())


@dataclass(frozen=True)
class _Grower:
    categories: Collection[int]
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
        for feature in range(contexts.shape[1]):
            known = ~np.isnan(contexts[:, feature])
            if not len(values := contexts[known, feature]):
                continue
            if feature in self.categories:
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


def in_words(
    leaf: Leaf, contexts: Floats, names: Sequence[str], levels: Mapping[int, tuple[str, ...]]
) -> str:
    """`levels` has the text of each code, by the position of each feature that is a category.

    A feature of 0 and 1 with a name such as "tags: sale" tells whether a row has that tag or word.
    """
    conditions, phrases = leaf.conditions, []
    for feature in dict.fromkeys(condition.feature for condition in conditions):
        own = [condition for condition in conditions if condition.feature == feature]
        owner, colon, word = names[feature].partition(": ")
        if colon and feature not in levels and np.isin(contexts[:, feature], (0, 1)).all():
            phrases.append(f"{owner} {'lacks' if own[-1].holds else 'has'} “{word}”")
            continue
        if feature in levels:
            phrase = _levels_in_words(own, levels[feature])
        else:
            # A later condition on the same side is always the tighter one.
            cuts = {condition.holds: f"{condition.cut:,.12g}" for condition in own}
            phrase = " and ".join(
                f"{word} {cuts[side]}"
                for side, word in ((False, "at least"), (True, "under"))
                if side in cuts
            )
        if not any(condition.holds for condition in own) and np.isnan(contexts[:, feature]).any():
            phrase += " (or missing)"
        phrases.append(f"{names[feature]} is {phrase}")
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
