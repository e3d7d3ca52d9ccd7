"""The columns beside the arm and the reward. A name can keep one out of the features, but not the audit."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.errors import InputError, argument
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.log import Log
from sacb.policies.multiscale.policy import MAX_DIM
from sacb.spelling import name_key
from sacb.tables import Features, Table, roles, times
from sacb.tables.roles import ID, TIME

EXCLUDED, UNIT = "excluded", "the unit"
# Text with more values is taken for an id, unless the user says that it is a feature.
_MAX_CATEGORIES = 1_000


@dataclass(frozen=True, eq=False)
class Column:
    """A number for each row of the source, or NaN. Those of text are codes, and so have no order."""

    name: str
    values: Floats
    is_ordered: bool
    kind: str | None = None  # Such as ID or TIME.
    left_out: str | None = None  # Why it is not a feature, if it is not.
    is_dated: bool = False
    levels: tuple[str, ...] | None = None  # The text of each code, for a category.
    source: str | None = None  # The column of tags or text that it is one word of.

    @property
    def is_whole(self) -> bool:
        """Whether its values could be labels, as codes and whole numbers can."""
        return not (self.values % 1 > 0).any()

    def labellings(self) -> list["Column"]:
        """Unordered versions of it: for a time its day, hour of the day and of the week, and its values.

        These show patterns that ranges would miss, such as another split at weekends.
        """
        found = [self.values]
        if self.is_dated and not self.is_whole:
            hours = np.floor(self.values * 24)
            found = [hours // 24, hours % 24, hours % (7 * 24), *found]
        return [replace(self, values=values, is_ordered=False, is_dated=False) for values in found]

    def omitted(self, reason: str) -> "Column":
        return replace(self, left_out=reason)


def of_table(table: Table, design: Design, skipped: Iterable[str]) -> list[Column]:
    """Every column that has no other role, in the table's order."""
    named, found = {*skipped, *design.outcome_columns}, {}
    for name in (name for name in table.columns if name not in named):
        is_feature = name in (*design.include, *design.categories)
        role = (
            TIME if name == design.time else None if is_feature else roles.role(table, name, _MAX_CATEGORIES)
        )
        if name not in design.stated_columns and (kind := roles.kind_of_words(table, name, role)):
            found[name] = _any_column(table, name, None).omitted(kind)
        elif reason := UNIT if name == design.unit else EXCLUDED if name in design.exclude else role:
            found[name] = _any_column(table, name, role).omitted(reason)
    left_out = [name for name in table.columns if name in named or name in found]
    if (count := len(table.columns) - len(left_out)) > MAX_DIM:
        raise InputError(
            f"{table.source} has {count:,} features, and the limit is {MAX_DIM:,}: "
            f"remove some, or name them in {argument('exclude')}"
        )
    features = table.features(left_out, design.categories)
    for at, name in enumerate(features.names):
        levels = features.categories.get(at)
        found[name] = Column(name, features.values[:, at], levels is None, levels=levels)
    if design.time is not None and np.isnan(found[design.time].values).all():
        raise InputError(f"{table.source}: {argument('time', design.time)} names an empty column")
    return [found[name] for name in table.columns if name in found]


def with_features(log: Log, columns: list[Column]) -> Log:
    """The log with every column that is not left out as a feature."""
    listed = [column for column in columns if not column.left_out]
    kept = sorted(listed, key=lambda column: name_key(column.name))
    values = np.empty((len(log), len(kept)))
    for at, column in enumerate(kept):
        values[:, at] = column.values[log.positions]
    levels = {at: column.levels for at, column in enumerate(kept) if column.levels is not None}
    features = Features(values, tuple(column.name for column in kept), levels)
    left_out = {column.name: column.left_out for column in columns if column.left_out}
    return replace(log, features=features, listed_features=tuple(c.name for c in listed), left_out=left_out)


def _any_column(table: Table, name: str, role: str | None) -> Column:
    """A column that is no feature, so it may hold anything: times, numbers, or else codes of its texts."""
    if role == TIME:
        values, is_dated, is_ordered = times.read(table, name)
        # In a file that is in order, a blank has the time of its neighbours.
        known = pd.Series(values).dropna()
        if known.is_monotonic_increasing or known.is_monotonic_decreasing:
            values = np.asarray(pd.Series(values).ffill().bfill(), dtype=np.float64)
        return Column(name, values, is_ordered, TIME, is_dated=is_dated)
    with suppress(InputError):
        # Longer ids would lose digits as numbers.
        if not (abs(numbers := table.optional_numbers(name)) > 2**53).any():
            # Row numbers tell no more than the order of the rows, which is audited as such.
            return Column(name, numbers, not (role and (np.diff(numbers) == 1).all()), role and ID)
    codes = pd.factorize(np.array(table.texts(name, missing=True), dtype=object))[0]
    return Column(name, np.where(codes < 0, np.nan, codes), False, role and ID)
