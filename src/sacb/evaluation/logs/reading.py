"""From a table to a log: give each stated role, find those that cannot be mistaken, and audit the rest."""

from dataclasses import replace
from typing import Any

import numpy as np

from sacb.errors import InputError, argument
from sacb.evaluation.logs import audit, order, outcomes, rules, strata, units, weights, written
from sacb.evaluation.logs.carry_over import with_carry_over_tested
from sacb.evaluation.logs.cells import codes, first_rows, groups_of
from sacb.evaluation.logs.columns import EXCLUDED, TIME, Column, with_features
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.exported import Export
from sacb.evaluation.logs.log import Log
from sacb.tables import Table

_FOLLOWS_ARM = "follows from the arm"
_MIN_REPEATS = 20


def read(source: Any, table: Table, name: str, design: Design) -> Log:
    """`source` is the frame or the path that the table came from."""
    export = Export(table, design)
    design = written.checked(table, export.design)
    log, columns = written.log_of(table, name, design), written.columns_of(table, design, export.own_columns)
    stated_probabilities = log.probabilities
    stated = {*design.include, *design.categories, *design.exclude, *design.strata, design.unit, design.time}
    if weight := design.trials or design.weight:
        counts = written.weights_of(table, design, log)
        log, kept = weights.with_weights(log, weight, counts, columns, design.trials is not None)
        columns = [
            one if one in kept or one.name in stated else one.omitted(outcomes.COPY) for one in columns
        ]
    else:
        weights.refuse_unnamed_weights(log, columns, {name for name in stated if name})
    log, columns = _without_outcomes(log, columns, stated)
    columns = [order.with_blanks_filled(one) if one.kind == TIME else one for one in columns]
    by_name = {column.name: column for column in columns}
    # A copy of the reward or the arm tells nothing more of how the arms were drawn. All else is audited.
    tested = [column for column in columns if column.left_out not in (outcomes.COPY, _FOLLOWS_ARM)]
    time = by_name[design.time] if design.time else order.decision_time(tested)
    log = order.in_order(log, time, tested)
    log = log if export.is_catalogue else strata.with_probabilities(log)

    free = [column for column in tested if column.name not in design.strata]
    if design.unit is not None:
        log = units.with_stated_unit(log, by_name[design.unit])
    if time is not None and log.is_experiment and len(log.estimable) > 1:
        audit.refuse_before_and_after(log, time)
    if design.unit is None and not export.is_catalogue:
        log = units.with_found_unit(log, free)
    log, names = _with_strata(log, design, by_name)
    if design.rule is not None:
        hidden = (EXCLUDED, outcomes.COPY, outcomes.MARK, outcomes.STRONG, _FOLLOWS_ARM)
        known = [one.name for one in columns if one.left_out not in hidden]
        chosen = rules.arms_of(log, design.rule, table, lambda: rules.features_as_given(source, table, known))
        log = replace(log, rule=chosen[log.positions])
        free.append(Column(audit.RULE, chosen.astype(np.float64), False, audit.RULE, left_out=audit.RULE))

    if export.is_catalogue:
        log = export.with_random_draws(log)
    elif len(log.estimable) > 1:
        settled = {
            *names,
            *[design.unit] * log.is_drawn_by_unit,
            *[log.unit_name] * log.has_sure_units * log.is_drawn_by_unit,
        }
        log = audit.audited(log, [column for column in free if column.name not in settled], names)
    if log.has_stated_probabilities and log.has_fixed_shares:
        log = replace(
            log, notes=log.notes + strata.mismatch_notes(audit.drawn_rows(log), stated_probabilities)
        )
    labels = [
        one for one in free if one.left_out != EXCLUDED and one.name not in stated and units.may_be_id(one)
    ]
    log = units.with_possible_units(log, [column for column in labels if not column.left_out])
    groupings = {column.name: groups_of(column.values[log.positions]) for column in labels}
    log = with_carry_over_tested(
        log, groupings if log.units is None else groupings | {str(log.unit_name): log.units}
    )
    # A label of the unit says nothing of other units. A measure of it, such as an income, may.
    is_label = [
        column.name == log.unit_name and log.units is not None and column.is_whole for column in columns
    ]
    return with_features(
        log,
        [one.omitted("the unit") if is_unit else one for one, is_unit in zip(columns, is_label, strict=True)],
    )


def _with_strata(log: Log, design: Design, by_name: dict[str, Column]) -> tuple[Log, list[str]]:
    """The stated strata, and the stated time too if the split changed with it."""
    names = list(design.strata)
    found = strata.with_strata(log, [by_name[name] for name in names])
    if log.is_experiment and design.time not in (None, design.unit, *names):
        if audit.predicts_arm(found, by_name[design.time]):
            names.append(design.time)
            found = strata.with_strata(log, [by_name[name] for name in names])
    return found, names


def _without_outcomes(log: Log, columns: list[Column], stated: set[str | None]) -> tuple[Log, list[Column]]:
    """Leave out the columns that copy the arm or leak the reward."""
    leakage, found, copies = outcomes.Leakage(log), [], []
    arms = codes(log.arms)
    firsts = log.positions[first_rows(arms)[arms]]
    has_repeats = len(log) - arms.max() > min(_MIN_REPEATS, len(log) // 2)
    for column in columns:
        if column.name in stated or column.left_out == outcomes.COPY:
            found.append(column)
            continue
        values = codes(column.values)
        if has_repeats and values.any() and (values[firsts] == values[log.positions]).all():
            copies.append(column)
            column = column.omitted(_FOLLOWS_ARM)
        elif (reason := leakage.reason(column)) and (reason != outcomes.STRONG or not column.left_out):
            column = column.omitted(reason)
        if column.left_out == outcomes.STRONG:
            log = log.with_note(
                f"“{column.name}” all but gives the reward away, so it was left out. If it was known before the "
                f"arm was chosen, pass {argument('include', [column.name])} for narrower intervals."
            )
        elif not column.left_out and leakage.is_suspect(column):
            log = log.with_note(
                f"“{column.name}” predicts the reward unusually well. If it was recorded after the arm was "
                f"chosen, it hides the arms' effects: pass {argument('exclude', [column.name])}."
            )
        found.append(column)
    _refuse_deciders(log, copies)
    return log, found


def _refuse_deciders(log: Log, copies: list[Column]) -> None:
    """A column that is the same throughout each arm may have decided it, unless the probabilities deny that."""
    if log.has_stated_probabilities and np.median(log.probabilities) < 1:
        return
    # Values that match the arms' shares are their probabilities.
    names = [
        c.name for c in copies if not np.allclose(c.values[log.positions], log.shares[log.arms], rtol=0.2)
    ]
    if names:
        raise InputError(
            f"{log.name}: {' and '.join(map(repr, names))} {'are' if names[1:] else 'is'} the same throughout each "
            f"arm. If that only describes the arm, pass {argument('exclude', names)}. If it decided the arm, "
            "this is no experiment, and the log cannot compare the arms"
        )
