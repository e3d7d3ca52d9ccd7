"""Turns a table's columns into a bandit's input, and names the file's row in any error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sacb.errors import InputError, argument
from sacb.files import StrPath
from sacb.live.bandit import Bandit
from sacb.live.cells import as_list
from sacb.live.errors import RowError
from sacb.live.names import (
    ATTRIBUTE_PREFIX,
    CATEGORY,
    NUMBER,
    RESERVED,
    TAGS,
    TIME,
    TIME_EXAMPLE,
    column_name,
)
from sacb.live.past_log import EXPORTED_NUMBERS, refuse_as_features, usual_column
from sacb.policies.core.inputs import CategoricalColumn
from sacb.spelling import as_integer, name_key, tags_of
from sacb.tables import Table, read_table, roles
from sacb.tables.numerals import ISO_DATE, is_number

MISSING_REWARD_ADVICE = "write 0 if it earned nothing. Remove the row only if the reward is unknown"
# A smaller number in a column of times is likelier a spreadsheet's count of days, or an hour.
_EARLIEST_SECONDS = 1e8


def contexts(table: Table, bandit: Bandit) -> dict[str, Any]:
    for first in table.columns[:1]:
        table.refuse_totals(first)
    absent = {name for name in bandit.optional_features if name not in table}
    return {name: _cells(table, name, kind) for name, kind in bandit.features.items() if name not in absent}


def _cells(table: Table, column: str, kind: str) -> Any:
    if kind == TAGS:
        return [tags_of(text or "") for text in table.texts(column, missing=True)]
    if kind == TIME:
        if isinstance(found := times(table, column), np.ndarray):
            complaint = f"is no time: write times as {TIME_EXAMPLE}, or as seconds since 1970"
            table.refuse_rows(column, found < _EARLIEST_SECONDS, complaint)
        return found
    return table.optional_numbers(column) if kind == NUMBER else table.texts(column, missing=True)


def candidates(table: Table, bandit: Bandit, arms: list[str]) -> list[dict[str, Any]] | None:
    """Each row's arms with their features, from the columns that are named FEATURE:ARM."""
    kinds = bandit.arm_features
    pairs = [(arm, name) for arm in arms for name in kinds if f"{name}:{arm}" in table]
    if not pairs:
        return None
    found: list[dict[str, Any]] = [{arm: {} for arm in arms} for _ in range(len(table))]
    for arm, name in pairs:
        for own, cell in zip(found, as_list(_cells(table, f"{name}:{arm}", kinds[name])), strict=True):
            own[arm][name] = cell
    return found


def names(table: Table, column: str) -> list[str | None]:
    """Units or events. If all are written like 7.0, they are read as integers."""
    texts = table.texts(column)
    are_floats = all(as_integer(text) != text for text in texts if text)
    return [text and as_integer(text) for text in texts] if are_floats else texts


def times(table: Table, column: str) -> Any:
    """Seconds since 1970, or else the text of dates and times."""
    texts = table.texts(column, missing=True)
    return table.optional_numbers(column) if is_number(next(filter(None, texts), "")) else texts


def attribute_kinds(table: Table, exclude: list[str], categories: list[str]) -> dict[str, str]:
    found = table.features(exclude, categories)
    return {
        name: CATEGORY if at in found.categories or _has_yes_or_no(table, name) else NUMBER
        for at, name in enumerate(found.names)
    }


def items(table: Table, name_column: str, kinds: dict[str, str]) -> tuple[list[Any], dict[str, Any] | None]:
    """The arms' names, and their attributes if there are any."""
    table.refuse_totals(name_column)
    columns = {
        name: table.optional_numbers(name)
        if kind == NUMBER
        else np.array(table.texts(name, missing=True), dtype=object).view(CategoricalColumn)
        for name, kind in kinds.items()
    }
    return table.texts(name_column), columns or None


def warm_start(
    table: Table, bandit: Bandit, arm: str, reward: str, probability: str | None, unit: str | None
) -> int:
    """The last four name the table's columns, as `Bandit.warm_start` takes them."""
    refuse_as_features([arm, reward], bandit.features)
    log = contexts(table, bandit) | {"arm": table.texts(arm)}
    log["reward"] = table.numbers(reward, if_missing=MISSING_REWARD_ADVICE)
    if probability := probability or usual_column("probability", table.columns, bandit.features):
        log["probability"] = table.optional_numbers(probability)
    if unit := unit or usual_column("unit", table.columns, bandit.features):
        log[column_name("unit", bandit.features)] = names(table, unit)
    attributes = bandit.attribute_kinds | bandit.arm_features
    kinds = dict.fromkeys(EXPORTED_NUMBERS, NUMBER) | {ATTRIBUTE_PREFIX + n: k for n, k in attributes.items()}
    for name, kind in kinds.items():
        if found := usual_column(name, table.columns, bandit.features):
            log[found] = table.optional_numbers(found) if kind == NUMBER else table.texts(found, missing=True)
    return bandit.warm_start(log)


def sampled_features(
    table: Table, exclude: list[str], categories: list[str]
) -> tuple[dict[str, str], dict[str, tuple[float, float]]]:
    """The kinds of a sample's features, and the range of each numeric one."""
    reserved = [name for name in table.columns if name_key(name).partition(":")[0] in RESERVED]
    stated = set(map(table.find, [*exclude, *reserved, *categories]))
    kinds = {name: kind for name in table.columns if name not in stated and (kind := _rich_kind(table, name))}
    others = [
        *exclude,
        *reserved,
        *kinds,
        *roles.columns_with(table, (*roles.ANY_ID, roles.TIME), categories),
    ]
    found, bounds = table.features(others, categories), {}
    for position, (name, values) in enumerate(zip(found.names, found.values.T, strict=True)):
        known = values[~np.isnan(values)]
        if not len(known) and position not in found.categories:
            raise InputError(
                f"{table.source} has no value in {name!r}: "
                f"pass {argument('exclude', [name])} or {argument('categories', [name])}"
            )
        # A table reads yes and no as numbers, but callers will send them as text.
        is_category = position in found.categories or _has_yes_or_no(table, name)
        kinds[name] = CATEGORY if is_category else NUMBER
        if kinds[name] == NUMBER and known.min() < known.max():
            bounds[name] = known.min(), known.max()
    return {name: kinds[name] for name in table.columns if name in kinds}, bounds


def _rich_kind(table: Table, column: str) -> str | None:
    """Tags, text, or times with their hours. A bare date, as of birth, is left out."""
    if (role := roles.role(table, column)) != roles.TIME:
        return roles.kind_of_words(table, column, role)
    texts = list(filter(None, table.texts(column, missing=True)))
    return TIME if all(map(ISO_DATE.fullmatch, texts)) and any(":" in text for text in texts) else None


def _has_yes_or_no(table: Table, column: str) -> bool:
    return any(text.lower() in ("yes", "no") for text in set(table.texts(column)) if text)


@contextmanager
def reading(path: StrPath, decimal: str | None, allow_empty: bool = False) -> Iterator[Table]:
    """Read a table. An error about one row of a batch then names that row's place in the file."""
    table = read_table(path, decimal=decimal, allow_empty=allow_empty)
    try:
        yield table
    except RowError as error:
        raise InputError(f"{table.place(error.row)}: {error}. Nothing was recorded") from error
