"""The smooth part of the model, for kernels: Bayesian regression on a constant, the columns, and bumps.

Each arm has its own coefficients, with a Gaussian posterior that is updated after every reward. Covariances
are in units of the noise's variance, and are read and kept up only in the 4 by 4 blocks on and below
the diagonal. Taking four rows at a time is what makes these loops fast, so zeros pad the terms to fours.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import helper
from sacb.policies.multiscale.history import with_length
from sacb.policies.multiscale.radial_basis import Basis


class Regression(NamedTuple):
    basis: Basis
    coefficients: Floats  # Each arm's posterior mean.
    covariances: Floats
    term_sums: Floats  # Each term's sum over each arm's rewards.
    new_arm_prior: Floats  # The prior variance of each coefficient, for an arm that is added.
    terms: Floats  # Working space: the basis at one context, and the Kalman gain.


class Move(NamedTuple):
    """What learning one reward did to an arm's predictions."""

    left: float  # The part of that reward that is still unexplained.
    rise: float  # The total rise at the arm's other rewards.
    leverage: float  # Most of that falls on about 1 / `leverage` rewards with similar contexts.


def with_new_arms(model: Regression, arms: Ints, count: int) -> Regression:
    """A copy with `count` arms, of which these have the prior."""
    covariances = with_length(model.covariances, 0, count, arms)
    covariances[arms] = np.diag(model.new_arm_prior)
    return model._replace(
        coefficients=with_length(model.coefficients, 0, count, arms),
        covariances=covariances,
        term_sums=with_length(model.term_sums, 0, count, arms),
    )


@helper
def expand(basis: Basis, z: Floats, terms: Floats) -> None:
    """Write the constant, the columns and the bumps at `z`."""
    stretch, centres, sharpness = basis.stretch, basis.centres, basis.sharpness
    terms[0] = 1.0
    bumps = terms[len(terms) - len(sharpness) :]
    bumps[:] = 0.0
    for column in range(len(stretch)):
        position = z[column] * stretch[column]
        terms[1 + column] = position
        along = centres[column]
        for bump in range(len(bumps)):
            bumps[bump] += (position - along[bump]) ** 2
    for bump in range(len(bumps)):
        # (1 − u/8)⁸ is close to exp(−u), and far quicker.
        height = max(1.0 - bumps[bump] * sharpness[bump] * 0.125, 0.0)
        height *= height
        height *= height
        bumps[bump] = height * height


@helper
def dot(one: Floats, other: Floats, length: int) -> float:
    total = 0.0
    for index in range(np.uint64(length)):
        total += one[index] * other[index]
    return total


@helper
def add_multiple(total: Floats, factor: float, values: Floats) -> None:
    for index in range(np.uint64(len(values))):
        total[index] += factor * values[index]


@helper
def variance(covariance: Floats, terms: Floats) -> float:
    below = within = 0.0
    for i in range(0, len(terms), 4):
        p, q, r, s = covariance[i], covariance[i + 1], covariance[i + 2], covariance[i + 3]
        a, b, c, d = terms[i], terms[i + 1], terms[i + 2], terms[i + 3]
        for j in range(np.uint64(i)):
            below += terms[j] * (a * p[j] + b * q[j] + c * r[j] + d * s[j])
        for j in range(np.uint64(i), np.uint64(i + 4)):
            within += terms[j] * (a * p[j] + b * q[j] + c * r[j] + d * s[j])
    return max(2.0 * below + within, 1e-18)


@helper
def multiply(covariance: Floats, terms: Floats, product: Floats) -> None:
    for i in range(0, len(terms), 4):
        p, q, r, s = covariance[i], covariance[i + 1], covariance[i + 2], covariance[i + 3]
        a, b, c, d = terms[i], terms[i + 1], terms[i + 2], terms[i + 3]
        e = f = g = h = 0.0
        for j in range(np.uint64(i + 4)):
            e, f, g, h = e + p[j] * terms[j], f + q[j] * terms[j], g + r[j] * terms[j], h + s[j] * terms[j]
        for j in range(np.uint64(i)):
            product[j] += a * p[j] + b * q[j] + c * r[j] + d * s[j]
        product[i], product[i + 1], product[i + 2], product[i + 3] = e, f, g, h


@helper
def learn(
    coefficients: Floats, covariance: Floats, sums: Floats, terms: Floats, error: float, gain: Floats
) -> Move:
    """The Kalman update for a reward with residual `error`. `sums` are the arm's `term_sums`."""
    multiply(covariance, terms, gain)
    remaining = 1.0 / (1.0 + max(dot(gain, terms, len(terms)), 0.0))
    left, rise = remaining * error, 0.0
    for i in range(0, len(terms), 4):
        p, q, r, s = covariance[i], covariance[i + 1], covariance[i + 2], covariance[i + 3]
        a, b, c, d = (
            gain[i] * remaining,
            gain[i + 1] * remaining,
            gain[i + 2] * remaining,
            gain[i + 3] * remaining,
        )
        for j in range(np.uint64(i + 4)):
            step = gain[j]
            p[j], q[j], r[j], s[j] = p[j] - a * step, q[j] - b * step, r[j] - c * step, s[j] - d * step
    for i in range(len(terms)):
        coefficients[i] += gain[i] * left
        rise += gain[i] * left * sums[i]
        sums[i] += terms[i]
    return Move(left, rise, 1.0 - remaining)


@helper
def revise(
    coefficients: Floats, covariance: Floats, sums: Floats, terms: Floats, step: float, gain: Floats
) -> Move:
    """Add `step` to a reward that was learned."""
    multiply(covariance, terms, gain)
    leverage = dot(gain, terms, len(terms))
    # No reward that was learned has a leverage above 1, but one that waits for the next refit may.
    step, leverage = step / max(leverage, 1.0), min(leverage, 1.0)
    for i in range(len(terms)):
        coefficients[i] += gain[i] * step
    return Move(step * (1.0 - leverage), step * (dot(gain, sums, len(terms)) - leverage), leverage)
