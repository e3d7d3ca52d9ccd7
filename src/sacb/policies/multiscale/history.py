"""The rewards that Multiscale remembers, each with its time and a weight, in a bounded space."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.policies.core.state import record_type

MAX_ROWS = 2**16
_MAX_CELLS = 2**23
# A lighter row is dropped, or else kept at this weight, so that forgetting also makes refits cheaper.
_MIN_WEIGHT = 0.25
# `weight` is the number of rewards that a row stands for. `shift` is added to its reward, for changes since
# that all arms shared. A `merged` row is a mean of old rewards, less their categories' effects.
# `arrival` is the number of rewards that came before it.
# `region` and `residual` are for the test of change, which clips residuals. A merged row's `excess` is the
# mean that was clipped off those of its rewards. Without it, the row would seem to differ from later ones.
ROW = record_type(
    arm="i8",
    reward="f8",
    time="f8",
    weight="f8",
    shift="f8",
    arrival="i8",
    merged="i8",
    region="i8",
    residual="f8",
    excess="f8",
)


class Rows(NamedTuple):
    """What a fit sees: encoded contexts, arms, standardised rewards and weights."""

    z: Floats
    arm: Ints
    y: Floats
    weight: Floats

    def take(self, chosen: Ints) -> "Rows":
        return Rows(self.z[chosen], self.arm[chosen], self.y[chosen], self.weight[chosen])

    def thinned(self, most: int) -> "Rows":
        return self.take(evenly_spaced(len(self.y), most))

    @property
    def freedom(self) -> Floats:
        """What each row adds to the noise's degrees of freedom: a mean of many rewards adds only one."""
        return np.minimum(self.weight, 1.0)


class History(NamedTuple):
    contexts: Floats
    rows: Array

    @classmethod
    def empty(cls, dim: int) -> "History":
        return cls(np.zeros((0, dim)), np.zeros(0, dtype=ROW))

    @property
    def capacity(self) -> int:
        return min(MAX_ROWS, _MAX_CELLS // max(self.contexts.shape[1], 1))

    def take(self, chosen: Ints | Mask | slice) -> "History":
        return History(self.contexts[chosen], self.rows[chosen])

    def joined(self, later: "History") -> "History":
        return History(
            np.concatenate([self.contexts, later.contexts]),
            np.concatenate([self.rows, later.rows], dtype=ROW),
        )

    def with_room(self, rows: int) -> "History":
        return self.joined(History(np.zeros((rows, self.contexts.shape[1])), np.zeros(rows, dtype=ROW)))

    def in_time_order(self) -> "History":
        times = self.rows["time"]
        return self if (times[:-1] <= times[1:]).all() else self.take(np.argsort(times, kind="stable"))

    def without_light_rows(self, generator: np.random.Generator) -> "History":
        """Russian roulette, which keeps every sum of weights the same on average."""
        if (self.rows["weight"] >= _MIN_WEIGHT).all():
            return self
        kept = self.take(generator.random(len(self.rows)) * _MIN_WEIGHT < self.rows["weight"])
        kept.rows["weight"] = np.maximum(kept.rows["weight"], _MIN_WEIGHT)
        return kept

    def merged(
        self, groups: Ints, rewards: Floats, excess: Floats, generator: np.random.Generator
    ) -> "History":
        """A row for each group, with its mean of `rewards`, and a member's context: codes have no mean."""
        weights, group = self.rows["weight"], np.unique(groups, return_inverse=True)[1]
        weighted_order = np.argsort(generator.exponential(size=len(weights)) / weights)
        kept = self.take(weighted_order[np.unique(group[weighted_order], return_index=True)[1]])
        kept.rows["weight"] = np.bincount(group, weights)
        kept.rows["reward"] = np.bincount(group, weights * rewards) / kept.rows["weight"]
        kept.rows["excess"] = np.bincount(group, weights * excess) / kept.rows["weight"]
        kept.rows["shift"], kept.rows["merged"] = 0.0, True
        return kept.in_time_order()


def with_length(array: Array, axis: int, length: int, cleared: Ints) -> Array:
    """A copy that zeros make this long along `axis`, and whose `cleared` entries are zero: new arms' are."""
    grown = np.zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]), dtype=array.dtype)
    along = grown.swapaxes(0, axis)
    along[: array.shape[axis]] = array.swapaxes(0, axis)
    along[cleared] = 0
    return grown


def evenly_spaced(count: int, most: int) -> Ints:
    return np.arange(0, count, count // most + 1)


def with_recent(count: int, recent: int, most: int) -> Ints:
    """Evenly spaced rows, of which half come from the `recent` last ones, however few those are."""
    everywhere = evenly_spaced(count, most)
    if not 0 < recent < count / 2:
        return everywhere
    return np.concatenate(
        [everywhere, count - recent + np.arange(len(everywhere)) * recent // len(everywhere)]
    )
