"""Recognises a table that a store exported, whose columns have fixed names and meanings."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from sacb.errors import InputError, argument
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.draws import ROUNDING, threshold
from sacb.evaluation.logs.log import Log
from sacb.evaluation.logs.recorded import OPTIONAL_COLUMNS, SETTING_COLUMNS
from sacb.live.learning.reading import Status
from sacb.live.names import (
    ATTRIBUTE_PREFIX,
    HIGHER_IS_BETTER,
    HOLDOUT_COLUMNS,
    METRIC_PREFIX,
    PROBABILITY_PREFIX,
    prefixed,
)
from sacb.spelling import name_key
from sacb.tables import Table, times

_REQUIRED_COLUMNS = "id", "time", "arm", "probability", "reward"
_IGNORED_COLUMNS = "candidates", "replaces_since", "cursor"
_STATUSES = {status.name.lower() for status in Status}
_UNSHOWN_SHARE = 0.05
_REMEDY = "evaluate the store itself, or an export of only its settled decisions, with all of its columns"


class Export:
    """What a table has of a store's own columns. An ordinary table has none.

    Attributes:
        own_columns: Those of the table's columns, which are no features.
        design: The user's design, with the probability and the unit that an export implies.
    """

    def __init__(self, table: Table, design: Design) -> None:
        self._table, is_export = table, all(name in table for name in _REQUIRED_COLUMNS)
        by_arm = prefixed(PROBABILITY_PREFIX, table.columns)
        found = {key: name for key in OPTIONAL_COLUMNS if (name := _find(table, key, design))}
        ignored = [found.pop(key) for key in _unused(table, found, bool(by_arm)) if is_export]
        self.has_slots = "slot" in found and _ids_end_in(table, found["slot"])
        # An export of few arms has each one's probability, and may have a feature called choices.
        choices = found.get("choices") if "slot" in found or (is_export and not by_arm) else None
        self.is_catalogue = self.has_slots or _counts_arms(table, choices, design)
        self.is_bandit = self.is_catalogue or (is_export and bool(by_arm))
        keys = ["choices"] * self.is_catalogue + ["slot", "is_random"] * self.has_slots
        is_history = False
        if is_export:
            keys += [*SETTING_COLUMNS, *HOLDOUT_COLUMNS * (set(found) >= set(HOLDOUT_COLUMNS))]
            metrics = {
                METRIC_PREFIX + key: name for key, name in prefixed(METRIC_PREFIX, table.columns).items()
            }
            keys, found = [*keys, *metrics], found | metrics
            is_history = "status" in table and set(table.texts("status", missing=True)) <= _STATUSES
            ignored += filter(None, (_find(table, key, design) for key in _IGNORED_COLUMNS))
            ignored += [table.find("status")] if is_history else []
        self._own, self._unit = {key: found[key] for key in keys if key in found}, found.get("unit")
        self.own_columns = [*self._own.values(), *ignored, *by_arm.values()]
        self.own_columns += prefixed(ATTRIBUTE_PREFIX, table.columns).values()
        has_probability = (is_export or self.is_catalogue) and not design.randomised
        probability = design.probability or ("probability" if has_probability else None)
        unit = design.unit or (self._unit if self.is_catalogue else None)
        self.design = replace(design, probability=probability, unit=unit)

        kind = "slates" if self.has_slots else "a catalogue's decisions"
        if is_history and (self.is_catalogue or np.isnan(table.optional_numbers("reward")).any()):
            raise InputError(f"{table.source} is a whole history, which favours quick rewards: {_REMEDY}")
        if self.is_catalogue and ("choices" not in found or "id" not in table):
            lacking = "id" if "choices" in found else "choices"
            raise InputError(f"{table.source} holds {kind}, but has no column {lacking!r}: {_REMEDY}")
        if self.is_catalogue and design.randomised:
            raise InputError(f"{table.source} holds {kind}: leave out {argument('randomised')}")

    def recorded(self, log: Log) -> pd.DataFrame:
        """The store's own columns as `Bandit.log` has them, in order of time. `log` has all the rows."""
        if not self._own:
            return pd.DataFrame()
        table = self._table
        chances = [name for arm in log.arm_names if (name := PROBABILITY_PREFIX + arm) in table]
        frame = pd.DataFrame({"arm": np.array(log.arm_names, object)[log.arms], "reward": log.rewards})
        names = {name: name for name in ("id", "probability", *chances)} | self._own
        for key, name in (names | ({"unit": self._unit} if self._unit else {})).items():
            is_text = key in ("id", "unit", HIGHER_IS_BETTER)
            frame[key] = table.texts(name) if is_text else table.optional_numbers(name)
        if self.is_catalogue:
            choices, slots = (frame.get(key, 1) for key in ("choices", "slot"))
            is_faulty = ~(choices >= np.fmax(slots, 1)) | (choices % 1 != 0)
            table.refuse_rows(self._own["choices"], np.asarray(is_faulty), "is no number of eligible arms")
        frame = frame.fillna(dict.fromkeys(prefixed(METRIC_PREFIX, frame.columns).values(), 0.0))
        if "time" not in table:
            return frame
        return frame.iloc[np.argsort(times.read(table, "time").values, kind="stable")]


def _find(table: Table, name: str, design: Design) -> str | None:
    """An optional column, which is called `decision:NAME` if a feature has its name."""
    plain = [] if name_key(name) in map(name_key, design.include) else [name]
    return next((table.find(one) for one in (f"decision:{name}", *plain) if one in table), None)


def _unused(table: Table, found: dict[str, str], has_all_probabilities: bool) -> list[str]:
    """An export since a cursor has the columns of units and of slates even if the store has neither."""
    keys = [
        key for key in ("unit", "slot") if key in found and not any(table.texts(found[key], missing=True))
    ]
    of_slates = ["is_random", "choices"] if has_all_probabilities else ["is_random"]
    return [key for key in (*keys, *of_slates * ("slot" in keys)) if key in found]


def _counts_arms(table: Table, column: str | None, design: Design) -> bool:
    """Whether the column can be the number of eligible arms, which is also the mean of 1 / probability."""
    if column is None or "probability" not in table:
        return False
    with suppress(InputError):
        choices, shown = table.optional_numbers(column), np.bincount(table.labels(design.arm)[0])
        is_short, probabilities = choices < len(shown), table.optional_numbers("probability")
        excess = (1 / np.maximum(probabilities, 1e-12) - (1 + ROUNDING) * choices)[is_short]
        are_too_few = excess.sum() > threshold(100) * np.linalg.norm(excess)
        # If many arms were never shown, some others would have been shown just once.
        are_too_many = shown.min() > 1 and np.maximum(choices / len(shown) - 1, 0).mean() > _UNSHOWN_SHARE
        return not (are_too_few or are_too_many)
    return False


def _ids_end_in(table: Table, column: str) -> bool:
    """A feature may be called slot too, but then the ids do not end in it."""
    with suppress(InputError):
        pairs = zip(table.texts("id"), table.optional_numbers(column).tolist(), strict=True)
        ends = [str(id).endswith(f":{slot:g}") for id, slot in pairs if slot > 0]
        return 2 * sum(ends) > len(ends)
    return False
