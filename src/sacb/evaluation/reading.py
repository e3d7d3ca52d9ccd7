"""From a table, or from a bandit's store, to a log."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError, argument
from sacb.evaluation import balance, columns, hidden_units, leakage
from sacb.evaluation.leakage import Leakage
from sacb.evaluation.log import Log
from sacb.live import Bandit, is_store
from sacb.live.setup import CATEGORY, IGNORE, PROBABILITY_PREFIX
from sacb.live.table_input import MISSING_REWARD_ADVICE
from sacb.policies.multiscale.policy import MAX_ARMS
from sacb.tables import Features, Table, read_table, table_of

MAX_PREDICTIONS = 50_000_000
MAX_FEATURES = 100
_EXPORTED = ("id", "time", "arm", "probability", "reward")
_PROBABILITY_NAME = re.compile(r"prob(ability)?|propensity|pscore", re.IGNORECASE)
_INSPECTED_ROWS = 100_000
_MAX_UNREWARDED_SHARE = 0.02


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


def read(source: Any, options: ColumnOptions, decimal: str | None) -> Log:
    if isinstance(source, Bandit):
        return _from_bandit(source, "The bandit", options.exclude)
    if not isinstance(source, str | os.PathLike):
        return _from_table(table_of(source), "The log", options)
    # A pipe can be read only once, so only a regular file is tested for being a store.
    if Path(source).is_file() and is_store(source):
        with Bandit.open(source) as bandit:
            return _from_bandit(bandit, Path(source).name, options.exclude)
    table = read_table(source, decimal=decimal)
    return _from_table(table, Path(table.source).name, options)


def _from_table(table: Table, name: str, options: ColumnOptions) -> Log:
    is_export = table.columns[: len(_EXPORTED)] == _EXPORTED
    probability = options.probability or ("probability" if is_export and not options.randomised else None)
    named = [
        table.find(column) for column in (options.arm, options.reward, probability) if column is not None
    ]
    if len(set(named)) < len(named):
        listed = ", ".join(map(argument, ("arm", "reward", "probability")))
        raise InputError(f"{listed} must name different columns")
    _require_assignment(table, probability, options.randomised)
    if is_export and "status" in table.columns and np.isnan(table.optional_numbers("reward")).any():
        raise InputError(
            f"{table.source} holds decisions without a reward, and skipping them would favour quick rewards: "
            "evaluate the store itself, or an export of only its settled decisions"
        )
    arms, arm_names = table.labels(options.arm)
    _check_size(table, len(arm_names), f"column {named[0]!r}")
    rewards = table.numbers(options.reward, if_missing=MISSING_REWARD_ADVICE)
    _refuse_rows(table, named[1], rewards, abs(rewards) > MAX_MAGNITUDE, "is too large: use other units")
    propensities = None if probability is None else table.numbers(probability)
    if propensities is not None:
        remedy = "is no probability of a chosen arm: it must be above 0 and at most 1"
        _refuse_rows(table, named[2], propensities, (propensities <= 0) | (propensities > 1 + 1e-9), remedy)

    probability_columns = _probability_columns(table.columns)
    eligible = None
    if propensities is not None and set(arm_names) <= set(probability_columns):
        arm_names += tuple(sorted(set(probability_columns) - set(arm_names)))
        eligible = np.column_stack([table.numbers(probability_columns[arm]) > 0 for arm in arm_names])
    roles = {column: columns.Role("a probability") for column in probability_columns.values()}
    if is_export and "status" in table.columns:
        roles["status"] = columns.Role("an outcome")
    roles |= {table.find(column): columns.excluded(table, column, arms) for column in options.exclude}
    wanted = {table.find(column) for column in (*options.include, *options.categories)} - set(roles)
    for column in table.columns:
        if column not in (*named, *roles, *wanted) and (role := columns.role(table, column, arms)):
            roles[column] = role
    features = _features(table, [*named, *roles], options.categories)
    left_out = {column: role.reason for column, role in roles.items() if column not in named}
    left_out |= {c: columns.ID for c in table.columns if c not in (*named, *roles, *features.names)}
    log = Log(name, named[1], arm_names, arms, rewards, features, propensities, eligible, left_out=left_out)
    return _without_leaks(_in_time_order(_with_units(log, roles), roles), wanted)


def _from_bandit(bandit: Bandit, name: str, exclude: Sequence[str]) -> Log:
    """Its features were known before each decision, whatever their names."""
    frame, kinds = bandit.log(), bandit.features
    table = table_of(frame[["reward", *kinds]], name, allow_empty=True)
    categories = [feature for feature, kind in kinds.items() if kind == CATEGORY]
    features = _features(table, ["reward", *exclude], categories)
    probability_columns = _probability_columns(frame.columns)
    arm_names = tuple(probability_columns)
    _check_size(table, len(arm_names), "the bandit")
    return Log(
        name,
        "reward",
        arm_names,
        np.fromiter(map(arm_names.index, frame["arm"]), np.int64),
        frame["reward"].to_numpy(np.float64),
        features,
        frame["probability"].to_numpy(np.float64),
        frame[list(probability_columns.values())].to_numpy() > 0,
        time_column="time",
        days=(frame["time"].to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D"),
        left_out={table.find(column): "excluded" for column in exclude},
        notes=_unused_row_notes(bandit.status()),
        is_from_store=True,
    )


def _probability_columns(names: Iterable[str]) -> dict[str, str]:
    """The column of each arm's probability, by the arm's name."""
    return {n.removeprefix(PROBABILITY_PREFIX): n for n in names if n.startswith(PROBABILITY_PREFIX)}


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


def _require_assignment(table: Table, probability: str | None, randomised: bool) -> None:
    if probability is None and not randomised:
        likely = next(filter(_PROBABILITY_NAME.search, table.columns), None)
        raise InputError(
            f"say how the arms in {table.source} were assigned: pass "
            f"{argument('probability', likely or 'COLUMN')} if that column holds the probability of each "
            f"row's arm, or {argument('randomised', True)} if they were drawn at random, with the same "
            "shares for everyone"
        )


def _check_size(table: Table, arms: int, where: str) -> None:
    if arms > MAX_ARMS:
        raise InputError(
            f"{table.source}: {where} has {arms:,} arms, and the limit is {MAX_ARMS}: "
            f"check {argument('arm')}, or group them"
        )
    if arms * len(table) > MAX_PREDICTIONS:
        raise InputError(
            f"{table.source} has {len(table):,} rows and {arms} arms, and the limit on their product is "
            f"{MAX_PREDICTIONS:,}: use a part of it"
        )


def _refuse_rows(table: Table, column: str, values: Floats, faulty: Mask, complaint: str) -> None:
    if faulty.any():
        row = int(faulty.argmax())
        raise InputError(f"{table.place(row)}, column {column!r}: {values[row]:g} {complaint}")


def _features(table: Table, others: list[str], categories: Sequence[str]) -> Features:
    if (count := len(table.columns) - len(set(others))) > MAX_FEATURES:
        raise InputError(
            f"{table.source} has {count:,} features, and the limit is {MAX_FEATURES}: "
            f"remove some, or name them in {argument('exclude')}"
        )
    return table.features(others, categories)


def _with_units(log: Log, roles: dict[str, columns.Role]) -> Log:
    grouped = {column: role.units for column, role in roles.items() if role.units is not None}
    if not grouped:
        return log
    coarsest = min(grouped, key=lambda column: grouped[column].max())
    reason = f"an id; rows that share it have one arm, so they count as {grouped[coarsest].max() + 1:,} units"
    return replace(log, units=grouped[coarsest], left_out=log.left_out | {coarsest: reason})


def _without_leaks(log: Log, wanted: set[str]) -> Log:
    """Drop features that leak the reward. Balance is checked first, as dropping a confounder adds bias."""
    rows, features, reasons, leakages = log.sample(_INSPECTED_ROWS), log.features, {}, {}
    for feature, name in enumerate(features.names):
        if len(log.estimable) > 1 and columns.is_determined_by_arm(
            features.values[rows, feature], log.arms[rows]
        ):
            if not _PROBABILITY_NAME.search(name) and (
                log.propensities is None or np.median(log.propensities) == 1
            ):
                raise balance.confounding_error(log, (feature,), "it is the same throughout each arm")
            reasons[name] = "follows from the arm"
        elif name not in wanted:
            leakages[name] = leakage.leakage(log, feature, rows)

    def named(level: Leakage) -> tuple[str, ...]:
        return tuple(name for name, found in leakages.items() if found is level)

    log = _without(log, reasons | dict.fromkeys(named(Leakage.COPY), "gives the reward away"))
    log = _without(
        _with_balance_checked(log), dict.fromkeys(named(Leakage.LIKELY), "all but gives the reward away")
    )
    return replace(log, suspected_leaks=named(Leakage.SUSPECTED))


def _with_balance_checked(log: Log) -> Log:
    """The log with any hidden units marked. Raises if its arms depend on its features."""
    if log.units is not None or not (found := hidden_units.find(log)):
        balance.check_balance(log)
        return log
    note = (
        f"Rows that share {found.shared} have the same arm more often than chance allows, as copies or one "
        f"customer's visits would. They were kept together, and count as {found.units.max() + 1:,} units."
    )
    grouped = replace(log, units=found.units, notes=(note,))
    balance.check_balance(grouped if found.is_clustered else log)
    return grouped


def _without(log: Log, reasons: dict[str, str]) -> Log:
    if not reasons:
        return log
    features = log.features
    kept = [feature for feature, name in enumerate(features.names) if name not in reasons]
    levels = {new: features.categories[old] for new, old in enumerate(kept) if old in features.categories}
    features = Features(features.values[:, kept], tuple(features.names[old] for old in kept), levels)
    return replace(log, features=features, left_out=log.left_out | reasons)


def _in_time_order(log: Log, roles: dict[str, columns.Role]) -> Log:
    time_columns = [
        (column, role.order, role.days) for column, role in roles.items() if role.order is not None
    ]
    if not time_columns:
        return log
    time_column, moments, days = time_columns[0]
    rows: Ints = np.arange(len(log))
    if (np.diff(moments) <= 0).all():  # Newest first, and so probably also within each day.
        rows = rows[::-1]
    rows = rows[np.argsort(moments[rows], kind="stable")]
    log = replace(log, time_column=time_column, days=days)
    ordered: Any = {name: value[rows] for name, value in vars(log).items() if isinstance(value, np.ndarray)}
    features = replace(log.features, values=log.features.values[rows])
    return replace(log, features=features, **ordered)
