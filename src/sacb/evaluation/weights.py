"""Rows that stand for several decisions: grouped exports, and those that keep only a sample of failures."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.errors import InputError, argument
from sacb.evaluation.cells import codes, joint_codes
from sacb.evaluation.columns import words_of
from sacb.evaluation.log import MIN_ARM_ROWS, Log

_WEIGHT_NAME = re.compile(r"(row )?(count|cnt)|count star|(n|num) rows|(sample|sampling|row) weight")
# In a grouped export, at least this share of the lines have the features of an earlier line.
_MIN_SHARED_CONTEXTS = 0.25
# A column is taken for a count if no line repeats without it, though this many pairs would by chance.
_MIN_EXPECTED_REPEATS = 3


def with_weights(log: Log, column: str, weights: Floats, keys: dict[str, Array]) -> Log:
    """Counts and sampling weights give the same values, but counts give narrower intervals.

    So weights are read as counts only if the lines look grouped. `keys` are the ids, times and probabilities.
    """
    columns = list(_grouping_columns(log, keys).values())
    log = replace(log, weights=weights, is_grouped=not (weights % 1).any() and _look_grouped(log, columns))
    note = f"“{column}” was read as a sampling weight, so each row counts once in the intervals."
    if log.is_grouped:
        note = f"“{column}” was read as the number of decisions on each line."
        if _are_distinct(joint_codes(len(log), *columns, log.arms)) and weights.max() > 1:
            log, note = (
                _with_rates_split(log),
                f"{note} “{log.reward_name}” was read as their rate of success.",
            )
    return log.take(np.flatnonzero(log.weights)).with_note(note)


def refuse_unnamed_weights(
    log: Log, numbers: dict[str, Floats], keys: dict[str, Array], settled: Collection[str]
) -> None:
    """A column that looks like a weight must not pass for a feature or an id, unless the user has said so."""
    columns = _grouping_columns(log, keys)
    for name, values in sorted(numbers.items()):
        if name in settled or not (values >= 0).all() or not np.ptp(values):
            continue
        others = [column for other, column in columns.items() if other != name]
        if (
            _WEIGHT_NAME.fullmatch(words_of(name))
            or _makes_up_for_failures(log, values)
            or (not (values % 1).any() and _lack_repeats(log, others))
        ):
            raise InputError(
                f"{log.name}: {name!r} seems to say how many decisions each row stands for. If it does, pass "
                f"{argument('weight', name)}. If not, pass {argument('include', [name])} to use it as a "
                f"feature, or {argument('exclude', [name])}"
            )


def _grouping_columns(log: Log, keys: dict[str, Array]) -> dict[str, Array]:
    """What an export may have been grouped by. That is no key that differs in every line."""
    repeating = {name: values for name, values in keys.items() if not _are_distinct(codes(values))}
    return repeating | dict(zip(log.features.names, log.features.values.T, strict=True))


def _look_grouped(log: Log, columns: list[Array]) -> bool:
    """Whether many lines share these columns, and yet no two also have the same arm and reward."""
    contexts = joint_codes(len(log), *columns)
    are_shared = contexts.max() + 1 <= (1 - _MIN_SHARED_CONTEXTS) * len(log)
    return bool(are_shared) and _are_distinct(joint_codes(len(log), contexts, log.arms, log.rewards))


def _lack_repeats(log: Log, columns: list[Array]) -> bool:
    """Whether the lines look grouped, which independent rows would hardly do by chance."""
    # A repeat in a sample rules most logs out, and far sooner.
    sample = [column[:: len(log) // 20_000 + 1] for column in (log.rewards, log.arms, *columns)]
    if not _are_distinct(joint_codes(len(sample[0]), *sample)) or not _look_grouped(log, columns):
        return False
    expected_repeats = len(log) ** 2 / 2
    for column in (log.rewards, log.arms, joint_codes(len(log), *columns)):
        sizes = np.bincount(codes(column))
        expected_repeats *= float(sizes @ (sizes - 1)) / (len(log) * (len(log) - 1))
    # A trial that gives each subject every arm once has no repeats either, but nor does it repeat an arm.
    is_crossover = _are_distinct(joint_codes(len(log), *columns, log.arms))
    return expected_repeats >= _MIN_EXPECTED_REPEATS and not is_crossover


def _makes_up_for_failures(log: Log, values: Floats) -> bool:
    """Whether all successes have one value above 0, and all failures have more."""
    is_success = log.rewards > log.rewards.min()
    if min(is_success.sum(), (~is_success).sum()) < MIN_ARM_ROWS:
        return False
    return bool(0 < values[is_success].min() == values[is_success].max() < values[~is_success].min())


def _with_rates_split(log: Log) -> Log:
    """One line for each group and arm holds a mean. If it is a rate, it tells the successes and failures."""
    if log.rewards.min() < 0 or log.rewards.max() > 1:
        raise InputError(
            f"{log.name} has one line for each group and arm, so {log.reward_name!r} seems to be a mean or a "
            "total, which hides how much rewards vary. Give a rate from 0 to 1, or group by the reward "
            "too, so that each line counts the decisions that earned it"
        )
    successes = np.round(log.rewards * log.weights)
    weights = np.column_stack([log.weights - successes, successes]).ravel()
    return replace(
        log.take(np.arange(len(log)).repeat(2)), rewards=np.tile([0.0, 1.0], len(log)), weights=weights
    )


def _are_distinct(lines: Ints) -> bool:
    return bool(lines.max() + 1 == len(lines))
