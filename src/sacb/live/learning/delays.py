"""Life tables: how long each arm's events take, from decisions of which many are still waiting.

Ages are measured by their rank among the delays seen, so the bins suit any wait and any delays. In each bin,
an arm's events over its decisions that have been that old give the hazard there. Young decisions thus do not
make events seem quick.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.live.learning.journal import Events

_BINS = 32
# Each arm's table is shrunk towards that of all arms, which counts as so many of its own events.
_PRIOR_EVENTS = 5.0
# Only about so many of the latest events are used, since delays may change.
_RECENT_EVENTS = 5_000
# Events that are known only to lie between two uploads are placed by so many steps of EM at most.
_STEPS = 40


class Curves(NamedTuple):
    """`totals` has the cumulative hazard at each bin's edge, for each of the `groups` that arms are in."""

    delays: Floats
    groups: Ints
    totals: Floats

    def left(self, arms: Ints, ages: Floats) -> Floats:
        """The hazard that is still to come."""
        groups = self.groups[arms]
        return self.totals[groups, -1] - _at(self.totals, groups, _rank(self.delays, ages))

    def share(self, arms: Ints, ages: Floats) -> Floats:
        """The chance that an event which is to come has come by then."""
        return _at(self.totals / self.totals[:, -1:], self.groups[arms], _rank(self.delays, ages))

    def quantiles(self, arms: Ints, count: int) -> Floats:
        """The middle delay of each of `count` equal shares of the events, for the arms mixed as these are."""
        totals = np.bincount(self.groups[arms], minlength=len(self.totals)) @ self.totals
        ranks = np.interp((np.arange(count) + 0.5) / count * totals[-1], totals, np.linspace(0, 1, _BINS + 1))
        return self.delays[(ranks * len(self.delays)).astype(np.int64)]


def of_first_rewards(arms: Ints, ages: Floats, owners: Ints, after: Floats, by: Floats) -> Curves:
    """Turnbull's estimator. `arms` and `ages` are those of all decisions, oldest first.

    The decisions at the places `owners` had a reward, each at some age between `after` and `by`.
    """
    settled = np.sort(owners[ages[owners] >= by.max()])
    start = settled[-_RECENT_EVENTS] if len(settled) > _RECENT_EVENTS else 0
    recent = np.flatnonzero(owners >= start)
    recent = recent[:: (stride := len(recent) // (2 * _RECENT_EVENTS) + 1)]
    groups, delays = _groups(arms, owners[recent]), np.sort(by[recent])
    own, size, high = groups[arms[owners[recent]]], groups.max() + 1, _rank(delays, by[recent])
    low = np.minimum(_rank(delays, after[recent]), _rank(delays, by[recent], "left"))
    exposure = _passed(groups[arms[start:]], _rank(delays, ages[start:]), 1 / stride, size)
    hazards = np.ones((size, _BINS))
    for _ in range(_STEPS):
        totals = _cumulative(hazards)
        weights = 1 / (_at(totals, own, high) - _at(totals, own, low))
        events = hazards * (_passed(own, high, weights, size) - _passed(own, low, weights, size))
        hazards, last = _shrunk(events, exposure), hazards
        if abs(hazards - last).sum() < 1e-3 * hazards.sum():
            break
    return Curves(delays, groups, _cumulative(hazards))


def growth(arms: Ints, firsts: Events, laters: Events, now: float = -np.inf) -> Floats:
    """The factor by which later events are yet to change each first reward, by the chain-ladder method.

    Refunds and further orders each have their own delays, counted from the first reward. Their hazards are
    shares of the amount that stood at the time. Rewards age until `now`, or the last event if that is later.
    """
    if not len(laters.owners):
        return np.ones(len(firsts.owners))
    places = np.zeros(len(arms), np.int64)
    places[firsts.owners] = np.arange(len(firsts.owners))
    ages = max(firsts.reported[-1], laters.reported.max(), now) - firsts.reported
    groups, first_of = _groups(arms, firsts.owners), places[laters.owners]
    own, size, unit = groups[arms[firsts.owners]], groups.max() + 1, abs(firsts.changes).mean()
    waits = np.maximum(laters.reported - firsts.reported[first_of], 0.0)
    steps, log_factors = laters.changes * np.sign(firsts.changes[first_of]) / unit, np.zeros(len(ages))
    for sign in (1, -1):
        sizes = np.maximum(sign * steps, 0.0)
        if not sizes.any():
            continue
        order = np.flatnonzero(sizes)[np.argsort(waits[sizes > 0], kind="stable")]
        ranks, reached = _rank(waits[order], waits), _rank(waits[order], ages)
        ranks[order] = (np.arange(len(order)) + 0.5) * _BINS / len(order)
        exposure = _passed(own, reached, abs(firsts.changes) / unit, size)
        exposure += _passed(own[first_of], reached[first_of], steps, size)
        exposure -= _passed(own[first_of], ranks, steps, size)
        cells = own[first_of[order]] * _BINS + ranks[order].astype(np.int64)
        events = np.bincount(cells, sizes[order], size * _BINS).reshape(size, _BINS)
        times = np.fmin(laters.happened, laters.reported)[order]
        trust = _trust(waits[order], sizes[order], times if sign < 0 else None)
        hazards = trust * _shrunk(events, np.maximum(exposure, events))
        curves = Curves(waits[order], groups, _cumulative(hazards))
        log_factors += sign * curves.left(arms[firsts.owners], ages)
    return np.exp(log_factors)


def _trust(waits: Floats, sizes: Floats, times: Floats | None) -> Floats:
    """Each bin's credibility from 0 to 1, by the effective number of incidents at that age or later.

    It is 0 for a few incidents, or where one outweighs the rest. Events with about equal `times` are one
    incident, such as a recall. The `waits` are in order.
    """
    span, incidents = np.median(waits) / _BINS, np.arange(len(waits))
    if times is not None:
        incidents = np.unique(times // span if span else times, return_inverse=True)[1]
    starts = waits.searchsorted(waits[np.arange(_BINS) * len(waits) // _BINS] - span)
    totals = (np.bincount(incidents[start:], sizes[start:]) for start in starts)
    return np.maximum([1 - _PRIOR_EVENTS * (own @ own) / own.sum() ** 2 for own in totals], 0.0)


def _groups(arms: Ints, owners: Ints) -> Ints:
    """A group for each arm that has an event, and the group 0 for all others."""
    has_event = np.bincount(arms[owners], minlength=arms.max() + 1) > 0
    return has_event.cumsum() * has_event


def _rank(delays: Floats, ages: Floats, side: str = "right") -> Floats:
    """Each age's rank among the sorted delays, scaled to run from 0 to _BINS."""
    return delays.searchsorted(ages, side) * _BINS / len(delays)  # type: ignore[call-overload]


def _cumulative(hazards: Floats) -> Floats:
    return np.hstack([np.zeros((len(hazards), 1)), hazards.cumsum(axis=1)])


def _at(totals: Floats, groups: Ints, ranks: Floats) -> Floats:
    bins = np.minimum(ranks.astype(np.int64), _BINS - 1)
    cells = groups * (_BINS + 1) + bins
    end = totals.take(cells + 1)
    return end - (bins + 1 - ranks) * (end - totals.take(cells))


def _passed(groups: Ints, ranks: Floats, weights: Floats | float, size: int) -> Floats:
    """Each group's exposure in each bin: the weight of the rows that have passed it, wholly or in part."""
    bins, shape = ranks.astype(np.int64), (size, _BINS + 1)
    cells, weights = groups * (_BINS + 1) + bins, np.broadcast_to(weights, len(ranks))
    within = np.bincount(cells, weights, size * (_BINS + 1)).reshape(shape)
    parts = np.bincount(cells, weights * (ranks - bins), size * (_BINS + 1)).reshape(shape)
    return within[:, :0:-1].cumsum(axis=1)[:, ::-1] + parts[:, :-1]


def _shrunk(events: Array, exposure: Floats) -> Floats:
    """Each group's hazards, with a gamma prior that has the shape of all groups' and its own level."""
    events = np.maximum(events, 1e-12)
    common = events.sum(axis=0) / (exposure.sum(axis=0) + 1e-6)
    levels = (events.sum(axis=1) + 1) / (exposure @ common + 1) * common.sum()
    return (events + _PRIOR_EVENTS * common / common.sum()) / (exposure + _PRIOR_EVENTS / levels[:, None])
