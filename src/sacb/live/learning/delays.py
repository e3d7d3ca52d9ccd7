"""How long each arm's rewards take, from decisions of which many are still waiting.

Ages are put on a logarithmic scale of bins. In each bin, an arm's arrivals over its decisions that have been
that old give the chance of an arrival there. Young decisions thus do not make rewards seem quick.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints

# The first bin ends at 2⁻¹⁶ of the wait, and is passed at once. The last ends at the wait.
_DOUBLINGS, _BINS_PER_DOUBLING = 16, 3
BINS = 1 + _DOUBLINGS * _BINS_PER_DOUBLING
# Arms from this number on share one curve, since those of a catalogue each have too few rewards.
_OWN_CURVES = 100
# The delays of all arms together count as so many of an arm's rewards, and in each bin as so many decisions.
_PRIOR_REWARDS, _PRIOR_DECISIONS = 5.0, 10.0
_REMEMBERED_REWARDS = 5_000
ARRIVALS, EXPOSURE = 0, 1
NO_COUNTS = np.zeros((2, 1, BINS))


class Delays(NamedTuple):
    """For each curve, the chance of a reward within the wait, and the share of them that come by each bin."""

    rates: Floats
    shares: Floats

    def rate(self, arms: Ints) -> Floats:
        return self.rates[self._curves(arms)]

    def share(self, arms: Ints, positions: Floats) -> Floats:
        """The chance that a reward which is to come has come by then."""
        curves, bins = self._curves(arms), np.minimum(positions.astype(np.int64), BINS - 1)
        start = self.shares[curves, bins]
        return start + (positions - bins) * (self.shares[curves, bins + 1] - start)

    def _curves(self, arms: Ints) -> Ints:
        return np.minimum(arms, len(self.rates) - 1)


def positions(ages: Floats, wait: float) -> Floats:
    """How many bins each age has passed, from 1 to BINS."""
    return np.minimum(1 + _BINS_PER_DOUBLING * np.log2(np.maximum(ages / wait * 2**_DOUBLINGS, 1.0)), BINS)


def counts(arms: Ints, reached: Floats, after: Floats, by: Floats) -> Floats:
    """ARRIVALS and EXPOSURE for each curve and bin.

    Each decision has `reached` a position. Its reward came `after` one position and `by` another, and is
    shared evenly by the bins between. `by` is 0 if none has come.
    """
    curves, came = np.minimum(arms, _OWN_CURVES), by > 0
    size = curves.max(initial=0) + 1
    after = np.minimum(after[came], by[came] - 1)
    weights = 1 / (by[came] - after)
    arrivals = _passed(curves[came], by[came], weights, size) - _passed(curves[came], after, weights, size)
    return np.stack([np.maximum(arrivals, 0.0), _passed(curves, reached, np.ones(len(curves)), size)])


def _passed(curves: Ints, reached: Floats, weights: Floats, size: int) -> Floats:
    """The weight that has passed each bin, where one that is partly through counts in part."""
    bins = reached.astype(np.int64)
    cells, shape = curves * (BINS + 1) + bins, (size, BINS + 1)
    within = np.bincount(cells, weights, size * (BINS + 1)).reshape(shape)
    parts = np.bincount(cells, weights * (reached - bins), size * (BINS + 1)).reshape(shape)
    return within[:, :0:-1].cumsum(axis=1)[:, ::-1] + parts[:, :-1]


def added(one: Floats, other: Floats) -> Floats:
    total = np.zeros((2, max(one.shape[1], other.shape[1]), BINS))
    for part in (one, other):
        total[:, : part.shape[1]] += part
    return total


def faded(counts: Floats) -> Floats:
    """Old counts fade, so that delays may change."""
    return counts * (_REMEMBERED_REWARDS / max(counts[ARRIVALS].sum(), _REMEMBERED_REWARDS))


def fit(counts: Floats) -> Delays:
    # One more curve with no counts serves the arms that have had no decision.
    arrivals, exposure = added(counts, np.zeros((2, counts.shape[1] + 1, BINS)))
    common = arrivals.sum(axis=0) / np.maximum(exposure.sum(axis=0), 1e-9)
    if not common.any():
        return Delays(np.zeros(1), np.zeros((1, BINS + 1)))
    rewards = arrivals.sum(axis=1, keepdims=True)
    # Where an arm's decisions have not yet been, its rewards are taken to come as the others' do.
    relative = (rewards + 1) / ((exposure * common).sum(axis=1, keepdims=True) + 1)
    own = (arrivals + _PRIOR_DECISIONS * relative * common) / (exposure + _PRIOR_DECISIONS)
    rates = own.sum(axis=1, keepdims=True)
    shares = (rewards * own / rates + _PRIOR_REWARDS * common / common.sum()) / (rewards + _PRIOR_REWARDS)
    return Delays(np.minimum(rates[:, 0], 0.999), np.pad(shares.cumsum(axis=1), ((0, 0), (1, 0))))
