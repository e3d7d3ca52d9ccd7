"""A past log as a prior that live rewards can soon overrule.

Whoever chose a log's arms may have known something that the features do not hold, so an arm's rows can be
misleading throughout. The model therefore gets one more feature, which tells past rows from live ones. All
rows teach how payoffs vary, but only a few anchors count as live, and so say which arm is better overall.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.live.learning.lessons import LESSON

# Without probabilities, this many of an arm's rows are anchors.
_ANCHORS = 150
# With them, at most this share of an arm's inverse probabilities is cut off.
_CUT_SHARE = 0.02


def lessons(rows: Sequence[Any]) -> tuple[Array, Mask]:
    """The lessons for rows of (number, arm, reward, probability), and which of them are anchors.

    Their numbers are negated, and their order is shuffled so that a sorted file cannot pass for drift.
    """
    generator = np.random.default_rng(0)
    numbers, arms, rewards, probabilities = generator.permutation(
        np.array(rows, dtype=np.float64).reshape(-1, 4)
    ).T
    batch, is_anchor = np.empty(len(rows), LESSON), np.zeros(len(rows), dtype=np.bool_)
    batch["number"], batch["arm"], batch["before"], batch["after"] = -numbers, arms, np.nan, rewards
    by_arm = np.argsort(arms, kind="stable")
    for own in np.split(by_arm, np.flatnonzero(np.diff(arms[by_arm])) + 1):
        unknown, known = own[np.isnan(probabilities[own])], own[~np.isnan(probabilities[own])]
        is_anchor[unknown[_typical(rewards[unknown])]] = True
        is_anchor[known] = generator.random(len(known)) < _acceptance(1 / probabilities[known])
    return batch, is_anchor


def _typical(rewards: Floats) -> Ints:
    """Rows evenly spaced in order of reward, so that their mean is that of all."""
    count = min(len(rewards), _ANCHORS)
    return np.argsort(rewards, kind="stable")[
        ((np.arange(count) + 0.5) * len(rewards) / max(count, 1)).astype(int)
    ]


def _acceptance(weights: Floats) -> Floats:
    """Rejection sampling: the rows that are kept with these chances are like those of a randomised trial."""
    if not len(weights):
        return weights
    ordered = np.sort(weights)[::-1]
    cut_off = np.cumsum(ordered) - np.arange(1, len(ordered) + 1) * ordered
    return weights / ordered[cut_off <= _CUT_SHARE * ordered.sum()][-1]
