"""One dictionary-encoded column, made from batches of cells."""

import unicodedata
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sacb.arrays import Array, Floats, Mask
from sacb.spelling import MISSING
from sacb.tables.numerals import parse_numbers
from sacb.tables.texts import Texts, rewrite, slices
from sacb.tables.writing import unescape_formula

_MISSING = f"(?i)^({'|'.join(MISSING)})$"
_MOST_MERGED = 20_000  # More distinct texts are ids or measurements, which seldom repeat.
# In a batch, this prefix marks a cell that the format stores as a number.
NUMBER_TAG = "\0"


class Column:
    """Row i holds `texts[codes[i]]`, so a text that repeats is parsed once.

    `stored` marks the texts that the file stores as numbers. Their decimal mark is always a point.
    """

    def __init__(self, name: str, batches: list[pa.DictionaryArray], *, escaped: bool = False) -> None:
        """With `escaped`, `'=1+1` stands for `=1+1`."""
        parts, self.codes = _merged(batches)
        self.name = _trimmed(pa.array([name]), escaped)[0].as_py()
        self.stored = np.concatenate([pc.starts_with(part, NUMBER_TAG) for part in parts])
        self.texts = Texts(pa.chunked_array([_trimmed(part, escaped) for part in parts]))
        pa.default_memory_pool().release_unused()  # Otherwise NumPy could not reuse what parsing freed.

    @cached_property
    def missing(self) -> Mask:
        return self.texts.matching(_MISSING)

    @cached_property
    def with_point(self) -> Floats:
        return parse_numbers(self.texts, ".")

    @cached_property
    def with_comma(self) -> Floats:
        return np.where(self.stored, self.with_point, parse_numbers(self.texts, ","))

    def forget_numbers(self) -> None:
        """Free the parsed numbers. They are parsed again if asked for."""
        vars(self).pop("with_point", None)
        vars(self).pop("with_comma", None)

    @property
    def typed(self) -> bool:
        return bool((self.stored | self.missing).all())

    @cached_property
    def evident_decimal(self) -> str | None:
        """The decimal mark under which more of the written cells are numbers, if there is one."""
        marks = [mark for mark in ".," if self.texts.containing(mark).any()]
        if not marks:
            return None
        # A mark that is not followed by three digits cannot group thousands. This saves a second parse.
        decimal_number = rf"^-?\d*[{marks[0]}](\d\d?|\d{{4,}})$"
        if len(marks) == 1 and self.texts.matching(decimal_number)[~self.stored].any():
            return marks[0]
        point = np.isfinite(self.with_point)[self.codes].sum()
        comma = np.isfinite(self.with_comma)[self.codes].sum()
        return None if point == comma else "." if point > comma else ","

    def is_mostly(self, matches: Mask) -> bool:
        """Whether half of the filled cells, or half of their distinct texts, are among `matches`."""
        filled = ~self.missing
        by_text = 2 * matches.sum() >= filled.sum()
        if by_text or not matches.any():
            return bool(by_text)
        return bool(2 * matches[self.codes].sum() >= filled[self.codes].sum())


class NumberColumn(Column):
    """A column that came as an Arrow array of numbers. Its texts are made only when needed."""

    def __init__(self, name: str, cells: pa.ChunkedArray) -> None:
        numbers = cells.combine_chunks()
        self._dtype = numbers.type.to_pandas_dtype()
        if pa.types.is_float16(numbers.type):  # Arrow has few functions for this type.
            numbers = numbers.cast(pa.float32())
        encoded = numbers.dictionary_encode(null_encoding="encode")
        self._distinct = encoded.dictionary
        self.name = _trimmed(pa.array([name]), escaped=False)[0].as_py()
        self.codes = np.asarray(encoded.indices)
        self.stored = ~np.isnan(self.with_point)
        self.missing = ~self.stored

    @cached_property
    def with_point(self) -> Floats:
        return np.asarray(self._distinct, np.float64)

    @cached_property
    def texts(self) -> Texts:  # type: ignore[override]
        # Nulls would turn integers into floats, and long ids would lose digits.
        numbers = np.asarray(self._distinct.fill_null(0), self._dtype)
        return Texts("" if gap else _number_text(n) for n, gap in zip(numbers, self.missing, strict=True))


def column_of(name: str, cells: pa.ChunkedArray) -> Column:
    """A column of any of Arrow's types."""
    if pa.types.is_duration(cells.type):
        cells = cells.cast(pa.int64())
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return NumberColumn(name, cells)
    return Column(name, list(map(_batch, slices(cells))))


def _batch(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    if cells.type in (pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())):
        texts = cells.cast(pa.string()).combine_chunks().fill_null("")
        return pc.replace_substring(texts, NUMBER_TAG, "\ufffd").dictionary_encode()
    try:
        return batch_of(cells.to_pylist())
    except OverflowError:  # Python has no date past the year 9999.
        return batch_of(cells.cast(pa.string()).to_pylist())


def _merged(batches: list[pa.DictionaryArray]) -> tuple[list[pa.Array], Array]:
    """The texts of all batches in parts, and each row's position among them."""
    texts = pa.chunked_array([batch.dictionary for batch in batches], pa.string())
    distinct = pa.array([], pa.string())
    for part in slices(texts):
        distinct = pa.chunked_array([distinct, *part.chunks]).unique()
        if len(distinct) > _MOST_MERGED:
            parts, positions = texts.chunks, np.arange(len(texts), dtype=np.int32)
            break
    else:
        parts, positions = [distinct], np.asarray(pc.index_in(texts, distinct))
    codes = np.empty(sum(map(len, batches)), np.min_scalar_type(sum(map(len, parts))))
    row = 0
    for batch in batches:
        codes[row : row + len(batch)] = positions.take(batch.indices)
        row, positions = row + len(batch), positions[len(batch.dictionary) :]
    batches.clear()  # Frees their memory.
    return parts, codes


def batch_of(values: Iterable[object]) -> pa.DictionaryArray:
    """Python values as a batch of cells."""
    # An unpaired surrogate is valid in a Python string, but not in UTF-8.
    cells = [tagged_text(value).encode(errors="backslashreplace") for value in values]
    return pa.array(cells, pa.string()).dictionary_encode()


def tagged_text(value: object) -> str:
    """The text of a value from a format that has types. Dates become ISO text, and None an empty cell."""
    match value:
        case str():
            return value.replace(NUMBER_TAG, "\ufffd")
        case None:
            return ""
        case np.floating():
            return tagged_text(float(value))
        case np.integer() | np.bool_():
            return tagged_text(value.item())
        case bool():
            return "true" if value else "false"
        case int() | float():
            return NUMBER_TAG + _number_text(value)
        case Decimal():
            return tagged_text(int(value) if value.is_finite() and value == int(value) else float(value))
        case datetime():
            return str(value).removesuffix(" 00:00:00")
        case bytes():
            return tagged_text(value.decode(errors="backslashreplace"))
    return str(value)


def _number_text(number: float) -> str:
    """A number as a person would write it: 7, not 7.0, and nothing for NaN."""
    return "" if number != number else str(number or 0).removesuffix(".0")


def _trimmed(written: pa.Array, escaped: bool) -> pa.Array:
    """Texts without blanks around them, and with their accents composed."""
    texts = pc.utf8_ltrim(written, NUMBER_TAG)
    if escaped:
        texts = pc.utf8_ltrim_whitespace(texts)
        texts = rewrite(texts, pc.starts_with(texts, "'"), unescape_formula)
    texts = pc.utf8_trim_whitespace(texts)
    texts = rewrite(texts, pc.invert(pc.string_is_ascii(texts)), partial(unicodedata.normalize, "NFC"))
    return written if texts.equals(written) else texts  # Most need no second copy.
