"""The log of a bandit with slots or very many arms, and how to tell its export from an ordinary table."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.errors import InputError, argument
from sacb.evaluation import columns, reading, times, units
from sacb.evaluation.log import Log
from sacb.evaluation.reading import ColumnOptions
from sacb.live.setup import column_name
from sacb.spelling import name_key
from sacb.tables import Features, Table

_REMEDY = "evaluate the store itself, or an export of only its settled decisions, with all of its columns"


class CatalogueLog(NamedTuple):
    """`choices` is each row's number of eligible arms, and `slots` its slot or 0."""

    log: Log
    choices: Floats
    slots: Floats


def of(log: Log, choices: Floats, slots: Floats) -> CatalogueLog:
    """A slate is drawn as a whole, so its rows are one unit. Their ids are its own, a colon and the slot."""
    slate_ids = [
        str(id).rpartition(":")[0] if slot else id for id, slot in zip(log.labels, slots, strict=True)
    ]
    slates = units.groups_of(np.array(slate_ids, dtype=object))
    if len(log):
        log = replace(log, units=slates if log.units is None else units.joined([slates, log.units]))
    return CatalogueLog(log, choices, slots)


def is_one(table: Table, options: ColumnOptions) -> bool:
    """Whether the table comes from such a bandit, even if it lacks a column that its evaluation needs."""
    if _slots(table, options).any():
        return True
    if _column(table, "choices", options) is None or "probability" not in table.columns:
        return False
    # An ordinary export has each arm's probability, and may have a feature called choices.
    has_every_arm = bool(reading.probability_columns(table.columns))
    return _column(table, "slot", options) is not None or (reading.is_export(table) and not has_every_arm)


def read(table: Table, name: str, options: ColumnOptions) -> CatalogueLog:
    """Its probabilities are a store's, and so exact. As with a store, the assignment is not tested."""
    choices_column, slots = _column(table, "choices", options), _slots(table, options)
    kind = "slates" if slots.any() else "a catalogue's decisions"
    if reading.is_export(table) and "status" in table.columns:
        raise InputError(f"{table.source} is a whole history of {kind}: {_REMEDY}")
    if choices_column is None or "id" not in table.columns:
        lacking = "id" if choices_column else "choices"
        raise InputError(f"{table.source} holds {kind}, but has no column {lacking!r}: {_REMEDY}")
    if options.randomised or options.weight is not None:
        raise InputError(
            f"{table.source} holds {kind}, each with its own probability: "
            f"leave out {argument('randomised')} and {argument('weight')}"
        )
    choices = table.numbers(choices_column)
    is_faulty = (choices < np.maximum(slots, 1)) | (choices % 1 != 0)
    reading.refuse_rows(table, choices_column, choices, is_faulty, "is no number of eligible arms")
    arms, arm_names = table.labels(options.arm)
    clock = times.read(table, options.time or "time") if options.time or "time" in table.columns else None
    is_dated = clock is not None and clock.is_dated and not np.isnan(clock.values).any()
    note = f"{name} holds {kind}, but not the arms' attributes: for reward against those, evaluate the store."
    if not slots.any():
        note += f" If “choices” is a feature of an ordinary log, pass {argument('include', ['choices'])}."
    log = Log(
        name,
        table.find(options.reward),
        arm_names,
        arms,
        reading.rewards_of(table, options.reward),
        Features(np.zeros((len(table), 0)), (), {}),
        (),
        positions=np.arange(len(table)),
        labels=np.array(table.texts("id"), dtype=object),
        weights=np.ones(len(table)),
        probabilities=reading.probabilities_of(table, options.probability or "probability"),
        times=clock.values if clock and is_dated else None,
        is_dated=is_dated,
        notes=(note,),
    )
    if unit := options.unit or _column(table, "unit", options):
        log = units.with_stated_units(log, table.find(unit), columns.ids_in(table, unit))
    return of(log, choices, slots)


def _column(table: Table, name: str, options: ColumnOptions) -> str | None:
    """One of an export's optional columns, which has a longer name if a feature has taken its own."""
    found = {name_key(column): column for column in table.columns}
    if (longer := column_name(name, [name])) in found:
        return found[longer]
    return None if name in map(name_key, options.include) else found.get(name)


def _slots(table: Table, options: ColumnOptions) -> Floats:
    """Each row's slot, or 0. A feature may be called slot too, but then the ids do not end in it."""
    slots = np.zeros(len(table))
    if (column := _column(table, "slot", options)) is None or "id" not in table.columns:
        return slots
    with suppress(InputError):
        slots = np.nan_to_num(table.optional_numbers(column))
    ends = [str(id).endswith(f":{slot:g}") for id, slot in zip(table.texts("id"), slots, strict=True) if slot]
    return slots if 2 * sum(ends) > len(ends) else np.zeros(len(table))
