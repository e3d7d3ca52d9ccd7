"""The audit: every column that predicts the arms must be a unit or a stratum, or the log is refused."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from sacb.arrays import Floats, Ints
from sacb.errors import InputError, argument
from sacb.evaluation.logs import leaks, units
from sacb.evaluation.logs.columns import EXCLUDED, Column
from sacb.evaluation.logs.draws import MAX_CLASSES, TESTED_ROWS, Draws, threshold
from sacb.evaluation.logs.groups import SIGNIFICANT, anova, bins, codes, group_means, groups_of, joint_codes
from sacb.evaluation.logs.log import Log
from sacb.tables.roles import ID

RULE, ORDER, PROBABILITIES = "the rule", "the order of the rows", "the probabilities"
_RANGES, _PREDICTING_BINS, _MAX_FEATURES_TO_PAIR = (3, 20), 10, 12
# The search for neighbours asks about this many rows, and fewer if they would need more distances.
_ASKED_ROWS, _MAX_DISTANCE_TERMS = 5_000, 2e9
# Rows that repeat the draw of the row before them suggest groups with no id, such as households. Up to this
# share of such rows, groups are small enough that every fourth row can be audited as a draw of its own.
_MAX_REPEATED_DRAWS, _THINNING = 0.5, 4
# One fault can fail several tests: repeated customers unbalance the columns too, and a confounder makes
# neighbours alike. The simplest failed test is reported, unless another is this many times as strong.
_CLEARER = 1.5


class Finding(NamedTuple):
    """A test's statistic, and the columns that it tested. None stands for the tests of neighbouring rows."""

    statistic: float
    columns: tuple[Column, ...] | None


def predicts_arm(log: Log, column: Column) -> bool:
    findings = list(_by_column(Draws(units.drawn_rows(log)), column))
    return max(finding.statistic for finding in findings) > threshold(len(findings))


def audited(log: Log, columns: list[Column], strata: list[str]) -> Log:
    """The log with any notes, unless it is refused. `strata` are those that the user has named."""
    repeated = 0.0 if log.is_drawn_by_unit or log.is_sorted else _repeated_draws(log)
    tested = [column for column in columns if column.left_out != EXCLUDED]
    drawn = units.drawn_rows(log)
    if 0 < repeated <= _MAX_REPEATED_DRAWS:
        drawn = drawn.take(np.arange(0, len(drawn), _THINNING))
    finding = _strongest(drawn, tested)
    if finding and log.is_drawn_by_unit:
        # If an arm brings more visits, its units' first rows come earlier. So a random row must fail too.
        finding = _strongest(units.drawn_rows(log, np.random.default_rng(0)), tested) and finding
    # Runs of rows can stand in for a missing id only if they are short, and no other units cut across them.
    lacks_id = repeated > _MAX_REPEATED_DRAWS or (
        repeated and log.units is not None and _repeated_draws(log, log.units)
    )
    if lacks_id and not (finding and finding.columns and _is_named(finding.columns[0])):
        finding = Finding(0.0, None)
    if finding:
        raise InputError(f"{log.name}: {_refusal(log, finding.columns, strata)}")
    if repeated and log.units is None:
        log = units.with_runs_as_units(log, _file_order(log))
    for column in columns:
        if column.left_out == EXCLUDED and predicts_arm(log, column):
            log = log.with_note(
                f"“{column.name}” predicts the arms. Leaving it out is right only if it was recorded after "
                f"they were chosen. Otherwise pass {argument('strata', [*strata, column.name])}."
            )
    return log


def refuse_before_and_after(log: Log, times: Floats) -> None:
    spans = pd.Series(times).groupby(log.arms).agg(["min", "max"]).loc[log.estimable]
    starts, ends = spans.sort_values("min").to_numpy().T
    if (ends[:-1] < starts[1:]).all():
        raise InputError(
            f"{log.name}: going by {log.time_column!r}, the arms were given one after another, so a trend "
            "cannot be told from an arm's effect. That takes a trial that runs them side by side. If the "
            "column is not when the arms were chosen, remove it"
        )


def _strongest(log: Log, columns: list[Column]) -> Finding | None:
    """What most clearly predicts the arms, if anything does beyond chance."""
    draws, size = Draws(log), max(log.positions.max() + 1, *(len(one.values) for one in columns), 0)
    singles = [finding for column in columns for finding in _by_column(draws, column)]
    features = [column for column in columns if not column.left_out]
    others = [*_by_design(log, draws, size), *_by_pairs(draws, features)]
    near = [] if log.is_grouped else list(_by_neighbours(draws, features))
    least, best = threshold(len(singles) + len(others) + len(near)), None
    for findings in (singles, others, near):
        top = max(findings, key=lambda finding: finding.statistic, default=None)
        if top and top.statistic > max(least, _CLEARER * best.statistic if best else 0):
            best = top
    return best or _imbalanced_predictor(log, draws, features)


def _imbalanced_predictor(log: Log, draws: Draws, features: list[Column]) -> Finding | None:
    """A feature that predicts the reward, and whose prediction differs between the arms of an experiment.

    If the arm moved it, as it may a click, the model would hide that much of the arm's effect. This test
    looks only in the one direction that does harm, so it sees smaller imbalances than the others do.
    """
    if not log.is_experiment or not len(draws.rows):
        return None
    rewards, findings = log.payoffs[draws.rows], []
    residuals = rewards - group_means(log.arms[draws.rows], rewards)
    for column in features:
        cells = codes(bins(column.values[draws.positions], _PREDICTING_BINS, not column.is_ordered))
        if anova(cells, residuals)[1] < SIGNIFICANT:
            findings.append(Finding(draws.imbalance(group_means(cells, residuals)), (column,)))
    top = max(findings, key=lambda finding: finding.statistic, default=None)
    # Each class of arms has two tails, but two arms share theirs.
    tails = 2 * min(len(log.estimable), MAX_CLASSES) if len(log.estimable) > 2 else 2
    return top if top and top.statistic > threshold(tails * len(findings)) else None


def _by_column(draws: Draws, column: Column) -> Iterator[Finding]:
    """Test the rows that share one of its values, days or hours, or a wide or narrow range of it."""
    values = column.values[draws.positions]
    for labels in column.labellings():
        yield Finding(draws.within(cells := codes(labels.values[draws.positions])), (column,))
    for count in _RANGES if column.is_ordered else ():
        if cells.max(initial=0) >= count:
            yield Finding(draws.within(bins(values, count)), (column,))


def _by_design(log: Log, draws: Draws, size: int) -> Iterator[Finding]:
    """Test the stated probabilities and the rows' order as if they were columns."""
    if not log.is_experiment:
        values, chances = np.zeros(size), log.chances_of(0)
        values[log.positions] = 0 if chances is None else chances
        yield from _by_column(draws, Column(PROBABILITIES, values, True, PROBABILITIES))
    if not log.is_sorted:
        yield from _by_column(draws, Column(ORDER, np.arange(float(size)), True, ORDER))


def _by_pairs(draws: Draws, features: list[Column]) -> Iterator[Finding]:
    """Test the rows that share their quartiles of two features."""
    if len(features) <= _MAX_FEATURES_TO_PAIR:
        quarters = {one: bins(one.values[draws.positions], 4, not one.is_ordered) for one in features}
        for pair in combinations(features, 2):
            yield Finding(draws.within(codes(quarters[pair[0]] * 64 + quarters[pair[1]])), pair)


def _by_neighbours(draws: Draws, features: list[Column]) -> Iterator[Finding]:
    """Test rows with equal features, neighbours in each feature, and the nearest neighbours in all."""
    if not features or len(draws.rows) < 2:
        return
    values = np.column_stack([column.values[draws.positions] for column in features])
    yield Finding(draws.within(joint_codes(len(values), *values.T)), None)
    points = pd.DataFrame(values).rank(pct=True).fillna(-1.0).to_numpy(copy=True)
    points += 1e-9 * np.random.default_rng(0).random(points.shape)  # Breaks ties at random.
    for at, column in enumerate(features):
        if column.is_ordered:
            order = np.argsort(points[:, at])
            yield Finding(draws.between(order[:-1], order[1:]), None)
        else:
            points[:, at] += codes(values[:, at])
    asked = min(len(points), _ASKED_ROWS, int(_MAX_DISTANCE_TERMS / points.size))
    nearest = KDTree(points, balanced_tree=False).query(points[:asked], k=[2], eps=0.5)[1][:, 0]
    yield Finding(draws.between(np.arange(asked), nearest), None)


def _file_order(log: Log) -> Ints:
    """Where probabilities vary, the draws can be tested only in order of time."""
    return np.argsort(log.positions) if log.is_experiment else np.arange(len(log))


def _repeated_draws(log: Log, groups: Ints | None = None) -> float:
    """The share of rows that only repeat the draw of the row before them, if that is beyond chance.

    With `groups`, neighbouring rows of one group count once.
    """
    rows = _file_order(log)
    rows = rows if groups is None else rows[np.diff(groups[rows], prepend=-1) != 0]
    draws = Draws(log, rows := rows[:TESTED_ROWS])
    places = np.arange(len(draws.rows))
    if draws.between(places[:-1], places[1:]) <= threshold(4):
        return 0.0
    by_chance = np.mean(log.probabilities[draws.rows])
    return max(float((np.mean(np.diff(log.arms[rows]) == 0) - by_chance) / (1 - by_chance)), 0.0)


def _is_named(column: Column) -> bool:
    """Whether it is one of the table's columns, and not one that was made for the audit."""
    return column.kind not in (ORDER, PROBABILITIES, RULE)


def _refusal(log: Log, columns: tuple[Column, ...] | None, strata: list[str]) -> str:
    """The cause, and the one option that gives the right answer."""
    if columns is None:
        return (
            "rows that are next to each other, or have nearly the same features, share an arm too often, as "
            "one customer's visits would. Add the id of whatever was randomised, and pass "
            f"{argument('unit', 'COLUMN')}"
        )
    column, names = columns[0], list(dict.fromkeys(one.source or one.name for one in columns))
    start = f"the arms depend on {' and '.join(map(repr, names)) if _is_named(column) else column.name}"
    if column.kind == RULE:
        return (
            f"{start} beyond their probabilities. A rule may use only what was known before they were chosen"
        )
    if column.kind == PROBABILITIES:
        return (
            "the arms do not match their probabilities. Each row must hold the probability of its own arm, "
            "from when it was chosen: if the column holds the chance of being treated, put 1 minus that in "
            "the untreated rows. If rows were dropped, bring them back"
        )
    afterwards = f"recorded after the arm was chosen, pass {argument('exclude', names)}"
    if column.left_out == leaks.MARK:
        return f"{start}, which marks only successes. As it seems to have been {afterwards}"
    if not _is_named(column) and log.is_experiment:
        return f"{start}. If the split changed, add each row's date and pass {argument('strata', 'COLUMN')}"
    remedy = f"To compare them within its values, pass {argument('strata', [*strata, *names])}"
    if not log.is_experiment:
        remedy = "Correct the probabilities, which are not those with which the arms were chosen"
    if len(columns) == 1 and _is_named(column):
        groups = groups_of(column.values[log.positions])
        repeats = 2 * groups.max() < len(column.values)
        if log.is_grouped and not repeats:
            return f"{start}, which differs from line to line. As a line's totals are {afterwards}"
        if repeats and units.switching(log, groups) < units.MAX_SWITCHING:
            remedy = (
                f"Its rows nearly always share one. If it was randomised, pass {argument('unit', names[0])}"
            )
    if column.left_out == leaks.STRONG:
        return f"{start}, and so does the reward. If it was {afterwards}. If it was known before: {remedy}"
    # An id or the decision's own time is no outcome. Of other columns, the data cannot tell.
    may_be_outcome = _is_named(column) and column.kind != ID and column.name != log.time_column
    caveat = f". Only if it was {afterwards} instead" if may_be_outcome else ""
    return f"{start}. {remedy}{caveat}"
