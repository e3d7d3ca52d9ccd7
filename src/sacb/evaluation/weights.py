"""Rows that stand for several decisions: grouped exports, and those that keep only a sample of failures."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.errors import InputError, argument
from sacb.evaluation.cells import codes, joint_codes
from sacb.evaluation.columns import words_of
from sacb.evaluation.log import Log

_WEIGHT_NAME = re.compile(r"(row )?(count|cnt)|count star|(n|num) rows|(sample|sampling|row) weight")
# Lines were grouped if none repeats, although this many pairs of independent rows would be equal.
_MIN_EXPECTED_REPEATS = 5
# In a grouped export, at least this share of the lines have the features of an earlier line.
_MIN_SHARED_CONTEXTS = 0.25


def with_weights(log: Log, column: str, weights: Floats, keys: list[Array]) -> Log:
    """Counts and sampling weights give the same values, but counts give narrower intervals.

    So weights are read as counts only if the lines look grouped: they share their features and other `keys`,
    and yet no two are equal.
    """
    contexts = joint_codes(len(log), *log.features.values.T, *keys)
    cells = joint_codes(len(log), contexts, log.arms)
    is_grouped = (
        not (weights % 1).any()
        and contexts.max() + 1 <= (1 - _MIN_SHARED_CONTEXTS) * len(log)
        and _are_distinct(joint_codes(len(log), cells, log.rewards))
    )
    if is_grouped and _are_distinct(cells) and np.ptp(log.rewards) and weights.max() > 1:
        raise InputError(
            f"{log.name} has one line for each group and arm, so {log.reward_name!r} seems to be a mean or a "
            "total, which hides how much rewards vary. Group by the reward too, so that each line counts the "
            "decisions that earned it: for yes and no, a line for each"
        )
    log = replace(log, weights=weights, is_grouped=bool(is_grouped)).take(np.flatnonzero(weights))
    meaning = (
        "the number of decisions on each line" if is_grouped else "a sampling weight: each row counts once"
    )
    return log.with_note(f"“{column}” was read as {meaning}{'' if is_grouped else ' in the intervals'}.")


def refuse_unnamed_weights(
    log: Log, numbers: dict[str, Floats], keys: list[Array], settled: Collection[str]
) -> None:
    """A column that looks like a weight must not pass for a feature or an id, unless the user has said so."""
    for name, values in sorted(numbers.items()):
        if name in settled or not (values >= 0).all() or not np.ptp(values):
            continue
        others = [
            column
            for other, column in zip(log.features.names, log.features.values.T, strict=True)
            if other != name
        ]
        if (
            _WEIGHT_NAME.fullmatch(words_of(name))
            or _makes_up_for_failures(log, values)
            or (not (values % 1).any() and _look_grouped([log.rewards, log.arms, *keys, *others]))
        ):
            raise InputError(
                f"{log.name}: {name!r} seems to say how many decisions each row stands for. If it does, pass "
                f"{argument('weight', name)}. If not, pass {argument('include', [name])} to use it as a feature, "
                f"or {argument('exclude', [name])}"
            )


def _makes_up_for_failures(log: Log, values: Floats) -> bool:
    """Whether all successes have one value above 0, and all failures have more."""
    is_success = log.rewards > log.rewards.min()
    if not is_success.any() or min(is_success.sum(), (~is_success).sum()) < _MIN_EXPECTED_REPEATS:
        return False
    return bool(0 < values[is_success].min() == values[is_success].max() < values[~is_success].min())


def _look_grouped(columns: list[Array]) -> bool:
    count = len(columns[0])
    expected_repeats = count * (count - 1) / 2
    for column in columns:
        sizes = np.bincount(codes(column))
        expected_repeats *= sizes @ (sizes - 1) / (count * (count - 1))
        if expected_repeats < _MIN_EXPECTED_REPEATS / 2:
            return False
    return _are_distinct(joint_codes(count, *columns))


def _are_distinct(lines: Ints) -> bool:
    return bool(lines.max() + 1 == len(lines))
