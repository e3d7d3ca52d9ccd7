"""A table from a pandas or Polars frame, and back."""

from contextlib import suppress
from typing import Any

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa

from sacb.errors import InputError
from sacb.spelling import name_key
from sacb.tables.column import Column, batch_of, column_of
from sacb.tables.limits import check_shape
from sacb.tables.table import Table
from sacb.tables.texts import BATCH


def table_of(frame: Any, source: str = "the frame", *, allow_empty: bool = False) -> Table:
    """A frame under the rules of a Parquet file. Messages call it `source` and count rows from 1.

    A pandas index is not a column. A frame without rows is refused unless `allow_empty`.
    """
    try:
        data = narwhals.from_native(frame, eager_only=True, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InputError(f"{source} has duplicate columns: rename one. {error}") from error
    if not isinstance(data, narwhals.DataFrame):
        raise InputError(f"{source} must be a pandas or Polars DataFrame, not {type(frame).__name__}")
    check_shape(source, *data.shape)
    table = Table(source, [_column(series) for series in data.iter_columns()], range(1, len(data) + 1))
    if not (len(table) or allow_empty):
        raise InputError(f"{source} has no rows")
    return table


def _column(series: narwhals.Series[Any]) -> Column:
    name, kind = str(series.name), series.dtype
    # Arrow has no 128-bit integers, so those go the way of other Python values.
    is_integer = kind.is_integer() and kind not in (narwhals.Int128, narwhals.UInt128)
    if kind.is_float() or is_integer or kind == narwhals.String:
        # So does a column of text in pandas that also holds other objects, or invalid Unicode.
        with suppress(pa.ArrowException, UnicodeError):
            return column_of(name, pa.chunked_array([series.to_arrow()]))
    cells = zip(series.to_list(), series.is_null().to_list(), strict=True)
    values = [None if is_absent else value for value, is_absent in cells]
    return Column(name, [batch_of(values[start : start + BATCH]) for start in range(0, len(values), BATCH)])


def as_pandas(source: Any, table: Table, names: list[str]) -> pd.DataFrame:
    """Some of a table's columns, as in its source if that is a frame, or else as pandas reads a file."""
    frame = narwhals.from_native(source, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        return pd.DataFrame({name: _typed(table, name) for name in names}, range(len(table)))
    keys, given = set(map(name_key, names)), frame.to_pandas()
    return given[[name for name in given if name_key(str(name)) in keys]].reset_index(drop=True)


def _typed(table: Table, name: str) -> Any:
    texts = pd.Series(table.texts(name, missing=True), dtype=object)
    words = {text.lower() for text in texts.dropna().unique()}
    if words <= {"true", "false"}:
        return texts.str.lower().map({"true": True, "false": False})
    with suppress(InputError):
        numbers = table.optional_numbers(name)
        are_whole = ((numbers % 1 == 0) & (abs(numbers) < 2**53)).all()
        return texts if words & {"yes", "no"} else numbers.astype(np.int64) if are_whole else numbers
    return texts
