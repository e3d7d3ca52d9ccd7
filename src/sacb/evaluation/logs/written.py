"""A table as it is written: its arms, rewards, probabilities and other columns, each checked."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError, argument
from sacb.evaluation.logs import columns, rules
from sacb.evaluation.logs.columns import EXCLUDED, Column
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.log import Log, label_key
from sacb.live.setup import PROBABILITY_PREFIX
from sacb.live.table_input import MISSING_REWARD_ADVICE
from sacb.policies.multiscale.policy import MAX_DIM
from sacb.tables import Features, Table

MAX_WEIGHT = 1e12
_PROBABILITY_NAME = re.compile(r"prob(ability)?|propensity|pscore", re.IGNORECASE)


def checked(table: Table, design: Design) -> Design:
    """The design with the table's own spelling of each column."""
    single = ("arm", "reward", "probability", "weight", "trials", "unit", "time")
    given = {key: getattr(design, key) for key in single} | {
        "rule": rules.column_of(design.rule, table.columns)
    }
    found: dict[str, str] = {key: table.find(name) for key, name in given.items() if name is not None}
    lists = {
        key: tuple(map(table.find, getattr(design, key)))
        for key in ("strata", "exclude", "include", "categories")
    }
    roles = [*found.items(), *(("strata", name) for name in lists["strata"])]
    for at, (key, name) in enumerate(roles):
        # One column may be the unit, the time and a stratum.
        for other in (other for other, same in roles[:at] if same == name and other in single[:5]):
            raise InputError(f"{argument(other)} and {argument(key)} must name different columns")
    if design.weight is not None and design.trials is not None:
        raise InputError(f"pass {argument('weight')} or {argument('trials')}, not both")
    if design.probability is None and not design.randomised:
        likely = next(filter(_PROBABILITY_NAME.search, table.columns), None)
        raise InputError(
            f"say how the arms in {table.source} were assigned: pass "
            f"{argument('probability', likely or 'COLUMN')} if that column holds the probability of each "
            f"row's arm, or {argument('randomised', True)} if they were drawn at random"
        )
    return replace(design, **found, **lists)  # type: ignore[arg-type]


def log_of(table: Table, name: str, design: Design) -> Log:
    """The log in the file's order, as yet without weights or features."""
    table.refuse_totals(*table.columns)
    by_arm = probability_columns(table.columns)
    arms, arm_names, notes = _arms(table, design.arm, by_arm)
    rewards = table.numbers(design.reward, if_missing=MISSING_REWARD_ADVICE)
    refuse_rows(table, design.reward, rewards, abs(rewards) > MAX_MAGNITUDE, "is too large: use other units")
    probabilities = np.ones(len(table))
    if design.probability is not None:
        probabilities = table.numbers(design.probability)
        is_faulty = (probabilities < 1 / MAX_WEIGHT) | (probabilities > 1 + 1e-9)
        complaint = "is no probability of a chosen arm: it must be above 0 and at most 1"
        refuse_rows(table, design.probability, probabilities, is_faulty, complaint)
    log = Log(
        name,
        design.reward,
        arm_names,
        arms,
        rewards,
        probabilities,
        weights=np.ones(len(table)),
        positions=np.arange(len(table)),
        labels=np.asarray(table.rows),
        features=Features(np.zeros((len(table), 0)), (), {}),
        has_stated_probabilities=design.probability is not None,
        notes=notes,
    )
    if design.probability is None or not set(arm_names) <= set(by_arm):
        return log
    arm_names += tuple(sorted(set(by_arm) - set(arm_names)))
    chances = np.column_stack([table.numbers(by_arm[arm]).astype(np.float32) for arm in arm_names])
    return replace(log, arm_names=arm_names, has_eligibility=True).with_chances(chances)


def weights_of(table: Table, design: Design, log: Log) -> Floats:
    name = str(design.trials or design.weight)
    values = table.numbers(name)
    is_faulty = (values < 0) | (values > MAX_WEIGHT) | (not values.any())
    complaint = f"is no weight: they must be from 0 to {MAX_WEIGHT:g}, and not all 0"
    refuse_rows(table, name, values, is_faulty, complaint)
    if design.trials is not None:
        refuse_rows(table, name, values, values % 1 != 0, "is no number of trials")
        is_faulty = (log.rewards < 0) | (log.rewards > values) | (log.rewards % 1 != 0)
        refuse_rows(
            table, design.reward, log.rewards, is_faulty, f"is no number of successes out of {name!r}"
        )
    return values


def columns_of(table: Table, design: Design, skipped: Iterable[str]) -> list[Column]:
    """Every column that has no other role, in the table's order."""
    roles = (design.arm, design.reward, design.probability, design.weight, design.trials, design.rule)
    named = {
        *skipped,
        *probability_columns(table.columns).values(),
        *(n for n in roles if isinstance(n, str)),
    }
    found: dict[str, Column] = {}
    for name in (
        name for name in table.columns if name not in named or name in (design.unit, *design.strata)
    ):
        if name == design.time:
            found[name] = columns.as_time(table, name)
        elif name == design.unit:
            found[name] = columns.plain(table, name).omitted("the unit")
        elif name in design.exclude:
            found[name] = (columns.id_or_time(table, name) or columns.plain(table, name)).omitted(EXCLUDED)
        elif name not in (*design.include, *design.categories) and (other := columns.id_or_time(table, name)):
            found[name] = other
    left_out = [name for name in table.columns if name in named or name in found]
    if (count := len(table.columns) - len(left_out)) > MAX_DIM:
        raise InputError(
            f"{table.source} has {count:,} features, and the limit is {MAX_DIM:,}: "
            f"remove some, or name them in {argument('exclude')}"
        )
    found |= {one.name: one for one in columns.of_features(table.features(left_out, design.categories))}
    if design.time is not None and np.isnan(found[design.time].values).all():
        raise InputError(f"{table.source}: {argument('time', design.time)} names an empty column")
    return [found[name] for name in table.columns if name in found]


def probability_columns(names: Iterable[str]) -> dict[str, str]:
    """The column of each arm's probability, by the arm's name."""
    return {n.removeprefix(PROBABILITY_PREFIX): n for n in names if n.startswith(PROBABILITY_PREFIX)}


def refuse_rows(table: Table, column: str, values: Floats, faulty: Mask, complaint: str) -> None:
    if faulty.any():
        row = int(faulty.argmax())
        raise InputError(f"{table.place(row)}, column {column!r}: {values[row]:g} {complaint}")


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
