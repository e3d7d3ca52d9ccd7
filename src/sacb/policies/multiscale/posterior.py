"""The Gaussian posterior of the smooth terms: coefficients that all arms share, and each arm's own.

An arm owns the first few terms, as many as its `size`. The joint precision is then a block arrow, and is
solved through its Schur complement. A term that all K arms own is described by the variance σ² of their
average and τ² of their contrasts. The shared coefficient then has the variance σ² − τ²/K, which is negative
where one arm's gain is the others' loss.

Between refits a block keeps a square root R of its covariance RᵀR, which rounding cannot make indefinite.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper
from sacb.policies.multiscale.variances import Evidence

# Products are summed in single precision. This share of the diagonal outweighs their rounding errors.
_JITTER = 1e-5


class Block(NamedTuple):
    """Arms of one size. For each, its own terms times all the terms, and times the responses."""

    arms: Ints
    gram: Floats
    target: Floats


class Equations(NamedTuple):
    gram: Floats
    target: Floats
    blocks: list[Block]


class Solution(NamedTuple):
    shared: Floats
    own: list[Floats]  # For each block.
    shared_evidence: Evidence
    own_evidence: Evidence
    freedom: float  # The effective number of coefficients.


def equations(terms: Array, weights: Floats, responses: Floats, starts: Ints, sizes: Ints) -> Equations:
    """The normal equations. Arms are numbered by size, and each one's rows run from its start to the next."""
    roots, width = np.sqrt(weights), terms.shape[1]
    scaled, responses = terms * roots.astype(np.float32)[:, None], (roots * responses).astype(np.float32)
    gram, blocks = np.zeros((width, width)), []
    for size in np.unique(sizes).tolist():
        arms = np.flatnonzero(sizes == size)
        products, targets = np.zeros((len(arms), size, width)), np.zeros((len(arms), size))
        for place in np.flatnonzero(starts[arms + 1] > starts[arms]).tolist():
            rows = slice(starts[arms[place]], starts[arms[place] + 1])
            own = scaled[rows, :size]
            products[place], targets[place] = own.T @ scaled[rows], responses[rows] @ own
        products[:, np.arange(size), np.arange(size)] *= 1 + _JITTER
        blocks.append(Block(arms, products, targets))
        total, rest = products.sum(axis=0), scaled[starts[arms[0]] : starts[arms[-1] + 1], size:]
        gram[:size] += total
        gram[size:, :size] += total[:, size:].T
        gram[size:, size:] += rest.T @ rest
    gram[np.diag_indices(width)] *= 1 + _JITTER
    target = np.zeros(width)
    for block in blocks:
        size, rows = block.gram.shape[1], slice(starts[block.arms[0]], starts[block.arms[-1] + 1])
        target[:size] += block.target.sum(axis=0)
        target[size:] += responses[rows] @ scaled[rows, size:]
    return Equations(gram, target, blocks)


def solve(system: Equations, levels: Ints, average: Floats, contrast: Floats, ties: Floats) -> Solution:
    """`average` and `contrast` are each level's σ² and τ². Its tie is 1/K if all arms own it, and else 0."""
    shared_prior, own_prior = (average - ties * contrast)[levels], contrast[levels]
    schur, target, reduced = system.gram.copy(), system.target.copy(), []
    for block in system.blocks:
        size = block.gram.shape[1]
        kept = np.linalg.inv(np.eye(size) + block.gram[:, :, :size] * own_prior[:size])
        products, scores = kept @ block.gram, (kept @ block.target[:, :, None])[:, :, 0]
        spread = (block.gram * own_prior[:size, None]).reshape(-1, len(levels)).T
        schur -= spread @ products.reshape(-1, len(levels))
        target -= spread @ scores.ravel()
        reduced.append((products, scores))
    kept = np.linalg.inv(np.eye(len(levels)) + schur * shared_prior)
    covariance, shared_score, information = shared_prior[:, None] * kept, kept @ target, kept @ schur
    shared, is_same = shared_prior * shared_score, levels[:, None] == levels
    shared_sums = np.array([np.diag(information), (information**2 * is_same).sum(axis=1), shared_score**2])
    own, own_sums = [], np.zeros_like(shared_sums)
    for products, scores in reduced:
        size, scores = products.shape[1], scores - products @ shared
        through_shared = (products.reshape(-1, len(levels)) @ covariance).reshape(products.shape)
        information = products[:, :, :size] - through_shared @ products.transpose(0, 2, 1)
        own_sums[0, :size] += np.einsum("kii->i", information)
        own_sums[1, :size] += ((information**2).sum(axis=0) * is_same[:size, :size]).sum(axis=1)
        own_sums[2, :size] += (scores**2).sum(axis=0)
        own.append(own_prior[:size] * (scores - (ties[levels] * shared_score)[:size]))
    freedom = shared_prior @ shared_sums[0] + own_prior @ own_sums[0]
    by_level = [
        Evidence._make(np.bincount(levels, row, len(ties)) for row in sums)
        for sums in (shared_sums, _of_contrasts(own_sums, shared_sums, ties[levels]))
    ]
    # The shared coefficient becomes the arms' average, from which a new arm can start.
    return Solution(average[levels] * shared_score, own, by_level[0], by_level[1], freedom)


def _of_contrasts(own: Floats, shared: Floats, ties: Floats | float) -> Floats:
    """The three sums of `Evidence` for the arms' contrasts, from those of single arms and of their total."""
    return np.array([own[0] - ties * shared[0], own[1] * (1 + 2 * ties), own[2] - ties * shared[2]])


def own_roots(system: Equations, couplings: Floats, prior: Floats, direction: Floats) -> list[Array]:
    """For each block, the R of each arm's coefficients if the baseline were known.

    A negative shared variance is no baseline: it lets the other arms' rewards speak for this one. Each term's
    coupling is minus that variance over its own `prior`, or else 0. The prior also has one more independent
    `direction` in which an arm's coefficients may lie.
    """
    tied, sds = system.blocks[0].gram.shape[1], np.sqrt(prior)
    factors = [whitening(block.gram[:, :, : block.gram.shape[1]], sds) for block in system.blocks]
    linked = [factor[:, :, :tied] * np.sqrt(couplings[:tied]) for factor in factors]
    stacked, arms = np.concatenate([part.reshape(-1, tied) for part in linked]), sum(map(len, factors))
    shared = np.linalg.inv(np.diag(1 - arms * couplings[:tied]) + stacked.T @ stacked)
    roots = []
    for factor, part in zip(factors, linked, strict=True):
        left = np.eye(factor.shape[1]) - part @ shared @ part.transpose(0, 2, 1)
        scaled = (direction / sds)[: factor.shape[1]]
        unseen = factor @ scaled
        unseen /= np.sqrt(1 + np.maximum(scaled @ scaled - (unseen**2).sum(axis=1, keepdims=True), 0))
        left += unseen[:, :, None] * unseen[:, None]
        roots.append(
            (np.linalg.cholesky(left, upper=True) @ factor * sds[: factor.shape[1]]).astype(np.float32)
        )
    return roots


def whitening(grams: Floats, sds: Floats) -> Floats:
    """The R of the posterior covariances of coefficients that are in units of their prior `sds`."""
    sds = sds[: grams.shape[-1]]
    return np.linalg.inv(np.linalg.cholesky(np.eye(len(sds)) + sds[:, None] * grams * sds))


@helper
def dot(one: Array, other: Array) -> float:
    """Over the length of the first."""
    total = np.float32(0.0)
    for index in range(len(one)):
        total += one[index] * other[index]
    return total  # type: ignore[return-value]


@helper
def variance(root: Array, terms: Array, size: int, projected: Array) -> float:
    """The variance of a block's part of a predictor. Leaves R times the terms in `projected`."""
    total = np.float32(0.0)
    for row in range(size):
        part, line = np.float32(0.0), root[row * size :]
        for column in range(size):
            part += line[column] * terms[column]
        projected[row] = part
        total += part * part
    return total  # type: ignore[return-value]


@helper
def learn(means: Array, root: Array, projected: Array, step: float, precision: float, gain: Array) -> None:
    """Potter's update, after `variance`: each mean moves by `step` times its covariance with the part."""
    size, total = len(means), 1.0
    for column in range(size):
        gain[column] = 0.0
    for row in range(size):
        part, line = projected[row], root[row * size :]
        total += precision * part * part
        for column in range(size):
            gain[column] += part * line[column]
    for row in range(size):
        part, line = np.float32(precision / (total + math.sqrt(total)) * projected[row]), root[row * size :]
        means[row] += step * gain[row]
        for column in range(size):
            line[column] -= part * gain[column]
