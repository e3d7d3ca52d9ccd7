"""From a bandit's store to a log. Nothing else in this package knows how a store is read."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sacb.errors import InputError, argument
from sacb.evaluation import catalogue_log, columns, reading, units
from sacb.evaluation.catalogue_log import CatalogueLog
from sacb.evaluation.log import Log
from sacb.live import Bandit
from sacb.live.setup import CATEGORY, IGNORE, column_name
from sacb.tables import table_of
from sacb.tables.numerals import as_days

_MAX_UNREWARDED_SHARE = 0.02


def read(source: Any, options: reading.ColumnOptions) -> Log | CatalogueLog:
    """Its features were known before each decision and its probabilities are exact, so it is not tested."""
    if isinstance(source, Bandit):
        return _from_bandit(source, "The bandit", options)
    with Bandit.open(source, read_only=True) as bandit:
        return _from_bandit(bandit, _short_name(bandit), options)


def _short_name(bandit: Bandit) -> str:
    """A file's name without its folder, or an address without its password."""
    return Path(bandit.name).name if Path(bandit.name).exists() else bandit.name


def _from_bandit(bandit: Bandit, name: str, options: reading.ColumnOptions) -> Log | CatalogueLog:
    if options.weight is not None or options.time not in (None, "time"):
        raise InputError(f"a store needs neither {argument('weight')} nor {argument('time')}: leave them out")
    frame, kinds = bandit.log(), bandit.features
    unit_column, slot_column, choices_column = (column_name(n, kinds) for n in ("unit", "slot", "choices"))
    is_catalogue = choices_column in frame.columns
    others = ["reward", unit_column] if unit_column in frame.columns else ["reward"]
    table = table_of(frame[[*others, *kinds]], name, allow_empty=True)
    # A catalogue learns no rule, so it needs no features.
    left_out = [*others, *options.exclude, *(kinds if is_catalogue else ())]
    categories = [feature for feature, kind in kinds.items() if kind == CATEGORY and not is_catalogue]
    features, listed = reading.features_of(table, left_out, categories)
    attributes, probability_columns = bandit.attributes, reading.probability_columns(frame.columns)
    arm_names = tuple(attributes.index if is_catalogue else probability_columns)
    log = Log(
        name,
        "reward",
        arm_names,
        pd.Index(arm_names).get_indexer(pd.Index(frame["arm"])).astype(np.int64),
        frame["reward"].to_numpy(np.float64),
        features,
        listed,
        positions=np.arange(len(frame)),
        labels=frame["id"].to_numpy(),
        weights=np.ones(len(frame)),
        probabilities=frame["probability"].to_numpy(np.float64),
        has_eligibility=True,
        time_column="time",
        times=as_days(frame["time"]),
        is_dated=True,
        left_out={table.find(column): "excluded" for column in options.exclude},
        notes=_unused_row_notes(bandit.status()),
        is_from_store=True,
        is_net=any(bandit.settings["costs"].values()),
        retired=tuple(attributes.index.difference(bandit.arms)),
        attributes=attributes.reindex(arm_names),
    )
    unit = options.unit or (unit_column if unit_column in others else None)
    if unit is not None and len(log):
        log = units.with_stated_units(log, table.find(unit), columns.ids_in(table, unit))
    if not is_catalogue:
        reading.check_size(table, len(arm_names), "the bandit")
        return replace(log, chances=frame[list(probability_columns.values())].to_numpy(np.float32))
    slots = (
        frame[slot_column].to_numpy(np.float64, na_value=0) if slot_column in frame else np.zeros(len(log))
    )
    return catalogue_log.of(log, frame[choices_column].to_numpy(np.float64), slots)


def _unused_row_notes(status: dict[str, Any]) -> tuple[str, ...]:
    notes = []
    pending, decisions = status["pending"], status["decisions"]
    # If `silence` fills in rewards, rows are left out by their age alone, which favours no reward.
    if status["settings"]["silence"] in (None, IGNORE):
        pending += status["silent"]
        if pending > _MAX_UNREWARDED_SHARE * decisions:
            notes.append(
                f"{pending:,} of {decisions:,} decisions have no reward, and are left out. If successes are "
                "reported sooner or more often than failures, the values are too high."
            )
    if status["past"]:
        notes.append(
            f"The {status['past']:,} rows of the warm start have no probabilities, and are not used."
        )
    return tuple(notes)
