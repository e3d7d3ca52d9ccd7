"""A past log as a prior that live rewards can soon overrule.

Whoever chose a log's arms may have known something that the features do not hold, so an arm's rows can be
misleading throughout. The model therefore gets one more feature, which tells past rows from live ones. All
rows teach how payoffs vary, but only a share of them counts as live, and so says which arm is better overall.
"""

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.live.learning import slots
from sacb.live.learning.reading import censored_weights

# In a log without probabilities, so many of each arm's rows count as live.
_ANCHORS = 150
# In a log with them, the largest inverse probabilities are clipped until this share of their sum is gone.
_CUT_SHARE = 0.02


def weights(past: Floats, silence: float) -> Floats:
    """Each row's weight as a live one and as a past one (2, n). `past` has the JOURNAL_COLUMNS of its table.

    A log's arms were not spread evenly over its slots, so slots are compared within each arm.
    """
    _, arms, rewards, probabilities, places = past
    arms, hits, trust = arms.astype(np.int64), rewards != silence, np.zeros(len(arms))
    worth = slots.worth(places, arms, hits, np.ones(len(arms)))
    whole = censored_weights(arms, hits, slots.of_rows(worth, places))
    by_arm = np.argsort(arms, kind="stable")
    for own in np.split(by_arm, np.flatnonzero(np.diff(arms[by_arm])) + 1):
        unknown, known = own[np.isnan(probabilities[own])], own[~np.isnan(probabilities[own])]
        trust[unknown[_typical(rewards[unknown], whole[unknown].sum())]] = 1.0
        trust[known] = _balancing(1 / probabilities[known])
    return np.array([trust, 1 - trust]) * whole


def _typical(rewards: Floats, weight: float) -> Ints:
    """Rows evenly spaced in order of reward, so that their mean is that of all."""
    count = round(len(rewards) * _ANCHORS / max(weight, _ANCHORS))
    places = (np.arange(count) + 0.5) * len(rewards) / max(count, 1)
    return np.argsort(rewards, kind="stable")[places.astype(np.int64)]


def _balancing(inverses: Floats) -> Floats:
    """Weights of at most 1, with which the rows are like those of a randomised trial."""
    ordered = np.sort(inverses)[::-1]
    cut_off = np.cumsum(ordered) - np.arange(1, len(ordered) + 1) * ordered
    return np.minimum(inverses / ordered[cut_off <= _CUT_SHARE * ordered.sum()][-1:], 1.0)
