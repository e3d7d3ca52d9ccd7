"""What a store records beside the features. A store and its export are both read through these columns."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sacb.evaluation.logs.log import Log
from sacb.live.names import (
    DEDUCTED_COST,
    HIGHER_IS_BETTER,
    HOLDOUT_COLUMNS,
    IS_CONTROL,
    IS_LIMITED,
    METRIC_PREFIX,
    prefixed,
)
from sacb.spelling import name_key, tags_of

# Those of the optional columns of `Bandit.log` that an evaluation uses.
SETTING_COLUMNS = DEDUCTED_COST, IS_CONTROL, IS_LIMITED, HIGHER_IS_BETTER
OPTIONAL_COLUMNS = "choices", "slot", "is_random", "unit", *HOLDOUT_COLUMNS, *SETTING_COLUMNS


def with_recorded(log: Log, recorded: pd.DataFrame, metrics: pd.DataFrame) -> Log:
    """The log with the store's settings, and without its holdout, whose arms the bandit did not choose.

    `recorded` has the store's own columns in order of time, and is indexed by the rows' positions.
    """
    settings = recorded.reindex(columns=["arm", *SETTING_COLUMNS])
    # Parts that were exported at different times may disagree, so the latest counts.
    arms = settings.drop_duplicates("arm", keep="last").set_index("arm")
    # A database may have changed the case of the metrics' columns.
    listed = {
        name_key(name) for text in settings[HIGHER_IS_BETTER].tail(1).dropna() for name in tags_of(text)
    }
    log = replace(
        log,
        is_net=log.is_net or bool(settings[DEDUCTED_COST].any()),
        control=next(reversed(arms.index[arms[IS_CONTROL] == 1]), None),
        limited_arms=frozenset(arms.index[arms[IS_LIMITED] == 1]),
        higher_is_better=tuple(
            name for name in prefixed(METRIC_PREFIX, metrics.columns) if name_key(name) in listed
        ),
        metric_rows=metrics,
    )
    if "holdout" not in recorded:
        return log
    is_served = recorded["holdout"].reindex(log.positions) == 0
    return replace(log.take(np.flatnonzero(is_served)), holdout_rows=recorded)
