"""Frames to Parquet, and to CSV that a spreadsheet can open safely.

Arrow makes the cells, a column at a time. Its own writer would quote all text, and write 1.0 as 1.
"""

import re
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sacb.tables.texts import BATCH, rewrite

# Text that already looks escaped is escaped again, so that reading takes off only our apostrophe.
_FORMULA = re.compile(r"'*[=+\-@\t\n](?![\d.]+$)")
_MAY_NEED_CARE = r"""^['=+\-@\t]|[",\r\n]"""


def write_csv(frame: pd.DataFrame, file: IO[bytes]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    _write_rows([pa.array([_as_cell(str(name))]) for name in frame.columns], file)
    for start in range(0, len(frame), BATCH):
        _write_rows([_cells(column) for _, column in frame.iloc[start : start + BATCH].items()], file)


def write_parquet(frame: pd.DataFrame, file: IO[bytes], lists: Sequence[str] = ()) -> None:
    """A column of objects is text, or else one of the `lists` of text, even if it is empty."""
    types = {name: pa.string() for name in frame.columns if frame[name].dtype == object}
    types |= dict.fromkeys(lists, pa.list_(pa.string()))
    columns = {name: pa.Array.from_pandas(own, type=types.get(str(name))) for name, own in frame.items()}
    pq.write_table(pa.table(columns), file)


def unescape_formula(text: str) -> str:
    """Text without the apostrophe that `write_csv` gave it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _write_rows(columns: list[pa.Array], file: IO[bytes]) -> None:
    # A blank line would not be read as a row.
    missing = '""' if len(columns) == 1 else ""
    rows = pc.binary_join_element_wise(*columns, ",", null_handling="replace", null_replacement=missing)
    lines = pc.binary_join_element_wise(rows, "", "\n")
    file.write(lines.buffers()[-1][: pc.binary_length(lines).sum().as_py()])  # They lie end to end.


def _cells(column: "pd.Series[Any]") -> pa.Array:
    """A missing value is null."""
    if column.dtype.kind in "iu":
        return pa.Array.from_pandas(column).cast(pa.string())
    if column.dtype.kind == "f":  # orjson is several times as fast as Arrow, but writes infinity as null.
        numbers = np.ascontiguousarray(column.to_numpy(np.float64, na_value=np.nan))
        joined = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode()
        is_odd = ~np.isfinite(numbers)
        others = pa.array(numbers[is_odd], from_pandas=True).cast(pa.string())
        return pc.replace_with_mask(pc.split_pattern(pa.array([joined]), ",").values, is_odd, others)
    if column.dtype.kind in "bM":  # These are slow to write, and often repeat.
        codes, distinct = column.factorize()
        return pa.array(map(str, distinct), pa.string()).take(pa.array(codes, mask=codes < 0))
    if pd.api.types.infer_dtype(column) != "string":
        column = column.astype(object).map(_as_text, na_action="ignore")
    texts = pa.array(column.to_numpy(object), pa.string(), from_pandas=True)
    return rewrite(texts, pc.match_substring_regex(texts, _MAY_NEED_CARE).fill_null(False), _as_cell)


def _as_text(cell: Any) -> str:
    return orjson.dumps(cell).decode() if isinstance(cell, list) else str(cell)


def _as_cell(text: str) -> str:
    text = re.sub(r"\r\n?", "\n", text)
    if _FORMULA.match(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if re.search('[",\n]', text) else text
