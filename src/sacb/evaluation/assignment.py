"""One test that the arms were assigned as stated: can anything predict them better than their probabilities?

Every guess at the arms is scored alike, by Chernoff's bound on its number of hits. The guesses share
one false-alarm rate, so an honest log is refused with at most that chance.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import rel_entr

from sacb.arrays import Array, Floats, Ints
from sacb.errors import InputError, argument
from sacb.evaluation.cells import bins, codes, totals
from sacb.evaluation.log import Log

FALSE_ALARM_RATE = 0.01
# Probabilities may be off by this share, as rounded ones are.
ROUNDING = 0.02
_TESTED_ROWS, _MAX_FEATURES_TO_PAIR = 100_000, 12
# The search for neighbours asks about this many rows, and fewer if they would need more distances.
_ASKED_ROWS, _MAX_DISTANCE_TERMS = 5_000, 2e9
# Sums of arms, single columns, pairs of features and neighbours each get an equal part of the rate.
_KINDS = 4


class Finding(NamedTuple):
    """A guess's evidence: −ln of a bound on its p-value, after allowing for the guesses of its kind.

    Attributes:
        ratio: Its hits, over those expected.
        over_all_cells: The evidence of every cell added up, which only helps to name the cause.
    """

    evidence: float
    columns: tuple[str, ...] = ()
    arm: int = 0
    ratio: float = 1.0
    over_all_cells: float = 0.0

    @property
    def is_significant(self) -> bool:
        return self.evidence > math.log(_KINDS / FALSE_ALARM_RATE)


def check(log: Log, other_times: dict[str, Floats]) -> None:
    """Refuse a log that fails the test. The message names the strongest evidence, and a remedy."""
    rows = independent_rows(log)
    rows = rows[np.isfinite(log.probabilities[rows])]
    if not log.is_experiment and (found := _test_probabilities(log, rows)).is_significant:
        raise _probabilities_error(log, found)
    columns = {
        name: values[rows] for name, values in zip(log.features.names, log.features.values.T, strict=True)
    }
    categories = {log.features.names[feature] for feature in log.features.categories}
    quarters = {name: bins(values, 4, name in categories).astype(np.int8) for name, values in columns.items()}
    pairs = list(combinations(quarters, 2)) if len(quarters) <= _MAX_FEATURES_TO_PAIR else []
    repeats = _strongest([test_pairs(log, *pair) for pair in _neighbours(log, rows)])
    columns |= {name: times[rows] for name, times in other_times.items()}
    if not log.is_experiment and (log.times is not None or not log.is_sorted):
        columns[log.time_column or "the order of the rows"] = rows.astype(np.float64)
    single = _strongest(
        [test_column(log, rows, name, values, name in categories) for name, values in columns.items()]
    )
    joint = _strongest(
        [
            test_cells(log, rows, codes(quarters[one].astype(np.int64) * 128 + quarters[other]), (one, other))
            for one, other in pairs
        ]
    )
    # Repeats also unbalance the cells, and a feature also makes neighbours alike, but less strongly.
    rival = max(found.over_all_cells * found.is_significant for found in (single, joint))
    if repeats.is_significant and repeats.evidence > 2 * rival:
        raise _repeats_error(log, repeats)
    for found in (single, joint):
        if found.is_significant:
            detail = (
                f"for some values {log.arm_names[found.arm]!r} has {found.ratio:.2f} times its expected rows"
            )
            raise dependence_error(log, found.columns, detail)


def independent_rows(log: Log) -> Ints:
    """Rows whose arms were drawn separately: one from each unit, if a unit's rows tend to share their arm."""
    if log.units is None or not test_pairs(log, *repeats_of(log.units)).is_significant:
        return log.sample(_TESTED_ROWS)
    rows = log.sample(len(log) * 10)
    return rows[np.sort(np.unique(log.units[rows], return_index=True)[1])][:_TESTED_ROWS]


def repeats_of(groups: Ints) -> tuple[Ints, Ints]:
    """For each row that is not the first of its group: that first row, and the row itself."""
    rows, firsts = np.arange(len(groups)), np.full(groups.max() + 1, len(groups))
    np.minimum.at(firsts, groups, rows)
    is_repeat = firsts[groups] != rows
    return firsts[groups[is_repeat]], rows[is_repeat]


def test_column(log: Log, rows: Ints, name: str, values: Floats, is_category: bool = False) -> Finding:
    """Guess each arm in each category, or in each half, tenth and fiftieth of a column's range."""
    cuts = [codes(values)] if is_category else [bins(values, count, False) for count in (2, 10, 50)]
    distinct = {np.count_nonzero(np.bincount(cells)): cells for cells in cuts}
    return _strongest([test_cells(log, rows, cells, (name,)) for cells in distinct.values()])


def test_cells(log: Log, rows: Ints, cells: Ints, columns: tuple[str, ...] = ()) -> Finding:
    """Guess each arm in each cell."""
    arms, count, sizes = log.arms[rows], len(log.arm_names), np.bincount(cells)[:, None]
    if log.chances is not None:
        hits = totals(cells, arms, count)[None]
        expected = np.array([np.bincount(cells, log.chances[rows, arm]) for arm in range(count)]).T[None]
        # The guesses: this arm here; any other arm here; and this arm here but any other elsewhere.
        excess = _evidence(hits, expected, sizes)
        evidence = np.maximum(excess, _evidence(sizes - hits, sizes - expected, sizes))
        both = [2 * inside + len(rows) - sizes - inside.sum(axis=1) for inside in (hits, expected)]
        evidence = np.maximum(evidence, _evidence(both[0], both[1], np.array(len(rows))))
    else:
        caps = _caps(log)
        hits = np.array([totals(cells, arms, count, _capped(log, rows, cap)) for cap in caps])
        expected = np.broadcast_to(sizes / caps[:, None, None], hits.shape)
        evidence = excess = _evidence(hits, expected, sizes)
    top = np.unravel_index(evidence.argmax(), evidence.shape)
    guesses = np.count_nonzero(sizes) * count * (len(hits) if log.chances is None else 3)
    ratio = hits[top] / (expected[top] or 1.0)
    corrected = float(evidence[top]) - math.log(int(guesses) or 1)
    return Finding(corrected, columns, int(top[2]), float(ratio), float(excess.max(axis=(0, 2)).sum()))


def test_pairs(log: Log, earlier: Ints, later: Ints) -> Finding:
    """Guess that each later row has the arm of its earlier one. No later row may be listed twice."""
    is_same = log.arms[earlier] == log.arms[later]
    if log.chances is not None:
        hits, expected = np.array([is_same.sum()]), np.array([log.chances[later, log.arms[earlier]].sum()])
    else:
        caps = _caps(log)
        hits, expected = np.array([_capped(log, later, cap) @ is_same for cap in caps]), len(later) / caps
    evidence = _evidence(hits, expected, np.array(len(later)))
    top = evidence.argmax()
    return Finding(
        float(evidence[top]) - math.log(len(hits)), ratio=float(hits[top] / (expected[top] or 1.0))
    )


def dependence_error(log: Log, columns: tuple[str, ...], detail: str) -> InputError:
    name = columns[0]
    remedy = "correct the probabilities, which are not those with which the arms were chosen"
    if not log.has_stated_probabilities:
        option = argument("probability", "COLUMN")
        remedy = f"they were not assigned at random: give each row's probability with {option}"
    start = f"{log.name}: the arms depend on {' and '.join(map(repr, columns))} ({detail})."
    if name not in log.features.names and not log.is_experiment:
        return InputError(f"{start} To go on, {remedy}")
    by_period = f" If it marks periods with different splits, pass {argument('time', name)}."
    return InputError(
        f"{start} If the arms were chosen by it, {remedy}. If whole groups that share it were randomised, "
        f"pass {argument('unit', name)}.{by_period if log.is_experiment else ''} Only if it was recorded "
        f"after the arm was chosen, pass {' or '.join(argument('exclude', [one]) for one in columns)}: in "
        "any other case that gives a wrong answer"
    )


def _repeats_error(log: Log, found: Finding) -> InputError:
    return InputError(
        f"{log.name}: rows with nearly the same features share an arm {found.ratio:.2f} times as often as "
        "chance allows, as copies or one customer's visits would, and that would pass for a gain. Add the "
        f"id of whatever was randomised and pass {argument('unit', 'COLUMN')}, or keep one row for each"
    )


def _probabilities_error(log: Log, found: Finding) -> InputError:
    return InputError(
        f"{log.name}: an arm has {found.ratio:.2f} times the rows that its probabilities allow, in all or "
        "where they are low or high. Each row must hold the probability of its own arm, from when it was "
        "chosen: if the column holds the chance of being treated, put 1 minus that in the "
        f"untreated rows. If rows were dropped, bring them back or pass {argument('weight', 'COLUMN')}"
    )


def _test_probabilities(log: Log, rows: Ints) -> Finding:
    """Guess each arm in every row, which asks whether its inverse probabilities add up to the rows.

    If all chances are known, also guess by ranges of one of them, and guess each row's least likely arm.
    """
    findings = [test_cells(log, rows, np.zeros(len(rows), dtype=np.int64))]
    if log.chances is not None:
        findings.append(test_column(log, rows, "", log.chances[rows, 0].astype(np.float64)))
        guesses = log.chances[rows].argmin(axis=1)
        hits, expected = (log.arms[rows] == guesses).sum(), log.chances[rows, guesses].sum(dtype=np.float64)
        evidence = float(_evidence(hits, expected, np.array(len(rows))))
        findings.append(Finding(evidence, ratio=float(hits / (expected or 1.0))))
    return _strongest(findings)


def _neighbours(log: Log, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Pairs of rows that are next to each other in one feature, and then nearest in all of them."""
    values = log.features.values[rows]
    for column in values.T:
        order = rows[np.argsort(column, kind="stable")]  # The rows are shuffled, so ties fall at random.
        yield _as_pairs(log, order[:-1], order[1:])
    if values.shape[1] > 1 and len(rows) > 1:
        points = pd.DataFrame(values).rank(pct=True).fillna(-1.0).to_numpy(copy=True)
        for feature in log.features.categories:
            points[:, feature] = codes(values[:, feature])
        points += 1e-9 * np.random.default_rng(0).random(points.shape)
        asked = min(len(rows), _ASKED_ROWS, int(_MAX_DISTANCE_TERMS / points.size))
        nearest = KDTree(points, balanced_tree=False).query(points[:asked], k=[2], eps=0.5)[1][:, 0]
        yield _as_pairs(log, rows[:asked], rows[nearest])


def _as_pairs(log: Log, ones: Ints, others: Ints) -> tuple[Ints, Ints]:
    """A bandit's later draws depend on its earlier ones, so only the later row's arm is guessed, and once."""
    if log.is_grouped:  # A row stands for many decisions, and its place in the file may follow from its arm.
        return ones[:0], others[:0]
    later, first = np.unique(np.maximum(ones, others), return_index=True)
    return np.minimum(ones, others)[first], later


def _evidence(hits: Array, expected: Array, sizes: Array) -> Floats:
    """−ln of Chernoff's bound on the chance of so many hits, for terms from 0 to 1 with that expected sum."""
    expected = np.clip(expected * (1 + ROUNDING) - ROUNDING * expected**2 / np.maximum(sizes, 1), 1e-9, sizes)
    hits = np.clip(hits, expected, sizes)
    return rel_entr(hits, expected) + rel_entr(sizes - hits, np.maximum(sizes - expected, 1e-9))


def _caps(log: Log) -> Floats:
    return len(log.estimable) * np.array([0.5, 1.0, 2.0, 8.0]).clip(min=1 / len(log.estimable))


def _capped(log: Log, rows: Ints, cap: float) -> Floats:
    """If only the logged arm's probability p is known, a hit counts min(1/(p·cap), 1): 1/cap on average."""
    return np.minimum(log.inverse_probabilities[rows] / cap, 1.0)


def _strongest(findings: list[Finding]) -> Finding:
    """Bonferroni's correction for having picked the best."""
    best = max(findings, default=Finding(0.0))
    return best._replace(evidence=best.evidence - math.log(len(findings) or 1))
