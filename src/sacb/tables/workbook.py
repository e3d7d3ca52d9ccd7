"""The rows of one sheet of an Excel workbook, through openpyxl."""

import re
import shlex
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell

from sacb.errors import InputError
from sacb.spelling import name_key
from sacb.tables.column import NUMBER_TAG, Column, tagged_text
from sacb.tables.header import SAMPLE_ROWS, checked_header
from sacb.tables.limits import check_bytes, check_shape
from sacb.tables.rows import Row, columns_of_rows

_EXCEL_ROWS = 2**20
_ASKS_FOR_CALCULATION, _FORMULA = re.compile(rb'fullCalcOnLoad="(1|true)"'), re.compile(rb"<f[ >]")


def read_workbook(source: str, file: IO[bytes], sheet: str | None) -> tuple[list[Column], Sequence[int]]:
    """`sheet` may be None if only one visible sheet holds a table."""
    try:
        with zipfile.ZipFile(file) as archive, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About features that saving would lose.
            check_bytes(source, sum(part.file_size for part in archive.infolist()))
            book = _open(file, data_only=True)
            if not book.sheetnames and b"purl.oclc.org/ooxml" in archive.read("xl/workbook.xml"):
                raise InputError(
                    f"{source} is a Strict Open XML workbook, which cannot be read: "
                    "save it as an ordinary Excel Workbook (.xlsx) or as CSV UTF-8"
                )
            rows = _rows(source, file, _choose(source, book, sheet), _has_placeholders(archive))
            head = list(islice(rows, SAMPLE_ROWS))
            sample = [(row, [tagged_text(cell).lstrip(NUMBER_TAG) for cell in cells]) for row, cells in head]
            top, names = checked_header(source, sample)
            return columns_of_rows(source, _below(source, chain(head, rows), top, len(names)), names)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own for a file that it cannot read.
        raise InputError(
            f"{source} is a damaged xlsx workbook, or another kind of zip file: "
            "unpack it, or save it again as .xlsx or CSV UTF-8"
        ) from error


def _open(file: IO[bytes], *, data_only: bool) -> openpyxl.Workbook:
    book = openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # A wrong stated size would cut off rows.
    return book


def _choose(source: str, book: openpyxl.Workbook, name: str | None) -> Any:
    if name is not None:
        for sheet in book.worksheets:
            if sheet.title == name or (name not in book and name_key(sheet.title) == name_key(name)):
                return sheet
        raise InputError(f"{source} names no sheet. The sheets are {', '.join(map(repr, book.sheetnames))}")
    widths = {sheet: _width(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    # Beside a table, a sheet with one cell to a row holds notes.
    filled = [sheet for sheet in widths if widths[sheet] > 1] or [sheet for sheet in widths if widths[sheet]]
    if len(filled) > 1:
        raise InputError(
            f"{source} has several sheets ({', '.join(repr(sheet.title) for sheet in filled)}): "
            f"name one after the file's path, as in {shlex.quote(f'{source}#{filled[0].title}')}"
        )
    if not filled:
        raise InputError(f"{source} is empty: it needs a visible sheet with a header row and rows of data")
    return filled[0]


def _width(sheet: Any) -> int:
    """The most filled cells in a row: 0, 1, or 2 for several."""
    width = 0
    for row in islice(sheet.values, _EXCEL_ROWS):
        width = max(width, len(row) - row.count(None))
        if width > 1:
            return 2
    return width


def _has_placeholders(archive: zipfile.ZipFile) -> bool:
    """Whether it has formulas and asks to be calculated on opening. XlsxWriter then saves 0 for each."""
    # openpyxl reports that request for every workbook, so it is looked up in the file.
    parts = [name for name in archive.namelist() if name.endswith(".xml")]
    asks = any(_ASKS_FOR_CALCULATION.search(archive.read(name)) for name in parts if "workbook" in name)
    return asks and any(_FORMULA.search(archive.read(name)) for name in parts)


def _rows(
    source: str, file: IO[bytes], sheet: Any, has_placeholders: bool
) -> Iterator[tuple[int, list[object]]]:
    """The rows that are not blank, each up to its last filled cell."""
    formulas, unsaved = _formulas(file, sheet.title), (None, 0) if has_placeholders else (None,)
    for number, row in enumerate(sheet.iter_rows(), 1):
        check_shape(source, number, 1)
        # A cell with no saved value is either merely formatted, or a formula that was never calculated.
        if blanks := [
            c for c in row if c.value in unsaved and type(c) is ReadOnlyCell and c.data_type == "n"
        ]:
            written = next(cells for at, cells in formulas if at == number)
            if formula := next((c for c in blanks if written[c.column - 1] not in unsaved), None):
                raise InputError(
                    f"{source}, cell {formula.coordinate} has a formula but no saved value: "
                    "open the workbook in a spreadsheet program, recalculate it and save it"
                )
        cells = [cell.value for cell in row]
        while cells and not tagged_text(cells[-1]).strip():
            cells.pop()
        if cells:
            yield number, cells


def _formulas(file: IO[bytes], title: str) -> Iterator[tuple[int, Sequence[object]]]:
    """The sheet's rows with formulas in place of their values. Nothing is read until one is asked for."""
    yield from enumerate(_open(file, data_only=False)[title].values, 1)


def _below(source: str, rows: Iterator[tuple[int, list[object]]], top: int, width: int) -> Iterator[Row]:
    """The rows below the header, with their cells keyed by position."""
    for number, cells in rows:
        if number <= top:
            continue
        check_shape(source, number - top, width)
        if len(cells) > width:
            raise InputError(
                f"{source}, row {number}: column {len(cells)} has a value but no name in row {top}. "
                "Name or remove it"
            )
        yield number, dict(enumerate(cells))
