"""Refuses a log whose arms depend on its features in a way that its probabilities do not account for."""

import math
import shlex

import numpy as np
from scipy.special import rel_entr

from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError
from sacb.evaluation import regions
from sacb.evaluation.fitting import Fit
from sacb.evaluation.log import Log

_CHECKED_ROWS = 100_000
# Chance alone passes the tests of significance in under one log in a thousand.
_FALSE_ALARMS, _SIGMAS, _LEAST_ROWS = 1e-3, 4.5, 30
# In a huge log even a harmless imbalance is significant, so it must also be this large: an arm's weight in a
# cell over its due, that excess as a share of all rows, and a value's shift in standard deviations.
_RATIO, _EXCESS, _SHIFT = 1.15, 0.01, 0.015


def check_balance(log: Log) -> None:
    """In any region an arm's weights sum on average to at most the number of rows."""
    rows = log.sample(_CHECKED_ROWS)
    findings = [(grid.features, *_excess(log, rows, grid.cells)) for grid in regions.grids(log, rows)]
    needed = math.log((1 + 10 * len(findings)) * len(log.counts) / _FALSE_ALARMS)
    evidence, arm, ratio = _excess(log, rows, np.zeros(len(rows), dtype=np.int64))
    if evidence > needed:
        raise InputError(
            f"{log.name}: the arm {log.arm_names[arm]!r} has {ratio:.1f} times the rows that its "
            "probabilities allow. Each row must hold the probability of its own arm, from when it was chosen"
        )
    # A single feature is the better explanation, if there is one.
    for features, evidence, arm, ratio in sorted(findings, key=lambda found: (len(found[0]), -found[1])):
        if evidence > needed:
            detail = f"for some values the arm {log.arm_names[arm]!r} has {ratio:.1f} times its due"
            raise dependence(log, features, detail)
    if log.is_fixed and log.clock and _excess(log, rows, rows * 5 // len(log))[0] > needed:
        raise InputError(
            f"{log.name}: the arms' shares change with {log.clock!r}, so a trend would pass for an arm's "
            "effect. Give each row's own probability with --probability COLUMN, or keep one period's rows"
        )


def check_adjustment(log: Log, fit: Fit) -> None:
    """In an experiment, features that were settled before the arm cannot move its value far from its mean."""
    rows = log.sample(_CHECKED_ROWS)
    for arm in log.estimable if log.is_fixed and log.features.names else ():
        given, means = log.arms[rows] == arm, fit.means[rows, arm].astype(np.float64)
        if given.sum() < _LEAST_ROWS:
            continue
        shift = means[given].mean() - means.mean()
        chance = means.std() * math.sqrt(1 / given.sum() - 1 / len(rows))
        if abs(shift) > max(_SIGMAS * chance, _SHIFT * fit.rewards.std()) and np.ptp(fit.rewards):
            singles = (grid for grid in regions.grids(log, rows) if len(grid.features) == 1)
            culprit = max(singles, key=lambda grid: abs(_shift_by(grid.cells, given, means)))
            detail = f"which would move the value of {log.arm_names[arm]!r} by {-fit.scale * shift:+.2g}"
            raise dependence(log, culprit.features, detail)


def dependence(log: Log, features: tuple[int, ...], detail: str) -> InputError:
    names = [log.features.names[feature] for feature in features]
    cause = (
        "the arms were not assigned at random: give each row's probability with --probability COLUMN"
        if log.stated is None
        else "the probabilities are not those with which the arms were chosen: correct them"
    )
    return InputError(
        f"{log.name}: the arms depend on {' and '.join(map(repr, names))} ({detail}). If that was recorded "
        f"after the arm was chosen, pass {' or '.join(f'--exclude {shlex.quote(name)}' for name in names)}. "
        f"If not, {cause}"
    )


def _excess(log: Log, rows: Ints, cells: Ints) -> tuple[float, int, float]:
    """The strongest evidence of a large excess, as a binomial log-likelihood ratio; its arm; its ratio."""
    weights, arms, count = log.weights[rows], log.arms[rows], len(log.counts)
    sums, squares = (regions.totals(cells, arms, count, power) for power in (weights, weights**2))
    sizes = np.maximum(np.bincount(cells), 1)[:, None]
    ratios = sums / sizes
    large = (ratios > _RATIO) & (sums - sizes > _EXCESS * len(rows))
    # Unequal weights count as fewer, equal ones.
    due = np.divide(sums, squares, out=np.full(sums.shape, 0.5), where=large)
    got = np.minimum(ratios * due, 1.0)
    evidence = np.where(large, sizes * (rel_entr(got, due) + rel_entr(1 - got, 1 - due)), 0.0)
    cell, arm = np.unravel_index(evidence.argmax(), evidence.shape)
    return float(evidence[cell, arm]), int(arm), float(ratios[cell, arm])


def _shift_by(cells: Ints, given: Mask, means: Floats) -> float:
    """The part of the shift that an arm's uneven spread over these cells explains."""
    by_cell = (np.bincount(cells, means) / np.maximum(np.bincount(cells), 1))[cells]
    return float(by_cell[given].mean() - by_cell.mean())
