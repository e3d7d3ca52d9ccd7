"""The tables that a store exports, whose columns have fixed names and meanings."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from sacb.arrays import Ints
from sacb.errors import InputError, argument
from sacb.evaluation.logs import slates, written
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.log import Log
from sacb.live.setup import column_name
from sacb.spelling import name_key
from sacb.tables import Table

_COLUMNS = {"id", "time", "arm", "probability", "reward"}
_REMEDY = "evaluate the store itself, or an export of only its settled decisions, with all of its columns"


class Export:
    """What a table has of a store's own columns. An ordinary table has none."""

    def __init__(self, table: Table, design: Design) -> None:
        self._table, self._design = table, design
        self._is_whole = set(table.columns) >= _COLUMNS
        self._slots, self._choices = self._slots_by_id(), self._optional("choices")
        # An export of few arms has each one's probability, and may have a feature called choices.
        has_every_arm = bool(written.probability_columns(table.columns))
        self.is_catalogue = self._slots is not None or (
            self._choices is not None
            and "probability" in table.columns
            and (self._optional("slot") is not None or (self._is_whole and not has_every_arm))
        )
        self._refuse_unusable()

    @property
    def design(self) -> Design:
        design = self._design
        if (self._is_whole or self.is_catalogue) and not design.randomised:
            design = replace(design, probability=design.probability or "probability")
        return replace(design, unit=design.unit or self._optional("unit")) if self.is_catalogue else design

    @property
    def own_columns(self) -> list[str]:
        """Those that are neither features nor in the design."""
        names = ["status"] * self._is_whole + list(written.probability_columns(self._table.columns).values())
        if self.is_catalogue:
            names += [str(self._choices), str(self._optional("slot")) * (self._slots is not None)]
        return names

    def with_random_draws(self, log: Log) -> Log:
        table, rows, name = self._table, log.positions, str(self._choices)
        choices, slots = table.numbers(name), self._slots
        is_faulty = (choices < (1 if slots is None else np.maximum(slots, 1))) | (choices % 1 != 0)
        written.refuse_rows(table, name, choices, is_faulty, "is no number of eligible arms")
        ids = np.array(table.texts("id"), dtype=object)
        return slates.with_random_draws(log, ids[rows], choices[rows], None if slots is None else slots[rows])

    def _optional(self, name: str) -> str | None:
        """One of the columns that takes a longer name if a feature has its own."""
        found = {name_key(column): column for column in self._table.columns}
        if (longer := column_name(name, [name])) in found:
            return found[longer]
        return None if name in map(name_key, self._design.include) else found.get(name)

    def _slots_by_id(self) -> Ints | None:
        table = self._table
        if (column := self._optional("slot")) and "id" in table.columns:
            with suppress(InputError):
                return slates.slots_in(
                    np.array(table.texts("id"), dtype=object), table.optional_numbers(column)
                )
        return None

    def _refuse_unusable(self) -> None:
        table, design = self._table, self._design
        kind = "a catalogue's decisions" if self._slots is None else "slates"
        if self._is_whole and "status" in table.columns:
            if self.is_catalogue:
                raise InputError(f"{table.source} is a whole history of {kind}: {_REMEDY}")
            if np.isnan(table.optional_numbers("reward")).any():
                raise InputError(
                    f"{table.source} holds decisions without a reward, and skipping them would favour quick "
                    f"rewards: {_REMEDY}"
                )
        if self.is_catalogue and (self._choices is None or "id" not in table.columns):
            lacking = "id" if self._choices else "choices"
            raise InputError(f"{table.source} holds {kind}, but has no column {lacking!r}: {_REMEDY}")
        if self.is_catalogue and design.randomised:
            raise InputError(f"{table.source} holds {kind}: leave out {argument('randomised')}")
