"""Which units are held out, and the lift over them."""

import hashlib
from collections.abc import Iterable

import numpy as np

from sacb.arrays import Floats
from sacb.inference import intervals
from sacb.inference.intervals import Lift
from sacb.inference.outcomes import Outcomes

_MIN_UNITS = 2


def hashes(salt: str, units: Iterable[str | None]) -> list[float]:
    """A unit is held out while its hash, from 0 to 1, is below the share. No unit gives NaN."""
    digests = (unit and hashlib.blake2b(f"{salt}:{unit}".encode(), digest_size=6).digest() for unit in units)
    return [int.from_bytes(digest) / 2**48 if digest else np.nan for digest in digests]


def lift(shares: Floats, unit_hashes: Floats, rewards: Floats, minimise: bool = False) -> Lift | None:
    """A unit's total reward under the bandit, less that in the holdout. None if a group has too few units.

    The arguments have an entry for each decision, in order. A period is a run of them with one share. In each
    period, a unit counts for a group only if it has been in that group ever since its first decision, and by
    the inverse of the chance of that. So neither a change of the share nor what carries over biases the lift.
    """
    if not (is_counted := ~np.isnan(shares)).any():
        return None
    # In a pause the bandit may have served anyone whom it knew, so only new units count after that.
    is_paused = ~is_counted & ~np.isnan(unit_hashes) & np.logical_or.accumulate(is_counted)
    _, arrivals, which = np.unique(unit_hashes, return_index=True, return_inverse=True)
    is_counted &= arrivals[which] > np.maximum.accumulate(np.where(is_paused, np.arange(len(shares)), -1))
    shares, rewards = shares[is_counted], rewards[is_counted]
    is_change = np.diff(shares, prepend=-1) != 0
    periods, levels = np.cumsum(is_change) - 1, shares[is_change]
    own_hashes, firsts, units = np.unique(unit_hashes[is_counted], return_index=True, return_inverse=True)
    shape = len(own_hashes), len(levels)
    # A unit that stays away in a later period earns 0 there, since that too may be the bandit's doing.
    has_begun = np.arange(len(levels)) >= periods[firsts, None]
    totals = np.bincount(units * len(levels) + periods, rewards, np.prod(shape)).reshape(shape)[has_begun]
    highest = np.maximum.accumulate(np.where(has_begun, levels, 0), axis=1)[has_begun]
    lowest = np.minimum.accumulate(np.where(has_begun, levels, 1), axis=1)[has_begun]
    owners, spans = np.nonzero(has_begun)
    groups = (own_hashes[owners] >= highest) / (1 - highest), (own_hashes[owners] < lowest) / lowest
    if min(len(np.unique(owners[weights > 0])) for weights in groups) < _MIN_UNITS:
        return None
    # The estimator gives a mean over the cells, and this makes it one over the units.
    scaled = totals * len(owners) / shape[0]
    cells = Outcomes(rewards=scaled, weights=np.ones(len(owners)), units=owners, minimise=minimise)
    served, held_out = (intervals.by_means(cells, weights, spans) for weights in groups)
    return intervals.lift(cells, served, held_out)
