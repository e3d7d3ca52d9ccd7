"""Fits the shared regression and every arm's own together, with prior variances by marginal likelihood.

It is a linear mixed model. Given the shared coefficients the arms are independent, so each arm's own are
eliminated in turn, and the shared ones solved from what is left. MacKay's updates then set a prior variance
for each level of either part.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import kernel
from sacb.policies.multiscale import constants, radial_basis, regression, regression_fitting
from sacb.policies.multiscale.catalogue import terms as shared_terms
from sacb.policies.multiscale.catalogue.terms import LEVELS, PRODUCT_LEVELS, Terms
from sacb.policies.multiscale.history import Rows
from sacb.policies.multiscale.radial_basis import Basis
from sacb.policies.multiscale.regression_fitting import BLOCK, add_block

_ALL_LEVELS = LEVELS + 2 + len(radial_basis.SIZES)
_MAX_VARIANCE = 3.0
_UPDATES = 2
_MIN_RISE = 1.3


class Sums(NamedTuple):
    """Weighted sums of products. The reward counts as one more shared term, which comes last."""

    shared: Floats
    own: Floats  # For each arm, of its own terms,
    cross: Floats  # and of those with the shared ones.

    def take(self, own: Ints, shared: Ints) -> "Sums":
        shared = np.append(shared, len(self.shared) - 1)
        return Sums(
            self.shared.take(shared, 0).take(shared, 1),
            self.own.take(own, 1).take(own, 2),
            self.cross.take(own, 1).take(shared, 2),
        )


class Posterior(NamedTuple):
    """Covariances are in units of the noise's variance."""

    coefficients: Floats
    covariance: Floats
    # Each arm's own regression of every shared term, and last of the reward.
    loadings: Floats
    own_covariances: Floats
    squares: float  # The penalised sum of squares.

    def own_coefficients(self) -> Floats:
        return np.einsum("aij,j->ai", self.loadings, np.append(-self.coefficients, 1.0))


class JointFit(NamedTuple):
    terms: Terms
    basis: Basis
    own_levels: Ints
    own_prior: Floats
    own_sums: Floats
    posterior: Posterior
    fitted: Floats
    shared_fitted: Floats  # The shared part of that.
    noise: float
    variances: Floats  # What each level adds to a payoff: the shared levels, and then the arms' own.


def fit(
    rows: Rows,
    attributes: Floats,
    terms: Terms,
    basis: Basis,
    arms: int,
    last: Floats,
    noise: float,
    spent: float = 0.0,
) -> JointFit:
    """`rows.arm` counts only those of the `arms` that have rows. It starts from the `last` variances.

    Other parts, which were taken from the rewards, have `spent` this many of their degrees of freedom.
    """
    own_levels, rewards = radial_basis.levels(basis), max(rows.weight.sum(), 1.0)
    sums = _sums(rows, attributes, terms, basis)
    levels = np.concatenate([terms.term_levels, LEVELS + own_levels])
    squares = np.concatenate([sums.shared.diagonal()[:-1], np.einsum("aii->i", sums.own)])
    powers: Floats = np.maximum(np.bincount(levels, squares, _ALL_LEVELS) / rewards, _least_powers())
    expected = _hyperpriors(rewards)
    found: Floats = last[0] if len(last) else expected
    for _ in range(_UPDATES):
        prior = (found / powers / noise)[levels]
        posterior = _solve(sums, prior)
        norms = np.concatenate([posterior.coefficients**2, (posterior.own_coefficients() ** 2).sum(axis=0)])
        explained, freedoms = (
            powers * np.bincount(levels, norms, _ALL_LEVELS),
            _freedoms(posterior, prior, levels),
        )
        found = _updated(found, expected, explained, freedoms)
        residual = posterior.squares - (norms / prior).sum()
        noise = max((residual + 4) / (max(rows.freedom.sum() - spent - freedoms.sum(), 0) + 4), 1e-6)
        del posterior  # With thousands of arms, it is among the largest things in memory.
    variances = found + _caution(explained, rewards, arms)

    # For speed, bumps are left out until the next fit: shared ones if many rewards have not raised their
    # variance, and an arm's own if they are too weak to be learned by then.
    is_kept = (variances > _MIN_RISE * expected) | (rewards < constants.SHARED_HYPERPRIOR_REWARDS)
    is_kept[LEVELS:] = variances[LEVELS:] * rewards / arms > noise
    is_kept[:PRODUCT_LEVELS] = is_kept[LEVELS : LEVELS + 2] = True
    kept, own_kept = np.flatnonzero(is_kept[terms.term_levels]), np.flatnonzero(is_kept[LEVELS + own_levels])
    terms, basis, sums = terms.take(kept), radial_basis.with_terms(basis, own_kept), sums.take(own_kept, kept)
    prior = (variances / powers / noise)[levels[is_kept[levels]]]
    posterior, fitted = _solve(sums, prior), np.empty((2, len(rows.y)))
    own, scratch = posterior.own_coefficients(), (np.zeros(len(own_kept)), np.zeros(len(kept)))
    _evaluate(terms, basis, posterior.coefficients, own, rows, attributes, *scratch, fitted)
    own_prior, own_sums = prior[len(kept) :], sums.own[:, 0]
    return JointFit(
        terms,
        basis,
        own_levels[own_kept],
        own_prior,
        own_sums,
        posterior,
        fitted.sum(axis=0),
        fitted[0],
        noise,
        found[None],
    )


def _sums(rows: Rows, attributes: Floats, terms: Terms, basis: Basis) -> Sums:
    played, own, shared = (
        rows.arm.max(initial=-1) + 1,
        len(radial_basis.levels(basis)),
        len(terms.factors) + 1,
    )
    sums = Sums(np.zeros((shared, shared)), np.zeros((played, own, own)), np.zeros((played, own, shared)))
    scratch = np.empty((shared, BLOCK)), np.zeros(own), np.zeros(shared)
    _sum_products(terms, basis, rows, attributes, np.argsort(rows.arm, kind="stable"), *scratch, sums)
    return sums


def _hyperpriors(rewards: float) -> Floats:
    expected = np.full(_ALL_LEVELS, constants.OWN_CURVE_VARIANCE)
    expected[:LEVELS] = constants.SHARED_CURVE_VARIANCE
    expected[:4] = 1.0, *[constants.SHARED_LINEAR_VARIANCE] * 3
    expected[PRODUCT_LEVELS:LEVELS] /= 1 + rewards / constants.SHARED_HYPERPRIOR_REWARDS
    expected[LEVELS] = constants.OWN_VARIANCE
    return expected


def _updated(variances: Floats, expected: Floats, explained: Floats, freedoms: Floats) -> Floats:
    """MacKay's update, in which the hyperprior counts as one coefficient."""
    updated = np.minimum((explained + expected) / (freedoms + 1), _MAX_VARIANCE)
    updated[0] = expected[0]
    return updated


def _caution(explained: Floats, rewards: float, arms: int) -> Floats:
    """What the arms' own variances gain, as far as the attributes explain nothing.

    The arms that are played most are alike, so their spread understates that of all arms.
    """
    added = np.zeros(_ALL_LEVELS)
    added[LEVELS : LEVELS + 2] = constants.CAUTION_VARIANCE
    added[LEVELS + 3 :] = constants.RARE_ARM_VARIANCE
    through_attributes = explained[shared_terms.ATTRIBUTE_LEVELS].sum() / constants.EXPLAINED_VARIANCE
    added /= (1 + rewards / arms / constants.HYPERPRIOR_REWARDS) * (1 + through_attributes**2)
    # The more arms there are, the less can be spent on each.
    return added * min(constants.CAUTIOUS_ARMS / arms, 1.0)


def _least_powers() -> Floats:
    """A level's mean square is taken to be at least this, about half of what one column gives it."""
    least = np.full(_ALL_LEVELS, 0.05)
    least[3:PRODUCT_LEVELS] = 0.004, 0.006, 0.0005
    return least


def _solve(sums: Sums, prior: Floats) -> Posterior:
    count = len(sums.shared) - 1
    roots, whitened, loadings = np.zeros_like(sums.own), np.zeros_like(sums.cross), np.zeros_like(sums.cross)
    invert_factors(sums.own, prior[count:], np.empty(sums.own.shape[1:]), roots)
    transposed, own_covariances = roots.transpose(0, 2, 1).copy(), np.zeros_like(roots)
    _multiply(roots, sums.cross, whitened)
    _multiply(transposed, whitened, loadings)
    _multiply(transposed, roots, own_covariances)
    left = sums.shared - _gram(whitened, np.arange(whitened.shape[1]))
    coefficients, covariance = np.zeros((1, count)), np.zeros((1, count, count))
    squares = regression_fitting.solve(
        left[None], prior[None, :count].copy(), np.empty((2, count, count)), coefficients, covariance
    )
    return Posterior(coefficients[0], covariance[0], loadings, own_covariances, squares)


def _freedoms(posterior: Posterior, prior: Floats, levels: Ints) -> Floats:
    """How many of each level's coefficients the rewards have determined."""
    count = len(posterior.coefficients)
    variances = np.concatenate(
        [posterior.covariance.diagonal(), np.einsum("aii->i", posterior.own_covariances)]
    )
    copies = np.where(levels < LEVELS, 1, len(posterior.loadings))
    freedoms = np.bincount(levels, copies - variances / prior, _ALL_LEVELS)
    # An arm's own coefficients are also unsure as far as the shared ones could take their place.
    doubled = 2 * np.tril(posterior.covariance, -1) + np.diag(posterior.covariance.diagonal())
    for level in np.unique(levels[count:]):
        members = np.flatnonzero(levels[count:] == level)
        spread = (_gram(posterior.loadings, members)[:-1, :-1] * doubled).sum()
        freedoms[level] -= spread / prior[count + members[0]]
    return np.maximum(freedoms, 0.0)


def _gram(vectors: Floats, members: Ints) -> Floats:
    """The lower triangle of the sum of the outer products of these `members` of every arm's vectors."""
    size = vectors.shape[2]
    gram = np.zeros((size, size))
    _add_outer_products(vectors, members, np.empty((size, BLOCK)), gram)
    return gram


@kernel
def _add_outer_products(vectors: Floats, members: Ints, block: Floats, gram: Floats) -> None:
    count = len(vectors) * len(members)
    for start in range(0, count, BLOCK):
        length = min(BLOCK, count - start)
        for place in range(length):
            vector = vectors[(start + place) // len(members), members[(start + place) % len(members)]]
            for i in range(len(vector)):
                block[i, place] = vector[i]
        block[:, length:] = 0.0
        add_block(block, gram)


@kernel
def _sum_products(
    terms: Terms,
    basis: Basis,
    rows: Rows,
    attributes: Floats,
    order: Ints,
    block: Floats,
    own: Floats,
    shared: Floats,
    sums: Sums,
) -> None:
    for start in range(0, len(order), BLOCK):
        length = min(BLOCK, len(order) - start)
        for place in range(length):
            row = order[start + place]
            regression.expand(basis, rows.z[row], own)
            shared_terms.context_factors(terms, rows.z[row], shared)
            shared_terms.times_attribute_factors(terms, attributes[row], shared)
            shared[-1], root = rows.y[row], math.sqrt(rows.weight[row])
            for i in range(len(shared)):
                block[i, place] = root * shared[i]
            for i in range(len(own)):
                regression.add_multiple(sums.own[rows.arm[row], i], rows.weight[row] * own[i], own)
                regression.add_multiple(sums.cross[rows.arm[row], i], rows.weight[row] * own[i], shared)
        block[:, length:] = 0.0
        add_block(block, sums.shared)


@kernel
def invert_factors(grams: Floats, prior: Floats, factor: Floats, inverses: Floats) -> None:
    """Write the inverse of the Cholesky factor of each arm's precision."""
    for arm in range(len(grams)):
        gram, inverse = grams[arm], inverses[arm]
        for i in range(len(prior)):
            inverse[i, i] = 1.0
            for j in range(i):
                factor[i, j] = (gram[i, j] - regression.dot(factor[i], factor[j], j)) / factor[j, j]
                regression.add_multiple(inverse[i], -factor[i, j], inverse[j])
            factor[i, i] = math.sqrt(
                max(gram[i, i] - regression.dot(factor[i], factor[i], i), 0.0) + 1 / prior[i]
            )
            for j in range(i + 1):
                inverse[i, j] /= factor[i, i]


@kernel
def _multiply(lefts: Floats, rights: Floats, products: Floats) -> None:
    """Add each arm's matrix product. The left ones are triangular, so zeros are skipped."""
    for arm in range(len(lefts)):
        for i in range(lefts.shape[1]):
            for j in range(lefts.shape[2]):
                if lefts[arm, i, j] != 0.0:
                    regression.add_multiple(products[arm, i], lefts[arm, i, j], rights[arm, j])


@kernel
def _evaluate(
    terms: Terms,
    basis: Basis,
    coefficients: Floats,
    own_coefficients: Floats,
    rows: Rows,
    attributes: Floats,
    own: Floats,
    shared: Floats,
    fitted: Floats,
) -> None:
    """Write each row's shared part to `fitted[0]`, and its arm's own to `fitted[1]`."""
    for row in range(len(rows.y)):
        regression.expand(basis, rows.z[row], own)
        shared_terms.context_factors(terms, rows.z[row], shared)
        shared_terms.times_attribute_factors(terms, attributes[row], shared)
        fitted[0, row] = regression.dot(coefficients, shared, len(shared))
        fitted[1, row] = regression.dot(own_coefficients[rows.arm[row]], own, len(own))
