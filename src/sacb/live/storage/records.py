"""Every query on a store, in SQL that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from sacb.live.setup import FEW_ARMS, Arm, Setup, new_token
from sacb.live.storage import schema
from sacb.live.storage.schema import Head, NewDecision, Report, Spending

LIST_LIMIT = 1_000
# Snapshots of this many releases are kept, so that they can run side by side.
_KEPT_SNAPSHOTS = 3
DECISION_COLUMNS, _REPORT_COLUMNS = ", ".join(NewDecision._fields), ", ".join(Report._fields)


def in_pieces(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (values[start : start + LIST_LIMIT] for start in range(0, len(values), LIST_LIMIT))


def with_values(columns: Iterable[tuple[str, Sequence[Any]]]) -> dict[str, Sequence[Any]]:
    """Of named columns, those in which some cell is not None."""
    return {name: cells for name, cells in columns if cells[0] is not None or cells.count(None) < len(cells)}


def _range_of(table: str, of_metrics: bool = False) -> str:
    kind = " AND metric IS NOT NULL" if of_metrics else " AND metric IS NULL"
    return "number > ? AND number <= ?" + (kind if table == "reports" else "")


class Records(ABC):
    """The queries on one connection. In them, `?` is a parameter and `@` marks a table."""

    _KEY_TYPE: ClassVar[str]
    _BYTES_TYPE: ClassVar[str]
    # What makes a query lock the decisions that it reads.
    _LOCKING: ClassVar[str]

    @abstractmethod
    def execute(self, query: str, parameters: Sequence[Any] = ()) -> Any:
        """Return the cursor."""

    def queue(self, query: str, parameters: Sequence[Any] = ()) -> None:
        """For a statement whose result is not needed. It may be sent with the next, to save a round trip."""
        self.execute(query, parameters)

    @abstractmethod
    def _insert_many(self, table: str, columns: str, rows: Sequence[Sequence[Any]]) -> None: ...

    @abstractmethod
    def _in_list(self, values: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        """The SQL that follows a column to test for one of these values, and its parameters."""

    @abstractmethod
    def head(self) -> Head:
        """The setup's version, the time, and where the journal ends."""

    @abstractmethod
    def add_decisions(self, decisions: Sequence[NewDecision]) -> Head:
        """Return the head, with these as the last decisions. Raises `RaceError` if an id is taken."""

    def settled(self, table: str) -> int:
        """A number up to which no further row will appear in this table of the journal."""
        return self.last(table)

    def take_turn(self) -> None:  # noqa: B027  SQLite has one writer at a time anyway.
        """Take the lock that sticky and limited decisions share, until this transaction ends."""

    def last(self, table: str) -> int:
        return self._value(f"SELECT coalesce(max(number), 0) FROM @{table}")

    def _listed(self, query: str, values: Sequence[Any]) -> Iterator[Any]:
        """The rows of a query in which `IN (*)` tests for one of these values."""
        for some in in_pieces(values):
            condition, parameters = self._in_list(some)
            yield from self.execute(query.replace("IN (*)", condition), parameters).fetchall()

    def _value(self, query: str, parameters: Sequence[Any] = ()) -> Any:
        row = self.execute(query, parameters).fetchone()
        return row and row[0]

    def _delete(self, table: str, column: str, values: Sequence[Any]) -> list[int]:
        """Return the rows' numbers."""
        query = f"DELETE FROM @{table} WHERE {column} IN (*) RETURNING number"
        return [number for (number,) in self._listed(query, values)]

    # The whole store

    def create_tables(self) -> None:
        for statement in schema.SCHEMA:
            typed = statement.replace("KEY_TYPE", self._KEY_TYPE).replace("BYTES_TYPE", self._BYTES_TYPE)
            self.execute(typed)

    def pages(self, table: str) -> Iterator[list[Any]]:
        """All of a table's rows."""
        cursor = self.execute(f"SELECT * FROM @{table}")
        while rows := cursor.fetchmany(LIST_LIMIT):
            yield rows

    def insert(self, table: str, rows: Sequence[Sequence[Any]], columns: str = "") -> None:
        if rows:
            self._insert_many(table, columns, rows)

    def replace_all(self, source: "Records") -> None:
        """Make this store hold what `source` does. Models that followed its old rows are then rebuilt."""
        for table in schema.TABLES:
            self.execute(f"DELETE FROM @{table}")
            for rows in source.pages(table):
                self.insert(table, rows)
        self.save_setup(self.setup()[1].revised())

    # The setup and the arms

    def setup(self) -> tuple[str, Setup]:
        """The version is read first, so it is out of date if the arms have changed meanwhile."""
        version, text = self.execute("SELECT version, json FROM @setup").fetchone()
        return version, Setup.from_json(text, self.recent_arms())

    def add_setup(self, setup: Setup) -> None:
        self.insert("setup", [(new_token(), setup.to_json(), 0)])
        self.insert("arms", list(setup.arms.values()))

    def save_setup(self, setup: Setup) -> None:
        self.execute("UPDATE @setup SET version = ?, json = ?", [new_token(), setup.to_json()])
        self.execute("DELETE FROM @snapshots WHERE revision <> ?", [setup.revision])

    def recent_arms(self) -> dict[int, Arm]:
        """Those in use and the latest retired, by number."""
        retired = f"SELECT * FROM @arms WHERE retired > 0 ORDER BY retired DESC, number DESC LIMIT {FEW_ARMS}"
        query = f"SELECT * FROM @arms WHERE retired = 0 UNION ALL SELECT * FROM ({retired}) AS r ORDER BY 1"
        return {row[0]: Arm._make(row) for row in self.execute(query)}

    def all_arms(self) -> list[Arm]:
        return list(map(Arm._make, self.execute("SELECT * FROM @arms ORDER BY number")))

    def find_arms(self, column: str, values: Iterable[Any]) -> list[Arm]:
        return list(map(Arm._make, self._listed(f"SELECT * FROM @arms WHERE {column} IN (*)", list(values))))

    def save_arms(self, arms: Sequence[Arm]) -> None:
        self._delete("arms", "number", [arm.number for arm in arms])
        self.insert("arms", arms)

    # Decisions and rewards

    def find_decisions(self, ids: Sequence[str]) -> dict[str, NewDecision]:
        query = f"SELECT {DECISION_COLUMNS} FROM @decisions WHERE id IN (*)"
        return {row[0]: NewDecision._make(row) for row in self._listed(query, ids)}

    def latest_decisions(self, units: Iterable[str]) -> list[NewDecision]:
        """The last of each unit that has any."""
        lasts = "SELECT max(number) FROM @decisions WHERE unit IN (*) GROUP BY unit"
        query = f"SELECT {DECISION_COLUMNS} FROM @decisions WHERE number IN ({lasts})"
        return list(map(NewDecision._make, self._listed(query, list(units))))

    def first_rewound(self, earliest: float, latest: float) -> int | None:
        """The first decision whose clock had been set back from a time within this range."""
        query = (
            "SELECT number FROM @decisions WHERE rewound_from BETWEEN ? AND ? ORDER BY rewound_from LIMIT 1"
        )
        return self._value(query, [earliest, latest])

    def lock_decisions(self, ids: Iterable[str]) -> dict[str, tuple[int, float]]:
        """The number and time of each known id. No one else can report on it until the transaction ends."""
        # Locks are taken in one order, so that two batches cannot deadlock.
        query = f"SELECT id, number, time FROM @decisions WHERE id IN (*) ORDER BY id{self._LOCKING}"
        return {id: (number, time) for id, number, time in self._listed(query, sorted(set(ids)))}

    def find_reports(self, decisions: Sequence[int]) -> dict[tuple[int, str | None], list[Report]]:
        """The reports for each decision and metric, in order. The reward's metric is None."""
        found, query = defaultdict(list), f"SELECT {_REPORT_COLUMNS} FROM @reports WHERE decision IN (*)"
        for row in self._listed(f"{query} ORDER BY number", decisions):
            found[row[0], row[-1]].append(Report._make(row))
        return found

    def add_reports(self, reports: Sequence[Report]) -> None:
        self.insert("reports", reports, _REPORT_COLUMNS)

    def add_past(self, rows: Iterable[Sequence[Any]], first: int) -> None:
        """A row is (arm, reward, probability, unit, context, attributes, slot). `first` numbers the first."""
        self.insert("past", [(number, *row) for number, row in enumerate(rows, first)])

    def count_past(self) -> int:
        return self._value("SELECT count(1) FROM @past")

    def page(self, table: str, columns: Sequence[str], after: int, last: int, limit: int) -> list[Any]:
        """The next rows by number, each with its number first.

        Reports are those of the reward, or with the column "metric" those of the other outcomes.
        """
        wanted = _range_of(table, of_metrics="metric" in columns)
        query = f"SELECT number, {', '.join(columns)} FROM @{table} WHERE {wanted} ORDER BY number LIMIT ?"
        return self.execute(query, [after, last, limit]).fetchall()

    def count_rows(self, table: str, after: int, last: int) -> tuple[int, float | None]:
        """How many rows of the journal a model reads between these numbers, and their earliest time."""
        query = f"SELECT count(1), min(time) FROM @{table} WHERE {_range_of(table)}"
        return self.execute(query, [after, last]).fetchone()

    def find_rows(self, table: str, columns: Sequence[str], numbers: Sequence[int]) -> dict[int, Any]:
        query = f"SELECT number, {', '.join(columns)} FROM @{table} WHERE number IN (*)"
        return {row[0]: row[1:] for row in self._listed(query, numbers)}

    # Limits

    def first_since(self, time: float, last: int) -> tuple[int, float]:
        """The number and time of the first decision since then. Times are not indexed, so it bisects."""

        def following(number: int) -> tuple[int, float]:
            query = "SELECT number, time FROM @decisions WHERE number >= ? ORDER BY number LIMIT 1"
            return self.execute(query, [number]).fetchone() or (last + 1, time)

        return following(bisect_left(range(last), time, key=lambda number: following(number)[1]))

    def find_spending(self, names: Sequence[str]) -> dict[str, Spending]:
        """The latest version of each name that has any."""
        latest = "FROM @spending WHERE budget = column1 ORDER BY period DESC LIMIT 1"
        columns = ", ".join(f"(SELECT {name} {latest})" for name in ("period", "spent", "price"))
        found = dict[str, Spending]()
        for some in in_pieces(names):
            query = f"SELECT column1, {columns} FROM (VALUES {', '.join(['(?)'] * len(some))}) AS names"
            found |= {row[0]: Spending._make(row) for row in self.execute(query, some) if row[1] is not None}
        return found

    def all_spending(self) -> list[Spending]:
        return list(map(Spending._make, self.execute("SELECT * FROM @spending")))

    def save_spending(self, rows: Sequence[Spending]) -> None:
        """Each has the version of the row that it replaces."""
        for some in in_pieces(rows):
            old = {row.version for row in some}
            self.insert("spending", [(name, max(old) + 1, spent, price) for name, _, spent, price in some])
            (in_names, names), (in_old, versions) = map(self._in_list, ([row.name for row in some], [*old]))
            self.queue(
                f"DELETE FROM @spending WHERE budget {in_names} AND period {in_old}", [*names, *versions]
            )

    def drop_spending(self, names: Iterable[str]) -> None:
        for name in names:
            self.execute("DELETE FROM @spending WHERE budget IN (?, ?)", [name, f"pace:{name}"])

    # Removing rows

    def ids_of_units(self, units: Sequence[str]) -> list[str]:
        return [id for (id,) in self._listed("SELECT id FROM @decisions WHERE unit IN (*)", units)]

    def delete_decisions(self, column: str, values: Sequence[str]) -> int:
        """With their reports. Those go last, so that one which was being added meanwhile goes too."""
        self._delete("reports", "decision", numbers := self._delete("decisions", column, values))
        return len(numbers)

    def erase_units(self, units: Sequence[str]) -> int:
        """Return the number of decisions and warm-start rows that they had."""
        count = self.delete_decisions("unit", units) + len(self._delete("past", "unit", units))
        if count:
            self.execute("UPDATE @setup SET erasures = erasures + 1")
        return count

    def erasures(self) -> int:
        """The erasures whose rows may still lie in unused parts of the disk."""
        return self._value("SELECT erasures FROM @setup")

    def clear_erasures(self, count: int) -> None:
        self.execute("UPDATE @setup SET erasures = 0 WHERE erasures = ?", [count])

    # Snapshots

    def find_snapshot(self, code: str, revision: str) -> bytes | None:
        return self._value("SELECT model FROM @snapshots WHERE code = ? AND revision = ?", [code, revision])

    def save_snapshot(self, code: str, revision: str, position: int, model: bytes) -> None:
        self.execute(
            "INSERT INTO @snapshots VALUES (?, ?, ?, ?) ON CONFLICT (code) DO UPDATE "
            "SET (revision, position, model) = (excluded.revision, excluded.position, excluded.model)",
            [code, revision, position, model],
        )
        latest = "SELECT code FROM @snapshots ORDER BY position DESC LIMIT ?"
        self.execute(f"DELETE FROM @snapshots WHERE code NOT IN ({latest})", [_KEPT_SNAPSHOTS])
