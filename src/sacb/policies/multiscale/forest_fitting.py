"""Grows a forest, and finds how large its steps are at each scale from out-of-bag rows.

A node's step has variance size · share^decay · variance^power, where `share` is the node's share of the
rows and `variance` that of the rewards in its parent. So `decay` plays the part of 2β/d.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import kernel
from sacb.policies.multiscale import constants
from sacb.policies.multiscale.forest import MAX_DEPTH, NODE, PRECISION, SUM, Forest
from sacb.policies.multiscale.history import Rows
from sacb.policies.multiscale.tree_builder import Tree, grow

_MIN_TREES, _BAG = 4, 0.85
_VALIDATION_ROWS, _IMPORTANCE_ROWS = 6000, 5000
# The step prior is the logarithm of the size, the decay and the power. Each has a Gaussian prior and a range.
StepPrior = tuple[float, ...]
INITIAL_STEP_PRIOR, _HYPERPRIOR_SDS, _SEARCH_STEPS = (-5.0, 0.8, 0.5), (3.0, 0.5, 0.5), (0.7, 0.2, 0.5)
_RANGES = ((-30, 30), (0, 2), (0, 2))
_RESTART_SIZE = -2.8


class ForestFit(NamedTuple):
    forest: Forest
    fitted: Floats
    noise: float
    step_prior: StepPrior


def fit(rows: Rows, arms: int, start: StepPrior, generator: np.random.Generator) -> ForestFit:
    # More columns make the trees differ more, and more arms make them cheap beside the curves.
    count = min(max(arms * rows.z.shape[1], _MIN_TREES), constants.MAX_TREES)
    # The first tree is always deep, so that fine structure is found however smooth the payoffs have seemed.
    fewest = 2 + arms // 4
    trees = [
        grow(rows, generator.random(len(rows.y)) < _BAG, arms, generator, least=least)
        for least in [fewest, *[max(_rows_to_split(start, len(rows.y), arms), fewest)] * (count - 1)]
    ]
    totals = [_leaf_totals(tree, rows, rows.weight, arms) for tree in trees]
    # The size is that at a middle scale, so that it can be sought apart from the decay.
    scales = [np.log(tree.shares) + math.log(len(rows.y) + 1) / 3 for tree in trees]
    variances = [np.log(tree.variances / tree.variances[0] + 0.01) for tree in trees]
    validation_trees = trees[: _VALIDATION_ROWS // max(len(rows.y), 1) + 1]
    in_bag_totals = [_leaf_totals(tree, rows, rows.weight * tree.in_bag, arms) for tree in validation_trees]
    out_of_bag = float(np.mean([rows.freedom[~tree.in_bag].sum() for tree in validation_trees]))
    squares = float(np.mean([(rows.weight * rows.y**2)[~tree.in_bag].sum() for tree in validation_trees]))

    def set_steps(index: int, size: float, decay: float, power: float) -> Array:
        trees[index].nodes["step"] = np.exp(size + decay * scales[index] + power * variances[index])
        return trees[index].nodes

    @cache
    def loss(step_prior: StepPrior) -> tuple[float, float]:
        """Twice the negative log posterior, of the out-of-bag rows given the others, and the noise."""
        log_det = explained = 0.0
        for index in range(len(validation_trees)):
            nodes = set_steps(index, *step_prior)
            whole, part = _pass_up(nodes, totals[index].copy()), _pass_up(nodes, in_bag_totals[index].copy())
            log_det += (whole[0] - part[0]) / len(validation_trees)
            explained += (whole[1] - part[1]) / len(validation_trees)
        noise = max((squares - explained + 2) / (out_of_bag + 2), 1e-6)
        prior = sum(
            ((one - first) / sd) ** 2
            for one, first, sd in zip(step_prior, INITIAL_STEP_PRIOR, _HYPERPRIOR_SDS, strict=True)
        )
        return (out_of_bag + 2) * math.log(noise) + log_det + prior, noise

    step_prior = _coordinate_descent(loss, start)
    for index, evidence in enumerate(totals):
        _pass_up(set_steps(index, *step_prior), evidence)
    fitted = np.zeros(len(rows.y))
    for tree, evidence in zip(trees, totals, strict=True):
        _pass_down(tree.nodes, evidence, means := np.zeros(evidence.shape[:2]))
        fitted += means[tree.leaves, rows.arm] / len(trees)
    noise = loss(step_prior)[1]
    return ForestFit(_joined([tree.nodes for tree in trees], totals), fitted, noise, step_prior)


def _rows_to_split(step_prior: StepPrior, rows: int, arms: int) -> int:
    """Smaller nodes have steps too small to learn, by the last fit. So smooth payoffs get shallow trees."""
    size, decay, _ = step_prior
    # An arm's signal to noise in a node with n rows is n^(1 + decay) times this.
    signal = math.exp(size) * (rows + 1) ** (-2 * decay / 3) / arms
    return int(min((constants.MIN_STEP_SIGNAL / signal) ** (1 / (1 + decay)), rows))


def _coordinate_descent(loss: Callable[[StepPrior], tuple[float, float]], start: StepPrior) -> StepPrior:
    # The likelihood is flat where steps are tiny, so the coordinate search also tries a larger start.
    step_prior = min(tuple(start), (max(start[0], _RESTART_SIZE), *start[1:]), key=loss)
    for axis, (move, (low, high)) in enumerate(zip(_SEARCH_STEPS, _RANGES, strict=True)):
        for sign in (1, -1):
            while low <= (moved := round(step_prior[axis] + sign * move, 6)) <= high:
                trial = (*step_prior[:axis], moved, *step_prior[axis + 1 :])
                if loss(trial) >= loss(step_prior):
                    break
                step_prior = trial
    return step_prior


def column_gains(rows: Rows, arms: int, generator: np.random.Generator) -> Floats:
    """How much splits on each column explain beyond chance, in two shallow trees."""
    few, gains = rows.thinned(_IMPORTANCE_ROWS), np.zeros(rows.z.shape[1])
    for _ in range(2 if len(gains) > 1 else 0):
        tree = grow(
            few, np.ones(len(few.y), np.bool_), arms, generator, least=max(8 * arms, len(few.y) // 200)
        )
        inner = tree.nodes["left"] > 0
        noise = tree.variances[tree.nodes["left"][inner]] + 0.05 * tree.variances[0]
        beyond_chance = np.maximum(tree.gains[inner] / noise - arms - 6, 0)
        gains += np.bincount(tree.nodes["column"][inner], beyond_chance, len(gains)) / 2
    return gains


def _leaf_totals(tree: Tree, rows: Rows, weight: Floats, arms: int) -> Floats:
    totals = np.zeros((len(tree.nodes), arms, 2))
    _add_rows(tree.leaves, rows.arm, rows.y, weight, totals)
    return totals


@kernel
def _add_rows(leaves: Ints, arms: Ints, y: Floats, weight: Floats, totals: Floats) -> None:
    for row in range(len(leaves)):
        totals[leaves[row], arms[row], PRECISION] += weight[row]
        totals[leaves[row], arms[row], SUM] += weight[row] * y[row]


@kernel
def _pass_up(nodes: Array, evidence: Floats) -> tuple[float, float]:
    """Fill a tree's inner nodes from its leaves. Return the log determinant, and the squares explained."""
    log_det, product, explained = 0.0, 1.0, 0.0
    for parent in range(len(nodes) - 1, -2, -1):  # The last, −1, stands above the root.
        first = nodes[parent].left if parent >= 0 else 0
        for child in range(first, first + (1 if parent < 0 else 2 if first else 0)):
            step = nodes[child].step
            for arm in range(evidence.shape[1]):
                precision, total = evidence[child, arm, PRECISION], evidence[child, arm, SUM]
                kept = 1.0 / (1.0 + step * precision)
                explained += kept * step * total * total
                product *= kept  # A product, since a logarithm here would be most of the cost.
                if product < 1e-200:
                    log_det, product = log_det - math.log(product), 1.0
                if parent >= 0:
                    evidence[parent, arm, PRECISION] += kept * precision
                    evidence[parent, arm, SUM] += kept * total
    return log_det - math.log(product), explained


@kernel
def _pass_down(nodes: Array, evidence: Floats, means: Floats) -> None:
    """Write each node's posterior mean. Until its turn comes, a node's entry holds its parent's."""
    for index in range(len(nodes)):
        step, left = nodes[index].step, nodes[index].left
        for arm in range(means.shape[1]):
            mean = means[index, arm] + step * evidence[index, arm, SUM]
            means[index, arm] = mean / (1.0 + step * evidence[index, arm, PRECISION])
            if left:
                means[left, arm] = means[left + 1, arm] = means[index, arm]


def _joined(trees: list[Array], evidence: list[Floats]) -> Forest:
    """All trees in one array, with the roots first."""
    offset = len(trees) - 1
    for nodes in trees:
        nodes["left"][nodes["left"] > 0] += offset
        offset += len(nodes) - 1

    def roots_first(parts: list[Array]) -> Array:
        return np.concatenate([part[:1] for part in parts] + [part[1:] for part in parts])

    # NumPy copies plain numbers many times faster than records.
    joined = roots_first([nodes.view(np.int64).reshape(len(nodes), -1) for nodes in trees]).view(NODE)[:, 0]
    return Forest(
        joined,
        roots_first(evidence),
        np.zeros(evidence[0].shape[1]),
        np.array([constants.SHARED_VARIANCE]),
        np.zeros((len(trees), MAX_DEPTH + 2), dtype=np.int64),
    )
