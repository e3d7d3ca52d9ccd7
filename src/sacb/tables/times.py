"""Columns of times in any spelling."""

import re
import unicodedata
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.tables.numerals import ISO_DATE, LOCAL_DATE, as_days, parse_dates
from sacb.tables.table import Table
from sacb.tables.texts import Texts

_SECONDS_A_DAY, _UNIX_TIMES = 86_400, (1e9, 2.2e9)
# A spreadsheet counts days from 1900, and these are its numbers for 1970 and for about 1980 to 2060.
_SPREADSHEET_1970, _SERIAL_DATES = 25_569, (30_000, 60_000)
# Placeholders such as 9999-12-31 would leave no room on a time axis.
_MAX_DAY = 100_000
_EAST_ASIAN_DATE = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]")
_WEEKDAY = re.compile(r"^[^\W\d]{2,10}\.?,? (?=\d\d?\.? [^\W\d]|[^\W\d])")


class Times(NamedTuple):
    """Each row's time, NaN where it is blank. In days since 1970 if `is_dated`, and otherwise in any unit."""

    values: Floats
    is_dated: bool
    is_ordered: bool = True  # Labels are numbered as they first appear, which may not be their order.


def looks_like_one(text: str) -> bool:
    text = _plain(text)
    return bool(ISO_DATE.fullmatch(text) or LOCAL_DATE.fullmatch(text))


def read(table: Table, column: str) -> Times:
    try:
        numbers = table.optional_numbers(column)
        are_serial = not ((numbers < _SERIAL_DATES[0]) | (numbers > _SERIAL_DATES[1])).any()
        if are_serial and "date" in column.lower():
            return Times(numbers - _SPREADSHEET_1970, True)
        return from_numbers(numbers)
    except InputError:
        rows, distinct = pd.factorize(np.array(table.texts(column, missing=True), dtype=object))
    days = parse_dates(Texts(distinct))
    if np.isnan(days).mean() > 0.5:
        days = _local_days([_plain(text) for text in distinct])
    if np.isnan(days).mean() > 0.5:  # Labels such as "week 3" or "3 März": each is a time of its own.
        return Times(np.where(rows < 0, np.nan, rows), False, is_ordered=False)
    return Times(np.append(days, np.nan)[rows], bool(np.nanmax(abs(days)) < _MAX_DAY))


def from_numbers(numbers: Floats) -> Times:
    known = numbers[~np.isnan(numbers)]
    for per_second in (1, 1e3, 1e6, 1e9) if len(known) else ():
        if _UNIX_TIMES[0] < known.min() / per_second and known.max() / per_second < _UNIX_TIMES[1]:
            return Times(numbers / per_second / _SECONDS_A_DAY, True)
    return Times(numbers, False)


def _plain(text: str) -> str:
    return _WEEKDAY.sub("", _EAST_ASIAN_DATE.sub(r"\1/\2/\3", unicodedata.normalize("NFKC", text)))


def _local_days(texts: list[str]) -> Floats:
    """Day first or month first: whichever reads more of the texts, and then spans less time."""
    readings = []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for is_day_first in (False, True):
            spelling = guess_datetime_format(texts[0], dayfirst=is_day_first) or "mixed"
            moments = pd.to_datetime(texts, format=spelling, dayfirst=is_day_first, utc=True, errors="coerce")
            readings.append(as_days(moments.tz_localize(None)))
    return min(readings, key=lambda days: (np.isnan(days).sum(), np.fmax.reduce(days) - np.fmin.reduce(days)))
