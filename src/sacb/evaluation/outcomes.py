"""Features that are really outcomes. Adjusting for one hides the very effect that is being measured."""

from enum import IntEnum

import numpy as np
import pandas as pd

from sacb.arrays import Floats, Ints
from sacb.evaluation import regions
from sacb.evaluation.log import Log

_LEAST_ROWS, _LEAST_EVENTS, _BINS = 30, 10, 10
# Shares of the reward's variance that one feature settles.
_ALL, _ALL_BY_RANK, _MOST = 0.995, 0.99995, 0.5
# A value of a feature is a gate if its rows never earn, though this many of them should have.
_DUE = 10


class Likeness(IntEnum):
    """How like the reward a feature is."""

    NONE = 0
    SUSPECT = 1  # It foretells the reward as well as few true features do.
    TELLING = 2  # It settles most of a yes/no reward, or the order of any other.
    COPY = 3  # Its few values settle the reward, or whether there was any.


def likeness(log: Log, feature: int, rows: Ints) -> Likeness:
    """An outcome tells of the reward in the same way in every arm, which a feature that matters does not."""
    overall = _likeness(log, feature, rows)
    if overall in (Likeness.NONE, Likeness.COPY):
        return overall
    by_arm = [rows[log.arms[rows] == arm] for arm in log.estimable]
    within = [_likeness(log, feature, own) for own in by_arm if len(own) >= _LEAST_ROWS]
    return min(overall, *within) if len(within) > 1 else Likeness.NONE


def _likeness(log: Log, feature: int, rows: Ints) -> Likeness:
    values, rewards, weights = log.features.values[rows, feature], log.rewards[rows], log.weights[rows]
    if len(rows) < _LEAST_ROWS or not np.ptp(rewards):
        return Likeness.NONE
    is_category = feature in log.features.categories
    cells = regions.bins(values, _BINS, is_category)
    ranks = np.asarray(pd.Series(rewards).rank(), dtype=np.float64)
    earned = rewards > rewards.min()
    has_events = min(earned.sum(), (~earned).sum()) >= _LEAST_EVENTS
    settled = _settled(cells, ranks, weights)
    if settled > _ALL or (has_events and _settled(cells, np.where(earned, 1.0, 0.0), weights) > _ALL):
        return Likeness.COPY
    if has_events and settled > _MOST and not np.ptp(rewards[earned]):
        return Likeness.TELLING
    if not is_category and np.ptp(order := pd.Series(values).rank(na_option="top").to_numpy()):
        lower, upper = order[~earned], order[earned]
        separates = has_events and (lower.max() < upper.min() or upper.max() < lower.min())
        if separates or np.corrcoef(order, ranks)[0, 1] ** 2 > _ALL_BY_RANK:
            return Likeness.TELLING
    is_gate = (np.bincount(cells, earned) == 0) & (np.bincount(cells) * earned.mean() >= _DUE)
    return Likeness.SUSPECT if settled > _MOST or is_gate.any() else Likeness.NONE


def _settled(cells: Ints, values: Floats, weights: Floats) -> float:
    """The share of the variance that the cells explain, beyond what chance would. Arms count equally."""
    fitted = np.bincount(cells, weights * values)[cells] / np.bincount(cells, weights)[cells]
    left = weights @ (values - fitted) ** 2 / (weights @ (values - np.average(values, weights=weights)) ** 2)
    effective = weights.sum() ** 2 / (weights @ weights)
    spare = effective - np.count_nonzero(np.bincount(cells))
    return float(1 - left * effective / spare) if spare > effective / 2 else 0.0
