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
from sacb.compiling import helper, inlined
from sacb.policies.multiscale.variances import Evidence

# This share of the diagonal keeps the equations well conditioned where rewards have no noise.
_JITTER = 1e-5
# Terms are stored in single precision. So many rows at a time are multiplied in double precision, since the
# rounding errors of equal rows add up.
_CHUNK = 1024


class Block(NamedTuple):
    """Arms with equally many own terms. For each arm: its own terms' rows of XᵀWX, and of XᵀWy."""

    arms: Ints
    gram: Floats
    target: Floats


class Equations(NamedTuple):
    blocks: list[Block]
    gram: Floats  # Of each row's terms that its arm does not own.
    target: Floats


class Solution(NamedTuple):
    shared: Floats
    own: list[Floats]  # For each block.


def equations(terms: Array, weights: Floats, responses: Floats, starts: Ints, sizes: Ints) -> Equations:
    """The normal equations. Arms are numbered by size, and each one's rows run from its start to the next."""
    roots, width = np.sqrt(weights), terms.shape[1]
    system, responses = Equations([], np.zeros((width, width)), np.zeros(width)), roots * responses
    for size in np.unique(sizes).tolist():
        arms = np.flatnonzero(sizes == size)
        products, targets = np.zeros((len(arms), size, width)), np.zeros((len(arms), size))
        edges = starts[arms[0] : arms[-1] + 2]
        for first in range(edges[0], edges[-1], _CHUNK):
            chunk = slice(first, min(first + _CHUNK, edges[-1]))
            own, others = np.hsplit(terms[chunk] * roots[chunk, None], [size])
            system.gram[size:, size:] += others.T @ others
            system.target[size:] += responses[chunk] @ others
            bounds = np.clip(edges - first, 0, len(own))
            for place in np.flatnonzero(np.diff(bounds)).tolist():
                rows = slice(bounds[place], bounds[place + 1])
                products[place, :, :size] += own[rows].T @ own[rows]
                products[place, :, size:] += own[rows].T @ others[rows]
                targets[place] += responses[chunk][rows] @ own[rows]
        products[:, np.arange(size), np.arange(size)] *= 1 + _JITTER
        system.blocks.append(Block(arms, products, targets))
    system.gram[np.diag_indices(width)] *= 1 + _JITTER
    return system


def totals(system: Equations) -> tuple[Floats, Floats]:
    """XᵀWX and XᵀWy, for all the terms and all the rows."""
    gram, target = system.gram.copy(), system.target.copy()
    for block in system.blocks:
        size, total = block.gram.shape[1], block.gram.sum(axis=0)
        gram[:size] += total
        gram[size:, :size] += total[:, size:].T
        target[:size] += block.target.sum(axis=0)
    return gram, target


def _reduced(system: Equations, prior: Floats) -> Equations:
    """The equations of the shared coefficients, once the own ones, with this `prior`, are integrated out."""
    reduced = Equations([], system.gram.copy(), system.target.copy())
    for arms, gram, target in system.blocks:
        size, sds = gram.shape[1], np.sqrt(prior[: gram.shape[1]])
        root = whitening(gram[:, :, :size], sds)
        # (I + G S²)⁻¹ = S⁻¹ RᵀR S, and its product with G is S⁻¹ (I − RᵀR) S⁻¹.
        covariance, products = root.mT @ root, np.empty_like(gram)
        kept = covariance * (sds / sds[:, None])
        products[:, :, :size] = (np.eye(size) - covariance) / np.outer(sds, sds)
        products[:, :, size:], scores = kept @ gram[:, :, size:], (kept @ target[:, :, None])[:, :, 0]
        spread = (gram[:, :, size:] * prior[:size, None]).reshape(len(arms) * size, -1).T
        reduced.gram[size:, size:] -= spread @ products[:, :, size:].reshape(spread.shape[::-1])
        reduced.target[size:] -= spread @ scores.ravel()
        reduced.blocks.append(Block(arms, products, scores))
    return reduced


def solve(system: Equations, levels: Ints, average: Floats, contrast: Floats, ties: Floats) -> Solution:
    """`average` and `contrast` are each level's σ² and τ². Its tie is 1/K if all arms own it, and else 0."""
    shared_prior, own_prior = (average - ties * contrast)[levels], contrast[levels]
    reduced = _reduced(system, own_prior)
    schur, target = totals(reduced)
    score = np.linalg.solve(np.eye(len(levels)) + schur * shared_prior, target)
    # The shared coefficient becomes the arms' average, from which a new arm can start.
    own = [
        own_prior[: scores.shape[1]]
        * (scores - products @ (shared_prior * score) - (ties[levels] * score)[: scores.shape[1]])
        for _, products, scores in reduced.blocks
    ]
    return Solution(average[levels] * score, own)


def evidence(
    system: Equations, levels: Ints, average: Floats, contrast: Floats, ties: Floats
) -> tuple[Evidence, Evidence, float]:
    """What the rows say of each level's σ² and of its τ², and the effective number of coefficients."""
    shared_prior, own_prior = (average - ties * contrast)[levels], contrast[levels]
    reduced = _reduced(system, own_prior)
    schur, target = totals(reduced)
    kept = np.linalg.inv(np.eye(len(levels)) + schur * shared_prior)
    covariance, score, is_same = shared_prior[:, None] * kept, kept @ target, levels[:, None] == levels

    def sums(information: Floats, scores: Floats) -> Floats:
        size = scores.shape[1]
        squares = (np.einsum("kij,kij->ij", information, information) * is_same[:size, :size]).sum(axis=1)
        return np.array([np.einsum("kii->i", information), squares, (scores**2).sum(axis=0)])

    shared, own = sums((kept @ schur)[None], score[None]), np.zeros((3, len(levels)))
    for _, products, scores in reduced.blocks:
        size = scores.shape[1]
        through_shared = (products.reshape(-1, len(levels)) @ covariance).reshape(products.shape)
        information = products[:, :, :size] - through_shared @ products.mT
        own[:, :size] += sums(information, scores - products @ (shared_prior * score))
    # The sums for the arms' contrasts follow from those of single arms and of their total.
    tie = ties[levels]
    contrasts = own[0] - tie * shared[0], own[1] * (1 + 2 * tie), own[2] - tie * shared[2]
    of_average, of_contrasts = (
        Evidence._make(np.bincount(levels, row, len(ties)) for row in side) for side in (shared, contrasts)
    )
    return of_average, of_contrasts, shared_prior @ shared[0] + own_prior @ own[0]


def own_roots(system: Equations, couplings: Floats, prior: Floats, direction: Floats) -> list[Array]:
    """For each block, the lower triangular R of each arm's coefficients if the baseline were known.

    A negative shared variance is no baseline: it lets the other arms' rewards speak for this one. Each term's
    coupling is minus that variance over its own `prior`, or else 0. The prior also has one more independent
    `direction` in which an arm's coefficients may lie.
    """
    tied, sds = np.flatnonzero(couplings), np.sqrt(prior)
    factors = [whitening(block.gram[:, :, : block.gram.shape[1]], sds) for block in system.blocks]
    linked = [factor[:, :, tied] * np.sqrt(couplings[tied]) for factor in factors]
    stacked, arms = np.vstack([arm for part in linked for arm in part]), sum(map(len, factors))
    shared = _inverse_of_lower(np.linalg.cholesky(np.diag(1 - arms * couplings[tied]) + stacked.T @ stacked))
    roots = []
    for factor, part in zip(factors, linked, strict=True):
        size, explained = factor.shape[1], part @ shared.T
        scaled = (direction / sds)[:size]
        unseen = factor @ scaled
        unseen /= np.sqrt(1 + np.maximum(scaled @ scaled - (unseen**2).sum(axis=1, keepdims=True), 0))
        left = np.eye(size) - explained @ explained.mT + unseen[:, :, None] * unseen[:, None]
        lower = np.linalg.cholesky(left[:, ::-1, ::-1]).mT[:, ::-1, ::-1]
        roots.append(lower.astype(np.float32, "C") @ (factor * sds[:size]).astype(np.float32))
    return roots


def whitening(grams: Floats, sds: Floats) -> Floats:
    """The root R of each posterior covariance, for coefficients in units of their prior `sds`."""
    sds = sds[: grams.shape[-1]]
    return _inverse_of_lower(np.linalg.cholesky(np.eye(len(sds)) + np.outer(sds, sds) * grams))


def _inverse_of_lower(lower: Array) -> Floats:
    """By halves, which is several times faster than a general inverse and takes stacks of matrices."""
    if (half := lower.shape[-1] // 2) < 16:
        return np.tril(np.linalg.inv(lower))
    inverse = np.zeros_like(lower)
    inverse[..., :half, :half] = first = _inverse_of_lower(lower[..., :half, :half])
    inverse[..., half:, half:] = second = _inverse_of_lower(lower[..., half:, half:])
    inverse[..., half:, :half] = -(second @ lower[..., half:, :half] @ first)
    return inverse


@helper
def dot(one: Array, other: Array) -> float:
    """Over the length of the first."""
    total = np.float32(0.0)
    for index in range(len(one)):
        total += one[index] * other[index]
    return total  # type: ignore[return-value]


@inlined
def _length(row: int, size: int, is_triangular: bool) -> int:
    """The length of a row of R without the zeros at its end, rounded up to fill whole vector registers."""
    return min((row | 31) + 1, size) if is_triangular else size


@helper
def variance(root: Array, is_triangular: bool, terms: Array, size: int, projected: Array) -> float:
    """The variance of a block's part of a predictor. Leaves R times the terms in `projected`."""
    total = np.float32(0.0)
    for row in range(size):
        part, line = np.float32(0.0), root[row * size :]
        for column in range(_length(row, size, is_triangular)):
            part += line[column] * terms[column]
        projected[row] = part
        total += part * part
    return total  # type: ignore[return-value]


@helper
def learn(
    means: Array,
    root: Array,
    is_triangular: bool,
    projected: Array,
    step: float,
    precision: float,
    gain: Array,
) -> None:
    """Carlson's update, after `variance`: each mean moves by `step` times its covariance with the part."""
    size, before = len(means), 1.0
    for column in range(size):
        gain[column] = 0.0
    for row in range(size):
        part, line = projected[row], root[row * size :]
        after = before + precision * part * part
        unit = 1 / math.sqrt(before * after)
        kept, lost, before = np.float32(before * unit), np.float32(precision * part * unit), after
        for column in range(_length(row, size, is_triangular)):
            entry = line[column]
            line[column] = kept * entry - lost * gain[column]
            gain[column] += part * entry
    for column in range(size):
        means[column] += step * gain[column]
