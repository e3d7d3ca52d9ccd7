"""How much each slot is worth, as the chance that it is seen, compared with the best slot.

A live decision's overlap is its arm's least probability in any slot, over that in its own. Weighted by it,
every slot has shown the same arms to the same people, so their rates of reward differ by their worth alone.
"""

import numpy as np

from sacb.arrays import Floats, Ints, Mask

# Every slot starts with so many rewards at the rate of all.
_PRIOR_REWARDS = 3.0


def worth(slots: Floats, strata: Floats | Ints, hits: Floats | Mask, exposure: Floats) -> Floats:
    """Fits the rate of reward as a product of a slot's worth and a stratum's rate, by proportional fitting.

    `slots` count from 1, and are NaN for rows that had none.
    """
    rows = np.flatnonzero(slots > 0)
    if not len(rows):
        return np.zeros(0)
    places, groups = slots[rows].astype(np.int64) - 1, strata[rows].astype(np.int64)
    shape = groups.max() + 1, places.max() + 1
    earned, shown = (
        np.bincount(groups * shape[1] + places, part[rows], np.prod(shape)).reshape(shape)
        for part in (hits, exposure)
    )
    found = np.ones(shape[1])
    for _ in range(100):
        rates = earned.sum(axis=1) / (shown @ found + 1e-9)
        found = (earned.sum(axis=0) + _PRIOR_REWARDS) / (rates @ shown + _PRIOR_REWARDS / found.mean())
    return found / found.max()


def of_rows(worth: Floats, slots: Floats) -> Floats:
    """A decision that had no slot counts as seen."""
    return np.append(1.0, worth)[np.fmax(slots, 0).astype(np.int64)]


def ranks(worth: Floats, count: int) -> Ints:
    """Each slot's place by its worth, from 0 for the best. Those never used come last."""
    return np.argsort(np.argsort(-np.append(worth, np.zeros(count))[:count], kind="stable"))
