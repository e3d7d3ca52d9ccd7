"""The tables that a store exports, whose columns have fixed names and meanings."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from sacb.arrays import Array
from sacb.errors import InputError, argument
from sacb.evaluation.logs import slates, written
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.draws import ROUNDING, threshold
from sacb.evaluation.logs.log import Log
from sacb.live.learning.reading import Status
from sacb.live.setup import ATTRIBUTE_PREFIX, HOLDOUT_COLUMNS, METRIC_PREFIX, PROBABILITY_PREFIX
from sacb.spelling import name_key
from sacb.tables import Table, times

_COLUMNS = {"id", "time", "arm", "probability", "reward"}
_OPTIONAL = "choices", "slot", "is_random", "unit"
_STATUSES = {status.name.lower() for status in Status}
_UNSHOWN_SHARE = 0.05
_REMEDY = "evaluate the store itself, or an export of only its settled decisions, with all of its columns"


class Export:
    """What a table has of a store's own columns. An ordinary table has none."""

    def __init__(self, table: Table, design: Design) -> None:
        self._table, is_whole = table, set(table.columns) >= _COLUMNS
        own = {key: name for key in _OPTIONAL if (name := _find(table, key, design))}
        has_slots = "slot" in own and _ids_end_in(table, own["slot"])
        # An export of few arms has each one's probability, and may have a feature called choices.
        has_choices = "slot" in own or (is_whole and not written.probability_columns(table.columns))
        self.has_slots = has_slots
        self.is_catalogue = has_slots or (has_choices and _counts_arms(table, own.get("choices"), design))
        unit = own.pop("unit", None) if self.is_catalogue else None
        self._own = own if has_slots else {"choices": own["choices"]} if self.is_catalogue else {}
        prefixed = [name for name in table.columns if name.startswith((PROBABILITY_PREFIX, ATTRIBUTE_PREFIX))]
        is_history = (
            is_whole and "status" in table.columns and set(table.texts("status", missing=True)) <= _STATUSES
        )
        holdout = {key: name for key in HOLDOUT_COLUMNS if (name := _find(table, key, design))}
        self._holdout = holdout if is_whole and len(holdout) == len(HOLDOUT_COLUMNS) else {}
        self._metrics = [name for name in table.columns if is_whole and name.startswith(METRIC_PREFIX)]
        self.own_columns = [*self._own.values(), *prefixed, *["status"] * is_history]
        self.own_columns += [*self._holdout.values(), *self._metrics]
        is_stated = (is_whole or self.is_catalogue) and not design.randomised
        probability = design.probability or ("probability" if is_stated else None)
        self.design = replace(design, probability=probability, unit=design.unit or unit)

        kind = "slates" if has_slots else "a catalogue's decisions"
        if is_history and (self.is_catalogue or np.isnan(table.optional_numbers("reward")).any()):
            raise InputError(f"{table.source} is a whole history, which favours quick rewards: {_REMEDY}")
        if self.is_catalogue and ("choices" not in own or "id" not in table.columns):
            lacking = "id" if "choices" in own else "choices"
            raise InputError(f"{table.source} holds {kind}, but has no column {lacking!r}: {_REMEDY}")
        if self.is_catalogue and design.randomised:
            raise InputError(f"{table.source} holds {kind}: leave out {argument('randomised')}")

    def with_holdout_and_metrics(self, log: Log) -> Log:
        """The rows of any holdout are set apart, since the bandit did not choose their arms."""
        if not (self._holdout or self._metrics):
            return log
        table, chances = self._table, written.probability_columns(self._table.columns).values()
        numbers = {name: name for name in ("probability", *chances)} | self._own | self._holdout
        texts = {"id": "id"} | ({"unit": unit} if (unit := _find(table, "unit", self.design)) else {})
        frame = pd.DataFrame(
            {"arm": np.array(log.arm_names, object)[log.arms], "reward": log.rewards}
            | {key: table.optional_numbers(name) for key, name in numbers.items()}
            | {name: np.nan_to_num(table.optional_numbers(name)) for name in self._metrics}
            | {key: table.texts(name) for key, name in texts.items()}
        )
        served = np.flatnonzero(frame["holdout"] == 0) if self._holdout else log.positions
        frame = frame.iloc[np.argsort(times.read(table, "time").values, kind="stable")]
        return replace(log.take(served), holdout_rows=frame if self._holdout else None, metric_rows=frame)

    def with_random_draws(self, log: Log) -> Log:
        table = self._table
        recorded: dict[str, Array] = {key: table.optional_numbers(name) for key, name in self._own.items()}
        choices = recorded["choices"]
        is_faulty = ~(choices >= np.fmax(recorded.get("slot", 1), 1)) | (choices % 1 != 0)
        written.refuse_rows(table, self._own["choices"], choices, is_faulty, "is no number of eligible arms")
        return slates.with_random_draws(log, recorded | {"id": np.array(table.texts("id"), dtype=object)})


def _find(table: Table, name: str, design: Design) -> str | None:
    """One of the columns that takes a longer name if a feature has its own."""
    found = {name_key(column): column for column in table.columns}
    plain = None if name_key(name) in map(name_key, design.include) else found.get(name_key(name))
    return found.get(name_key(f"decision:{name}"), plain)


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
