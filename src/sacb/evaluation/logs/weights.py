"""Rows that stand for several decisions: grouped exports, clicks out of impressions, and samples."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.errors import InputError, argument
from sacb.evaluation.logs.cells import are_distinct, codes, joint_codes
from sacb.evaluation.logs.columns import EXCLUDED, Column
from sacb.evaluation.logs.log import MIN_ARM_ROWS, Log

# In a grouped export, at least this share of the lines repeat the keys of an earlier line.
_MIN_SHARED_KEYS = 0.25
# A column is taken for a count if no line repeats without it, though this many pairs would by chance.
_MIN_EXPECTED_REPEATS = 3
# Leaves room for a rate that was rounded.
_COPY_CORRELATION = 0.995
_PROBED_ROWS = 20_000


def with_weights(
    log: Log, name: str, weights: Floats, columns: list[Column], are_trials: bool
) -> tuple[Log, list[Column]]:
    """The weighted log, and its columns but for those that only restate the reward.

    Counts give narrower intervals than sampling weights, so they are assumed only if lines look grouped.
    """
    log = replace(log, weights=weights)
    copies = [column for column in columns if _restates_reward(log, column.values)]
    others = [column for column in columns if column not in copies]
    keys = _keys(log, [column for column in others if column.left_out != EXCLUDED])
    if not _are_grouped(log, keys):
        keys = _keys(log, others)
    is_grouped = not (weights % 1).any() and weights.max() > 1 and _are_grouped(log, keys)
    is_summary = is_grouped and are_distinct(joint_codes(len(log), keys, log.arms))
    note = f"“{name}” was read as a sampling weight, so each row counts once in the intervals."
    if is_grouped:
        note = f"“{name}” was read as the number of decisions on each line."
    if are_trials or (is_summary and _are_successes(log.rewards, weights)):
        log = replace(log, rewards=log.rewards / np.maximum(weights, 1))
        note = f"“{log.reward_name}” was read as the number of successes out of “{name}”."
    elif is_summary:
        _require_rates(log)
        note += f" “{log.reward_name}” was read as their rate of success."
    elif _are_successes(log.rewards, weights) and log.rewards.max() > 1 and not is_grouped:
        _refuse_totals(log, name)
    if is_summary:
        log, columns = _with_rates_split(log), others
    log = replace(log, is_grouped=is_summary or (is_grouped and not are_trials))
    return log.take(np.flatnonzero(log.weights)).with_note(note), columns


def refuse_unnamed_weights(log: Log, columns: list[Column], settled: Collection[str]) -> None:
    """A column that behaves as a weight must not pass for a feature or an id, unless the user has said so."""
    counts = [c for c in columns if c.is_ordered and not c.is_dated and (c.values >= 0).all()]
    # Of impressions and clicks, the larger is the weight.
    for column in sorted(counts, key=lambda column: -column.values.sum()):
        if column.name in settled or not np.ptp(column.values):
            continue
        others = [other for other in columns if other is not column]
        if _makes_up_for_failures(log, column.values) or (column.is_whole and _is_count(log, column, others)):
            raise InputError(
                f"{log.name}: {column.name!r} seems to say how many decisions each row stands for, so pass "
                f"{argument('weight', column.name)}. If it is an ordinary feature, name it in "
                f"{argument('include')}"
            )


def _keys(log: Log, columns: list[Column], rows: slice = slice(None)) -> Ints:
    """What an export may have been grouped by. That is no column that differs in every line."""
    repeating = [values for column in columns if not are_distinct(values := codes(column.values[rows]))]
    return joint_codes(len(log.arms[rows]), *repeating)


def _are_grouped(log: Log, keys: Ints) -> bool:
    """Whether many lines share their keys, and yet no two also have the same arm and reward."""
    most, lines = (1 - _MIN_SHARED_KEYS) * len(log), joint_codes(len(log), keys, log.arms, log.probabilities)
    if keys.max() + 1 > most or are_distinct(lines):
        return bool(keys.max() + 1 <= most)
    # Rewards that seldom repeat would keep any lines apart, grouped or not.
    return codes(log.rewards).max() + 1 <= most and are_distinct(joint_codes(len(log), lines, log.rewards))


def _is_count(log: Log, count: Column, others: list[Column]) -> bool:
    """Whether the lines look grouped without this column, which independent rows would hardly do."""
    weighted, probed = replace(log, weights=count.values), slice(_PROBED_ROWS)
    # A repeat among the first rows rules most logs out, and far sooner.
    first = _keys(log, others, probed)
    if not are_distinct(joint_codes(len(first), first, log.arms[probed], log.rewards[probed])):
        return False
    keys = _keys(log, [other for other in others if not _restates_reward(weighted, other.values)])
    if not _are_grouped(log, keys):
        return False
    if are_distinct(joint_codes(len(log), keys, log.arms)):
        # A trial that gives each subject every arm looks the same, but a subject's age is the same in all.
        varies = joint_codes(len(log), keys, count.values).max() > keys.max()
        are_rates = (log.rewards % 1).any() and 0 <= log.rewards.min() <= log.rewards.max() <= 1
        are_totals = log.rewards.max() > 1 and _are_successes(log.rewards, count.values)
        return bool(varies and (are_rates or are_totals))
    expected_repeats = len(log) ** 2 / 2
    for column in (log.rewards, log.arms, keys):
        sizes = np.bincount(codes(column))
        expected_repeats *= float(sizes @ (sizes - 1)) / (len(log) * (len(log) - 1))
    return expected_repeats >= _MIN_EXPECTED_REPEATS


def _makes_up_for_failures(log: Log, values: Floats) -> bool:
    """Whether all successes have one value above 0, and all failures have more."""
    is_success = log.rewards > log.rewards.min()
    if min(is_success.sum(), (~is_success).sum()) < MIN_ARM_ROWS:
        return False
    return bool(0 < values[is_success].min() == values[is_success].max() < values[~is_success].min())


def _restates_reward(log: Log, values: Floats) -> bool:
    """Whether a column holds the clicks where the reward is their rate, or the reverse."""
    forms = log.rewards * log.weights, log.rewards / np.maximum(log.weights, 1)
    return any(_correlation(values, form) > _COPY_CORRELATION for form in forms)


def _correlation(first: Floats, second: Floats) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) > 0 and np.ptp(second) > 0 else 0.0


def _are_successes(rewards: Floats, trials: Floats) -> bool:
    return bool(((rewards % 1 == 0) & (rewards >= 0) & (rewards <= trials)).all())


def _require_rates(log: Log) -> None:
    if log.rewards.min() < 0 or log.rewards.max() > 1:
        raise InputError(
            f"{log.name} has one line for each group and arm, so {log.reward_name!r} seems to be a mean or a "
            "total, which hides how much rewards vary. Give a count of successes or a rate from 0 to 1, or "
            "group by the reward too, so that each line counts the decisions that earned it"
        )


def _refuse_totals(log: Log, name: str) -> None:
    """A total grows with its weight, where the reward of one sampled decision need not."""
    if _correlation(log.rewards, log.weights) * np.sqrt(len(log)) > 3:
        raise InputError(
            f"{log.name}: {log.reward_name!r} seems to count successes out of {name!r}, so pass "
            f"{argument('trials', name)} in place of the weight. If {name!r} holds sampling weights, divide "
            "them by their mean"
        )


def _with_rates_split(log: Log) -> Log:
    """Each line as two: its failures and its successes."""
    successes = np.round(log.rewards * log.weights)
    weights = np.column_stack([log.weights - successes, successes]).ravel()
    return replace(
        log.take(np.arange(len(log)).repeat(2)), rewards=np.tile([0.0, 1.0], len(log)), weights=weights
    )
