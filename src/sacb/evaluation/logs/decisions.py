"""A table's decisions: its columns of arms, rewards and probabilities, each checked."""

from dataclasses import replace

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Ints
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.log import Log
from sacb.live.names import PROBABILITY_PREFIX, prefixed
from sacb.live.table_input import MISSING_REWARD_ADVICE
from sacb.spelling import label_key, name_key
from sacb.tables import Table

MAX_WEIGHT = 1e12


def read(table: Table, name: str, design: Design) -> Log:
    """The log in the file's order, with no weights or features yet."""
    table.refuse_totals(*table.columns)
    arms, arm_names, notes = _arms(table, design.arm)
    rewards = table.numbers(design.reward, if_missing=MISSING_REWARD_ADVICE)
    table.refuse_rows(design.reward, abs(rewards) > MAX_MAGNITUDE, "is too large: use other units")
    probabilities = np.ones(len(table))
    if design.probability is not None:
        probabilities = table.numbers(design.probability)
        is_faulty = (probabilities < 1 / MAX_WEIGHT) | (probabilities > 1 + 1e-9)
        complaint = "is no probability of a chosen arm: it must be above 0 and at most 1"
        table.refuse_rows(design.probability, is_faulty, complaint)
    log = Log.of(name, design.reward, arm_names, arms, probabilities, rewards, np.asarray(table.rows))
    log = replace(log, has_stated_probabilities=design.probability is not None, notes=notes)
    if design.probability is None or not _has_all_probabilities(table, arm_names):
        return log
    given, listed = set(map(name_key, arm_names)), prefixed(PROBABILITY_PREFIX, table.columns)
    arm_names += tuple(sorted(arm for arm in listed if name_key(arm) not in given))
    chances = np.column_stack(
        [table.numbers(PROBABILITY_PREFIX + arm).astype(np.float32) for arm in arm_names]
    )
    return replace(log, arm_names=arm_names, has_eligibility=True).with_chances(chances)


def _has_all_probabilities(table: Table, arms: tuple[str, ...]) -> bool:
    """Whether each arm has a column of its own, as in a store's export."""
    return len({name_key(arm) for arm in arms if PROBABILITY_PREFIX + arm in table}) == len(arms)


def _arms(table: Table, column: str) -> tuple[Ints, tuple[str, ...], tuple[str, ...]]:
    """Each row's arm, the arms' names, and notes on spellings that were joined under the commonest one."""
    arms, names = table.labels(column)
    if _has_all_probabilities(table, names):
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
