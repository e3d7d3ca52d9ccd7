"""One column of a file, before anyone has said what it is for."""

import re
import unicodedata
from collections.abc import Callable
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from sacb.arrays import Array, Floats, Mask
from sacb.spelling import MISSING
from sacb.tables.numerals import parse_numbers
from sacb.tables.texts import Texts


def number_text(number: float) -> str:
    """A stored number as a person would write it: 7, not 7.0, and nothing for NaN."""
    return "" if number != number else str(number or 0).removesuffix(".0")


class Column:
    """Row i holds text number `codes[i]`, so a text that repeats is interpreted once.

    `stored` marks the texts that the file holds as numbers, whose decimal mark is not in doubt.
    """

    def __init__(self, name: str, texts: Texts, codes: Array, stored: Mask) -> None:
        self.name = name
        self.texts = texts
        self.codes = codes
        self.stored = stored

    def where(self, test: Callable[[str], object]) -> Mask:
        """Which texts pass a test."""
        return np.fromiter(map(bool, map(test, self.texts)), bool, len(self.texts))

    @cached_property
    def missing(self) -> Mask:
        return self.where(lambda text: text.lower() in MISSING)

    @cached_property
    def with_point(self) -> Floats:
        return self._parse(".")

    @cached_property
    def with_comma(self) -> Floats:
        values = self._parse(",")
        return np.where(self.stored, self.with_point, values) if self.stored.any() else values

    @cached_property
    def typed(self) -> bool:
        return bool((self.stored | self.missing).all())

    @cached_property
    def evident_decimal(self) -> str | None:
        """The decimal mark under which more cells are numbers, if there is one."""
        marks = [mark for mark in ".," if self.texts.use(mark)]
        if not marks:
            return None
        if len(marks) == 1:
            # Stop at the first proof: most columns need never be read both ways.
            proof = re.compile(rf"-?\d*[{marks[0]}](\d\d?|\d{{4,}})")
            if any(map(proof.fullmatch, compress(self.texts, ~self.stored))):
                return marks[0]
        point, comma = (
            np.isfinite(values)[self.codes].sum() for values in (self.with_point, self.with_comma)
        )
        return None if point == comma else "." if point > comma else ","

    @property
    def looks_numeric(self) -> bool:
        """Either mark counts, so that the wrong one cannot turn numbers into a category."""
        return self.is_mostly(~np.isnan(self.with_point) | ~np.isnan(self.with_comma))

    def is_mostly(self, matches: Mask) -> bool:
        """Whether half of the filled cells, or half of their distinct texts, are among `matches`."""
        filled = ~self.missing
        by_text = 2 * matches.sum() >= filled.sum()
        return bool(by_text or 2 * matches[self.codes].sum() >= filled[self.codes].sum())

    def _parse(self, decimal: str) -> Floats:
        if not self.missing.any():
            return parse_numbers(self.texts, decimal)
        values = np.full(len(self.texts), np.nan)
        filled = ~self.missing
        values[filled] = parse_numbers(Texts(compress(self.texts, filled)), decimal)
        return values


class NumberColumn(Column):
    """A column that came as an array of numbers. Its texts are written only if someone asks."""

    def __init__(self, name: str, present: Array, absent: Mask) -> None:
        """`present` holds the values of the rows that are not `absent`."""
        codes, self._distinct = pd.factorize(present, use_na_sentinel=False)
        self.name = unicodedata.normalize("NFC", name.strip())
        self.codes = np.full(len(absent), len(self._distinct), dtype=np.int32)
        self.codes[~absent] = codes
        self._gap = [np.nan] if absent.any() else []
        self.with_point = self.with_comma = np.append(self._distinct, self._gap).astype(np.float64)
        self.missing = np.isnan(self.with_point)
        self.stored = ~self.missing

    @cached_property
    def texts(self) -> Texts:  # type: ignore[override]
        texts = Texts(map(number_text, self._distinct))
        texts.extend(map(number_text, self._gap))
        return texts
