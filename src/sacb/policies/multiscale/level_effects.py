"""A Gaussian effect of each category on each arm, shrunk towards 0 by a variance that the rewards choose.

It is kept as a precision and a sum, in units of the noise. A category that was never seen has the prior, and
takes a spare entry with its first reward, so it is learned with no refit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper, inlined
from sacb.policies.core.state import record_type
from sacb.policies.multiscale import constants
from sacb.policies.multiscale.forest import PRECISION, SUM
from sacb.policies.multiscale.history import Rows, with_length
from sacb.policies.multiscale.regression import Move

# For each feature. Beyond this many, the rarest categories are left without an effect.
MAX_LEVELS = 2**14
_SPARE = 128
_UPDATES = 4
# A feature's codes are sorted from `first` to `fitted`, and newer ones run on to `stop`, at most to `end`.
# `slot` is the entry of the context that was set, which is `stop` for an unknown code, and −1 for none.
_FEATURE = record_type(feature="i8", first="i8", fitted="i8", stop="i8", end="i8", slot="i8", variance="f8")
# All of an arm's residuals have been lowered by _OFFSET since the fit. _RESPONSE is how far that lowers the
# sum of the effects over the arm's _REWARDS, for each unit.
_REWARDS, _RESPONSE, _OFFSET = range(3)


class LevelEffects(NamedTuple):
    level_features: Array
    level_codes: Floats
    level_evidence: Floats  # PRECISION and SUM for each entry and arm.
    level_overall: Floats  # _REWARDS, _RESPONSE and _OFFSET for each feature and arm.


class LevelTotals(NamedTuple):
    """Weights, and weighted residuals in the rewards' units, for the rows that have been merged away."""

    features: Ints
    codes: Floats
    arms: Ints
    weights: Floats
    sums: Floats

    @classmethod
    def none(cls) -> "LevelTotals":
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64), np.zeros(0), np.zeros(0))

    def discounted(self, discounts: Floats) -> "LevelTotals":
        return self._replace(
            weights=self.weights * discounts[self.arms], sums=self.sums * discounts[self.arms]
        )


def _tabulate(
    feature: int, codes: Floats, rows: Rows, earlier: LevelTotals, arms: int, scale: float
) -> tuple[Floats, Floats, Ints]:
    """A feature's commonest codes, their evidence, and each row's entry: one past the end if it has none."""
    own = earlier.features == feature
    known, entries = np.unique(np.concatenate([codes, earlier.codes[own]]), return_inverse=True)
    cells = entries * arms + np.concatenate([rows.arm, earlier.arms[own]])
    terms = (rows.weight, earlier.weights[own]), (rows.weight * rows.y, earlier.sums[own] / scale)
    sums = [np.bincount(cells, np.concatenate(term), len(known) * arms) for term in terms]
    evidence = np.column_stack(sums).reshape(-1, arms, 2).astype(np.float64)
    mass = np.where(np.isnan(known), 0.0, evidence[:, :, PRECISION].sum(axis=1))
    kept = np.sort(np.argsort(-mass, kind="stable")[: min(np.count_nonzero(mass), MAX_LEVELS)])
    renumbered = np.full(len(known), len(kept))
    renumbered[kept] = np.arange(len(kept))
    return known[kept], evidence[kept], renumbered[entries[: len(codes)]]


def fit(
    contexts: Floats,
    categories: tuple[int, ...],
    rows: Rows,
    merged: Mask,
    earlier: LevelTotals,
    arms: int,
    scale: float,
    noise: float,
) -> tuple[LevelEffects, Floats]:
    """Fit the features in turn to the residuals `rows.y`. Also returns each one's effect on each row."""
    features, fitted = np.zeros(len(categories), dtype=_FEATURE), np.zeros((len(categories), len(rows.y)))
    codes, evidence, first = [np.zeros(0)], [np.zeros((0, arms, 2))], 0
    overall = np.zeros((len(categories), arms, 3))
    for index, feature in enumerate(categories):
        values = np.where(merged, np.nan, contexts[:, feature])
        known, sums, entries = _tabulate(
            feature, values, rows._replace(y=rows.y - fitted.sum(axis=0)), earlier, arms, scale
        )
        variance = _effect_variance(sums[sums[:, :, PRECISION] > 0], noise)
        sums = np.concatenate([sums, np.zeros((_SPARE + 1, arms, 2))])
        fitted[index] = (variance * sums[:, :, SUM] / (1 + variance * sums[:, :, PRECISION]))[
            entries, rows.arm
        ]
        overall[index, :, _REWARDS] = np.bincount(rows.arm, rows.weight, arms)
        overall[index, :, _RESPONSE] = _response(variance, sums[:, :, PRECISION]).sum(axis=0)
        stop = first + len(known)
        features[index] = feature, first, stop, stop, stop + _SPARE, stop, variance
        codes.append(np.append(known, np.zeros(_SPARE + 1)))
        evidence.append(sums)
        first += len(sums)
    return LevelEffects(features, np.concatenate(codes), np.concatenate(evidence), overall), fitted


def with_new_arms(effects: LevelEffects, arms: Ints, count: int) -> LevelEffects:
    return effects._replace(
        level_evidence=with_length(effects.level_evidence, 1, count, arms),
        level_overall=with_length(effects.level_overall, 1, count, arms),
    )


@inlined
def _response(variance: float, count: Any) -> Any:
    return count * count * variance / (1 + variance * count)


def _effect_variance(cells: Floats, noise: float) -> float:
    """MacKay's updates, with a hyperprior that counts as one category."""
    variance = constants.LEVEL_VARIANCE
    for _ in range(_UPDATES):
        kept = variance / (1 + variance * cells[:, PRECISION])
        squares = ((kept * cells[:, SUM]) ** 2).sum() / noise
        variance = (squares + constants.LEVEL_VARIANCE) / ((kept * cells[:, PRECISION]).sum() + 1)
    return variance


def as_totals(
    contexts: Floats,
    categories: tuple[int, ...],
    rows: Rows,
    effects: Floats,
    earlier: LevelTotals,
    arms: int,
    scale: float,
) -> LevelTotals:
    """`earlier` with these rows added. `rows.y` are their residuals after the `effects` of every feature."""
    parts = [LevelTotals.none()]
    for feature, effect in zip(categories, effects, strict=True):
        own = rows._replace(y=rows.y + effect)
        known, sums, _ = _tabulate(feature, contexts[:, feature], own, earlier, arms, scale)
        entries, pulled = np.nonzero(sums[:, :, PRECISION])
        weights, totals = sums[entries, pulled].T
        parts.append(
            LevelTotals(np.full(len(entries), feature), known[entries], pulled, weights, scale * totals)
        )
    return LevelTotals(*map(np.concatenate, zip(*parts, strict=True)))


@helper
def find_entries(effects: LevelEffects, x: Floats) -> None:
    codes = effects.level_codes
    for index in range(len(effects.level_features)):
        table = effects.level_features[index]
        code, low, high = x[table.feature], table.first, table.fitted
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if codes[middle] < code else (low, middle)
        if low == table.fitted or codes[low] != code:
            low = table.fitted
            while low < table.stop and codes[low] != code:
                low += 1
        table.slot = -1 if math.isnan(code) else low


@inlined
def posterior(effects: LevelEffects, arm: int) -> tuple[float, float]:
    """The mean and variance of the sum of an arm's effects, at the entries that were found."""
    mean = variance = 0.0
    for index in range(len(effects.level_features)):
        table = effects.level_features[index]
        if table.slot >= 0:
            evidence = effects.level_evidence[table.slot, arm]
            own = table.variance / (1 + table.variance * evidence[PRECISION])
            total = evidence[SUM] - evidence[PRECISION] * effects.level_overall[index, arm, _OFFSET]
            mean, variance = mean + own * total, variance + own
    return mean, variance


@helper
def enter(effects: LevelEffects, x: Floats) -> bool:
    """Give a spare entry to each unknown category. Return whether any category is new since the fit."""
    is_new = False
    for index in range(len(effects.level_features)):
        table = effects.level_features[index]
        is_new |= table.slot >= table.fitted
        if table.stop == table.slot < table.end:
            effects.level_codes[table.slot] = x[table.feature]
            table.stop += 1
    return is_new


@helper
def learn(effects: LevelEffects, arm: int, move: Move, count: float) -> Move:
    """Learn a new reward, or with a `count` of 0 a change to an old one, after the regression's `move`."""
    left, rise = move.left, move.rise
    for index in range(len(effects.level_features)):
        table, overall = effects.level_features[index], effects.level_overall[index, arm]
        has_entry = 0 <= table.slot < table.stop
        evidence = effects.level_evidence[table.slot, arm]
        earlier = evidence[PRECISION] * has_entry
        # A reward's nearest neighbours are taken to be those of its own category.
        within = move.rise * min(earlier * move.leverage, 1.0)
        offset = (rise - within) / max(overall[_REWARDS], 1.0)
        overall[_OFFSET] += offset
        overall[_REWARDS] += count
        rise -= offset * overall[_RESPONSE]
        if has_entry:
            shrunk = table.variance / (1 + table.variance * earlier)
            before = shrunk * (evidence[SUM] - earlier * overall[_OFFSET])
            evidence[PRECISION] += count
            evidence[SUM] += left - within + count * overall[_OFFSET]
            overall[_RESPONSE] += _response(table.variance, earlier + count) - _response(
                table.variance, earlier
            )
            shrunk = table.variance / (1 + table.variance * evidence[PRECISION])
            step = shrunk * (evidence[SUM] - evidence[PRECISION] * overall[_OFFSET]) - before
            left -= step + count * before
            rise += step * (evidence[PRECISION] - 1)
    return Move(left, rise, move.leverage)
