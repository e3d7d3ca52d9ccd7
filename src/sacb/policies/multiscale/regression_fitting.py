"""Fits the smooth part, and with it the prior variance of each of its levels.

The sums and inverses are kernels, not BLAS calls, whose threads would compete with the simulator's and whose
rounding would depend on their number.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import helper, kernel
from sacb.policies.multiscale import constants, level_variances, radial_basis, regression
from sacb.policies.multiscale.history import Rows
from sacb.policies.multiscale.radial_basis import Basis
from sacb.policies.multiscale.regression import Regression

# Prior variances for each level of the basis: the constant, the columns, and the bumps from the widest.
_INITIAL_VARIANCES = np.array([1.0, *[0.1] * (1 + len(radial_basis.SIZES))])
NO_VARIANCES = np.zeros((0, len(_INITIAL_VARIANCES)))
_MIN_CONSTANT_VARIANCE = 0.1
_MIN_SIGNAL_TO_NOISE = 1.0
_UPDATES = 3
BLOCK = 128


class RegressionFit(NamedTuple):
    model: Regression
    levels: Ints
    fitted: Floats
    noise: float
    variances: Floats  # The prior variance that each level adds to each arm's payoff.


def fit(rows: Rows, basis: Basis, arms: int, variances: Floats, noise: float) -> RegressionFit:
    """The search starts from the last fit's `variances` and `noise`."""
    levels = radial_basis.levels(basis)
    count, rewards = len(levels), max(rows.weight.sum(), 1)
    grams, terms = np.zeros((arms, count + 1, count + 1)), np.zeros((2, count))
    for arm, gram in enumerate(grams):
        _sum_products(
            basis, rows, np.flatnonzero(rows.arm == arm), np.empty((count + 1, BLOCK)), terms[0], gram
        )
    powers = _powers(basis, np.einsum("aii->i", grams)[:-1] / rewards)
    pulls, used = np.bincount(rows.arm, rows.weight, arms).astype(np.float64), levels[-1] + 1
    coefficients, covariances = np.zeros((arms, count)), np.zeros((arms, count, count))
    variances = np.vstack([variances, np.tile(_INITIAL_VARIANCES, (arms - len(variances), 1))])
    for remaining in range(_UPDATES, -1, -1):
        prior = variances.take(levels, axis=1) / powers / noise
        squares = solve(grams, prior, np.empty((2, count, count)), coefficients, covariances)
        if remaining:
            norms, freedoms, squared_freedoms = _by_level(levels, prior, coefficients, covariances)
            found = _prior_variances(variances[:, :used], norms / noise, freedoms, squared_freedoms, pulls)
            # Levels overlap and all move at once, so each goes only half the way.
            variances[:, :used] = np.sqrt(variances[:, :used] * found[:-1])
            noise = max((squares - norms.sum() + 4) / (max(rows.freedom.sum() - freedoms.sum(), 0) + 4), 1e-6)
    unplayed = found[-1, levels] / powers / noise
    # Bumps too weak to be learned before the next fit are left out until then, for speed.
    is_learnable = variances.max(axis=0)[levels] * rewards / arms > _MIN_SIGNAL_TO_NOISE * noise
    kept = np.flatnonzero((levels < 2) | is_learnable)
    basis = radial_basis.with_terms(basis, kept)
    coefficients, terms = coefficients.take(kept, 1), np.zeros((2, len(kept)))
    covariances, fitted = covariances.take(kept, 1).take(kept, 2), np.empty(len(rows.y))
    _evaluate(basis, coefficients, rows.z, rows.arm, terms[0], fitted)
    # The first term is the constant, so its products with the others are their sums.
    model = Regression(basis, coefficients, covariances, grams[:, :, 0].take(kept, 1), unplayed[kept], terms)
    return RegressionFit(model, levels[kept], fitted, noise, variances)


def _powers(basis: Basis, mean_squares: Floats) -> Floats:
    """What each term's level adds to a payoff's variance, for each unit of that term's prior variance."""
    levels, scales = radial_basis.levels(basis), np.ones(len(mean_squares))
    # A column's stretch is meant for the bumps, and is undone for its slope.
    scales[1 : 1 + len(basis.stretch)] = basis.stretch**2
    return np.maximum(np.bincount(levels, mean_squares / scales), 0.05)[levels] * scales


def _by_level(levels: Ints, prior: Floats, coefficients: Floats, covariances: Floats) -> Floats:
    """For each arm and level, the last three arguments of `level_variances.summarise`."""
    sums = np.empty((3, len(prior), levels[-1] + 1))
    ends = np.cumsum(np.bincount(levels))
    for level, own in enumerate(map(slice, [0, *ends], ends)):
        roots = np.sqrt(prior[:, own])
        known = np.eye(roots.shape[1]) - covariances[:, own, own] / roots[:, :, None] / roots[:, None, :]
        norms = ((coefficients[:, own] / roots) ** 2).sum(axis=1)
        sums[:, :, level] = norms, np.einsum("aii->a", known), np.einsum("aij,aij->a", known, known)
    return sums


def _prior_variances(
    variances: Floats, norms: Floats, freedoms: Floats, squared_freedoms: Floats, pulls: Floats
) -> Floats:
    """Each arm's variance at each level, and last that of an arm with no rewards."""
    evidence = level_variances.summarise(variances, norms, freedoms, squared_freedoms)
    blank = np.zeros((1, variances.shape[1]))
    found = level_variances.average(
        level_variances.Evidence(*(np.vstack([part, blank]) for part in evidence))
    )
    # A rarely played arm may have bumps where it has not been tried, though the other arms have none.
    found[:, 3:] += constants.RARE_ARM_VARIANCE / (
        1 + np.append(pulls, 0)[:, None] / constants.HYPERPRIOR_REWARDS
    )
    found[:, 0] = np.maximum(found[:, 0], _MIN_CONSTANT_VARIANCE)
    return found


@kernel
def _sum_products(
    basis: Basis, rows: Rows, members: Ints, block: Floats, terms: Floats, gram: Floats
) -> None:
    """Add up the lower triangle of the products of the terms and the reward, which comes last."""
    z, y, weight = rows.z, rows.y, rows.weight
    for start in range(0, len(members), BLOCK):
        length = min(BLOCK, len(members) - start)
        for place in range(length):
            row = members[start + place]
            root = math.sqrt(weight[row])
            regression.expand(basis, z[row], terms)
            for i in range(len(terms)):
                block[i, place] = root * terms[i]
            block[-1, place] = root * y[row]
        block[:, length:] = 0.0
        add_block(block, gram)


@helper
def add_block(block: Floats, gram: Floats) -> None:
    """Eight sums at a time share their loads. The terms come in fours, so the reward is summed apart."""
    count = len(gram) - 1
    for i in range(0, count, 2):
        for j in range(0, i + 1, 4):
            a = b = c = d = e = f = g = h = 0.0
            for place in range(BLOCK):
                upper, lower = block[i, place], block[i + 1, place]
                p, q, r, s = block[j, place], block[j + 1, place], block[j + 2, place], block[j + 3, place]
                a, b, c, d = a + upper * p, b + upper * q, c + upper * r, d + upper * s
                e, f, g, h = e + lower * p, f + lower * q, g + lower * r, h + lower * s
            for offset, total in enumerate((a, b, c, d, e, f, g, h)):
                gram[i + offset // 4, j + offset % 4] += total
    for j in range(len(gram)):
        gram[count, j] += regression.dot(block[count], block[j], BLOCK)


@kernel
def solve(grams: Floats, prior: Floats, scratch: Floats, coefficients: Floats, covariances: Floats) -> float:
    """Write each arm's posterior, and return the penalised sum of squares."""
    factor, inverse = scratch[0], scratch[1]
    count, squares = prior.shape[1], 0.0
    for arm in range(len(grams)):
        gram = grams[arm]
        for i in range(count):
            for j in range(i):
                factor[i, j] = (gram[i, j] - regression.dot(factor[i], factor[j], j)) / factor[j, j]
            factor[i, i] = math.sqrt(
                max(gram[i, i] - regression.dot(factor[i], factor[i], i), 0.0) + 1 / prior[arm, i]
            )
        for j in range(count):  # Row j of `inverse` is column j of the factor's inverse.
            inverse[j, j] = 1 / factor[j, j]
            for i in range(j + 1, count):
                inverse[j, i] = -regression.dot(factor[i][j:], inverse[j][j:], i - j) / factor[i, i]
        coefficients[arm] = 0.0
        for i in range(count):
            for j in range(i + 1):
                entry = regression.dot(inverse[i][i:], inverse[j][i:], count - i)
                covariances[arm, i, j] = covariances[arm, j, i] = entry
                coefficients[arm, i] += entry * gram[count, j]
                coefficients[arm, j] += entry * gram[count, i] * (j < i)
        squares += gram[count, count] - regression.dot(coefficients[arm], gram[count], count)
    return squares


@kernel
def _evaluate(
    basis: Basis, coefficients: Floats, z: Floats, arms: Ints, terms: Floats, fitted: Floats
) -> None:
    for row in range(len(z)):
        regression.expand(basis, z[row], terms)
        fitted[row] = regression.dot(coefficients[arms[row]], terms, len(terms))
