"""From a table to a log: which column is what, and the checks that the log must pass."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.errors import InputError, argument
from sacb.evaluation import assignment, columns, leakage, periods, times, units, weights
from sacb.evaluation.cells import codes
from sacb.evaluation.columns import Role
from sacb.evaluation.leakage import Leakage
from sacb.evaluation.log import Log, chosen_features, label_key
from sacb.live.setup import FEW_ARMS, PROBABILITY_PREFIX
from sacb.live.table_input import MISSING_REWARD_ADVICE
from sacb.spelling import name_key
from sacb.tables import Features, Table

MAX_PREDICTIONS = 50_000_000
MAX_FEATURES = 100
MAX_WEIGHT = 1e12
_EXPORTED = {"id", "time", "arm", "probability", "reward"}
_PROBABILITY_NAME = re.compile(r"prob(ability)?|propensity|pscore", re.IGNORECASE)
_INSPECTED_ROWS = 100_000
# A date that is blank in more rows than this, and not named as the decision's, may be that of a purchase.
_MAX_BLANK_TIMES = 0.1
# An excluded column with fewer values, each with one arm, is taken for a detail of the arm and not a unit.
_MIN_EXCLUDED_UNITS = 10


@dataclass(frozen=True)
class ColumnOptions:
    """What the user has said about a table's columns. See `evaluate`."""

    arm: str
    reward: str
    probability: str | None
    randomised: bool
    exclude: Sequence[str]
    include: Sequence[str]
    categories: Sequence[str]
    unit: str | None
    time: str | None
    weight: str | None


def is_export(table: Table) -> bool:
    """Whether it has the columns of a store's log or history."""
    return set(table.columns) >= _EXPORTED


def read(table: Table, name: str, options: ColumnOptions) -> Log:
    if is_export(table) and not options.randomised:
        options = replace(options, probability=options.probability or "probability")
    given = {key: getattr(options, key) for key in ("arm", "reward", "probability", "weight")}
    named = [table.find(column) for column in given.values() if column is not None]
    stated = [table.find(column) for column in (options.unit, options.time) if column is not None]
    if len(set(named)) < len(named) or set(named) & set(stated):
        listed = ", ".join(map(argument, (*given, "unit", "time")))
        raise InputError(f"{listed} must name different columns")
    _require_assignment(table, options.probability, options.randomised)
    if is_export(table) and "status" in table.columns and np.isnan(table.optional_numbers("reward")).any():
        raise InputError(
            f"{table.source} holds decisions without a reward, and skipping them would favour quick rewards: "
            "evaluate the store itself, or an export of only its settled decisions"
        )
    wanted = {table.find(column) for column in (*options.include, *options.categories)}
    log, roles = _as_written(table, name, options, named, wanted)
    clocks = {column: role.times for column, role in roles.items() if role.times is not None}
    keys = {column: role.ids for column, role in roles.items() if role.ids is not None}
    keys |= {column: clock.values for column, clock in clocks.items()} | {"": log.probabilities}
    if options.weight is None:
        settled = {*named, *stated, *wanted, *map(table.find, options.exclude)}
        weights.refuse_unnamed_weights(log, _number_columns(table, log, roles), keys, settled)
    else:
        log = weights.with_weights(log, table.find(options.weight), _weights(table, options.weight), keys)
    log = _with_probabilities(log)
    time_column, other_times = _decision_time(table, options, clocks)
    clock = clocks.get(time_column or "")
    log = times.in_order(log, time_column, clock and clock._replace(values=clock.values[log.positions]))
    log = _with_units(log, table, options, roles)
    if len(log.estimable) < 2:
        return log
    return _checked(log, wanted, {column: clocks[column].values[log.positions] for column in other_times})


def _as_written(
    table: Table, name: str, options: ColumnOptions, named: list[str], wanted: set[str]
) -> tuple[Log, dict[str, Role]]:
    """The log in the file's order, and the role of each column that is not a feature."""
    by_arm = probability_columns(table.columns)
    arms, arm_names, notes = _arms(table, options.arm, by_arm)
    check_size(table, len(arm_names), f"column {named[0]!r}")
    rewards = rewards_of(table, options.reward)
    probabilities, chances = np.ones(len(table)), None
    if options.probability is not None:
        probabilities = probabilities_of(table, options.probability)
        if set(arm_names) <= set(by_arm):
            arm_names += tuple(sorted(set(by_arm) - set(arm_names)))
            chances = np.column_stack([table.numbers(by_arm[arm]).astype(np.float32) for arm in arm_names])

    roles = {column: Role("a probability") for column in by_arm.values()}
    if is_export(table) and "status" in table.columns:
        roles["status"] = Role("an outcome")
    for column in map(table.find, options.exclude):
        roles[column] = (columns.role(table, column) or Role(""))._replace(reason="excluded")
    if options.unit is not None:
        roles[table.find(options.unit)] = Role("the unit", columns.ids_in(table, options.unit))
    if options.time is not None:
        roles[table.find(options.time)] = Role(columns.TIME, times=times.read(table, options.time))
    for column in table.columns:
        if column not in (*named, *roles, *wanted) and (role := columns.role(table, column)):
            roles[column] = role
    roles = {column: roles[column] for column in table.columns if column in roles and column not in named}
    features, listed = features_of(table, [*named, *roles], options.categories)
    left_out = {column: role.reason for column, role in roles.items()}
    left_out |= {column: columns.ID for column in table.columns if column not in (*named, *roles, *listed)}
    log = Log(
        name,
        named[1],
        arm_names,
        arms,
        rewards,
        features,
        listed,
        positions=np.arange(len(table)),
        labels=np.asarray(table.rows),
        weights=np.ones(len(table)),
        probabilities=probabilities,
        chances=chances,
        has_stated_probabilities=options.probability is not None,
        has_eligibility=chances is not None,
        left_out=left_out,
        notes=notes,
    )
    return log, roles


def _arms(
    table: Table, column: str, distinct: Iterable[str]
) -> tuple[Ints, tuple[str, ...], tuple[str, ...]]:
    """Each row's arm, the arms' names, and notes on spellings that were joined under the commonest one."""
    arms, names = table.labels(column)
    if set(names) <= set(distinct):  # A store's own export.
        return arms, names, ()
    spellings: dict[str, list[str]] = {}
    for arm in np.argsort(-np.bincount(arms), kind="stable"):
        spellings.setdefault(label_key(names[arm]), []).append(names[arm])
    kept = {name: arm for arm, name in enumerate(n for n in names if spellings[label_key(n)][0] == n)}
    notes = tuple(
        f"{' and '.join(f'“{name}”' for name in same)} were read as one arm. Rename them if they are not."
        for same in spellings.values()
        if len(same) > 1
    )
    return np.array([kept[spellings[label_key(name)][0]] for name in names])[arms], tuple(kept), notes


def rewards_of(table: Table, column: str) -> Floats:
    rewards = table.numbers(column, if_missing=MISSING_REWARD_ADVICE)
    refuse_rows(table, column, rewards, abs(rewards) > MAX_MAGNITUDE, "is too large: use other units")
    return rewards


def probabilities_of(table: Table, column: str) -> Floats:
    values = table.numbers(column)
    complaint = "is no probability of a chosen arm: it must be above 0 and at most 1"
    refuse_rows(table, column, values, (values < 1 / MAX_WEIGHT) | (values > 1 + 1e-9), complaint)
    return values


def _weights(table: Table, column: str) -> Floats:
    values = table.numbers(column)
    is_faulty = (values < 0) | (values > MAX_WEIGHT) | (not values.any())
    complaint = f"is no weight: they must be from 0 to {MAX_WEIGHT:g}, and not all 0"
    refuse_rows(table, column, values, is_faulty, complaint)
    return values


def _number_columns(table: Table, log: Log, roles: dict[str, Role]) -> dict[str, Floats]:
    """The numeric features, and the columns of numbers that were taken for ids."""
    features = log.features
    found = {n: features.values[:, j] for j, n in enumerate(features.names) if j not in features.categories}
    for column, role in roles.items():
        if role.reason == columns.ID:
            with suppress(InputError):
                found[column] = table.numbers(column)
    return found


def _with_probabilities(log: Log) -> Log:
    """If each arm's probability is the same in every row, its share serves instead, for a lower variance."""
    sums = np.bincount(log.arms, log.probabilities, len(log.counts))
    planned = sums / np.maximum(np.bincount(log.arms, minlength=len(log.counts)), 1)
    if (abs(log.probabilities / planned[log.arms] - 1) > assignment.ROUNDING).any():
        if log.chances is not None or len(log.arm_names) != 2:
            return log
        first = np.where(log.arms == 0, log.probabilities, 1 - log.probabilities).clip(0, 1)
        return replace(log, chances=np.column_stack([first, 1 - first]))
    if not log.has_stated_probabilities:
        return periods.with_shares(log)
    if planned.sum() > 1 + 2 * assignment.ROUNDING:  # Some arms had no chance in some rows.
        return log
    if planned.sum() < 0.95 and log.counts.all():
        log = log.with_note(
            f"The arms' probabilities sum to {planned.sum():.2f}, so the log lacks an arm, which cannot be "
            "estimated."
        )
    shares, expected = (
        np.bincount(log.arms, log.weights, len(planned)) / log.weights.sum(),
        planned / planned.sum(),
    )
    if (
        abs(shares - expected) > assignment.ROUNDING * expected + 5 * np.sqrt(expected / log.counts.sum())
    ).any():
        log = log.with_note(
            "The arms' shares of the rows do not match their probabilities, so the shares were used. If rows "
            "were dropped according to their rewards, all the values are biased."
        )
    return periods.with_shares(log)


def _decision_time(
    table: Table, options: ColumnOptions, clocks: dict[str, times.Times]
) -> tuple[str | None, list[str]]:
    """The column that best tells when each decision was made, and the others that might."""
    if options.time is not None:
        if np.isnan(clocks[table.find(options.time)].values).all():
            raise InputError(f"{table.source}: {argument('time', options.time)} names an empty column")
        return table.find(options.time), []
    excluded = set(map(table.find, options.exclude))
    ranked = sorted(
        (not columns.is_named_decision_time(column), not clock.are_in_order, name_key(column), column)
        for column, clock in clocks.items()
        if np.fmax.reduce(clock.values) > np.fmin.reduce(clock.values)
    )
    likely = [column for is_unnamed, is_unordered, _, column in ranked if not (is_unnamed and is_unordered)]
    filled = [
        column
        for *_, column in ranked
        if column not in excluded and np.isnan(clocks[column].values).mean() <= _MAX_BLANK_TIMES
    ]
    if likely:
        return likely[0], []
    # A date of birth or of signing up says nothing of the order of the decisions, so it is only tested.
    return None, filled


def _with_units(log: Log, table: Table, options: ColumnOptions, roles: dict[str, Role]) -> Log:
    ids = {column: role.ids[log.positions] for column, role in roles.items() if role.ids is not None}
    if options.unit is not None:
        return units.with_stated_units(
            log, table.find(options.unit), columns.ids_in(table, options.unit)[log.positions]
        )
    others: dict[str, Array] = {} if log.times is None else {str(log.time_column): log.times}
    for column in map(table.find, options.exclude):
        if np.nanmax(values := columns.ids_in(table, column), initial=0) >= _MIN_EXCLUDED_UNITS - 1:
            others[column] = values[log.positions]
    return units.with_found_units(log, ids, others)


def _checked(log: Log, wanted: set[str], other_times: dict[str, Floats]) -> Log:
    """Drop features that leak the reward. The test comes before any that may be a confounder is dropped."""
    rows, reasons, leakages = log.sample(_INSPECTED_ROWS), {}, {}
    for feature, name in enumerate(log.features.names):
        values = codes(log.features.values[rows, feature])
        firsts, repeats = assignment.repeats_of(log.arms[rows])
        if values.any() and (values[firsts] == values[repeats]).all():
            if not _PROBABILITY_NAME.search(name) and (
                not log.has_stated_probabilities or np.median(log.probabilities) == 1
            ):
                raise assignment.dependence_error(log, (name,), "it is the same throughout each arm")
            reasons[name] = "follows from the arm"
            if "cost" in name.lower():
                log = log.with_note(
                    f"“{name}” is not taken off the rewards: for that, pass {argument('costs')}."
                )
        elif name not in wanted:
            leakages[name] = leakage.leakage(log, feature, rows)

    def named(level: Leakage) -> list[str]:
        return [name for name, found in leakages.items() if found is level]

    log = log.without(reasons | dict.fromkeys(named(Leakage.COPY), "gives the reward away"))
    if log.is_experiment:
        log, other_times = periods.by_period(log, other_times), {}
    log = units.with_runs_checked(log)
    assignment.check(log, other_times)
    for name in named(Leakage.SUSPECTED):
        log = log.with_note(
            f"“{name}” predicts the reward unusually well. If it was recorded after the arm was chosen, it "
            f"hides the arms' effects: pass {argument('exclude', [name])}. If it was known before, keep it."
        )
    return log.without(dict.fromkeys(named(Leakage.LIKELY), "all but gives the reward away"))


def probability_columns(names: Iterable[str]) -> dict[str, str]:
    """The column of each arm's probability, by the arm's name."""
    return {n.removeprefix(PROBABILITY_PREFIX): n for n in names if n.startswith(PROBABILITY_PREFIX)}


def _require_assignment(table: Table, probability: str | None, randomised: bool) -> None:
    if probability is None and not randomised:
        likely = next(filter(_PROBABILITY_NAME.search, table.columns), None)
        raise InputError(
            f"say how the arms in {table.source} were assigned: pass "
            f"{argument('probability', likely or 'COLUMN')} if that column holds the probability of each "
            f"row's arm, or {argument('randomised', True)} if they were drawn at random, with the same "
            "shares for everyone"
        )


def check_size(table: Table, arms: int, where: str) -> None:
    if arms > FEW_ARMS:
        raise InputError(
            f"{table.source}: {where} has {arms:,} arms, and the limit is {FEW_ARMS}: "
            f"check {argument('arm')}, or group them. For a catalogue, evaluate its store, or an export of "
            "only its settled decisions"
        )
    if arms * len(table) > MAX_PREDICTIONS:
        raise InputError(
            f"{table.source} has {len(table):,} rows and {arms} arms, and the limit on their product is "
            f"{MAX_PREDICTIONS:,}: use a part of it"
        )


def refuse_rows(table: Table, column: str, values: Floats, faulty: Mask, complaint: str) -> None:
    if faulty.any():
        row = int(faulty.argmax())
        raise InputError(f"{table.place(row)}, column {table.find(column)!r}: {values[row]:g} {complaint}")


def features_of(
    table: Table, others: list[str], categories: Sequence[str]
) -> tuple[Features, tuple[str, ...]]:
    """The features in order of their names, and those names in the table's order."""
    if (count := len(table.columns) - len(set(others))) > MAX_FEATURES:
        raise InputError(
            f"{table.source} has {count:,} features, and the limit is {MAX_FEATURES}: "
            f"remove some, or name them in {argument('exclude')}"
        )
    features = table.features(others, categories)
    order = sorted(range(len(features.names)), key=lambda feature: name_key(features.names[feature]))
    return chosen_features(features, order), features.names
