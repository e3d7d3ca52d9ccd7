"""Rows that were given their arm together, though no id says so: copies, or one customer's visits.

Split among the folds, they let a rule recall a held-out reward, and pure noise passes for a large gain.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from sacb.arrays import Ints
from sacb.evaluation.log import Log

_SIGMAS, _LEAST_PAIRS = 4.5, 10
_LEAST_GROUPS, _MANY_GROUPS, _SMALL_GROUP = 50, 200, 20
_ALWAYS = 0.95
_ALL = "all their features"


class Repeats(NamedTuple):
    """`is_plain` if many groups each keep to one arm, so that balance must be judged group by group."""

    evidence: float
    shared: str
    units: Ints
    is_plain: bool


def find(log: Log) -> Repeats | None:
    """The groups of like rows that share an arm more often than their probabilities allow."""
    best, joint = None, np.zeros(len(log), dtype=np.int64)
    for name, values in zip(log.features.names, log.features.values.T, strict=True):
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        best, joint = _stronger(best, _tested(log, f"“{name}”", codes)), _crossed(joint, codes)
    return _stronger(
        best, _tested(log, _ALL, joint) if len(log.features.names) > 1 else None, _copies(log, joint)
    )


def _stronger(*found: Repeats | None) -> Repeats | None:
    return max(filter(None, found), key=lambda repeats: (repeats.is_plain, repeats.evidence), default=None)


def _crossed(codes: Ints, others: Ints) -> Ints:
    return pd.factorize(codes * (others.max() + 1) + others)[0]


def _copies(log: Log, contexts: Ints) -> Repeats | None:
    """Where features are coarse, a log that was joined to itself shows only in its counts."""
    alike = _crossed(_crossed(contexts, log.arms), pd.factorize(log.rewards)[0])
    counts = np.bincount(alike)
    if len(counts) < _LEAST_GROUPS or (copies := np.gcd.reduce(counts)) == 1:
        return None
    units = np.empty(len(log), dtype=np.int64)
    units[np.argsort(alike)] = np.arange(len(log)) // copies
    return Repeats(0.0, _ALL, units, is_plain=True)


def _tested(log: Log, shared: str, codes: Ints) -> Repeats | None:
    counts = np.bincount(codes)
    if len(counts) < _LEAST_GROUPS:
        return None
    sizes = counts[codes]
    # A large group is an ordinary level of a feature, unless it too keeps to one arm.
    grouped = (sizes > 1) & (sizes <= _SMALL_GROUP)
    is_plain = False
    if len(counts) >= _MANY_GROUPS:
        one, other = _pairs(codes, np.flatnonzero(sizes > 1))
        if is_plain := bool((log.arms[one] == log.arms[other]).sum() > _ALWAYS * len(one)):
            grouped = sizes > 1
    one, other = _pairs(codes, np.flatnonzero(grouped))
    # If each row had its own draw, the later row's weight averages 1 here, so the smaller averages no more.
    scores = (log.arms[one] == log.arms[other]) * np.minimum(log.weights[one], log.weights[other])
    evidence = (scores - 1).sum() / math.sqrt(max((log.weights[one] - 1).sum(), 1.0))
    if evidence < _SIGMAS or np.count_nonzero(scores) < _LEAST_PAIRS:
        return None
    units = pd.factorize(np.where(grouped, codes, -1 - np.arange(len(codes))))[0]
    return Repeats(float(evidence), shared, units, is_plain)


def _pairs(codes: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Neighbours within each group, in random order, since a file may be sorted by arm."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    follows = np.diff(codes[rows]) == 0
    return rows[:-1][follows], rows[1:][follows]
