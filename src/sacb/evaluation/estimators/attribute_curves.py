"""Reward against each of the arms' attributes, such as a price."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.evaluation.estimators import intervals
from sacb.evaluation.estimators.intervals import Target
from sacb.evaluation.logs.log import Log

_BINS, _MIN_BIN_ROWS = 8, 50


class Curve(NamedTuple):
    """What arms drawn at random earn, by one attribute. `series` has each bin's value and interval."""

    attribute: str
    points: Floats
    labels: tuple[str, ...] | None
    series: Floats


def find(log: Log, random: Floats) -> list[Curve]:
    """A curve for each attribute, the clearest first. `random` has the weights of arms drawn at random."""
    columns = [] if log.attributes is None else [column for _, column in log.attributes.items()]
    found = [curve for column in columns if len((curve := _curve(log, random, column)).points) > 1]
    return sorted(found, key=lambda curve: curve.series[:, 2].min() - curve.series[:, 1].max())


def _curve(log: Log, random: Floats, by_arm: pd.Series) -> Curve:
    column = by_arm.iloc[log.arms].reset_index(drop=True)
    is_number = column.dtype == np.float64
    if not is_number:
        bins = column.where(column.isin(by_arm.value_counts().index[:_BINS]))
    elif column.nunique() > _BINS:  # Bins of equally many arms.
        edges = np.unique(by_arm.quantile(np.linspace(0, 1, _BINS + 1)))
        bins = pd.cut(column, edges.tolist(), labels=False, include_lowest=True)
    else:
        bins = column
    points, series = [], []
    for label, members in column.groupby(bins).indices.items():
        if np.count_nonzero(own := random[members]) >= _MIN_BIN_ROWS:
            weights = np.zeros(len(log))
            weights[members] = own * len(log) / own.sum()
            mean = np.full(len(log), np.average(log.payoffs, weights=weights * log.weights))
            found = intervals.value(log, Target(weights, mean, np.zeros(len(log))))
            series.append((found.value, *found.interval))
            points.append(np.average(column.iloc[members], weights=own) if is_number else label)
    if is_number:
        return Curve(str(by_arm.name), np.array(points), None, np.array(series))
    return Curve(str(by_arm.name), np.arange(float(len(points))), tuple(map(str, points)), np.array(series))
