"""JSON Lines and Excel workbooks follow the rules of any other table."""

import gzip
import json
import zipfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from sacb.errors import InputError
from sacb.tables import limits, read_table

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, **options):
    Path("t.jsonl").write_bytes(text.encode())
    return read_table("t.jsonl", **options)


def workbook(edits=(), **sheets):
    """Save sheets of rows, then make replacements in their XML."""
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save("made.xlsx")
    with zipfile.ZipFile("made.xlsx") as made, zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as edited:
        for name in made.namelist():
            xml = made.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            for old, new in edits:
                xml = xml.replace(old, new)
            edited.writestr(name, xml)
    return "t.xlsx"


def test_json_lines():
    table = read(
        '\ufeff{"id": 1234567890123456789, "won": true, "x": 1.250}\r\n\n'
        '{"x": null, "won": false, "id": "007"}\n'
        '{"won": 1, "id": 7.0, "user": {"city": "Z\\u00fcrich"}}',
        decimal=",",
    )
    assert table.texts("id") == ["1234567890123456789", "007", "7"]
    assert table.numbers("won").tolist() == [1, 0, 1]
    assert_array_equal(table.optional_numbers("x"), [1.25, np.nan, np.nan])
    assert table.texts("user.city") == [None, None, "Zürich"]
    assert table.place(1) == "t.jsonl, row 3"


def test_a_key_that_first_appears_late():
    assert read('{"a": 1}\n' * 1500 + '{"b": 2}').texts("b") == [None] * 1500 + ["2"]


@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_object_or_array(indent):
    assert read(json.dumps({"x": 1}, indent=indent)).texts("x") == ["1"]
    assert read(json.dumps([{"x": 1}, {"x": "a"}], indent=indent)).texts("x") == ["1", "a"]
    assert len(read("[]", allow_empty=True)) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"x": 1}\n\n{"x": 2\n{"x": 3}', "row 3 is not valid JSON"),
        ("{'x': 1}", "row 1 is not valid JSON"),
        ('// note\n{"x": 1}', "row 1 is not valid JSON"),
        ('{\n"x": 1,\ny}', "row 3 is not valid JSON"),
        ('{"x": 1}\n[2]', "row 2 is not a JSON object"),
        ('{"x": 1, "x": 2}', "row 1 .* key 'x' twice"),
        ('{"x": 1}\n{"X": 2}', "duplicate columns"),
        ('{"x": "\\ud83d"}', "row 1 cannot be read"),
        ('{"x": Infinity}', "row 1, column 'x': 'inf'"),
        ('{"x": 1}\n{"x": [2]}', r"row 2, column 'x': '\[2\]'"),
    ],
)
def test_faulty_json(text, message):
    with pytest.raises(InputError, match=message):
        read(text).features()


def test_a_workbook_with_titles_and_typed_cells():
    rows = [
        [None, "Offers"],
        [],
        [None, "id", "when", "won", "price", "city"],
        [None, 7.0, date(1970, 1, 3), True, 1.234, "Zürich"],
        [],
        [None, "007", datetime(1970, 1, 2, 12), False, "2,5"],
    ]
    table = read_table(workbook([('ref="A1:F6"', 'ref="A1"')], log=rows))
    assert (table.texts("id"), table.place(1)) == (["7", "007"], "t.xlsx, row 6")
    assert_array_equal(table.features(["id"]).values, [[2, 1, 1.234, 0], [1.5, 0, 2.5, np.nan]])


def test_the_zero_that_xlsxwriter_saves_for_a_formula_is_no_value():
    rows, zero = [["x", "y"], [0, 1], ["=1+1", 0]], ("<f>1+1</f><v>", "<f>1+1</f><v>0")
    with pytest.raises(InputError, match="cell A3 has a formula but no saved value"):
        read_table(workbook([zero], log=rows))
    calculated = workbook([zero, (' fullCalcOnLoad="1"', "")], log=rows)
    assert read_table(calculated).texts("x") == ["0", "0"]


def test_formulas_are_read_by_their_saved_values():
    rows = [["x", "y"], ["=1+1", 1], ['=""', 2], ["=1/0", 3]]
    with pytest.raises(InputError, match="cell A2 has a formula but no saved value"):
        read_table(workbook(log=rows))
    saved = [
        ("<f>1+1</f><v>", "<f>1+1</f><v>2"),
        ('><f>""</f>', ' t="str"><f>""</f>'),
        ("><f>1/0</f><v>", ' t="e"><f>1/0</f><v>#DIV/0!'),
        ("<v>1</v>", ""),
    ]
    table = read_table(workbook(saved, log=rows))
    assert (table.texts("x"), table.texts("y")) == (["2", None, "#DIV/0!"], [None, "2", "3"])
    with pytest.raises(InputError, match="row 4, column 'x': '#DIV/0!'"):
        table.features()


def test_sheets():
    march, april = [["x", "y"], [3, 0]], [["x", "y"], [4, 0]]
    assert read_table(workbook(notes=[["Read me"]], hidden=april, march=march)).texts("x") == ["3"]
    with pytest.raises(InputError, match=r"several sheets \('march', 'april'\).*t\.xlsx#march"):
        read_table(workbook(march=march, april=april))
    assert read_table("t.xlsx#April").texts("x") == ["4"]
    with pytest.raises(InputError, match=r"names no sheet.*'april'"):
        read_table("t.xlsx#May")


def test_a_strict_open_xml_workbook_is_named():
    usual, strict = "schemas.openxmlformats.org", "purl.oclc.org/ooxml"
    edits = [
        (f"{usual}/spreadsheetml/2006/main", f"{strict}/spreadsheetml/main"),
        (f"{usual}/officeDocument/2006/relationships", f"{strict}/officeDocument/relationships"),
    ]
    with pytest.raises(InputError, match="Strict Open XML"):
        read_table(workbook(edits, log=[["x", "y"], [1, 2]]))


def test_a_workbook_with_a_text_filter():
    """openpyxl before 3.1.3 cannot open it."""
    rule = '<customFilters><customFilter operator="notEqual" val="web"/></customFilters>'
    text_filter = f'<autoFilter ref="A1:B2"><filterColumn colId="0">{rule}</filterColumn></autoFilter>'
    edits = [("</sheetData>", f"</sheetData>{text_filter}")]
    assert read_table(workbook(edits, log=[["x", "y"], ["web", 2]])).texts("x") == ["web"]


def test_faulty_workbooks():
    with pytest.raises(InputError, match="is empty"):
        read_table(workbook())
    with pytest.raises(InputError, match="row 2: column 4 has a value but no name"):
        read_table(workbook(log=[["x", "y"], [1, 2, None, "note"], [3, 4], [5, 6]]))
    for content, message in [
        (Path("t.xlsx").read_bytes()[:-40], "damaged xlsx"),
        (bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600), r"old \.xls workbook"),
    ]:
        Path("t.xlsx").write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_table("t.xlsx")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS", "MAX_ROWS", "MAX_COLUMNS"])
@pytest.mark.parametrize("name", ["t.xlsx", "t.jsonl.gz", "t.parquet"])
def test_limits_hold_for_what_a_file_expands_to(name, limit, monkeypatch):
    text = "a" * 1000
    workbook(log=[["x", "y"], *[[text, 1]] * 100], edits=[("<sheetData>", "<sheetData>" + " " * 100_000)])
    Path("t.jsonl.gz").write_bytes(gzip.compress(f'{{"x": "{text}", "y": 1}}\n'.encode() * 100))
    pq.write_table(pa.table({"x": [text] * 100, "y": [1] * 100}), "t.parquet")
    assert len(read_table(name)) == 100
    assert Path(name).stat().st_size < 50_000
    value = {"MAX_BYTES": 50_000, "MAX_CELLS": 199, "MAX_ROWS": 99, "MAX_COLUMNS": 1}[limit]
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match="limit"):
        read_table(name)
