"""Every query on a store, in SQL that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, ClassVar

from sacb.live.setup import Setup, new_token
from sacb.live.storage import schema
from sacb.live.storage.schema import Call, Change, Kind, NewDecision, StoredReward, Total

DAY = 86_400
_LIST_LIMIT = 1_000
# Snapshots of this many releases are kept, so that they can run side by side.
_KEPT_SNAPSHOTS = 3
_JOINED = "@decisions d LEFT JOIN @rewards r ON r.decision = d.number"
# Both take the time before which a decision's wait is over. `_REWARD` then takes a silent one's reward.
_STATUS = (
    "CASE WHEN r.value IS NOT NULL THEN 'rewarded' WHEN r.decision IS NOT NULL THEN 'void' "
    "WHEN d.time < ? THEN 'silent' ELSE 'pending' END"
)
_REWARD = "CASE WHEN r.decision IS NULL AND d.time < ? THEN CAST(? AS DOUBLE PRECISION) ELSE r.value END"
ENTRY_COLUMNS = "kind, time, remaining, decision, arm, was_void, earlier, value"


class Records(ABC):
    """The queries on one connection. In them, `?` is a parameter and `@` marks a table."""

    _KEY_TYPE: ClassVar[str]
    _BYTES_TYPE: ClassVar[str]
    # The table that takes the journal's new entries, and what makes a query lock the decisions that it reads.
    _NEW_ENTRIES: ClassVar[str]
    _LOCKING: ClassVar[str]

    @abstractmethod
    def _execute(self, query: str, parameters: Sequence[Any] = ()) -> Any:
        """Return the cursor."""

    @abstractmethod
    def _execute_many(self, query: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def head(self) -> tuple[str, float, int, float, float]:
        """The fields of a `StoreState` but the setup."""

    def _insert_many(self, query: str, rows: Sequence[Sequence[Any]]) -> None:
        """Run a statement in which `(*)` stands for the rows, of which there is at least one."""
        self._execute_many(query.replace("(*)", f"({_marks(len(rows[0]))})"), rows)

    def _listed(self, query: str, values: Sequence[Any]) -> Iterator[Any]:
        """The rows of a query in which `(*)` stands for the list of values."""
        for start in range(0, len(values), _LIST_LIMIT):
            some = values[start : start + _LIST_LIMIT]
            yield from self._execute(query.replace("(*)", f"({_marks(len(some))})"), some).fetchall()

    def _value(self, query: str, parameters: Sequence[Any] = ()) -> Any:
        row = self._execute(query, parameters).fetchone()
        return row and row[0]

    # The whole store

    def create_tables(self) -> None:
        for statement in schema.SCHEMA:
            self._execute(
                statement.replace("KEY_TYPE", self._KEY_TYPE).replace("BYTES_TYPE", self._BYTES_TYPE)
            )

    def pages(self, table: str) -> Iterator[list[Any]]:
        """All of a table's rows."""
        cursor = self._execute(f"SELECT * FROM @{table}")
        while rows := cursor.fetchmany(_LIST_LIMIT):
            yield rows

    def insert(self, table: str, rows: Sequence[Sequence[Any]], columns: str = "") -> None:
        if rows:
            self._insert_many(f"INSERT INTO @{table} {columns} VALUES (*)", rows)

    def replace_all(self, source: "Records") -> None:
        """Make this store hold what `source` does. Models that followed its old rows are then rebuilt."""
        self._execute("DELETE FROM @snapshots")
        for table in schema.TABLES:
            self._execute(f"DELETE FROM @{table}")
            for rows in source.pages(table):
                self.insert(table, rows)
        self.save_setup(Setup.from_json(self.setup()[1]).revised())

    def setup(self) -> tuple[str, str]:
        """The setup's version and its JSON."""
        return self._execute("SELECT version, json FROM @setup").fetchone()

    def add_setup(self, setup: Setup) -> None:
        self.insert("setup", [(new_token(), setup.to_json(), 0)])

    def save_setup(self, setup: Setup) -> None:
        self._execute("UPDATE @setup SET version = ?, json = ?", [new_token(), setup.to_json()])
        self._execute("DELETE FROM @snapshots WHERE revision <> ?", [setup.revision])

    # Decisions and rewards

    def add_decisions(
        self, numbers: Sequence[int], decisions: Sequence[NewDecision], rewound_from: float | None
    ) -> None:
        numbered = list(zip(numbers, decisions, strict=True))
        self.insert("decisions", [(number, *decision, rewound_from) for number, decision in numbered])
        self._note(Kind.DECIDE, decisions[0].time, [Change(number, made.arm) for number, made in numbered])

    def find_decisions(self, ids: Sequence[str]) -> dict[str, NewDecision]:
        query = f"SELECT {', '.join(NewDecision._fields)} FROM @decisions WHERE id IN (*)"
        return {row[0]: NewDecision._make(row) for row in self._listed(query, ids)}

    def decision_times(self, numbers: Sequence[int]) -> list[float]:
        query = "SELECT time FROM @decisions WHERE number IN (*) ORDER BY number"
        return [time for (time,) in self._listed(query, numbers)]

    def first_rewound(self, earliest: float, latest: float) -> int | None:
        """The first decision whose clock had been set back from a time within this range."""
        query = (
            "SELECT number FROM @decisions WHERE rewound_from BETWEEN ? AND ? ORDER BY rewound_from LIMIT 1"
        )
        return self._value(query, [earliest, latest])

    def lock_rewards(self, ids: Iterable[str]) -> dict[str, StoredReward]:
        """The rewards of the known ids, which no one else can then change until the transaction ends."""
        # Locks are taken in one order, so that two batches cannot deadlock.
        query = f"SELECT id, number, arm, time FROM @decisions WHERE id IN (*) ORDER BY id{self._LOCKING}"
        decisions = list(self._listed(query, sorted(set(ids))))
        query = "SELECT decision, value, reported, is_final FROM @rewards WHERE decision IN (*)"
        rewards = {row[0]: (True, *row[1:]) for row in self._listed(query, [row[1] for row in decisions])}
        return {
            id: StoredReward._make((number, arm, time, *rewards.get(number, (False, None, None, False))))
            for id, number, arm, time in decisions
        }

    def find_events(self, decisions: Sequence[int]) -> dict[tuple[int, str], float]:
        rows = self._listed("SELECT decision, name, value FROM @events WHERE decision IN (*)", decisions)
        return {(decision, name): value for decision, name, value in rows}

    def save_rewards(
        self, kind: Kind, now: float, pairs: Sequence[tuple[StoredReward, StoredReward]]
    ) -> None:
        """Each pair is a decision's reward as it was, and as it is to be."""
        self._insert_many(
            "INSERT INTO @rewards VALUES (*) ON CONFLICT (decision) DO UPDATE "
            "SET value = excluded.value, reported = excluded.reported, is_final = excluded.is_final",
            [(new.decision, new.value, new.reported, int(new.is_final)) for _, new in pairs],
        )
        changes = [
            Change(old.decision, old.arm, int(old.exists and old.value is None), old.value, new.value)
            for old, new in pairs
        ]
        self._note(kind, now, changes)

    def add_past(self, rows: Iterable[Sequence[Any]]) -> None:
        """A row is (arm, reward, probability, unit, context)."""
        first = self._value("SELECT coalesce(max(number), 0) + 1 FROM @past")
        self.insert("past", [(number, *row) for number, row in enumerate(rows, first)])

    # Removing rows

    def erase_units(self, units: Sequence[str]) -> int:
        """Return the number of decisions and warm-start rows that they had."""
        decisions = [row[0] for row in self._listed("SELECT number FROM @decisions WHERE unit IN (*)", units)]
        past = [row[0] for row in self._listed("SELECT number FROM @past WHERE unit IN (*)", units)]
        self._delete("past", "number", past)
        self._delete_decisions(decisions)
        if decisions or past:
            self._execute("UPDATE @setup SET erasures = erasures + 1")
        return len(decisions) + len(past)

    def erasures(self) -> int:
        """The erasures whose rows may still lie in unused parts of the disk."""
        return self._value("SELECT erasures FROM @setup")

    def clear_erasures(self, count: int) -> None:
        self._execute("UPDATE @setup SET erasures = 0 WHERE erasures = ?", [count])

    def drop_before(self, time: float) -> int:
        rows = self._execute("SELECT number FROM @decisions WHERE time < ?", [time])
        self._delete_decisions(numbers := [number for (number,) in rows])
        return len(numbers)

    def _delete_decisions(self, numbers: list[int]) -> None:
        if not numbers:
            return
        for table, column in (("rewards", "decision"), ("events", "decision"), ("decisions", "number")):
            self._delete(table, column, numbers)
        # One pass over the journal, which has no index of decisions since that would slow every call.
        self._execute(
            "DELETE FROM @journal WHERE NOT EXISTS (SELECT 1 FROM @decisions WHERE number = decision)"
        )

    def _delete(self, table: str, column: str, values: Sequence[int]) -> None:
        self._execute_many(f"DELETE FROM @{table} WHERE {column} = ?", [(value,) for value in values])

    # What a model learns from

    def _note(self, kind: Kind, time: float, changes: Sequence[Change]) -> None:
        entries = [(int(kind), time, len(changes) - done, *change) for done, change in enumerate(changes, 1)]
        self.insert(self._NEW_ENTRIES, entries, f"({ENTRY_COLUMNS})")

    def last_position(self) -> int:
        return self._value("SELECT coalesce(max(position), 0) FROM @journal")

    def calls(self, after: int, last: int, entries: int) -> list[Call]:
        """The journal's next calls, each whole, with about so many entries in all."""
        query = (
            "SELECT position, kind, j.time, remaining, decision, j.arm, was_void, earlier, value, "
            "slot, slots, overlap FROM (SELECT * FROM @journal WHERE position > ? AND position <= ? "
            "ORDER BY position LIMIT ?) AS j LEFT JOIN @decisions ON number = decision ORDER BY position"
        )
        # A limit that is no larger than need be keeps PostgreSQL from joining by a scan of all decisions.
        rows = self._execute(query, [after, last, min(entries, last - after)]).fetchall()
        if rows and (remaining := rows[-1][3]):
            rows += self._execute(query, [rows[-1][0], rows[-1][0] + remaining, remaining]).fetchall()
        # A call is told by where it ends, which still holds once some of its entries have been erased.
        calls = (list(group) for _, group in groupby(rows, lambda row: (row[0] + row[3], row[1], row[2])))
        return [_call(rows) for rows in calls]

    def contexts(self, numbers: Sequence[int]) -> dict[int, str]:
        """The contexts of decisions, or by their negated numbers those of warm-start rows."""
        if numbers and numbers[0] < 0:
            query = "SELECT -number, context FROM @past WHERE number IN (*)"
            return dict(self._listed(query, [-number for number in numbers]))
        return dict(self._listed("SELECT number, context FROM @decisions WHERE number IN (*)", numbers))

    def unseen(self, numbers: Sequence[int]) -> list[int]:
        query = "SELECT number FROM @decisions WHERE number IN (*) AND is_unseen = 1"
        return [number for (number,) in self._listed(query, numbers)]

    def current_rewards(self, numbers: Sequence[int]) -> dict[int, float | None]:
        return dict(self._listed("SELECT decision, value FROM @rewards WHERE decision IN (*)", numbers))

    def past_rewards(self) -> list[Any]:
        """A row is (number, arm, reward, probability)."""
        return self._execute("SELECT number, arm, value, probability FROM @past ORDER BY number").fetchall()

    def find_snapshot(
        self, code: str, revision: str, after: int, earliest: int, max_bytes: int
    ) -> bytes | None:
        """This code's model, if it has had more lessons than `after` and has read as far as `earliest`."""
        query = (
            "SELECT model FROM @snapshots WHERE code = ? AND revision = ? AND lessons > ? AND position >= ?"
        )
        return self._value(f"{query} AND length(model) <= ?", [code, revision, after, earliest, max_bytes])

    def save_snapshot(self, code: str, revision: str, lessons: int, position: int, model: bytes) -> None:
        """Replace this code's snapshot, unless that is further on."""
        self._execute(
            "INSERT INTO @snapshots AS kept VALUES (?, ?, ?, ?, ?) ON CONFLICT (code) DO UPDATE "
            "SET (revision, lessons, position, model) = "
            "(excluded.revision, excluded.lessons, excluded.position, excluded.model) "
            "WHERE kept.revision <> excluded.revision OR kept.position <= excluded.position",
            [code, revision, lessons, position, model],
        )
        latest = "SELECT code FROM @snapshots ORDER BY position DESC LIMIT ?"
        self._execute(f"DELETE FROM @snapshots WHERE code NOT IN ({latest})", [_KEPT_SNAPSHOTS])

    # What users read

    def history(self, setup: Setup, now: float, after: int, last: int, limit: int) -> list[Any]:
        """A row is (number, reward, status) and then the fields of a `NewDecision`."""
        expired = _expired_before(setup, now)
        return self._execute(
            f"SELECT number, {_REWARD}, {_STATUS}, {', '.join(NewDecision._fields)} FROM {_JOINED} "
            "WHERE number > ? AND number <= ? ORDER BY number LIMIT ?",
            [expired, setup.silent_reward, expired, after, last, limit],
        ).fetchall()

    def totals(self, setup: Setup, now: float, last: int) -> list[Total]:
        expired = _expired_before(setup, now)
        rows = self._execute(
            "SELECT arm, status, age, count(1), count(reward), sum(reward - cost), min(reward), max(reward) "
            f"FROM (SELECT arm, cost, {_STATUS} AS status, {_REWARD} AS reward, "
            "CASE WHEN time BETWEEN ? AND ? THEN 0 WHEN time BETWEEN ? AND ? THEN 1 ELSE 2 END AS age "
            f"FROM {_JOINED} WHERE number <= ?) AS judged GROUP BY arm, status, age",
            [expired, expired, setup.silent_reward, now - DAY, now, now - 7 * DAY, now, last],
        )
        return [Total(*row) for row in rows]

    def count_past(self) -> int:
        return self._value("SELECT count(1) FROM @past")

    def first_decision(self) -> int:
        return self._value("SELECT coalesce(min(number), 1) FROM @decisions")


def _call(rows: list[Any]) -> Call:
    slots = [(row[9], row[10], row[11], row[4:9]) for row in rows if row[9]]
    return Call(rows[-1][0], rows[0][1], rows[0][2], [row[4:9] for row in rows], slots)


def _marks(count: int) -> str:
    return ", ".join("?" * count)


def _expired_before(setup: Setup, now: float) -> float:
    return now - (setup.wait or float("inf"))
