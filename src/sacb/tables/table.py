"""A file's columns as numbers, labels and features."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError, argument
from sacb.spelling import name_key
from sacb.tables.column import Column
from sacb.tables.limits import MAX_CATEGORIES
from sacb.tables.numerals import BOOLEAN_INITIALS, BOOLEANS, ISO_DATE, LOCAL_DATE, parse_dates
from sacb.tables.texts import BATCH, system_allocator

# What pandas, readr and Parquet writers call a row index that had no name.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1|__index_level_\d+__")
_FORMULA_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average):?", re.I)


@dataclass(frozen=True)
class Features:
    """Covariates of shape (n, d), with NaN for a missing value.

    Where `j` is in `categories`, column `j` holds positions in the level names `categories[j]`.
    """

    values: Floats
    names: tuple[str, ...]
    categories: dict[int, tuple[str, ...]]


class Table:
    """Named columns. Each is checked when it is asked for, so unused ones do no harm."""

    def __init__(
        self,
        source: str,
        columns: Sequence[Column],
        rows: Sequence[int],
        *,
        decimal: str | None = None,
        point_may_group: bool = False,
    ) -> None:
        self.source = source
        self.rows = rows  # Each row's number in the file.
        self._decimal = decimal
        self._point_may_group = point_may_group  # Whether 1.250 could mean 1250.
        self._columns: dict[str, Column] = {}
        for position, column in enumerate(columns):
            if not column.name:
                if position == 0 or not any(column.texts):
                    continue
                raise InputError(f"{source}: column {position + 1} has values but no name. Name or remove it")
            if twin := self._columns.get(name_key(column.name)):
                raise InputError(
                    f"{source} has duplicate columns {twin.name!r} and {column.name!r}: rename one"
                )
            self._columns[name_key(column.name)] = column
        self.columns = tuple(column.name for column in self._columns.values())

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        """Whether it has this column, in any spelling."""
        return name_key(name) in self._columns

    def find(self, name: str) -> str:
        """The file's own spelling of a column's name."""
        return self._column(name).name

    def place(self, index: int) -> str:
        """How a message names the row at `index`, such as "offers.csv, row 12"."""
        return f"{self.source}, row {self.rows[index]}"

    def texts(self, column: str, *, missing: bool = False) -> list[str | None]:
        """Each row's trimmed text. None if it is empty or, with `missing`, a marker such as NA."""
        cells = self._column(column)
        texts = np.fromiter((text or None for text in cells.texts), object, len(cells.texts))
        if missing:
            texts[cells.missing] = None
        return texts[cells.codes].tolist()

    def numbers(self, column: str, *, if_missing: str = "fill it in or remove the row") -> Floats:
        """A column with a finite number in every row."""
        cells = self._column(column)
        self._refuse(cells, cells.missing, f"is a missing value: {if_missing}")
        # Only where a number is required: in a feature, F may be a sex and N a direction.
        for booleans in BOOLEAN_INITIALS:
            if all(text.lower() in booleans for text in cells.texts):
                return np.array([booleans[text.lower()] for text in cells.texts])[cells.codes]
        return self.optional_numbers(column)

    def optional_numbers(self, column: str) -> Floats:
        """A column of finite numbers, with NaN where a value is missing."""
        cells = self._column(column)
        values = self._numbers(cells)
        invalid = ~np.isfinite(values) & ~cells.missing
        self._refuse(cells, invalid, f"is not a finite number{self._decimal_note()}: correct it")
        return values[cells.codes]

    def labels(self, column: str) -> tuple[Ints, tuple[str, ...]]:
        """Each row's class as a position in the sorted class names, and those names."""
        cells = self._column(column)
        empty = ~cells.texts.where(bool)
        self._refuse(cells, empty, "is an empty label: fill it in or remove the row")
        failed = cells.texts.where(lambda text: text == "#N/A" or _FORMULA_ERROR.fullmatch(text))
        self._refuse(cells, failed, "is a formula's error: correct it or remove the row")
        self.refuse_totals(column)
        positions, names = _levels(cells, ~empty)
        return positions.astype(np.int64)[cells.codes], names

    def refuse_rows(self, column: str, faulty: Mask, complaint: str) -> None:
        """Raise for the first faulty row, if there is one, and quote its cell."""
        if len(rows := np.flatnonzero(faulty)):
            cells = self._column(column)
            text = cells.texts.array[int(cells.codes[rows[0]])].as_py()
            cell = repr(text[:60]) if text else "the cell"
            more = f" ({len(rows):,} such rows in all)" if len(rows) > 1 else ""
            raise InputError(f"{self.place(rows[0])}, column {cells.name!r}: {cell} {complaint}{more}")

    def refuse_totals(self, *columns: str) -> None:
        """Refuse a last row that one of these columns, in that row alone, calls a total."""
        for cells in map(self._column, columns if len(self) > 1 else ()):
            last = int(cells.codes[-1])
            if (
                cells.stored[last]
                or cells.missing[last]
                or not _TOTAL.fullmatch(cells.texts.array[last].as_py())
            ):
                continue
            totals = cells.texts.where(_TOTAL.fullmatch)
            if np.count_nonzero(totals[cells.codes]) == 1:
                self._refuse(cells, totals, "looks like a row of totals: remove the row, or rename the label")

    @system_allocator()
    def features(self, exclude: Iterable[str] = (), categories: Iterable[str] = ()) -> Features:
        """Every column but those in `exclude`. Those in `categories` are categories whatever they hold."""
        excluded = {self._column(name) for name in exclude}
        declared = {self._column(name) for name in categories}
        kept = [c for c in self._columns.values() if c not in excluded and not _INDEX_NAME.fullmatch(c.name)]
        values = np.empty((len(self), len(kept)))
        levels = {}
        for j, column in enumerate(kept):
            by_text = None if column in declared else self._feature_values(column)
            if by_text is None:
                by_text, levels[j] = self._category(column)
            column.forget_numbers()
            pa.default_memory_pool().release_unused()
            for start in range(0, len(self), BATCH):  # In batches, to need no second copy of the column.
                values[start : start + BATCH, j] = by_text[column.codes[start : start + BATCH]]
            del by_text  # Before the next column is parsed.
        return Features(values, tuple(column.name for column in kept), levels)

    def _column(self, name: str) -> Column:
        name = str(name)  # A frame's columns may be numbered.
        if column := self._columns.get(name_key(name)):
            return column
        nearest = difflib.get_close_matches(name_key(name), self._columns, n=1)
        hint = f" Did you mean {self._columns[nearest[0]].name!r}?" if nearest else ""
        listed = ", ".join(map(repr, self.columns[:50])) + (", ..." if len(self.columns) > 50 else "")
        raise InputError(f"{self.source} has no column {name!r}.{hint} Its columns are {listed}")

    def _feature_values(self, column: Column) -> Floats | None:
        """The value of each text of a feature, or None if the feature is a category."""
        as_category = argument("categories", [column.name])
        remedy = f"correct or empty it, or pass {as_category} if the column is a category"
        values = self._numbers(column)
        invalid = np.isnan(values) & ~column.missing
        # Either decimal mark counts, so that the wrong one cannot turn numbers into a category.
        if not invalid.any() or column.is_mostly(~np.isnan(column.with_point) | ~np.isnan(column.with_comma)):
            self._refuse(column, invalid, f"is not a number{self._decimal_note()}: {remedy}")
            self._refuse(column, np.isinf(values), "is infinite: correct or empty it")
            return values
        self._refuse(
            column, column.texts.where(_FORMULA_ERROR.fullmatch), "is a formula's error: correct or empty it"
        )
        if column.is_mostly(column.texts.where(ISO_DATE.fullmatch)):
            days = parse_dates(column.texts)
            self._refuse(column, np.isnan(days) & ~column.missing, f"is not an ISO date: {remedy}")
            return days
        dates = column.texts.where(LOCAL_DATE.fullmatch)
        if column.is_mostly(dates):
            self._refuse(
                column,
                dates,
                "looks like a date or time, which is read only in the form 2024-12-31 or 2024-12-31 23:59: "
                f"write it so, or pass {argument('exclude', [column.name])} or {as_category}",
            )
        return None

    def _category(self, column: Column) -> tuple[Floats, tuple[str, ...]]:
        positions, names = _levels(column, ~column.missing)
        if len(names) > MAX_CATEGORIES:
            raise InputError(
                f"{self.source}, column {column.name!r} has {len(names):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}: group them, or pass {argument('exclude', [column.name])}"
            )
        return positions, names

    def _numbers(self, column: Column) -> Floats:
        """The number that each text stands for, or NaN."""
        if column.typed:
            return column.with_point
        decimal = self._decimal or column.evident_decimal or self._infer_decimal(column)
        values = column.with_point if decimal == "." else column.with_comma
        # Words such as "no" are numbers only beside 0 and 1, not among ages or prices.
        if (np.isnan(values) | (values == 0) | (values == 1)).all():
            booleans = np.fromiter((BOOLEANS.get(text.lower(), np.nan) for text in column.texts), np.float64)
            return np.where(np.isnan(values), booleans, values)
        return values

    def _infer_decimal(self, column: Column) -> str:
        """The decimal mark for a column that reads equally well with either."""
        if not column.texts.matching("[.,]" if self._point_may_group else ",").any():
            return "."
        doubtful = np.isfinite(column.with_point) & np.isfinite(column.with_comma)
        doubtful &= column.with_point != column.with_comma
        if not doubtful.any():
            return "."
        marks = {other.evident_decimal for other in self._columns.values() if not other.typed} - {None}
        if len(marks) != 1:
            self._refuse(
                column,
                doubtful,
                f"is ambiguous (decimals or thousands?): pass {argument('decimal', '.')} "
                f"or {argument('decimal', ',')}",
            )
        return "," if "," in marks else "."

    def _decimal_note(self) -> str:
        return f" under {argument('decimal', self._decimal)}" if self._decimal else ""

    def _refuse(self, column: Column, faulty: Mask, complaint: str) -> None:
        """Raise for the first row whose text is marked as faulty, if there is one."""
        if faulty.any():
            self.refuse_rows(column.name, faulty[column.codes], complaint)


def _levels(column: Column, present: Mask) -> tuple[Floats, tuple[str, ...]]:
    """Each text's position among the sorted names, NaN unless `present`, and those names."""
    names = sorted({text for text, keep in zip(column.texts, present, strict=True) if keep})
    if all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in names):
        names.sort(key=float)
    position = {name: float(i) for i, name in enumerate(names)}
    return np.array([position.get(text, np.nan) for text in column.texts]), tuple(names)
