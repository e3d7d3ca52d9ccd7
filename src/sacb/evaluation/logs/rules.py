"""The user's own rule, as the arm that it gives each row."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import narwhals
import numpy as np
import pandas as pd

from sacb import specs
from sacb.arrays import Ints
from sacb.errors import InputError, argument
from sacb.evaluation.logs.log import Log
from sacb.spelling import name_key
from sacb.tables import Table, table_of


def column_of(rule: Any, columns: Any) -> str | None:
    """The rule, if it names a column and no function."""
    if rule is None or callable(rule):
        return None
    if not isinstance(rule, str | int):
        raise InputError(f"{argument('rule')} must name a column of arms, or be a function of the features")
    is_code = specs.names_user_code(str(rule)) and name_key(str(rule)) not in map(name_key, columns)
    return None if is_code else str(rule)


def arms_of(log: Log, rule: Any, table: Table, features: Callable[[], pd.DataFrame]) -> Ints:
    """An arm for each row of the source. The rule is a column of the table, a function, or `module:name`."""
    if (column := column_of(rule, table.columns)) is None:
        function = specs.resolve(rule, "rule", {}, importing=True)[0] if isinstance(rule, str) else rule
        if (choices := _choices(function, features())).shape != (len(table),):
            raise InputError(
                f"the rule must give one arm for each of {len(table):,} rows, not {choices.shape}"
            )
        table, column = table_of(pd.DataFrame({"arm": choices}), "the rule's answer"), "arm"
    found, names = table.labels(column)
    return np.array([log.position(name, argument("rule")) for name in names])[found]


def features_as_given(source: Any, table: Table, names: list[str]) -> pd.DataFrame:
    """A frame's own columns, or a file's as pandas would read them."""
    frame = narwhals.from_native(source, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        return pd.DataFrame({name: _typed(table, name) for name in names}, range(len(table)))
    keys, given = set(map(name_key, names)), frame.to_pandas()
    return given[[name for name in given if name_key(str(name)) in keys]].reset_index(drop=True)


def _choices(function: Callable[[Any], Any], features: pd.DataFrame) -> Any:
    """A function of the whole frame gives an array. One that was written for a row fails on a frame."""
    with suppress(Exception):
        if np.ndim(choices := function(features.copy())):
            return np.asarray(choices)
    try:
        return np.array([function(row) for _, row in features.astype(object).iterrows()], dtype=object)
    except Exception as error:
        raise InputError(
            f"the rule failed on the frame of features, and on one row of it: {error!r}. The features are "
            f"{list(features)}"
        ) from error


def _typed(table: Table, name: str) -> Any:
    texts = pd.Series(table.texts(name, missing=True), dtype=object)
    words = {text.lower() for text in texts.dropna().unique()}
    if words <= {"true", "false"}:
        return texts.str.lower().map({"true": True, "false": False})
    with suppress(InputError):
        numbers = table.optional_numbers(name)
        if not words & {"yes", "no"}:
            return (
                numbers.astype(np.int64) if ((numbers % 1 == 0) & (abs(numbers) < 2**53)).all() else numbers
            )
    return texts
