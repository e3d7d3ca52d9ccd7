"""Numbers and dates as people and spreadsheets write them. Text that is neither reads as NaN."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sacb.arrays import Floats
from sacb.spelling import MISSING
from sacb.tables.texts import BATCH, Texts, rewrite, slices

BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
BOOLEAN_INITIALS = ({"t": 1.0, "f": 0.0}, {"y": 1.0, "n": 0.0})
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?")
LOCAL_DATE = re.compile(
    r"(\d{1,2}([-/. ])(\d\d?|[^\W\d]{3,9})\2(\d\d|\d{4})|\d{4}[-/.]\d\d?[-/.]\d\d?|[^\W\d]{3,9} \d\d?, \d{4})"
    r"([T, ].*)?|\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?"
)
_CURRENCY = "[$€£¥₹]"
_TYPOGRAPHY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": " ", "'": " "})
_THOUSANDS = {".": ",", ",": "."}


def _numeral(decimal: str) -> str:
    """The pattern of a number with this decimal mark, for both Python and Arrow."""
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{_THOUSANDS[decimal]} ][0-9]{{3}})+"
    return rf"(?i)^[-+]?((({whole})([{decimal}][0-9]*)?|[{decimal}][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)$"


def is_number(text: str) -> bool:
    return any(re.fullmatch(_numeral(decimal), text) for decimal in ".,")


def parse_numbers(texts: Texts, decimal: str) -> Floats:
    """Read each text with the given decimal mark."""
    # Only the first currency is dropped, so that amounts in a second one are refused.
    amounts = texts.array.filter(texts.matching(_CURRENCY))
    currency = re.findall(_CURRENCY, amounts[0].as_py())[0] if len(amounts) else None
    values = np.empty(len(texts))
    for index, batch in enumerate(slices(texts.array)):
        values[index * BATCH : (index + 1) * BATCH] = _numbers(batch.combine_chunks(), decimal, currency)
    percent = texts.containing("%")
    if percent.any():
        # Beside 12%, a plain 12 is ambiguous. The rarer form is refused, except for zero.
        mostly_percent = 2 * percent.sum() > texts.where(lambda text: text.lower() not in MISSING).sum()
        values[(percent != mostly_percent) & (values != 0)] = np.nan
        values[percent] /= 100
    return values


def _numbers(texts: pa.Array, decimal: str, currency: str | None) -> Floats:
    is_plain = np.asarray(pc.match_substring_regex(texts, rf"^-?\d+([{decimal}]\d+)?$"))
    values = np.empty(len(texts))
    values[is_plain] = _floats(texts.filter(is_plain))
    texts = texts.filter(~is_plain)
    texts = rewrite(texts, pc.match_substring_regex(texts, "[^[:ascii:]]|'"), _plain_typography)
    if currency:
        texts = pc.replace_substring_regex(texts, rf"\s?[{currency}]\s?", "", max_replacements=1)
    texts = pc.replace_substring_regex(texts, r"^\((.*)\)$", r"-\1")  # (12) is -12 in accounts.
    texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, "%$", ""))
    texts = pc.if_else(pc.match_substring_regex(texts, _numeral(decimal)), texts, None)
    values[~is_plain] = _floats(pc.replace_substring_regex(texts, f"[{_THOUSANDS[decimal]} +]", ""))
    return values


def _floats(numerals: pa.Array) -> Floats:
    return np.asarray(pc.replace_substring(numerals, ",", ".").cast(pa.float64()))


def _plain_typography(text: str) -> str:
    """The text with ASCII digits, minus signs and spaces."""
    return re.sub(r"\d", lambda digit: str(int(digit[0])), text.translate(_TYPOGRAPHY))


def parse_dates(texts: Texts) -> Floats:
    """Read ISO dates and timestamps as days since 1970, in UTC."""
    return np.concatenate([_days(batch.to_pylist()) for batch in slices(texts.array)])


def _days(texts: list[str]) -> Floats:
    dates = [text if ISO_DATE.fullmatch(text) else "" for text in texts]
    return as_days(pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce").tz_localize(None))


def as_days(moments: "pd.Index[Any] | pd.Series[Any]") -> Floats:
    """Times in UTC as days since 1970."""
    return (moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
