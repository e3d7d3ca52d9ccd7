"""A table from a pandas or Polars frame."""

from typing import Any

import narwhals
import numpy as np

from sacb.errors import InputError
from sacb.tables.cells import ColumnBuilder, cell_of
from sacb.tables.column import Column, NumberColumn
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
    absent = series.is_null().to_numpy().astype(bool)
    if series.dtype.is_float() or (series.dtype.is_integer() and series.dtype != narwhals.Int128):
        # Without its nulls a column of integers stays one, and long ids keep their digits.
        return NumberColumn(str(series.name), series.drop_nulls().to_numpy(), absent)
    builder = ColumnBuilder(str(series.name))
    for start in range(0, len(series), BATCH):
        values = series[start : start + BATCH].to_list()
        for i in np.flatnonzero(absent[start : start + BATCH]):
            values[i] = None
        builder.add([value if type(value) is str else cell_of(value) for value in values])
    return builder.column()
