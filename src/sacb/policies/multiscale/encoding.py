"""Raw features to columns on one scale, whatever their units.

A number becomes its rank, from −½ to ½, by a few quantiles. Each common category, and each feature that is
sometimes missing, gets an indicator.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats
from sacb.compiling import helper, kernel
from sacb.policies.core.state import record_type

# An indicator has no knots. Its `level` is NaN if it marks missing values.
_COLUMN = record_type(feature="i8", first="i8", knots="i8", level="f8", share="f8")
MAX_INDICATORS = 96
_MAX_SEGMENTS, _ROWS_PER_SEGMENT, _SORTED_ROWS = 16, 1000, 4096


class Encoding(NamedTuple):
    columns: Array
    knots: Floats  # Pairs of a value and its rank, between which ranks are interpolated.
    z: Floats  # Working space for one encoded context.


def fit(x: Floats, categories: tuple[int, ...]) -> Encoding:
    columns, knots, levels, first = [], [np.zeros((0, 2))], [], 0
    for feature, values in enumerate(x.T):
        known = values[~np.isnan(values)]
        if feature in categories:
            found = zip(*np.unique(known, return_counts=True), strict=True)
            levels += [(feature, 0, 0, level, count / len(x)) for level, count in found if 1 < count < len(x)]
        elif len(known) and known.min() < known.max():
            knots.append(_rank_knots(known))
            columns.append((feature, first, len(knots[-1]), 0.0, 0.0))
            first += len(knots[-1])
        if 0 < len(known) < len(x):
            columns.append((feature, 0, 0, np.nan, 1 - len(known) / len(x)))
    columns += sorted(levels, key=lambda column: -column[-1])[:MAX_INDICATORS]
    table = np.array(columns or [(0, 0, 0, np.inf, 0.0)], dtype=_COLUMN)
    return Encoding(table, np.concatenate(knots), np.zeros(len(table)))


def _rank_knots(values: Floats) -> Floats:
    ordered = np.sort(values[:: len(values) // _SORTED_ROWS + 1])
    segments = min(len(values) // _ROWS_PER_SEGMENT + 1, _MAX_SEGMENTS)
    inner = ordered[np.arange(1, segments) * len(ordered) // segments]
    knots = np.unique([values.min(), *inner, values.max()])
    ranks = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / 2
    return np.column_stack([knots, ranks / len(ordered) - 0.5])


@helper
def encode(encoding: Encoding, x: Floats, z: Floats) -> None:
    columns, knots = encoding.columns, encoding.knots
    for index in range(len(columns)):
        column = columns[index]
        value = x[column.feature]
        if column.knots == 0:
            matches = math.isnan(value) if math.isnan(column.level) else value == column.level
            z[index] = matches - column.share
        elif math.isnan(value):
            z[index] = 0.0
        else:
            low = column.first
            for knot in range(column.first + 1, column.first + column.knots - 1):
                low += knots[knot, 0] <= value
            along = min(max((value - knots[low, 0]) / (knots[low + 1, 0] - knots[low, 0]), 0.0), 1.0)
            z[index] = knots[low, 1] + along * (knots[low + 1, 1] - knots[low, 1])


def apply(encoding: Encoding, x: Floats) -> Floats:
    z = np.empty((len(x), len(encoding.columns)))
    _encode_rows(encoding, x, z)
    return z


@kernel
def _encode_rows(encoding: Encoding, x: Floats, z: Floats) -> None:
    for row in range(len(x)):
        encode(encoding, x[row], z[row])
