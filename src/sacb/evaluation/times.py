"""Columns of times in any spelling, and the order of a log's rows."""

import re
import unicodedata
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sacb.arrays import Array, Floats
from sacb.errors import InputError
from sacb.evaluation.cells import codes
from sacb.evaluation.log import Log
from sacb.tables import Table
from sacb.tables.numerals import ISO_DATE, LOCAL_DATE, parse_dates
from sacb.tables.texts import Texts

_SECONDS_A_DAY, _UNIX_TIMES = 86_400, (1e9, 2.2e9)
# Placeholders such as 9999-12-31 would leave no room on a time axis.
_MAX_DAY = 100_000
_EAST_ASIAN_DATE = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]")
_WEEKDAY = re.compile(r"^[^\W\d]{2,10}\.?,? (?=\d\d?\.? [^\W\d]|[^\W\d])")
_PERIOD_NAME = re.compile(r"(?i).*(day|week|month|year|hour|period|phase|wave)s?")


class Times(NamedTuple):
    """Each row's time, NaN where it is blank. In days since 1970 if `is_dated`, and otherwise in any unit."""

    values: Floats
    is_dated: bool

    @property
    def are_in_order(self) -> bool:
        return _rises_or_falls(self.values)


def looks_like_one(text: str) -> bool:
    text = _plain(text)
    return bool(ISO_DATE.fullmatch(text) or LOCAL_DATE.fullmatch(text))


def read(table: Table, column: str) -> Times:
    try:
        return from_numbers(table.optional_numbers(column))
    except InputError:
        rows, distinct = pd.factorize(np.array(table.texts(column, missing=True), dtype=object))
    days = parse_dates(Texts(distinct))
    if np.isnan(days).mean() > 0.5:
        days = _local_days([_plain(text) for text in distinct])
    if np.isnan(days).mean() > 0.5:  # Labels such as "week 3" or "3 März": each is a time of its own.
        return Times(np.where(rows < 0, np.nan, rows), False)
    return Times(np.append(days, np.nan)[rows], bool(np.nanmax(abs(days)) < _MAX_DAY))


def from_numbers(numbers: Floats) -> Times:
    known = numbers[~np.isnan(numbers)]
    for per_second in (1, 1e3, 1e6, 1e9) if len(known) else ():
        if _UNIX_TIMES[0] < known.min() / per_second and known.max() / per_second < _UNIX_TIMES[1]:
            return Times(numbers / per_second / _SECONDS_A_DAY, True)
    return Times(numbers, False)


def in_order(log: Log, column: str | None, times: Times | None) -> Log:
    """The log in order of time. Rows of one time keep their order, unless the file was sorted."""
    rows = np.arange(len(log))
    if times is not None:
        values = times.values
        if times.are_in_order:  # A blank then has the time of its neighbours.
            values = np.asarray(pd.Series(values).ffill().bfill(), dtype=np.float64)
            rows = rows[::-1] if values[0] > values[-1] else rows
        log = replace(log, time_column=column, times=values, is_dated=times.is_dated)
    if log.is_grouped or _is_sorted(log):
        log, rows = replace(log, is_sorted=True), np.random.default_rng(0).permutation(rows)
    if log.times is not None:
        rows = rows[np.argsort(log.times[rows], kind="stable")]
    return log if (np.diff(rows) > 0).all() else log.take(rows)


def _is_sorted(log: Log) -> bool:
    """Whether the file was sorted by the arm, the reward, the probability or a feature, within each time."""
    count = len(log.arm_names)
    moments = 1 if log.times is None else codes(log.times).max() + 1
    restarts = moments if 4 * moments * count < len(log) else 1
    if np.count_nonzero(np.diff(log.arms)) < count * restarts or _rises_or_falls(
        log.rewards, count * restarts
    ):
        return True
    # One step in the probabilities is a split that changed.
    columns = [log.probabilities] if len(np.unique(log.probabilities[:: len(log) // 1000 + 1])) > 2 else []
    for feature, (name, values) in enumerate(zip(log.features.names, log.features.values.T, strict=True)):
        if not _PERIOD_NAME.fullmatch(name):
            columns += (
                [values, codes(values).astype(np.float64)] if feature in log.features.categories else [values]
            )
    return any(_rises_or_falls(values, restarts) for values in columns)


def _rises_or_falls(values: Array, runs: int = 1) -> bool:
    """Whether the values vary, and are at most so many runs that all rise or all fall."""
    steps = np.diff(values[~np.isnan(values)])
    return bool(steps.any() and min((steps > 0).sum(), (steps < 0).sum()) < runs)


def _plain(text: str) -> str:
    return _WEEKDAY.sub("", _EAST_ASIAN_DATE.sub(r"\1/\2/\3", unicodedata.normalize("NFKC", text)))


def _local_days(texts: list[str]) -> Floats:
    """Day first or month first: whichever reads more of the texts, and then spans less time."""
    readings = []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for is_day_first in (False, True):
            spelling = guess_datetime_format(texts[0], dayfirst=is_day_first) or "mixed"
            moments = pd.to_datetime(texts, format=spelling, dayfirst=is_day_first, utc=True, errors="coerce")
            since = moments.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
            readings.append(since / np.timedelta64(1, "D"))
    return min(readings, key=lambda days: (np.isnan(days).sum(), np.fmax.reduce(days) - np.fmin.reduce(days)))
