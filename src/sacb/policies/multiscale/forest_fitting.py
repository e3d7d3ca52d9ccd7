"""Grows a forest, and finds how large its steps are at each scale from rows that did not shape it.

A node's step has variance size · share^decay · spread^unevenness, where `share` is the node's share of the
rows and `spread` the variance around it. So `decay` plays the part of 2β/d.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import kernel
from sacb.policies.multiscale.forest import MAX_DEPTH, NODE, PRECISION, SUM
from sacb.policies.multiscale.training_rows import Rows
from sacb.policies.multiscale.tree_builder import Tree, grow

_TREES, _MOST_TREES, _BAG, _LEAST_ROWS = 4, 10, 0.85, 4
_JUDGED_ROWS, _PROBED_ROWS = 6000, 5000
# A shape is the logarithm of the size, the decay and the unevenness. Each has a Gaussian prior and a range.
Shape = tuple[float, ...]
FIRST_SHAPE, _DOUBTS, _MOVES = (-8.0, 0.8, 0.5), (3.0, 0.5, 0.5), (0.7, 0.2, 0.5)
_RANGES = ((-30, 30), (0, 2), (0, 2))
_HOPEFUL_SIZE = -2.8
# An average of trees can afford larger steps than each tree alone.
_BOLDNESS = 2.0


class ForestFit(NamedTuple):
    arrays: dict[str, Array]
    noise: float
    shape: Shape


def fit(rows: Rows, arms: int, start: Shape, generator: np.random.Generator) -> ForestFit:
    # More columns make the trees differ more, and more arms make them cheap beside the curves.
    count = min(max(arms * rows.z.shape[1], _TREES), _MOST_TREES)
    trees = [grow(rows, arms, generator, least=_LEAST_ROWS + arms // 4, bag=_BAG) for _ in range(count)]
    totals = [_leaf_totals(tree, rows, rows.weight, arms) for tree in trees]
    # The size is that at a middle scale, so that it can be sought apart from the decay.
    scales = [np.log(tree.shares) + math.log(len(rows.y) + 1) / 3 for tree in trees]
    spreads = [np.log(tree.spreads / tree.spreads[0] + 0.01) for tree in trees]
    judges = trees[: _JUDGED_ROWS // max(len(rows.y), 1) + 1]
    shaped = [_leaf_totals(tree, rows, rows.weight * tree.shaping, arms) for tree in judges]
    held = float(np.mean([(~tree.shaping).sum() for tree in judges]))
    squares = float(np.mean([(rows.weight * rows.y**2)[~tree.shaping].sum() for tree in judges]))

    def set_steps(index: int, size: float, decay: float, unevenness: float) -> Array:
        trees[index].nodes["step"] = np.exp(size + decay * scales[index] + unevenness * spreads[index])
        return trees[index].nodes

    @cache
    def misfit(shape: Shape) -> tuple[float, float]:
        """Twice the negative log posterior, from the held rows given the others, and the noise."""
        volume = explained = 0.0
        for index in range(len(judges)):
            nodes = set_steps(index, *shape)
            whole, part = _pass_up(nodes, totals[index].copy()), _pass_up(nodes, shaped[index].copy())
            volume += (whole[0] - part[0]) / len(judges)
            explained += (whole[1] - part[1]) / len(judges)
        noise = max((squares - explained + 2) / (held + 2), 1e-6)
        prior = sum(
            ((one - first) / doubt) ** 2
            for one, first, doubt in zip(shape, FIRST_SHAPE, _DOUBTS, strict=True)
        )
        return (held + 2) * math.log(noise) + volume + prior, noise

    shape = _descend(misfit, start)
    for index, evidence in enumerate(totals):
        _pass_up(set_steps(index, shape[0] + math.log(_BOLDNESS), *shape[1:]), evidence)
    return ForestFit(_joined([tree.nodes for tree in trees], totals), misfit(shape)[1], shape)


def _descend(misfit: Callable[[Shape], tuple[float, float]], start: Shape) -> Shape:
    # Tiny steps all fit alike, so a search that started among them could not tell which way to go.
    shape = min(tuple(start), (max(start[0], _HOPEFUL_SIZE), *start[1:]), key=misfit)
    for axis, (move, (low, high)) in enumerate(zip(_MOVES, _RANGES, strict=True)):
        for sign in (1, -1):
            while low <= (moved := round(shape[axis] + sign * move, 6)) <= high:
                trial = (*shape[:axis], moved, *shape[axis + 1 :])
                if misfit(trial) >= misfit(shape):
                    break
                shape = trial
    return shape


def column_gains(rows: Rows, arms: int, generator: np.random.Generator) -> Floats:
    """How much splits on each column explain beyond chance, in two shallow trees."""
    few, gains = rows.thinned(_PROBED_ROWS), np.zeros(rows.z.shape[1])
    for _ in range(2 if len(gains) > 1 else 0):
        tree = grow(few, arms, generator, least=max(8 * arms, len(few.y) // 200))
        inner = tree.nodes["left"] > 0
        noise = tree.spreads[tree.nodes["left"][inner]] + 0.05 * tree.spreads[0]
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
    volume, product, explained = 0.0, 1.0, 0.0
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
                    volume, product = volume - math.log(product), 1.0
                if parent >= 0:
                    evidence[parent, arm, PRECISION] += kept * precision
                    evidence[parent, arm, SUM] += kept * total
    return volume - math.log(product), explained


def _joined(trees: list[Array], evidence: list[Floats]) -> dict[str, Array]:
    """All trees in one array, with the roots first."""
    offset = len(trees) - 1
    for nodes in trees:
        nodes["left"][nodes["left"] > 0] += offset
        offset += len(nodes) - 1

    def roots_first(parts: list[Array]) -> Array:
        return np.concatenate([part[:1] for part in parts] + [part[1:] for part in parts])

    return {
        # NumPy copies plain numbers many times faster than records.
        "nodes": roots_first([nodes.view(np.int64).reshape(len(nodes), -1) for nodes in trees]).view(NODE)[
            :, 0
        ],
        "evidence": roots_first(evidence),
        "paths": np.zeros((len(trees), MAX_DEPTH + 2), dtype=np.int64),
    }
