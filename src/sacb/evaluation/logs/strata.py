"""An experiment's probabilities: the arms' shares of the log, or of each stratum."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from sacb.arrays import Floats, Ints
from sacb.evaluation.logs.columns import Column
from sacb.evaluation.logs.draws import ROUNDING
from sacb.evaluation.logs.groups import codes, first_rows, joint_codes, totals
from sacb.evaluation.logs.log import Log

_MAX_BLOCKS, _MIN_BLOCK_ROWS = 400, 10
# Neighbouring blocks are merged while the log-likelihood falls by less than this plus the number of arms.
_MERGE_COST = 2.0


def with_probabilities(log: Log) -> Log:
    """If each arm's stated probability is the same in all rows, use its share, which lowers the variance."""
    if not log.has_stated_probabilities:
        return with_shares(log)
    count = len(log.arm_names)
    rows = np.bincount(log.arms, minlength=count)
    planned = np.bincount(log.arms, log.probabilities, count) / np.maximum(rows, 1)
    # If they add up to more than 1, some arms had no chance in some rows.
    if (abs(log.probabilities / planned[log.arms] - 1) > ROUNDING).any() or planned.sum() > 1 + 2 * ROUNDING:
        if log.chance_table is not None or count != 2:
            return log
        first = np.where(log.arms == 0, log.probabilities, 1 - log.probabilities).clip(0, 1)
        return log.with_chances(np.column_stack([first, 1 - first]))
    return with_shares(log)


def with_ratio_checked(log: Log, drawn: Log, stated: Floats) -> Log:
    """Note a sample ratio mismatch: shares of the draws that the stated probabilities do not explain."""
    expected = np.zeros(len(drawn.arm_names))
    expected[drawn.arms] = stated[drawn.positions]
    if (total := expected.sum()) < 0.95:
        log = log.with_note(f"The arms' probabilities sum to {total:.2f}, so the log lacks an arm.")
    expected /= total
    if (
        abs(drawn.shares - expected) <= ROUNDING * expected + 5 * np.sqrt(expected / drawn.counts.sum())
    ).all():
        return log
    return log.with_note(
        "The arms' shares of the rows do not match their probabilities, so the shares were used. If rows "
        "were dropped according to their rewards, all the values are biased."
    )


def with_shares(log: Log) -> Log:
    """Take the arms' shares of each stratum as their probabilities. Stratum −1 has the unplaced rows."""
    cells = np.zeros(len(log), dtype=np.int64) if log.strata is None else log.strata + 1
    sums = totals(cells, log.arms, len(log.arm_names), log.weights)
    shares = sums / np.maximum(sums.sum(axis=1, keepdims=True), 1e-300)
    if log.strata is not None:
        shares[0] = 0.0
    own = shares[cells, log.arms]
    return replace(
        log,
        probabilities=np.where(own > 0, own, np.inf),
        chance_table=shares,
        chance_rows=cells,
        is_experiment=True,
        has_eligibility=log.strata is not None,
    )


def with_strata(log: Log, columns: list[Column]) -> Log:
    """Each combination of the columns' values is a stratum. A randomised unit has its first row's."""
    drawn, owners = np.arange(len(log)), np.arange(len(log))
    if log.units is not None and log.is_drawn_by_unit:
        drawn, owners = first_rows(log.units), log.units
    counts = log.weights if log.is_grouped and not log.is_drawn_by_unit else np.ones(len(drawn))
    parts, is_placed = [], np.ones(len(drawn), dtype=np.bool_)
    for column in columns:
        values = column.values[log.positions[drawn]]
        if _needs_ranges(column, values, counts.sum()):
            is_known = ~np.isnan(values)
            arms = log.arms[drawn[is_known]]
            starts = _range_starts(values[is_known], arms, counts[is_known], len(log.arm_names))
            values, is_placed = starts[1:].searchsorted(values, "right").astype(float), is_placed & is_known
        parts.append(values)
    strata = np.where(is_placed, joint_codes(len(drawn), *parts), -1)
    if (count := len(np.unique(strata[is_placed]))) <= 1:
        return log
    log = replace(log, strata=strata[owners])
    if not log.is_experiment:
        return log
    names = " and ".join(dict.fromkeys(f"“{column.name}”" for column in columns))
    note = f"The arms were compared within each of {count:,} strata of {names}."
    if blank := np.count_nonzero(~is_placed):
        note += f" The rows in which it is blank ({blank:,}) cannot be placed, and are not compared."
    return with_shares(log).with_note(note)


def _needs_ranges(column: Column, values: Floats, draws: float) -> bool:
    """Times, and numbers that seldom repeat, are cut into ranges. Other values are labels."""
    if not column.is_ordered or np.isnan(values).all():
        return False
    return column.is_dated or _MIN_BLOCK_ROWS * (codes(values).max() + 1) > draws


def _range_starts(values: Floats, arms: Ints, counts: Floats, arm_count: int) -> Floats:
    """Cut the values into about √n blocks, and merge neighbours whose shares are alike."""
    draws, starts = int(counts.sum()), np.unique(values)
    if len(starts) > (blocks := min(math.isqrt(draws), draws // _MIN_BLOCK_ROWS + 1, _MAX_BLOCKS)):
        starts = np.unique(np.quantile(values, np.arange(blocks) / blocks, method="lower"))
    sums = totals(starts[1:].searchsorted(values, "right"), arms, arm_count, counts)
    while len(starts) > 1:
        apart = _log_likelihood(sums)
        costs = apart[:-1] + apart[1:] - _log_likelihood(sums[:-1] + sums[1:])
        if costs[cheapest := costs.argmin()] > _MERGE_COST + arm_count:
            break
        sums[cheapest] += sums[cheapest + 1]
        starts, sums = np.delete(starts, cheapest + 1), np.delete(sums, cheapest + 1, axis=0)
    return starts


def _log_likelihood(counts: Floats) -> Floats:
    return xlogy(counts, counts / counts.sum(axis=1, keepdims=True)).sum(axis=1)
