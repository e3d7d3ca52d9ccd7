"""Rows that stand for several decisions: grouped exports, clicks out of impressions, and samples."""

from dataclasses import replace

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.errors import InputError, argument
from sacb.evaluation.logs.columns import EXCLUDED, Column
from sacb.evaluation.logs.decisions import MAX_WEIGHT
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.groups import are_distinct, codes, joint_codes
from sacb.evaluation.logs.leaks import REWARD_COPY
from sacb.evaluation.logs.log import MIN_ARM_ROWS, Log
from sacb.tables import Table

# In a grouped export, at least this share of the lines repeat the keys of an earlier line.
_MIN_SHARED_KEYS = 0.25
# A column is taken for a count if, without it, no two lines are equal, where so many pairs were expected.
_MIN_EXPECTED_REPEATS = 3
# The correlation above which a column restates the reward. It leaves room for a rate that was rounded.
_COPY_CORRELATION = 0.995
# A slope differs from another if they are so many standard errors apart.
_CLEAR_Z = 3.0
# An unnamed weight is looked for in so many rows, unless there are more columns than a GROUP BY has.
_PROBED_ROWS, _MAX_KEYS = 20_000, 20


def weighted(log: Log, table: Table, design: Design, columns: list[Column]) -> tuple[Log, list[Column]]:
    """The log with its weights, and its columns with any that restates the reward left out.

    Counts give narrower intervals than sampling weights, so they are assumed only if lines look grouped.
    """
    if (name := design.weight) is None:
        _refuse_unnamed_weights(log, columns, design.stated_columns)
        return log, columns
    weights = table.numbers(name)
    is_faulty = (weights < 0) | (weights > MAX_WEIGHT) | (not weights.any())
    complaint = f"is no weight: they must be from 0 to {MAX_WEIGHT:g}, and not all 0"
    table.refuse_rows(name, is_faulty, complaint)
    log = replace(log, weights=weights)
    copies = [c for c in columns if c.name not in design.stated_columns and _restates_reward(log, c.values)]
    keys = _keys(log, [c for c in columns if c not in copies and c.left_out != EXCLUDED])
    if not _are_grouped(log, keys):  # Then an excluded column may be a key.
        keys = _keys(log, [column for column in columns if column not in copies])
    is_grouped = not (weights % 1).any() and weights.max() > 1 and _are_grouped(log, keys)
    is_summary = is_grouped and are_distinct(joint_codes(len(log), keys, log.arms, log.probabilities))
    meaning = "the number of decisions on each line" if is_grouped else "a sampling weight"
    if are_totals := (is_summary or (not is_grouped and _are_totals(log))) and _are_successes(log):
        log = replace(log, rewards=log.rewards / np.maximum(weights, 1))
        meaning = f"the number of trials, and “{log.reward_name}” as that of successes"
    if is_summary or are_totals:
        columns = [column.omitted(REWARD_COPY) if column in copies else column for column in columns]
    log = _with_rates_split(log) if is_summary else log
    log = replace(
        log, is_grouped=is_grouped, is_sample=not (is_grouped or are_totals) and bool(np.ptp(weights))
    )
    return log.take(np.flatnonzero(log.weights)).with_note(f"“{name}” was read as {meaning}."), columns


def _refuse_unnamed_weights(log: Log, columns: list[Column], stated: set[str | None]) -> None:
    """A column that behaves as a weight must not pass for a feature or an id, unless the user has said so."""
    log = log.take(log.positions[:: len(log) // _PROBED_ROWS + 1])
    columns = [replace(column, values=column.values[log.positions]) for column in columns]
    counts = [c for c in columns if c.is_ordered and not c.is_dated and (c.values >= 0).all()]
    # Of impressions and clicks, the larger is the weight.
    for column in sorted(counts, key=lambda column: -column.values.sum()):
        if column.name in stated or not np.ptp(column.values) or len(columns) > _MAX_KEYS:
            continue
        others = [other for other in columns if other is not column]
        if _makes_up_for_failures(log, column.values) or (column.is_whole and _is_count(log, column, others)):
            raise InputError(
                f"{log.name}: {column.name!r} seems to say how many decisions each row stands for, so pass "
                f"{argument('weight', column.name)}. If it is an ordinary feature, include it by name"
            )


def _keys(log: Log, columns: list[Column]) -> Ints:
    """A code for each line's likely GROUP BY keys: all of these columns but those that never repeat."""
    repeating = [values for column in columns if not are_distinct(values := codes(column.values))]
    return joint_codes(len(log), *repeating)


def _are_grouped(log: Log, keys: Ints) -> bool:
    """Whether many lines share their keys, and yet no two also have the same arm and reward."""
    most, lines = (1 - _MIN_SHARED_KEYS) * len(log), joint_codes(len(log), keys, log.arms, log.probabilities)
    if keys.max() + 1 > most or are_distinct(lines):
        return bool(keys.max() + 1 <= most)
    # Rewards that seldom repeat would keep any lines apart, grouped or not.
    return codes(log.rewards).max() + 1 <= most and are_distinct(joint_codes(len(log), lines, log.rewards))


def _is_count(log: Log, count: Column, others: list[Column]) -> bool:
    """Whether the lines look grouped without this column, which independent rows would hardly do."""
    weighted = replace(log, weights=count.values)
    keys = _keys(log, [other for other in others if not _restates_reward(weighted, other.values)])
    if not _are_grouped(log, keys):
        return False
    if are_distinct(joint_codes(len(log), keys, log.arms)):
        # A trial that gives each subject every arm looks the same, but a subject's age is the same in all.
        varies = joint_codes(len(log), keys, count.values).max() > keys.max()
        are_rates = (log.rewards % 1).any() and 0 <= log.rewards.min() <= log.rewards.max() <= 1
        return bool(varies and (are_rates or (_are_totals(weighted) and _are_successes(weighted))))
    expected_repeats = len(log) ** 2 / 2
    for column in (log.rewards, joint_codes(len(log), log.arms, log.probabilities), keys):
        sizes = np.bincount(codes(column))
        expected_repeats *= float(sizes @ (sizes - 1)) / (len(log) * (len(log) - 1))
    return expected_repeats >= _MIN_EXPECTED_REPEATS


def _makes_up_for_failures(log: Log, values: Floats) -> bool:
    """Whether these look like weights for downsampled failures: one value for successes, more for others."""
    is_success = log.rewards > log.rewards.min()
    if min(is_success.sum(), (~is_success).sum()) < MIN_ARM_ROWS:
        return False
    return bool(0 < values[is_success].min() == values[is_success].max() < values[~is_success].min())


def _restates_reward(log: Log, values: Floats) -> bool:
    """Whether a column holds the clicks where the reward is their rate, or the reverse."""
    forms = log.rewards * log.weights, log.rewards / np.maximum(log.weights, 1)
    return any(
        np.ptp(f) * np.ptp(values) > 0 and np.corrcoef(f, values)[0, 1] > _COPY_CORRELATION for f in forms
    )


def _are_successes(log: Log) -> bool:
    """Whether each reward could be a number of successes, out of as many trials as its weight."""
    counts, trials = log.rewards, log.weights
    return bool(((counts % 1 == 0) & (trials % 1 == 0) & (counts >= 0) & (counts <= trials)).all())


def _are_totals(log: Log) -> bool:
    """Whether rewards rise in proportion to their weights, as totals do and sampled decisions do not."""
    residuals = log.rewards - log.weights * log.rewards.sum() / log.weights.sum()
    # Rare rewards are mostly noise under either reading, so the slope against the weights is tested too.
    spread = log.weights - log.weights.mean()
    rise, excess = spread * (log.rewards - log.rewards.mean()), spread * residuals
    is_flat = excess.sum() < -max(_CLEAR_Z * np.linalg.norm(excess), rise.sum())
    is_flat &= rise.sum() < _CLEAR_Z * np.linalg.norm(rise)
    return bool(log.rewards.max() > 1 and np.var(residuals) <= 1.1 * np.var(log.rewards) and not is_flat)


def _with_rates_split(log: Log) -> Log:
    """Each line as two: its failures and its successes."""
    if log.rewards.min() < 0 or log.rewards.max() > 1:
        raise InputError(
            f"{log.name} has one line for each group and arm, so {log.reward_name!r} seems to be a mean or a "
            "total, which hides how much rewards vary. Give a count of successes or a rate from 0 to 1, or "
            "group by the reward too, so that each line counts the decisions that earned it"
        )
    successes = np.round(log.rewards * log.weights)
    weights = np.column_stack([log.weights - successes, successes]).ravel()
    return replace(
        log.take(np.arange(len(log)).repeat(2)), rewards=np.tile([0.0, 1.0], len(log)), weights=weights
    )
