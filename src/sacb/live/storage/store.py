"""The one interface between a bandit and its database."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from sacb.errors import argument
from sacb.live.errors import DamagedStoreError, RaceError, UnusableStoreError
from sacb.live.setup import Arm, new_token
from sacb.live.storage.records import Records
from sacb.live.storage.schema import VERSION, NewDecision, StoreState

# Clocks that differ by no more than so many seconds are taken to agree.
CLOCK_TOLERANCE = 300.0
_PAGE_ROWS = 5_000
# A state is reused for so long, with this machine's clock standing in for the database's.
_RECENT_SECONDS = 1.0


class Store(ABC):
    """Threads may share one. A block that writes is one transaction, and is on the disk once it ends.

    Attributes:
        name: The store's path or address, with no password, for messages.
    """

    name: str
    _is_read_only = False
    # The state that was last seen, and when, on the monotonic clock.
    _seen: tuple[StoreState, float] | None = None

    @abstractmethod
    def reading(self) -> AbstractContextManager[Records]:
        """For queries that hold up no writer."""

    @abstractmethod
    def reading_whole(self) -> AbstractContextManager[Records]:
        """For queries that all see the store at one moment."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Records]:
        """For rewards and snapshots. The setup cannot change meanwhile."""

    @abstractmethod
    def changing(self) -> AbstractContextManager[Records]:
        """For changes that no other write may run beside."""

    @abstractmethod
    def probe(self) -> None:
        """Write as a decision would, and leave nothing stored."""

    @abstractmethod
    def scrub(self, at_any_size: bool) -> str | None:
        """Leave nothing of deleted rows in the database's files, or return why something may be left."""

    @abstractmethod
    def close(self) -> None:
        """A later call connects again."""

    @property
    def takes_snapshots(self) -> bool:
        return not self._is_read_only

    def check(self) -> None:  # noqa: B027  A server checks its own files.
        """Raise `DamagedStoreError` if any of the store is damaged."""

    def delete_decisions(self, ids: Sequence[str]) -> int:
        """One step of a long removal, beside which other writers go on."""
        with self.writing() as records:
            return records.delete_decisions("id", ids)

    def state(self, records: Records | None = None) -> StoreState:
        with nullcontext(records) if records else self.reading() as reader:
            version, *rest = reader.head()
            if (seen := self._seen) and seen[0].version == version:
                setup = seen[0].setup
            else:
                try:
                    version, setup = reader.setup()
                except (TypeError, ValueError) as error:
                    raise DamagedStoreError(f"{self.name} is damaged: its setup cannot be read") from error
        self._seen = (state := StoreState._make((setup, version, *rest))), time.monotonic()
        return state

    def recent_state(self) -> StoreState | None:
        """The state that was seen a moment ago, if any, with the time brought forward. It costs no query."""
        if (seen := self._seen) and (age := time.monotonic() - seen[1]) < _RECENT_SECONDS:
            return seen[0]._replace(now=seen[0].now + age)
        return None

    def add_decisions(self, state: StoreState, decisions: Sequence[NewDecision], must_be_next: bool) -> bool:
        """Store all or none, and return which.

        None are stored if the setup has changed since `state` or an id is taken. Nor are they if they
        `must_be_next`, and their numbers would not follow on from that state's last decision.
        """
        with suppress(RaceError), self.writing() as records:
            head = records.add_decisions(decisions)
            latest = StoreState(state.setup, *head)
            is_next = latest.last_decision == state.last_decision + len(decisions)
            if latest.version != state.version or (must_be_next and not is_next):
                raise RaceError
            self._seen = latest, time.monotonic()
            return True
        return False

    def pages(self, table: str, columns: Sequence[str], after: int, last: int) -> Iterator[list[Any]]:
        """Rows in order of their numbers, which come first. Each page is a short read of its own."""
        while after < last:
            with self.reading() as records:
                rows = records.page(table, columns, after, last, _PAGE_ROWS)
            after = rows[-1][0] if len(rows) == _PAGE_ROWS else last
            yield rows

    def find_arms(self, column: str, values: Iterable[Any]) -> list[Arm]:
        """By "name" or "number", among all that the store has ever had."""
        with self.reading() as records:
            return records.find_arms(column, values)

    def _check_writable(self) -> None:
        if self._is_read_only:
            raise UnusableStoreError(f"{self.name} is read-only, or its folder is, or it was opened so")

    def _check_version(self, version: int) -> None:
        if version > VERSION:
            raise UnusableStoreError(
                f"{self.name} has format version {version}, from a newer sacb: upgrade to read it"
            )


def needs_rewrite(what: str) -> str:
    return f"to rewrite {what} would hold up decisions, and so takes {argument('rewrite', True)}"


def trial_decision(size: int = 0) -> NewDecision:
    """A row for `probe` to write and take back, padded by `size` bytes."""
    return NewDecision(new_token(), 0.0, 0, 1.0, 0.0, "", 1, bytes(size), "[]", None, None, None, None, None)


def rewound_from(state: StoreState) -> float | None:
    """The last decision's time, if the clock has been set back since."""
    return state.last_decided_at if state.now < state.last_decided_at - CLOCK_TOLERANCE else None
