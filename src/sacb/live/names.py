"""The names of kinds and columns, and how a caller's names and times are read."""

import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np

from sacb.errors import InputError, argument
from sacb.live.errors import RowError
from sacb.spelling import name_key

NUMBER, CATEGORY, TAGS, TEXT, TIME = KINDS = "number", "category", "tags", "text", "time"
IGNORE, BUDGET = "ignore", "budget"
# The columns that a history has beside the features.
RESERVED = ("id", "time", "arm", "probability", "reward", "status")
# A log also has a column for each arm, attribute and metric, named with these prefixes.
PROBABILITY_PREFIX, ATTRIBUTE_PREFIX, METRIC_PREFIX = "probability:", "attribute:", "metric:"
HOLDOUT_COLUMNS = ("holdout", "holdout_share", "holdout_hash")
# These columns carry a store's settings into its log, so that an export is read as the store is.
DEDUCTED_COST, HIGHER_IS_BETTER = "deducted_cost", "higher_is_better"
IS_CONTROL, IS_LIMITED = "arm_is_control", "arm_is_limited"
TIME_EXAMPLE = "2026-01-31 or 2026-01-31T18:10:00+01:00"


def column_name(name: str, features: Iterable[str]) -> str:
    """The name of one of a history's optional columns, which gives way to a feature's."""
    return f"decision:{name}" if name_key(name) in map(name_key, features) else name


def prefixed(prefix: str, columns: Iterable[str]) -> dict[str, str]:
    """The columns that have this prefix in any case, by the rest of their names."""
    return {name[len(prefix) :]: name for name in columns if name.lower().startswith(prefix)}


def label(value: Any) -> str:
    """A name or a category as text, so that 7, 7.0 and " 7" are one."""
    if type(value) is str and value.isascii():
        return value.strip()
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    text = unicodedata.normalize("NFC", str(value).strip())
    if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError(f"{text!r} is not valid Unicode text")
    return text


def as_datetime(given: Any) -> datetime:
    """From a date, a time or their ISO text. Raises `AttributeError` or `ValueError` for anything else."""
    return datetime.fromisoformat(str(given) if isinstance(given, str | np.datetime64) else given.isoformat())


def moment(given: Any, name: str, row: int = 0) -> float:
    """Seconds since 1970, from a date, a time or their ISO text. One with no zone is in UTC."""
    try:
        when = as_datetime(given)
    except (AttributeError, ValueError):
        rule = f"a date or a time, such as {TIME_EXAMPLE}"
        raise RowError(f"{argument(name)} must be {rule}, not {given!r}", row) from None
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
