"""Numbers and dates as people and spreadsheets write them. Text that is neither reads as NaN."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.tables.texts import Texts, batches

TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
INITIALS = ({"t": 1.0, "f": 0.0}, {"y": 1.0, "n": 0.0})
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?")
LOCAL_DATE = re.compile(
    r"(\d{1,2}([-/. ])(\d\d?|[^\W\d]{3,9})\2(\d\d|\d{4})|\d{4}[-/.]\d\d?[-/.]\d\d?|[^\W\d]{3,9} \d\d?, \d{4})"
    r"([T, ].*)?|\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?"
)
_CURRENCY = re.compile("[$€£¥₹]")
_TYPOGRAPHY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": " ", "'": " "})


def _numeral(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}([{group} ]\d{{3}})+"
    return re.compile(
        rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.I | re.A
    )


_NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", ", "), ",": str.maketrans(",", ".", ". ")}


def is_number(text: str) -> bool:
    return any(numeral.fullmatch(text) for numeral in _NUMERALS.values())


def parse_numbers(texts: Texts, decimal: str) -> Floats:
    """Read each text with the given decimal mark."""
    # Python would read the code 1_2 as twelve.
    if not texts.use("_") and not texts.use("," if decimal == "." else "."):
        try:
            return np.fromiter((float(text.replace(",", ".")) for text in texts), np.float64, len(texts))
        except ValueError:
            pass
    bare: Iterable[str] = texts
    # Only the first currency is dropped, so that amounts in a second one stand out as strays.
    if currency := next(filter(None, map(_CURRENCY.search, texts.blocks)), None):
        symbol = re.compile(rf"\s?{re.escape(currency[0])}\s?")
        bare = (symbol.sub("", text, count=1) for text in texts)
    values = np.fromiter((_parse_number(text, decimal) for text in bare), np.float64, len(texts))
    # Beside 12%, a plain 12 could mean either. The rarer form is the stray; zero is zero in both.
    percent = np.fromiter(("%" in text for text in texts), bool, len(texts))
    values[(percent != (2 * percent.sum() > len(texts))) & (values != 0)] = np.nan
    return values


def _parse_number(text: str, decimal: str) -> float:
    text = text.translate(_TYPOGRAPHY)
    if text.startswith("(") and text.endswith(")"):  # An accountant's negative.
        text = "-" + text[1:-1]
    digits = text.removesuffix("%").strip()
    if not _NUMERALS[decimal].fullmatch(digits):
        return np.nan
    return float(digits.translate(_TO_PYTHON[decimal])) / (100 if text.endswith("%") else 1)


def parse_dates(texts: Texts) -> Floats:
    """Read ISO dates and timestamps as days since 1970, in UTC."""
    return np.concatenate([_days(batch) for batch in batches(texts)])


def _days(texts: list[str]) -> Floats:
    dates = [text if ISO_DATE.fullmatch(text) else "" for text in texts]
    moments = pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce").tz_localize(None)
    return (moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
