"""From a table to a log: give each stated role, find those that cannot be mistaken, and audit the rest."""

from dataclasses import replace
from typing import Any

import numpy as np

from sacb.evaluation.logs import audit, columns, decisions, leaks, order, parts, rules, strata, units, weights
from sacb.evaluation.logs.carry_over import with_carry_over_tested
from sacb.evaluation.logs.columns import EXCLUDED, UNIT, Column
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.exported import Export
from sacb.evaluation.logs.log import Log
from sacb.evaluation.logs.recorded import with_recorded
from sacb.evaluation.logs.slates import with_random_draws
from sacb.live.names import ATTRIBUTE_PREFIX, prefixed
from sacb.tables import Table
from sacb.tables.frames import as_pandas


def read(source: Any, table: Table, name: str, design: Design) -> Log:
    """`source` is the frame or the path that the table came from."""
    export = Export(table, design)
    design = export.design.checked(table)
    log = as_written = decisions.read(table, name, design)
    if given := list(prefixed(ATTRIBUTE_PREFIX, table.columns).values()):
        log = replace(log, given_attributes=as_pandas(source, table, given))
    skipped = set(export.own_columns) - {design.unit, design.time, *design.strata}
    log, others = weights.weighted(log, table, design, columns.of_table(table, design, skipped))
    recorded = export.recorded(as_written)
    log = with_recorded(replace(log, is_bandit=export.is_bandit), recorded, metrics=recorded)
    log, others = leaks.without_leaks(log, parts.of_table(log, table, others), design.stated_columns)

    # A copy of the arm or of the reward would always fail the audit, and a time is audited whole.
    audited = [column for column in others if column.left_out not in (leaks.ARM_COPY, leaks.REWARD_COPY)]
    audited = [column for column in audited if column.kind != parts.PART_OF_TIME]
    log = order.in_order(log, design.time, audited, table.texts("id") if export.is_catalogue else None)
    if design.rule is not None:
        afterwards = EXCLUDED, leaks.MARK, leaks.STRONG
        known = [one.name for one in audited if one.left_out not in afterwards and one.name in table.columns]
        frame = as_pandas(source, table, known if callable(design.rule) else [design.rule])
        chosen = rules.arms_of(log, design.rule, frame)
        log = replace(log, rule=chosen[log.positions])
        audited.append(Column(audit.RULE, chosen.astype(np.float64), False, audit.RULE, left_out=audit.RULE))
    if export.has_slots:  # Only a store makes these, and a page's slots are no separate draws.
        log = units.with_stated_unit(log, audited, design.unit)
    else:
        log = _with_design(log if export.is_catalogue else strata.with_probabilities(log), design, audited)
    log = with_random_draws(log, recorded) if export.is_catalogue else log
    if log.has_stated_probabilities and log.has_fixed_shares:
        log = strata.with_ratio_checked(log, units.drawn_rows(log), as_written.probabilities)

    ids = [one for one in audited if one.name not in design.stated_columns and units.may_be_id(one)]
    log = with_carry_over_tested(units.with_possible_units(log, ids), ids)
    # A unit's id tells the model nothing of other units. A measurement that identifies it, as an income, may.
    others = [one.omitted(UNIT) if one.name == log.unit_name and one.is_whole else one for one in others]
    return columns.with_features(log, others)


def _with_design(log: Log, design: Design, audited: list[Column]) -> Log:
    """The log with its unit and its strata. It is refused if anything else predicts the arms."""
    by_name, names = {column.name: column for column in audited}, list(design.strata)
    log = units.with_stated_unit(log, audited, design.unit)
    if len(log.estimable) < 2:
        return log
    if log.is_experiment and log.times is not None:
        audit.refuse_before_and_after(log, log.times)
    if design.unit is None:
        log = units.with_found_unit(log, [column for column in audited if column.name not in names])
    found = _stratified(log, [by_name[name] for name in names])
    # A stated time is a stratum too, if the split changed with it.
    time = by_name[design.time] if design.time and design.time not in (design.unit, *names) else None
    if time and log.is_experiment and audit.predicts_arm(found, time):
        names.append(time.name)
        found = _stratified(log, [by_name[name] for name in names])
    explained = [*names, design.unit] if log.is_drawn_by_unit else names
    return audit.audited(found, [column for column in audited if column.name not in explained], names)


def _stratified(log: Log, stated: list[Column]) -> Log:
    """Numbers and times are cut into ranges, and also by any values, days or hours that predict arms."""
    found, splits = strata.with_strata(log, stated), list(stated)
    for labels in (one for column in stated if column.is_ordered for one in column.labellings()):
        if log.is_experiment and audit.predicts_arm(found, labels):
            splits.append(labels)
            found = strata.with_strata(log, splits)
    return found
