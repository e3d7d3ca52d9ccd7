"""One column of a file, before anyone has said what it is for."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.tables.numerals import parse_numbers

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})


def name_key(name: str) -> str:
    """What is left of a column's name without its case and spacing."""
    return re.sub(r"[\s_\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass(frozen=True, eq=False)
class Column:
    """Row i holds `texts[codes[i]]`, so each distinct text is interpreted once."""

    name: str
    texts: list[str]
    codes: Ints
    typed: bool = False  # The file stores numbers here, so no decimal mark is in doubt.

    @classmethod
    def from_cells(cls, name: str, cells: Array, *, typed: bool = False) -> "Column":
        codes, distinct = pd.factorize(cells)
        texts = [unicodedata.normalize("NFC", text.strip()) for text in distinct]
        return cls(name.strip(), texts, codes.astype(np.int64), typed)

    @cached_property
    def missing(self) -> Mask:
        return np.array([text.lower() in MISSING for text in self.texts])

    @cached_property
    def with_point(self) -> Floats:
        return self._parse(".")

    @cached_property
    def with_comma(self) -> Floats:
        return self._parse(",")

    @cached_property
    def evident_decimal(self) -> str | None:
        """The decimal mark under which more cells are numbers, if there is one."""
        if not any("," in text for text in self.texts):
            # Stop at the first proof: most columns need never be read both ways.
            dotted = (text for text in self.texts if "." in text)
            if any(re.fullmatch(r"-?\d*\.(\d\d?|\d{4,})", text) for text in dotted):
                return "."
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
        values = np.full(len(self.texts), np.nan)
        filled = np.flatnonzero(~self.missing)
        values[filled] = parse_numbers([self.texts[i] for i in filled.tolist()], decimal)
        return values
