"""Frames, standard input and exported files follow the rules of any other table."""

import gzip
import io
import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from sacb.errors import InputError
from sacb.tables import read_table, table_of
from sacb.tables.writing import write_csv

LONG = 1234567890123456789
DATA = {
    "id": [LONG, None, 7],
    "price": [1.25, None, 7.0],
    "member": [True, None, False],
    "channel": [" web", None, "NA"],
    "joined": [date(1970, 1, 3), None, date(1970, 1, 1)],
    "seen": [datetime(1970, 1, 2, 12, tzinfo=UTC), None, datetime(1970, 1, 1, tzinfo=UTC)],
    "cost": [Decimal("1.250"), None, Decimal("7.000")],
}


@pytest.fixture
def piped(monkeypatch):
    def read(content, **options):
        content = content.encode() if isinstance(content, str) else content
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        return read_table("-", **options)

    return read


def test_joined_frames_of_arrow_columns():
    part = pd.DataFrame({"id": [LONG, None]}, dtype=pd.ArrowDtype(pa.int64()))
    assert table_of(pd.concat([part, part])).texts("id") == [str(LONG), None] * 2


def test_a_parquet_duration_is_a_number(piped):
    frame = pd.DataFrame({"wait": pd.Series([timedelta(minutes=1), None], dtype="timedelta64[s]")})
    assert_array_equal(piped(frame.to_parquet()).features().values, [[60], [np.nan]])


def test_reading_leaves_arrows_allocator_as_it_was(piped):
    before = pa.default_memory_pool().backend_name
    piped("x\n1\n").features()
    with pytest.raises(InputError):
        piped("")
    assert pa.default_memory_pool().backend_name == before


@pytest.mark.parametrize("kind", ["pandas", "pandas objects", "polars", "parquet"])
def test_typed_sources_agree(kind, piped):
    if kind == "parquet":
        pl.DataFrame(DATA).write_parquet(file := io.BytesIO())
        table = piped(file.getvalue(), decimal=",")
    elif kind == "pandas":
        frame = pd.DataFrame({**DATA, "id": pd.array(DATA["id"], "Int64")}, index=[9, 9, 2])
        table = table_of(frame.astype({"channel": "category", "member": "boolean"}))
    else:
        table = table_of(pl.DataFrame(DATA) if kind == "polars" else pd.DataFrame(DATA, dtype=object))
    assert table.texts("id") == [str(LONG), None, "7"]
    assert table.texts("price") == table.texts("cost") == ["1.25", None, "7"]
    assert table.texts("member") == ["true", None, "false"]
    features = table.features(["id"])
    assert features.categories == {2: ("web",)}
    expected = [[1.25, 1, 0, 2, 1.5, 1.25], [np.nan] * 6, [7, 0, np.nan, 0, 0, 7]]
    assert_array_equal(features.values, expected)
    with pytest.raises(InputError, match="row 2, column 'price': the cell is a missing value"):
        table.numbers("price")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"x": [1, np.inf]}), "log, row 2, column 'x': 'inf' is infinite"),
        (pd.DataFrame({"x": [1, "about 2", 3]}), "log, row 2, column 'x': 'about 2'"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "duplicate columns"),
        (pl.DataFrame({"x": [1], "X": [1]}), "duplicate columns"),
        (pl.DataFrame({"x": []}), "no rows"),
        (pl.LazyFrame({"x": [1]}), "not LazyFrame"),
        (np.ones((2, 2)), "not ndarray"),
    ],
)
def test_faulty_frames(frame, message):
    with pytest.raises(InputError, match=message):
        table_of(frame, "log").features()


def test_a_frame_with_numbered_columns():
    features = table_of(pd.DataFrame(np.eye(2))).features()
    assert (features.names, features.values.tolist()) == (("0", "1"), [[1, 0], [0, 1]])


def test_128_bit_integers_keep_every_digit():
    frame = pl.DataFrame({"id": pl.Series([2**127 + 1, None], dtype=pl.UInt128)})
    assert table_of(frame).texts("id") == [str(2**127 + 1), None]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no named pipes in its file system")
def test_evaluate_opens_a_named_pipe_once(tmp_path, monkeypatch):
    import sacb.evaluation.evaluating

    def is_store(path):
        pytest.fail("the pipe was opened to see whether it is a store")

    monkeypatch.setattr(sacb.evaluation.evaluating, "is_store", is_store)
    os.mkfifo(pipe := tmp_path / "log.csv")
    write = r"import sys; open(sys.argv[1], 'w').write('arm,reward\na,1\nb,lost\na,0\n')"
    with subprocess.Popen([sys.executable, "-c", write, pipe]) as writer:
        try:
            with pytest.raises(InputError, match="row 3, column 'reward': 'lost'"):
                sacb.evaluate(pipe, randomised=True)
        finally:
            writer.kill()


def test_standard_input(piped):
    table = piped(gzip.compress(f"Title\n\nid,x\n007,1.5\n\n{LONG},NA\n,2\n NA ,\n".encode()))
    assert table.place(1) == "standard input, row 6"
    assert table.texts("id") == ["007", str(LONG), None, "NA"]
    assert table.texts("id", missing=True) == ["007", str(LONG), None, None]
    assert_array_equal(table.optional_numbers("x"), [1.5, np.nan, 2, np.nan])


@pytest.mark.parametrize("cell", ["web", "inf", "2024-01-01"])
def test_optional_numbers_are_never_a_category(cell, piped):
    with pytest.raises(InputError, match=f"row 3, column 'x': '{cell}' is not a finite number"):
        piped(f"x\nNA\n{cell}\n").optional_numbers("x")


def test_one_column(piped):
    assert_array_equal(piped('x\n1\n""\n\n \n2\n').optional_numbers("x"), [1, np.nan, 2])
    assert_array_equal(piped("x\n1,5\nNA\n2,25\n").optional_numbers("x"), [1.5, np.nan, 2.25])
    with pytest.raises(InputError, match="row 3 has 2 cells"):
        piped("x\nweb\napp, beta\n", allow_empty=True)


def test_one_row_and_none(piped):
    assert piped("id;channel;age\nx7;web;\n").texts("channel") == ["web"]
    table = piped("id,x\n", allow_empty=True)
    assert (len(table), table.texts("id"), table.numbers("x").shape) == (0, [], (0,))
    assert table.features().values.shape == (0, 2)
    assert len(table_of(pd.DataFrame({"x": []}), allow_empty=True).numbers("x")) == 0


def test_a_carriage_return_does_not_start_a_row_with_a_formula(piped):
    write_csv(pd.DataFrame({"x": ["a\r=1+1", "\r=2"], "y": 1}), file := io.BytesIO())
    assert piped(file.getvalue().decode()).texts("x") == ["a\n=1+1", "=2"]


def test_exported_text_reads_back(piped):
    texts = ["=1+1", "+a", "-a", "@a", "'=1+1", "''@a", "'tis", "-5", "'-5", "-", "'", 'a,"b"']
    write_csv(pd.DataFrame({"=x": texts, "'@y": -1.5}), file := io.BytesIO())
    assert file.getvalue().splitlines()[:2] == [b"'=x,''@y", b"'=1+1,-1.5"]
    table = piped(file.getvalue().decode())
    assert (table.columns, table.texts("=x")) == (("=x", "'@y"), texts)
    assert table_of(pd.DataFrame({"x": texts})).texts("x") == texts


@pytest.mark.parametrize("columns", [slice(None), slice(1)])
def test_cells_are_written_as_pandas_writes_them(columns):
    frame = pd.DataFrame(
        {
            "float": [-2.0, 1 / 3, np.nan, np.inf],
            "whole": pd.array([2**60, -1, None, 0], "Int64"),
            "flag": pd.array([True, False, None, True], "boolean"),
            "time": pd.to_datetime([1_500_000, 2_000_001, None, 1], unit="us", utc=True),
            "a,b": ['say "é"', "two\nlines", None, ""],
            "mixed": [1, True, "x,y", None],
            "empty": None,
        }
    ).iloc[:, columns]
    write_csv(frame, file := io.BytesIO())
    assert file.getvalue().decode() == frame.to_csv(index=False, lineterminator="\n")
