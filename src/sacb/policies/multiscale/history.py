"""The rewards that Multiscale remembers, each with its time and a weight, in a bounded space."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.policies.core.state import record_type

MAX_ROWS = 2**16
_MAX_CELLS = 2**23
# To make refits cheaper, a row that is discounted below this weight is dropped or raised to it, at random.
_MIN_WEIGHT = 0.25
# So many former arms are told apart in the history. Further ones share their negative numbers.
_GONE_ARMS = 2048
ROW = record_type(
    arm="i8",  # Negative once the arm's number has been handed out again.
    reward="f8",
    time="f8",
    weight="f8",  # The number of rewards that the row stands for: its given weight times its discount.
    discount="f8",  # What the changes of payoffs since then have left of it.
    arrival="i8",  # The number of rewards that came before it.
    merged="i8",  # Whether it is a mean of old rewards.
    mean="f8",  # The model's latest estimate for it. The next refit starts from this and the next three.
    trend="f8",  # The part of its linear predictor that comes from time.
    effects="f8",  # The part that comes from categories.
    trees="f8",  # The part that comes from the trees.
    dispersion="f8",  # That of its arm and region when it came.
    region="i8",  # Its leaf in the `partition`.
    residual="f8",  # Standardised and clipped, for the test of change.
    excess="f8",  # In a merged row, the mean amount that clipping took off its members' residuals.
)


class History(NamedTuple):
    contexts: Floats  # Each row is [the features, the arm's attributes at the time of the decision].
    rows: Array

    @classmethod
    def empty(cls, width: int) -> "History":
        return cls(np.zeros((0, width)), np.zeros(0, dtype=ROW))

    @property
    def capacity(self) -> int:
        return min(MAX_ROWS, _MAX_CELLS // max(self.contexts.shape[1], 1))

    def take(self, chosen: Ints | Mask | slice) -> "History":
        return History(self.contexts[chosen], _as_words(self.rows)[chosen].view(ROW)[:, 0])

    def copy(self) -> "History":
        return History(self.contexts, _as_words(self.rows).copy().view(ROW)[:, 0])

    def joined(self, *later: "History") -> "History":
        rows = np.concatenate([_as_words(part.rows) for part in (self, *later)]).view(ROW)[:, 0]
        return History(np.concatenate([part.contexts for part in (self, *later)]), rows)

    def with_room(self, rows: int) -> "History":
        return self.joined(History(np.zeros((rows, self.contexts.shape[1])), np.zeros(rows, dtype=ROW)))

    def in_time_order(self) -> "History":
        """A copy."""
        return self.take(np.argsort(self.rows["time"], kind="stable"))

    def without_light_rows(self, generator: np.random.Generator) -> "History":
        """Russian roulette, which keeps every sum of weights the same on average."""
        weights, discounts = self.rows["weight"], self.rows["discount"]
        chances = np.minimum(np.maximum(weights, discounts) / _MIN_WEIGHT, 1.0) * (weights > 0)
        if (chances == 1).all():
            return self
        kept = self.take(is_kept := generator.random(len(weights)) < chances)
        kept.rows["weight"] /= chances[is_kept]
        kept.rows["discount"] /= chances[is_kept]
        return kept

    def without_arms(self, arms: Ints) -> "History":
        """A copy in which these arms' rows belong to arms that have gone."""
        copy, pulled = self.copy(), self.rows["arm"]
        is_gone = np.isin(pulled, arms)
        # The numbers that hold the least weight are taken first, and most of them hold none.
        held = np.bincount(-1 - pulled[pulled < 0], self.rows["weight"][pulled < 0], _GONE_ARMS)
        places = np.unique(pulled[is_gone], return_inverse=True)[1] % _GONE_ARMS
        copy.rows["arm"][is_gone] = -1 - np.argsort(held, kind="stable")[places]
        return copy

    def merged(
        self, places: Ints, residuals: Floats, excess: Floats, most: int, generator: np.random.Generator
    ) -> "History":
        """About `most` rows, each for rewards of one arm that have neighbouring `places`.

        Every arm gets the same number of rows, so one that was seldom played keeps all of its own. A row
        takes one member's context, since codes have no mean. Its reward is that member's estimate plus the
        mean residual, since the mean reward would flatten every slope.
        """
        weights, arms = self.rows["weight"], np.unique(self.rows["arm"], return_inverse=True)[1]
        # If the arms are too many for a row each, the lightest are pooled as one that has gone.
        is_pooled = np.argsort(np.argsort(-np.bincount(arms, weights), kind="stable"))[arms] >= most // 2
        self.rows["arm"][is_pooled] = -1
        arms = np.unique(self.rows["arm"], return_inverse=True)[1]
        counts, totals = np.bincount(arms), np.bincount(arms, weights)
        # The rows that would be used in all if each arm kept at most 1, 2, 3 and so on.
        used = np.cumsum(len(counts) - np.sort(counts).searchsorted(np.arange(1, most + 1)))
        each = max(int(used.searchsorted(most, "right")), 1)
        order = np.lexsort((places, arms))
        before = np.empty(len(order))
        before[order] = np.cumsum(weights[order]) - weights[order]
        along = (before - (np.cumsum(totals) - totals)[arms]) / totals[arms]
        chunks = arms * each + np.clip(along * each, 0, each - 1).astype(np.int64)
        keys = np.where(counts[arms] > each, chunks, -1 - np.arange(len(arms)))
        group = np.unique(keys, return_inverse=True)[1]
        drawn = np.argsort(generator.exponential(size=len(weights)) / weights)
        kept = self.take(drawn[np.unique(group[drawn], return_index=True)[1]])
        kept.rows["weight"], kept.rows["merged"] = np.bincount(group, weights), True
        mean_residuals = np.bincount(group, weights * residuals) / kept.rows["weight"]
        kept.rows["reward"] = kept.rows["mean"] + mean_residuals
        kept.rows["excess"] = np.bincount(group, weights * excess) / kept.rows["weight"]
        return kept.in_time_order()


def new_rows(arms: Array, rewards: Floats, weights: Floats, times: Array) -> Array:
    """Rows that have no estimates yet."""
    rows = np.zeros(len(arms), dtype=ROW)
    rows["arm"], rows["reward"], rows["weight"], rows["time"] = arms, rewards, weights, times
    rows["discount"], rows["arrival"], rows["mean"] = 1.0, np.arange(len(arms)), np.nan
    return rows


def _as_words(rows: Array) -> Ints:
    """NumPy copies plain numbers many times faster than records."""
    return rows.view(np.int64).reshape(len(rows), ROW.itemsize // 8)


def evenly_spaced(count: int, most: int) -> Ints:
    return np.arange(0, count, count // most + 1)


def with_recent(count: int, recent: int, most: int) -> Ints:
    """Evenly spaced rows, of which half come from the `recent` last ones, however few those are."""
    everywhere = evenly_spaced(count, most)
    if not 0 < recent < count / 2:
        return everywhere
    latest = count - recent + np.arange(len(everywhere)) * recent // len(everywhere)
    return np.concatenate([everywhere, latest])
