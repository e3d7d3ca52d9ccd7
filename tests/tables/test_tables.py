"""Files as people save them give the clean file's result, or one message that names the cause."""

import gzip
import tempfile
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sacb.errors import InputError
from sacb.tables import Table, delimited, limits, read_table

CLEAN = "age,basket,channel,label\n41,62.5,web,b\n35,,café,a\n29,-1104.75,NA,b\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def read(content: str | bytes, *, name: str = "t.csv", decimal: str | None = None) -> Table:
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(name, decimal=decimal)


def column(*cells: str, separator: str = ",", decimal: str | None = None) -> Table:
    """A table of the given cells under `x`, beside a label."""
    rows = "".join(f'"{cell}"{separator}a\n' for cell in cells)
    return read(f"x{separator}label\n{rows}", decimal=decimal)


def parquet(table: pa.Table, **options: object) -> bytes:
    pq.write_table(table, "made.parquet", **options)
    return Path("made.parquet").read_bytes()


def assert_clean(table: Table) -> None:
    features = table.features(exclude=["label"])
    assert len(table) == 3
    assert features.names == ("age", "basket", "channel")
    assert features.categories == {2: ("café", "web")}
    assert features.values.flags.c_contiguous
    assert_array_equal(features.values, [[41, 62.5, 1], [35, np.nan, 0], [29, -1104.75, np.nan]])
    codes, names = table.labels("label")
    assert (codes.tolist(), names) == ([1, 0, 1], ("a", "b"))


ORDINARY: dict[str, str | bytes] = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "sep line with a control character": "sep=\x01\n" + SEMICOLONS.replace(";", "\x01"),
    "sep line with a wide character": "sep=§\n" + SEMICOLONS.replace(";", "§"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "titles": "Offers\nSpring\nDraft\nSecret\nExported by,Ann\n\n" + CLEAN,
    "padded titles": "Offers,,,\nYear,2024,,\n,,,\n" + CLEAN,
    "commas in titles": "Offers, spring\nAnn, Bo\nParis, France\n" + SEMICOLONS,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "files joined": HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2],
    "padding": CLEAN.replace(",", " , "),
    "quotes": CLEAN.replace("web", '"web"').replace("-1104.75", '"-1,104.75"'),
    "space before quote": CLEAN.replace("web", ' "web"'),
    "spaces before quote": CLEAN.replace("web", '   "web"'),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "pandas index": "," + HEADER + "".join(f"{i},{row}" for i, row in enumerate(ROWS)),
    "pandas index saved twice": ",Unnamed: 0," + HEADER + "".join(f"{i},{i},{r}" for i, r in enumerate(ROWS)),
    "R index": '"",' + HEADER + "".join(f'"{i + 1}",{row}' for i, row in enumerate(ROWS)),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_files_read_like_the_clean_one(kind: str) -> None:
    assert_clean(read(ORDINARY[kind]))


@pytest.mark.parametrize("name", ["t*.csv", "t[1].csv", 'it\'s "é".csv', "plain.gz"])
def test_a_name_is_only_a_name(name: str) -> None:
    Path("t1.csv").write_text("other\n1\n")
    assert_clean(read(CLEAN, name=name))


BROKEN: dict[str, tuple[str | bytes, str]] = {
    "empty": ("", "is empty"),
    "blank": ("\n \n", "has no table"),
    "header only": (HEADER, "no rows"),
    "no header": ("1,2\n3,4\n", "add a header row"),
    "short row": (CLEAN + "\n50,1\n", "row 6 has 2 cells but the header in row 1 has 4"),
    "long rows": ("a,b\n1,2\n3,4,5\n6,7,8\n", "row 3 has 3 cells"),
    "short header": ("a,b\n1,2,x\n3,4,y\n", "row 2 has 3 cells"),
    "open quote": ('a,b\n1,"x\n2,y\n', "row 2 has a quote"),
    "open quote in last row": ('a,b\n1,x\n\n2,"y', "row 4 has a quote"),
    "text after a quote": ('a,b\n1,"x\ny"\n2,"x"y\n', "row 4 has a quote"),
    "short row below a line break": ('a,b\n1,"x\ny"\n \n2\n', "row 5 has 1 cells"),
    "duplicate names": ("Age,age \n1,2\n", "duplicate columns 'Age' and 'age'"),
    "unnamed column": ("a,,c\n1,2,x\n3,4,y\n", "column 2 has values but no name"),
    "latin-1": (CLEAN.encode("latin-1"), "save it as CSV UTF-8"),
    "utf-16": (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
    "truncated gzip": (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated gzip"),
}


@pytest.mark.parametrize("kind", BROKEN)
def test_broken_files_name_the_cause(kind: str) -> None:
    content, message = BROKEN[kind]
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(("path", "message"), [("absent.csv", "No such file"), (".", "is a folder")])
def test_paths_that_are_not_files(path: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        read_table(path)


@pytest.mark.parametrize(
    "limit", ["MAX_BYTES", "MAX_CELLS", "MAX_COLUMNS", "MAX_ROWS", "MAX_LINE", "MAX_CSV_CELL"]
)
def test_size_limits(limit: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match="limit"):
        read(CLEAN)


def test_quoted_cells_keep_their_text_and_rows_keep_their_numbers() -> None:
    table = read('Title\n\nx,label\n1,"a, ""b""\n\nc"\n#2,#d\n')
    assert table.labels("label")[1] == ("#d", 'a, "b"\n\nc')
    with pytest.raises(InputError, match=r"t\.csv, row 7, column 'x': '#2'"):
        table.numbers("x")


def test_a_separator_inside_every_text_does_not_split_it() -> None:
    assert read("x,tags\n1,a|b;c\n2,d|e;f\n").labels("tags")[1] == ("a|b;c", "d|e;f")


def test_a_row_of_quoted_punctuation_is_not_blank() -> None:
    assert read('x,y\n1,a\n",",""\n"", " "\n\u00a0,\n').texts("x") == ["1", ","]


def test_small_shapes() -> None:
    assert read("x\n1\n2.5\n").numbers("x").tolist() == [1, 2.5]
    assert read("0,1,label\n5,6,a\n").columns == ("0", "1", "label")
    assert read("label\na\n").features(["label"]).values.shape == (1, 0)


def test_notes_as_wide_as_a_table_of_two_columns() -> None:
    assert read("Author,Ann\nYear,2024\n\nx,y\n1,2\n3,4\n").numbers("y").tolist() == [2, 4]
    assert read("x,y\na,1\n\nb,NA\na,2\nb,3\n").texts("x") == ["a", "b", "a", "b"]


def test_find() -> None:
    table = read("Basket Size,label\n1,a\n")
    assert table.find(" basket_size") == "Basket Size"
    with pytest.raises(InputError, match=r"Did you mean 'label'\? Its columns are 'Basket Size', 'label'"):
        table.features(exclude=["lable"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e-3", "+2", ".5", "1.250"], [0.001, 2, 0.5, 1.25]),
        (["1,250", "1,000,000"], [1250, 1e6]),
        (["1,250", "0,5"], [1.25, 0.5]),
        (["1.250,5", "1\u202f000,5"], [1250.5, 1000.5]),
        (["$1,250.50", "-$3", "($4)", "−5"], [1250.5, -3, -4, -5]),
        (["１２", "٣.٥", "1'000"], [12, 3.5, 1000]),
        (["12%", "2.5 %", "0"], [0.12, 0.025, 0]),
        (["TRUE", "no", "Yes", "false", "1"], [1, 0, 1, 0, 1]),
    ],
)
def test_spellings_of_numbers(cells: list[str], expected: list[float]) -> None:
    table = column(*cells)
    assert_allclose(table.numbers("x"), expected)
    assert_allclose(table.features(["label"]).values[:, 0], expected)


@pytest.mark.parametrize(
    ("cell", "separator", "point", "comma"), [("1,250", ",", 1250, 1.25), ("1.250", ";", 1.25, 1250)]
)
def test_ambiguous_numbers_need_the_option(cell: str, separator: str, point: float, comma: float) -> None:
    with pytest.raises(InputError, match=r"row 3.*ambiguous.*decimal=','"):
        column("7", cell, separator=separator).numbers("x")
    assert column(cell, separator=separator, decimal=".").numbers("x")[0] == point
    assert column(cell, separator=separator, decimal=",").numbers("x")[0] == comma


def test_another_column_settles_the_decimal_mark() -> None:
    assert read("x;y\n1,250;0,5\n").numbers("x")[0] == 1.25
    assert read("x;y\n1,250;0.5\n").numbers("x")[0] == 1250


def test_the_wrong_decimal_mark_does_not_make_a_category() -> None:
    with pytest.raises(InputError, match="not a number under decimal=','"):
        column("1.5", "2.5", decimal=",").features()
    with pytest.raises(InputError, match=r"decimal.* must be"):
        read(CLEAN, decimal=";")


@pytest.mark.parametrize("cell", ["", "NA", "nan", "inf", "1e999", "#DIV/0!"])
def test_required_numbers(cell: str) -> None:
    with pytest.raises(InputError, match=r"t\.csv, row 3, column 'x'"):
        column("1", cell, "2").numbers("x")


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 62", "no", "1_2", "62%", "€4", "2,5"])
def test_a_stray_cell_is_named(cell: str) -> None:
    table = column("$1.5", cell, "20.5", "3.5")
    with pytest.raises(InputError, match=r"row 3, column 'x'.*categories=\['x'\]") as refusal:
        table.features()
    assert repr(cell) in str(refusal.value)
    assert cell in table.features(categories=["X"]).categories[0]
    assert table.features(exclude=["x"]).names == ("label",)


def test_infinite_features_are_refused() -> None:
    with pytest.raises(InputError, match=r"row 3.*infinite"):
        column("1", "-Infinity").features()


def test_yes_and_no_among_other_words_are_categories() -> None:
    assert column("yes", "no", "maybe").features().categories[0] == ("maybe", "no", "yes")


def test_labels() -> None:
    codes, names = column("None", " NA ", "NA", "b").labels("x")
    assert (codes.tolist(), names) == ([1, 0, 0, 2], ("NA", "None", "b"))
    assert column("10", "2", "01").labels("x")[1] == ("01", "2", "10")
    with pytest.raises(InputError, match=r"row 3.*empty label"):
        column("a", " ").labels("x")


def test_iso_dates_are_days_since_1970() -> None:
    features = column("1970-01-03", "", "1970-01-02T12:00:00Z", "1970-01-02 08:00+02:00").features(["label"])
    assert_array_equal(features.values[:, 0], [2, np.nan, 1.5, 1.25])
    with pytest.raises(InputError, match="'2024-02-30' is not an ISO date"):
        column("2024-02-28", "2024-02-30").features()


@pytest.mark.parametrize("cell", ["01/02/2024", "1.2.2024", "3 Jan 2024", "Jan 3, 2024", "12:30"])
def test_other_dates_are_refused(cell: str) -> None:
    with pytest.raises(InputError, match=r"looks like a date.*exclude=\['x'\]"):
        column(cell).features()


def test_limit_on_categories() -> None:
    names = [f"user{i}" for i in range(10_001)]
    assert len(column(*names[:10_000]).features().categories[0]) == 10_000
    with pytest.raises(InputError, match=r"10,001 categories.*exclude=\['x'\]"):
        column(*names).features()


def test_parquet() -> None:
    columns = {"age": [41, 35, 29], "basket": [62.5, None, -1104.75], "channel": ["web", "café", None]}
    content = parquet(pa.table({**columns, "label": ["b", "a", "b"], "__index_level_0__": [7, 8, 9]}))
    assert_clean(read(content, name="t[1]*.parquet"))
    with pytest.raises(InputError, match=r"t\.csv is damaged or cut short"):
        read(content[:-20])


def test_parquet_types() -> None:
    row = {"price": Decimal("1.250"), "third": 1 / 3, "member": True, "joined": date(1970, 1, 3)}
    row |= {"seen": datetime(1970, 1, 2, 12, tzinfo=UTC), "gap": np.nan}
    content = parquet(pa.Table.from_pylist([row]))
    table = read(content, decimal=",")
    assert_array_equal(table.features().values, [[1.25, 1 / 3, 1, 2, 1.5, np.nan]])
    with pytest.raises(InputError, match=r"row 1.*empty label"):
        table.labels("gap")


@pytest.mark.parametrize(("cell", "message"), [("Total", "row of totals"), ("#REF!", "formula's error")])
def test_what_a_spreadsheet_adds_is_no_label(cell: str, message: str) -> None:
    with pytest.raises(InputError, match=f"row 4.*{message}"):
        column("a", "b", cell).labels("x")
    assert column("Total", "a", "Total").labels("x")[1] == ("Total", "a")


def test_formula_errors_are_no_category() -> None:
    with pytest.raises(InputError, match=r"row 3.*formula's error"):
        column("1", "#DIV/0!", "#VALUE!").features()


@pytest.mark.parametrize("most_merged", [0, 1_000_000])
def test_a_table_longer_than_its_batches(most_merged, monkeypatch) -> None:
    monkeypatch.setattr("sacb.tables.column._MOST_MERGED", most_merged)
    size = 60_000
    table = read("id;x;arm\n" + "".join(f"u{i};{i % 30_000},5;{'ab'[i % 2]}\n" for i in range(size)))
    assert table.texts("id") == [f"u{i}" for i in range(size)]
    assert_array_equal(table.numbers("x"), np.arange(size) % 30_000 + 0.5)
    assert_array_equal(table.labels("arm")[0], np.arange(size) % 2)


@pytest.mark.parametrize("size", [1, 7, 20])
def test_blocks_may_end_anywhere(size, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", size)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS_PER_COLUMN", 0)
    table = read('x,y\n1, "a,\n\n""b"""\n\n \nx,y\n2,5" nail\n3,"\n"\n4,c')
    assert table.texts("y") == ['a,\n\n"b"', '5" nail', None, "c"]
    assert list(table.rows) == [2, 8, 9, 11]


@pytest.mark.parametrize(("separator", "gap"), [("§", "§"), (" ", "  ")])
def test_a_declared_separator_may_be_quoted(separator, gap):
    table = read(f'sep={separator}\nx{gap}y\n1{gap}"a{separator}b"\n2{gap}c\n')
    assert table.texts("y") == [f"a{separator}b", "c"]


def test_files_joined_with_their_byte_order_marks():
    table = read("\ufeffx,y\n\ufeffa,1\n" * 2)
    assert table.texts("x") == ["\ufeffa"] * 2
    assert list(table.rows) == [2, 4]


def test_numbers_are_rounded_as_python_rounds_them():
    random = np.random.default_rng(0)
    cells = [f"{x:.20e}" for x in random.normal(size=500) * 10.0 ** random.integers(-320, 300, 500)]
    assert column(*cells).numbers("x").tolist() == [float(cell) for cell in cells]


def test_temporary_copies_are_closed_when_a_row_is_refused(monkeypatch):
    """Windows cannot remove an open file, and that error would hide the row's."""
    copies, make = [], tempfile.TemporaryFile

    def recorded():
        copies.append(make())
        return copies[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", recorded)
    with pytest.raises(InputError, match="row 3 has 1 cells"):
        read(gzip.compress(b"a,b\n1,2\n3\n4,5\n"))
    assert [copy.closed for copy in copies] == [True]


def test_parquet_columns_of_one_name_are_refused():
    with pytest.raises(InputError, match="duplicate columns 'reward' and 'reward'"):
        read(parquet(pa.table([[1], [2]], names=["reward", "reward"])))


def test_parquet_ids_keep_every_digit():
    ids = [10**75 + 1, 10**75 + 2]
    uuids = pa.array([UUID(int=1).bytes, None], pa.uuid())
    content = parquet(pa.table({"id": pa.array(map(Decimal, ids), pa.decimal256(76, 0)), "uuid": uuids}))
    assert read(content).texts("id") == [str(number) for number in ids]
    assert read(content).texts("uuid") == [str(UUID(int=1)), None]


def test_an_unused_parquet_column_may_hold_anything():
    odd = {"list": [["a"]], "struct": [{"a": "b"}], "bytes": [b"\xff"], "nothing": [None]}
    odd |= {"far": pa.array([2**31 - 1], pa.date32()), "half": np.ones(1, np.float16)}
    odd |= {"ordered": pa.DictionaryArray.from_arrays(pa.array([0], pa.int8()), ["a"], ordered=True)}
    assert read(parquet(pa.table({**odd, "x": [3]}))).numbers("x").tolist() == [3]


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be set on Windows")
def test_parquet_timestamps_ignore_the_local_time_zone(monkeypatch):
    content = parquet(pa.table({"seen": [datetime(1970, 1, 2, 12, tzinfo=UTC)]}))
    try:
        with monkeypatch.context() as local:
            local.setenv("TZ", "Asia/Tokyo")
            time.tzset()
            assert read(content).texts("seen") == ["1970-01-02 12:00:00+00:00"]
    finally:
        time.tzset()
