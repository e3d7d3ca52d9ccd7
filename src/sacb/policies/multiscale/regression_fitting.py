"""Fits the smooth part, and lets the evidence say how strong each level of it is (MacKay's updates).

The sums and inverses are kernels, not BLAS calls, whose threads would fight the simulator's and whose
rounding would depend on their number.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, kernel
from sacb.policies.core.compiled import State
from sacb.policies.multiscale import radial_basis, regression
from sacb.policies.multiscale.training_rows import Rows

_FIRST_STRENGTHS = np.array([1.0, *[0.1] * (1 + len(radial_basis.SIZES))])
NO_STRENGTHS = np.zeros((0, len(_FIRST_STRENGTHS)))
# A level that shows no sign of itself keeps a strength that falls as rewards come, and never reaches 0.
_PRIOR_STRENGTHS = np.array([0.1, 0.1, *[0.001] * len(radial_basis.SIZES)])
# A rarely played arm keeps more, since its rivals' being smooth does not show that it is.
_OWN_STRENGTHS = np.array([0.0, 0.0, 0.0, 0.02, 0.02, 0.01])
_PRIOR_FREEDOM, _PRIOR_REWARDS = 0.3, 100
_LEAST_CONSTANT, _MOST_STRENGTH = 0.1, 3.0
_LEARNABLE = 1.0
_UPDATES = 2
_BLOCK = 128


class CurveFit(NamedTuple):
    arrays: dict[str, Array]
    levels: Ints
    fitted: Floats
    noise: float
    strengths: Floats  # The prior variance that each level adds to each arm's payoff.


def fit(rows: Rows, arms: int, stretch: Floats, strengths: Floats, noise: float) -> CurveFit:
    """The search starts from the last fit's `strengths` and `noise`."""
    arrays = radial_basis.lay(rows, stretch)
    basis, levels = tuple(arrays.values()), radial_basis.levels(arrays)
    count, rewards = len(levels), max(rows.weight.sum(), 1)
    grams, terms = np.zeros((arms, count + 1, count + 1)), np.zeros((2, count))
    for arm, gram in enumerate(grams):
        _sum_products(
            basis, tuple(rows), np.flatnonzero(rows.arm == arm), np.empty((count + 1, _BLOCK)), terms[0], gram
        )
    powers = np.maximum(np.bincount(levels, np.einsum("aii->i", grams)[:-1]) / rewards, 0.05)
    pulls = np.bincount(rows.arm, rows.weight, arms).astype(np.float64)
    by_level = np.equal.outer(levels, np.arange(len(powers)))
    coefficients, covariances = np.zeros((arms, count)), np.zeros((arms, count, count))
    strengths = np.vstack([strengths, np.tile(_FIRST_STRENGTHS, (arms - len(strengths), 1))])
    for remaining in range(_UPDATES, -1, -1):
        prior = (strengths[:, : len(powers)] / powers / noise).take(levels, axis=1)
        squares = _solve(grams, prior, np.empty((2, count, count)), coefficients, covariances)
        if remaining:
            freedoms = np.einsum("ai,il->al", 1 - np.einsum("aii->ai", covariances) / prior, by_level)
            energies = np.einsum("ai,il->al", coefficients**2, by_level) * powers
            strengths[:, : len(powers)] = _strengths(energies, freedoms, pulls)
            residual = squares - (coefficients**2 / prior).sum()
            noise = max((residual + 4) / (len(rows.y) - freedoms.sum() + 4), 1e-6)
    # Bumps too weak to be learned before the next fit are left out until then, for speed.
    is_learnable = strengths.max(axis=0)[levels] * rewards / arms > _LEARNABLE * noise
    kept = np.flatnonzero((levels < 2) | is_learnable)
    kept_bumps = kept[levels[kept] >= 2] - (levels < 2).sum()
    arrays |= {name: arrays[name].take(kept_bumps, axis=-1) for name in ("centres", "sharpness")}
    basis, coefficients, terms = tuple(arrays.values()), coefficients.take(kept, 1), np.zeros((2, len(kept)))
    covariances, fitted = covariances.take(kept, 1).take(kept, 2), np.empty(len(rows.y))
    _evaluate(basis, coefficients, rows.z, rows.arm, terms[0], fitted)
    arrays |= {"coefficients": coefficients, "covariances": covariances, "terms": terms}
    return CurveFit(arrays, levels[kept], fitted, noise, strengths)


def _strengths(energies: Floats, freedoms: Floats, pulls: Floats) -> Floats:
    """Each arm's strength at each level, which leans on that of all arms together."""
    levels = energies.shape[1]
    expected = _PRIOR_STRENGTHS[:levels] * _PRIOR_REWARDS / (pulls.mean() + _PRIOR_REWARDS)
    shared = (energies.sum(axis=0) + _PRIOR_FREEDOM * expected) / (freedoms.sum(axis=0) + _PRIOR_FREEDOM)
    own = _OWN_STRENGTHS[:levels] * _PRIOR_REWARDS / (pulls[:, None] + _PRIOR_REWARDS)
    strengths = np.clip((energies + shared + own) / (freedoms + 1), 1e-12, _MOST_STRENGTH)
    strengths[:, 0] = np.maximum(strengths[:, 0], _LEAST_CONSTANT)
    return strengths


@kernel
def _sum_products(
    basis: State, rows: State, members: Ints, block: Floats, terms: Floats, gram: Floats
) -> None:
    """Add up the lower triangle of the products of the terms and the reward, which comes last."""
    z, _, y, weight = rows
    for start in range(0, len(members), _BLOCK):
        length = min(_BLOCK, len(members) - start)
        for place in range(length):
            row = members[start + place]
            root = math.sqrt(weight[row])
            regression.expand(basis, z[row], terms)
            for i in range(len(terms)):
                block[i, place] = root * terms[i]
            block[-1, place] = root * y[row]
        block[:, length:] = 0.0
        _add_block(block, gram)


@helper
def _add_block(block: Floats, gram: Floats) -> None:
    for i in range(len(gram)):
        for j in range(0, i + 1, 4):  # Four sums at a time share their loads.
            a = b = c = d = 0.0
            j1, j2, j3 = min(j + 1, i), min(j + 2, i), min(j + 3, i)
            for place in range(_BLOCK):
                value = block[i, place]
                a += value * block[j, place]
                b += value * block[j1, place]
                c += value * block[j2, place]
                d += value * block[j3, place]
            gram[i, j] += a
            gram[i, j1] += b * (j + 1 <= i)
            gram[i, j2] += c * (j + 2 <= i)
            gram[i, j3] += d * (j + 3 <= i)


@kernel
def _solve(grams: Floats, prior: Floats, scratch: Floats, coefficients: Floats, covariances: Floats) -> float:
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
    basis: State, coefficients: Floats, z: Floats, arms: Ints, terms: Floats, fitted: Floats
) -> None:
    for row in range(len(z)):
        regression.expand(basis, z[row], terms)
        fitted[row] = regression.dot(coefficients[arms[row]], terms, len(terms))
