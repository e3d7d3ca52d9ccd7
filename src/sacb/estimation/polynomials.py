"""Least-squares polynomials from running sums, for kernels.

A sample is a vector of `terms`: its m monomials, lowest degree first, and then its value. A window is
the lower triangle of the sum of their outer products, (m + 1) by (m + 1). Its Cholesky factor holds the
fit, the fits of all lower degrees, and the residual sum of squares.
"""

import math
from itertools import combinations_with_replacement

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import helper, inlined
from sacb.errors import InputError

MAX_MONOMIALS = 500
# A monomial of which the earlier ones explain all but this share is left out of the fit.
_DEGENERATE = 1e-9


def degree_for(smoothness: float) -> int:
    return math.ceil(smoothness) - 1


def monomial_table(dim: int, degree: int) -> Ints:
    """Row i says that monomial i is an earlier monomial times one coordinate: (earlier, axis)."""
    if math.comb(dim + degree, degree) > MAX_MONOMIALS:
        raise InputError(
            f"polynomials of degree {degree} in {dim} dimensions have more than the limit of "
            f"{MAX_MONOMIALS} terms: lower the smoothness or use fewer features"
        )
    monomials = [
        axes for order in range(degree + 1) for axes in combinations_with_replacement(range(dim), order)
    ]
    rows = [(0, 0)] + [(monomials.index(axes[:-1]), axes[-1]) for axes in monomials[1:]]
    return np.array(rows, dtype=np.int64)


@inlined
def fill_terms(table: Ints, x: Floats, centre: Floats, radius: float, value: float, terms: Floats) -> None:
    terms[0] = 1.0
    inverse = 1.0 / radius
    for i in range(1, len(table)):
        axis = table[i, 1]
        terms[i] = terms[table[i, 0]] * (x[axis] - centre[axis]) * inverse
    terms[len(table)] = value


@inlined
def add_sample(window: Floats, terms: Floats, weight: float) -> None:
    for i in range(len(window)):
        scaled = weight * terms[i]
        for j in range(i + 1):
            window[i, j] += scaled * terms[j]


@helper
def factorise(window: Floats, factor: Floats) -> int:
    """Write the window's Cholesky factor and return how many monomials the samples determine.

    The others get a column of zeros, so that a degenerate window gives a stable fit with fewer terms.
    """
    size = len(window)
    rank = 0
    for j in range(size):
        pivot = window[j, j]
        for k in range(j):
            pivot -= factor[j, k] * factor[j, k]
        if j == size - 1:
            factor[j, j] = math.sqrt(max(pivot, 0.0))
        elif pivot > _DEGENERATE * window[j, j] and pivot > _DEGENERATE**2 * window[0, 0]:
            rank += 1
            root = math.sqrt(pivot)
            factor[j, j] = root
            for i in range(j + 1, size):
                entry = window[i, j]
                for k in range(j):
                    entry -= factor[i, k] * factor[j, k]
                factor[i, j] = entry / root
        else:
            for i in range(j, size):
                factor[i, j] = 0.0
    return rank


@helper
def evaluate(factor: Floats, terms: Floats) -> tuple[float, float]:
    """The fit at a point, and its variance divided by the noise variance. Overwrites `terms`."""
    last = len(factor) - 1
    fit = 0.0
    leverage = 0.0
    for i in range(last):
        entry = terms[i]
        for k in range(i):
            entry -= factor[i, k] * terms[k]
        terms[i] = entry / factor[i, i] if factor[i, i] > 0.0 else 0.0
        fit += terms[i] * factor[last, i]
        leverage += terms[i] * terms[i]
    return fit, leverage
