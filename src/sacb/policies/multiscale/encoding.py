"""Raw features to a few columns on one scale, whatever their units and their number.

A number with light tails is standardised, and any other becomes its rank, scaled to a variance of 1.
Each common category, and each feature that is sometimes missing, gets an indicator. Of very many columns,
those most related to the rewards are kept, and the rest count through their principal components.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, kernel
from sacb.policies.core.state import record_type
from sacb.policies.multiscale import constants

# A column is a number, with so many `knots` from the `first`, or else an indicator, with none. An indicator
# marks the `share` of rows that have the category `level`, or that have a missing value if that is NaN.
_COLUMN = record_type(feature="i8", first="i8", knots="i8", level="f8", share="f8")
_MAX_INDICATORS, _MIN_SHARE = 96, 1 / 64
_MAX_SEGMENTS, _ROWS_PER_SEGMENT = 16, 1000
SAMPLE_ROWS = 4096
# Indicators are multiplied by this, so that one for half of the rows has a variance of 1.
_INDICATOR = 2.0
# More columns are reduced to this many: half are the most relevant ones, and half principal components.
MAX_COLUMNS = 128


class Encoding(NamedTuple):
    columns: Array
    knots: Floats  # Pairs of a value and its code, between which codes are interpolated.
    projection: Floats  # A row for each component. The first columns pass through, and these come after.
    ranks: Floats  # Working space for the columns of one context,
    z: Array  # and for what the model sees of them.


def fit(
    contexts: Floats,
    sample: Ints,
    categories: tuple[int, ...],
    arms: Ints,
    y: Floats,
    most: int = MAX_COLUMNS,
) -> Encoding:
    """The rows in `sample` set the quantiles and the shares, and all rows set each feature's range."""
    columns, knots, levels, first = [], [np.zeros((0, 2))], [], 0
    segments = min(len(contexts) // _ROWS_PER_SEGMENT + 1, _MAX_SEGMENTS)
    lows, highs = np.fmin.reduce(contexts, initial=np.nan), np.fmax.reduce(contexts, initial=np.nan)
    for feature, values in enumerate(np.sort(contexts[sample].T)):
        known = values[~np.isnan(values)]
        if feature in categories:
            codes, counts = np.unique(known, return_counts=True)
            is_common = (counts > max(1, _MIN_SHARE * len(values))) & (counts < len(values))
            common = zip(codes[is_common], counts[is_common] / len(values), strict=True)
            levels += [(feature, 0, 0, code, share) for code, share in common]
        elif len(known) and lows[feature] < highs[feature]:
            knots.append(_knots(known, lows[feature], highs[feature], segments, len(contexts)))
            columns.append((feature, first, len(knots[-1]), 0.0, 0.0))
            first += len(knots[-1])
        if 0 < len(known) < len(values):
            columns.append((feature, 0, 0, np.nan, 1 - len(known) / len(values)))
    commonest = sorted(levels, key=lambda column: -column[-1])[:_MAX_INDICATORS]
    table = np.array(columns + commonest, dtype=_COLUMN)
    width = max(len(table), 1)
    scratch = np.zeros(width), np.zeros(width, np.float32)
    encoding = Encoding(table, np.concatenate(knots), np.zeros((0, width)), *scratch)
    if width <= most:
        return encoding
    z = apply(encoding, contexts[sample]).astype(float)
    return _reduced(encoding, z, arms[sample], y[sample], most // 2)


def _knots(ordered: Floats, low: float, high: float, segments: int, rows: int) -> Floats:
    """Pairs of a value and its code."""
    centred = (ordered - ordered.mean()) / (high - low)
    variance = (centred**2).mean()
    ends = (np.array([low, high]) - ordered.mean()) / (high - low)
    # The sample may have missed an outlier, which alone would give all the rows a high kurtosis.
    fourth_moment = max((centred**4).mean(), (ends**4).max() / max(rows, len(ordered)))
    if fourth_moment < constants.MAX_KURTOSIS * variance**2:
        return np.column_stack([[low, high], ends / math.sqrt(variance)])
    knots = np.unique([low, *ordered[np.arange(1, segments) * len(ordered) // segments], high])
    ranks = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / 2
    return np.column_stack([knots, math.sqrt(12) * (ranks / len(ordered) - 0.5)])


def _reduced(encoding: Encoding, z: Floats, arms: Ints, y: Floats, kept: int) -> Encoding:
    """A column's score is what a line and a parabola in it explain of each arm's rewards."""
    scores = np.zeros(z.shape[1])
    for arm in np.unique(arms):
        own = arms == arm
        for terms in (z[own], z[own] ** 2):
            centred = terms - terms.mean(axis=0)
            scores += (y[own] @ centred) ** 2 / ((centred**2).sum(axis=0) + 1e-12)
    order = np.argsort(-scores, kind="stable")
    z = z[:, order] - z[:, order].mean(axis=0)
    # A few rounds of subspace iteration find the leading components far sooner than a full decomposition.
    directions = np.random.default_rng(0).standard_normal((z.shape[1], kept))
    for _ in range(3):
        directions = np.linalg.qr(z.T @ (z @ directions))[0]
    # One scale for all components gives them a mean variance of 1, and leaves the stronger ones larger.
    directions /= max((z @ directions).std(), 1e-12)
    return encoding._replace(
        columns=encoding.columns[order], projection=directions.T.copy(), z=np.zeros(2 * kept, np.float32)
    )


@helper
def encode(encoding: Encoding, x: Floats, z: Array) -> bool:
    """Write a context's columns to `z`. Return whether any number lies beyond the fitted range."""
    columns, knots, ranks = encoding.columns, encoding.knots, encoding.ranks
    is_beyond = False
    for index in range(len(columns)):
        column = columns[index]
        value = x[column.feature]
        if column.knots == 0:
            matches = math.isnan(value) if math.isnan(column.level) else value == column.level
            ranks[index] = _INDICATOR * (matches - column.share)
        elif math.isnan(value):
            ranks[index] = 0.0
        else:
            low = column.first
            for knot in range(column.first + 1, column.first + column.knots - 1):
                low += knots[knot, 0] <= value
            along = (value - knots[low, 0]) / (knots[low + 1, 0] - knots[low, 0])
            is_beyond |= abs(along - 0.5) > 0.5
            ranks[index] = knots[low, 1] + min(max(along, 0.0), 1.0) * (knots[low + 1, 1] - knots[low, 1])
    kept = len(z) - len(encoding.projection)
    for index in range(kept):
        z[index] = ranks[index]
    for component in range(len(encoding.projection)):
        total = 0.0
        for index in range(len(ranks)):
            total += encoding.projection[component, index] * ranks[index]
        z[kept + component] = total
    return is_beyond


def apply(encoding: Encoding, x: Floats) -> Array:
    z = np.zeros((len(x), len(encoding.z)), np.float32)
    if len(x) and len(encoding.columns):
        _encode_rows(encoding, np.ascontiguousarray(x), z)
    return z


@kernel
def _encode_rows(encoding: Encoding, x: Floats, z: Array) -> None:
    for row in range(len(x)):
        encode(encoding, x[row], z[row])
