"""Reward against each of the arms' attributes, such as a price."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.evaluation.logs.log import Log
from sacb.inference import intervals

_BINS, _MIN_BIN_ROWS = 8, 50


class Curve(NamedTuple):
    """What arms drawn at random earn, by one attribute. `series` has each bin's value and interval."""

    attribute: str
    points: Floats
    labels: tuple[str, ...] | None
    series: Floats


def find(log: Log, random: Floats) -> list[Curve]:
    """A curve for each attribute, the clearest first. `random` has the weights of arms drawn at random."""
    curves = (_curve(log, random, column) for _, column in log.row_attributes.items())
    found = [curve for curve in curves if len(curve.points) > 1]
    return sorted(found, key=lambda curve: curve.series[:, 2].min() - curve.series[:, 1].max())


def _curve(log: Log, random: Floats, column: pd.Series) -> Curve:
    name, is_number, bins = str(column.name), column.dtype.kind in "if", column
    if not is_number:
        bins = column.where(column.isin(column.value_counts().index[:_BINS]))
    elif column.nunique() > _BINS:  # Bins that random draws would fill equally.
        known, shares = column.notna().to_numpy(), np.linspace(0, 1, _BINS + 1)
        edges = np.quantile(column[known], shares, weights=random[known] + 1e-9, method="inverted_cdf")
        bins = pd.Series(edges[1:-1].searchsorted(column)).where(known)
    points, series = [], []
    for label, members in column.groupby(bins).indices.items():
        if np.count_nonzero(own := random[members]) >= _MIN_BIN_ROWS:
            weights = np.zeros(len(log))
            weights[members] = own * len(log) / own.sum()
            found = intervals.value(log, intervals.by_means(log, weights, 0 * log.arms))
            series.append((found.value, *found.interval))
            points.append(np.average(column.iloc[members], weights=own) if is_number else label)
    if is_number:
        return Curve(name, np.array(points), None, np.array(series))
    return Curve(name, np.arange(float(len(points))), tuple(map(str, points)), np.array(series))
