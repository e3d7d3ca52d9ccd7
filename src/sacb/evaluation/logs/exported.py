"""The tables that a store exports, whose columns have fixed names and meanings."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from sacb.errors import InputError, argument
from sacb.evaluation.logs import written
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.draws import ROUNDING, threshold
from sacb.evaluation.logs.log import Log
from sacb.live.learning.reading import Status
from sacb.live.names import ATTRIBUTE_PREFIX, HOLDOUT_COLUMNS, METRIC_PREFIX, PROBABILITY_PREFIX
from sacb.spelling import name_key
from sacb.tables import Table, times

_COLUMNS = {"id", "time", "arm", "probability", "reward"}
OPTIONAL_COLUMNS = "choices", "slot", "is_random", "unit", *HOLDOUT_COLUMNS
_STATUSES = {status.name.lower() for status in Status}
_UNSHOWN_SHARE = 0.05
_REMEDY = "evaluate the store itself, or an export of only its settled decisions, with all of its columns"


class Export:
    """What a table has of a store's own columns. An ordinary table has none."""

    def __init__(self, table: Table, design: Design) -> None:
        self._table, is_whole = table, set(table.columns) >= _COLUMNS
        found = {key: name for key in OPTIONAL_COLUMNS if (name := _find(table, key, design))}
        unused = [found.pop(key) for key in _unused(table, found) if is_whole]
        self.has_slots = "slot" in found and _ids_end_in(table, found["slot"])
        # An export of few arms has each one's probability, and may have a feature called choices.
        has_choices = "slot" in found or (is_whole and not written.probability_columns(table.columns))
        choices = found.get("choices") if has_choices else None
        self.is_catalogue = self.has_slots or _counts_arms(table, choices, design)
        keys = ["choices"] * self.is_catalogue + ["slot", "is_random"] * self.has_slots
        keys += HOLDOUT_COLUMNS if is_whole and set(found) >= set(HOLDOUT_COLUMNS) else ()
        self._own, self._unit = {key: found[key] for key in keys if key in found}, found.get("unit")
        self._own |= {name: name for name in table.columns if is_whole and name.startswith(METRIC_PREFIX)}
        prefixed = [name for name in table.columns if name.startswith((PROBABILITY_PREFIX, ATTRIBUTE_PREFIX))]
        is_history = (
            is_whole and "status" in table.columns and set(table.texts("status", missing=True)) <= _STATUSES
        )
        self.own_columns = [*self._own.values(), *unused, *prefixed, *["status"] * is_history]
        self.own_columns += [
            name
            for key in ("candidates", "replaces_since", "cursor")
            if is_whole and (name := _find(table, key, design))
        ]
        is_stated = (is_whole or self.is_catalogue) and not design.randomised
        probability = design.probability or ("probability" if is_stated else None)
        unit = design.unit or (self._unit if self.is_catalogue else None)
        self.design = replace(design, probability=probability, unit=unit)

        kind = "slates" if self.has_slots else "a catalogue's decisions"
        if is_history and (self.is_catalogue or np.isnan(table.optional_numbers("reward")).any()):
            raise InputError(f"{table.source} is a whole history, which favours quick rewards: {_REMEDY}")
        if self.is_catalogue and ("choices" not in found or "id" not in table.columns):
            lacking = "id" if "choices" in found else "choices"
            raise InputError(f"{table.source} holds {kind}, but has no column {lacking!r}: {_REMEDY}")
        if self.is_catalogue and design.randomised:
            raise InputError(f"{table.source} holds {kind}: leave out {argument('randomised')}")

    def recorded(self, log: Log) -> pd.DataFrame:
        """The store's own columns under their plain names, for the log as it is written."""
        if not self._own:
            return pd.DataFrame()
        table, chances = self._table, written.probability_columns(self._table.columns).values()
        numbers = {key: table.optional_numbers(name) for key, name in self._own.items()}
        if self.is_catalogue:
            choices, complaint = numbers["choices"], "is no number of eligible arms"
            is_faulty = ~(choices >= np.fmax(numbers.get("slot", 1), 1)) | (choices % 1 != 0)
            written.refuse_rows(table, self._own["choices"], choices, is_faulty, complaint)
        frame = pd.DataFrame(
            {"arm": np.array(log.arm_names, object)[log.arms], "reward": log.rewards}
            | {name: table.optional_numbers(name) for name in ("probability", *chances)}
            | {key: table.texts(name) for key, name in (("id", "id"), ("unit", self._unit)) if name}
            | numbers
        ).fillna({name: 0.0 for name in numbers if name.startswith(METRIC_PREFIX)})
        if "time" not in table.columns:
            return frame
        return frame.iloc[np.argsort(times.read(table, "time").values, kind="stable")]


def _find(table: Table, name: str, design: Design) -> str | None:
    """One of the columns that takes a longer name if a feature has its own."""
    found = {name_key(column): column for column in table.columns}
    plain = None if name_key(name) in map(name_key, design.include) else found.get(name_key(name))
    return found.get(name_key(f"decision:{name}"), plain)


def _unused(table: Table, found: dict[str, str]) -> list[str]:
    """A part of an export has the columns of units and of slates even if the store has neither."""
    keys: list[str] = [
        key for key in ("unit", "slot") if key in found and not any(table.texts(found[key], missing=True))
    ]
    if "slot" in keys:
        keys += ["is_random", "choices"] if written.probability_columns(table.columns) else ["is_random"]
    return [key for key in keys if key in found]


def _counts_arms(table: Table, column: str | None, design: Design) -> bool:
    """Whether the column can be the number of eligible arms, which is also the mean of 1 / probability."""
    if column is None or "probability" not in table.columns:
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
