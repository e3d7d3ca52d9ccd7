"""The user's own rule, as the arm that it gives each row."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from sacb.arrays import Array, Ints
from sacb.errors import InputError, argument
from sacb.evaluation.logs.log import Log
from sacb.tables import table_of


def arms_of(log: Log, rule: Any, frame: pd.DataFrame) -> Ints:
    """An arm for each row of the frame, which has the rule's column or the features."""
    choices = _choices(rule, frame) if callable(rule) else frame.iloc[:, 0].to_numpy()
    if choices.shape != (len(frame),):
        raise InputError(f"the rule must give one arm for each of {len(frame):,} rows, not {choices.shape}")
    found, names = table_of(pd.DataFrame({"arm": choices}), "the rule").labels("arm")
    return np.array([log.position(name, argument("rule")) for name in names])[found]


def _choices(function: Callable[[Any], Any], features: pd.DataFrame) -> Array:
    """Call the function on the whole frame. If that fails or gives one value, call it on each row."""
    with suppress(Exception):
        if np.ndim(choices := function(features.copy())):
            # A rule that ranks or groups the rows may return them in another order.
            if isinstance(choices, pd.Series) and choices.index.sort_values().equals(features.index):
                choices = choices.sort_index()
            return np.asarray(choices)
    try:
        return np.array([function(row) for _, row in features.astype(object).iterrows()], dtype=object)
    except Exception as error:
        raise InputError(
            f"the rule failed on the frame of features, and on one row of it: {error!r}. The features are "
            f"{list(features)}"
        ) from error
