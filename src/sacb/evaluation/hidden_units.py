"""Finds units of randomisation that no id column marks: duplicate rows, or one customer's visits.

If a unit is split among folds, a rule can memorise a held-out reward, and noise looks like a large gain.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from sacb.arrays import Ints
from sacb.evaluation.log import Log

_MIN_Z, _MIN_PAIRS = 4.5, 10
_MIN_GROUPS, _MANY_GROUPS, _MAX_SMALL_GROUP = 50, 200, 20
_MIN_AGREEMENT = 0.95
_ALL_FEATURES = "all their features"


class HiddenUnits(NamedTuple):
    """`is_clustered` if many groups each have a single arm, so that balance must be checked by unit."""

    z_score: float
    shared: str
    units: Ints
    is_clustered: bool


def find(log: Log) -> HiddenUnits | None:
    """The groups of rows with equal features that share an arm more often than their probabilities allow."""
    best, joint = None, np.zeros(len(log), dtype=np.int64)
    for name, values in zip(log.features.names, log.features.values.T, strict=True):
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        best, joint = _strongest(best, _test_groups(log, f"“{name}”", codes)), _joint_codes(joint, codes)
    return _strongest(
        best,
        _test_groups(log, _ALL_FEATURES, joint) if len(log.features.names) > 1 else None,
        _exact_copies(log, joint),
    )


def _strongest(*found: HiddenUnits | None) -> HiddenUnits | None:
    return max(filter(None, found), key=lambda units: (units.is_clustered, units.z_score), default=None)


def _joint_codes(codes: Ints, others: Ints) -> Ints:
    return pd.factorize(codes * (others.max() + 1) + others)[0]


def _exact_copies(log: Log, contexts: Ints) -> HiddenUnits | None:
    """Where features are coarse, a log that was joined to itself shows only in its counts."""
    row_codes = _joint_codes(_joint_codes(contexts, log.arms), pd.factorize(log.rewards)[0])
    counts = np.bincount(row_codes)
    if len(counts) < _MIN_GROUPS or (copies := np.gcd.reduce(counts)) == 1:
        return None
    units = np.empty(len(log), dtype=np.int64)
    units[np.argsort(row_codes)] = np.arange(len(log)) // copies
    return HiddenUnits(0.0, _ALL_FEATURES, units, is_clustered=True)


def _test_groups(log: Log, shared: str, codes: Ints) -> HiddenUnits | None:
    counts = np.bincount(codes)
    if len(counts) < _MIN_GROUPS:
        return None
    sizes = counts[codes]
    # A large group is an ordinary level of a feature, unless it too has a single arm.
    grouped = (sizes > 1) & (sizes <= _MAX_SMALL_GROUP)
    is_clustered = False
    if len(counts) >= _MANY_GROUPS:
        one, other = _adjacent_pairs(codes, np.flatnonzero(sizes > 1))
        if is_clustered := bool((log.arms[one] == log.arms[other]).sum() > _MIN_AGREEMENT * len(one)):
            grouped = sizes > 1
    one, other = _adjacent_pairs(codes, np.flatnonzero(grouped))
    # With independent draws, E[1[same arm]·w] = 1 for a pair, so with the smaller w it is at most 1.
    scores = (log.arms[one] == log.arms[other]) * np.minimum(log.weights[one], log.weights[other])
    z_score = (scores - 1).sum() / math.sqrt(max((log.weights[one] - 1).sum(), 1.0))
    if z_score < _MIN_Z or np.count_nonzero(scores) < _MIN_PAIRS:
        return None
    units = pd.factorize(np.where(grouped, codes, -1 - np.arange(len(codes))))[0]
    return HiddenUnits(float(z_score), shared, units, is_clustered)


def _adjacent_pairs(codes: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Neighbours within each group, in random order, since a file may be sorted by arm."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    follows = np.diff(codes[rows]) == 0
    return rows[:-1][follows], rows[1:][follows]
