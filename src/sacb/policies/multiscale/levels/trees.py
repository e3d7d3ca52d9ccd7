"""The rough level: random trees, in which each node adds a Gaussian step to its parent.

Trees are fitted in rounds. A round's trees are averaged, and the next round fits what they leave. A step's
variance is strength · size^decay, where the size is the node's share of the rows, so the decay plays the part
of 2β/d. Both are chosen to predict the rows outside each tree's bag. A split that explains more than any
could by chance gets more variance, so one sharp feature is heard however smooth the rest is.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, kernel
from sacb.policies.multiscale import constants
from sacb.policies.multiscale.levels import cells, splitting
from sacb.policies.multiscale.levels.cells import FIRST_COLUMN, MEAN, SHARED, VARIANCE
from sacb.policies.multiscale.levels.splitting import NODE, Rows

MAX_COLUMNS = 32
# The share of the rows in a bag, the width of a band of log sizes, and the least signal worth a split.
_BAG, _BAND, _MIN_SIGNAL = 0.8, 1.5, 0.01
_VALIDATION_ROWS, _RELEVANCE_ROWS = 3000, 4000
# A round's roughness is the log strength of the arms' average step, that of their contrasts, and the decay.
Roughness = tuple[float, ...]
_SEARCH_STEPS = (1.0, 1.0, 0.2)
_PRECISION, _SCORE = range(2)


class Forest(NamedTuple):
    nodes: Array
    roots: Ints
    table: Array  # See `cells`.

    @classmethod
    def empty(cls, columns: int) -> "Forest":
        table = np.zeros((0, 2, FIRST_COLUMN + columns), np.float32)
        return cls(np.zeros(0, NODE), np.zeros(0, np.int64), table)


class Prior(NamedTuple):
    tie: float  # See `posterior`.
    unit: float  # See `likelihood.PRIOR_UNITS`.
    usual: Roughness
    last: Roughness  # The search starts from the last fit's.


def usual_roughness(finest: Floats) -> Roughness:
    """The prior's centre, from the two variances of the finest smooth level."""
    return *np.log(finest).round().clip(max=0).tolist(), 0.5


def with_round(
    forest: Forest, rows: Rows, prior: Prior, generator: np.random.Generator
) -> tuple[Forest, Roughness, Floats]:
    """Add a round. Also returns its roughness, and the MEAN and VARIANCE of its part of each row."""
    tie, unit, usual, last = prior
    columns, count = forest.table.shape[2] - FIRST_COLUMN, len(rows.arms)
    bags = generator.random((constants.TREES, count)) < _BAG
    # The first tree is always deep, so that fine structure is found however smooth the payoffs have seemed.
    fewest = 2 + columns // 2
    least = max(_rows_to_split(last, unit * rows.precisions.mean() / columns, count), fewest)
    leasts = [least if len(forest.roots) else fewest, *[least] * (len(bags) - 1)]
    trees = [
        splitting.grow(rows, bag, columns, generator, least) for bag, least in zip(bags, leasts, strict=True)
    ]
    ends = np.cumsum([len(tree.nodes) for tree in trees])
    roots = np.append(0, ends[:-1])
    nodes = np.concatenate([tree.nodes.view("u4") for tree in trees]).view(NODE)
    is_split = nodes["left"] > 0
    lefts = nodes["left"] + np.repeat(roots, ends - roots) * is_split
    leaves = np.array([tree.leaves for tree in trees]) + roots[:, None]
    sums = np.zeros((2, len(nodes), 2, columns))
    _sum_rows(lefts, leaves, bags, rows.arms, rows.precisions, rows.scores, sums)
    held_out, in_bag = sums
    shares = np.concatenate([tree.shares for tree in trees])
    parts, log_sizes, surprises = _step_scales(in_bag, lefts[is_split], shares, unit)
    bands = (-log_sizes / _BAND).astype(np.int64)
    # The strength is defined at a middle size, so that it can be sought apart from the decay.
    log_sizes += math.log(count) / 3
    table, paths = np.zeros((len(nodes), 2, FIRST_COLUMN + columns), np.float32), np.empty_like(sums)

    def fit(roughness: Roughness, evidence: Floats, end: int) -> float:
        scales = parts[:end] * np.exp(roughness[2] * log_sizes[:end])
        variances = np.exp(roughness[:2])[:, None] * scales + surprises[:, :end]
        agreement = np.zeros(end)
        cost = _fit_steps(
            lefts[:end], variances, tie, evidence, held_out, paths[0], paths[1], table, agreement
        )
        # Where earlier levels have fitted all rows, those in and out of the bag must disagree. That is no
        # evidence against these steps, so the agreement in each band of sizes counts only if positive.
        return np.maximum(np.bincount(bands[:end], agreement), 0).sum() - cost

    tried = min(int(_VALIDATION_ROWS / (count * (1 - _BAG))) + 1, len(trees))
    worth = min(1 / (tried * (1 - _BAG)), 1.0)  # Rows outside several bags must not count twice.
    roughness = _best_roughness(
        lambda roughness: worth * fit(roughness, in_bag, ends[tried - 1]), usual, last
    )
    # Averaging cancels some of the trees' noise, so they may shrink less than is best for one alone.
    fit((roughness[0] + 1, roughness[1] + 1, roughness[2]), in_bag + held_out, len(nodes))
    firsts = lefts[is_split]
    nodes["odds"][firsts] = shares[firsts] / shares[firsts + 1]
    nodes["odds"][firsts + 1] = -shares[firsts + 1] / shares[firsts]
    table[:, VARIANCE] /= 1 + abs(nodes["odds"][:, None])
    # A column that has not been seen where the shared steps are large may not follow them there.
    doubt = constants.BASELINE_DOUBT * table[:, MEAN, SHARED] ** 2
    seen = doubt @ (in_bag + held_out)[:, _PRECISION] / len(trees)
    table[:, VARIANCE, FIRST_COLUMN:] += 2 * doubt[:, None] / (1 + seen)
    nodes["left"] = lefts + len(forest.nodes) * is_split
    joined = np.concatenate([forest.nodes.view("u4"), nodes.view("u4")]).view(NODE)
    all_roots = np.append(forest.roots, roots + len(forest.nodes))
    forest = Forest(joined, all_roots, np.concatenate([forest.table, table]))
    places = leaves * 2 * columns + rows.arms
    of_rows = [paths[1].ravel()[places + part * columns].mean(axis=0) for part in (MEAN, VARIANCE)]
    return forest, roughness, np.array(of_rows)


def _rows_to_split(roughness: Roughness, precision: float, rows: int) -> int:
    """The fewest rows whose steps the last fit could tell from noise. Smooth payoffs get shallow trees."""
    # An arm's ratio of signal to noise in a node with n rows is n^(1 + decay) times this.
    signal = math.exp(max(roughness[:2])) * precision * rows ** (-2 * roughness[2] / 3)
    return int(min((_MIN_SIGNAL / signal) ** (1 / (1 + roughness[2])), rows / 16))


def _step_scales(sums: Floats, lefts: Ints, shares: Floats, unit: float) -> tuple[Floats, Floats, Floats]:
    """For each node: its part of its split's variance, the split's log size, and a surprise's variances."""
    left, right = (np.ascontiguousarray(sums[side].transpose(1, 2, 0)) for side in (lefts, lefts + 1))
    # Each column measures the difference between the two children.
    whole = left[0] + right[0] + 1e-100
    precisions, scores = left[0] * right[0] / whole, (left[1] * right[0] - right[1] * left[0]) / whole
    total, freedom = precisions.sum(axis=0) + 1e-100, (precisions > 0).sum(axis=0) - 1
    of_average = scores.sum(axis=0) ** 2 / total
    of_contrasts = (scores**2 / (precisions + 1e-100)).sum(axis=0) - of_average
    right_share = shares[lefts + 1] / (shares[lefts] + shares[lefts + 1])
    log_size = np.log(shares[lefts] * right_share)
    # The smaller the splits, the more there are, and the more the best of them explains by chance.
    chance = constants.CHANCE_GAIN - 1.5 * log_size
    surprise = np.maximum(
        [of_average - chance, of_contrasts - freedom - chance * np.sqrt(np.maximum(freedom, 1))], 0
    )
    surprise[0] /= total + 1 / unit
    surprise[1] /= total - (precisions**2).sum(axis=0) / total + 1 / unit
    parts, log_sizes, surprises = np.zeros(len(shares)), np.zeros(len(shares)), np.zeros((2, len(shares)))
    # The smaller child takes the larger part of the difference.
    for children, part in ((lefts, right_share), (lefts + 1, 1 - right_share)):
        parts[children], log_sizes[children], surprises[:, children] = unit * part, log_size, part * surprise
    return parts, log_sizes, surprises


def _best_roughness(
    log_likelihood: Callable[[Roughness], float], usual: Roughness, start: Roughness
) -> Roughness:
    """A coordinate search for the posterior's mode."""
    sds = constants.SPREAD, constants.SPREAD, 0.4

    @cache
    def log_posterior(roughness: Roughness) -> float:
        prior = sum(((one - centre) / sd) ** 2 for one, centre, sd in zip(roughness, usual, sds, strict=True))
        # One step cannot vary more than the rewards do, whatever a few extreme ones suggest.
        is_possible = roughness[2] >= 0 and max(roughness[:2]) <= 0
        return log_likelihood(roughness) - prior / 2 if is_possible else -math.inf

    def moved(roughness: Roughness, axis: int, step: float) -> Roughness:
        return *roughness[:axis], round(roughness[axis] + step, 6), *roughness[axis + 1 :]

    # The likelihood is flat where steps are tiny, so the search also tries a larger start.
    best = max(start, usual, (usual[0] + 3, usual[1] + 3, start[2]), key=log_posterior)
    for axis in (1, 0, 2):
        for step in (_SEARCH_STEPS[axis], -_SEARCH_STEPS[axis]):
            while log_posterior(trial := moved(best, axis, step)) > log_posterior(best):
                best = trial
    return best


@kernel
def _sum_rows(
    lefts: Ints, leaves: Ints, bags: Array, columns: Ints, precisions: Floats, scores: Floats, sums: Floats
) -> None:
    """For the rows out of the bag and in it, and each node, add up each column's precisions and scores."""
    for tree in range(len(leaves)):
        for row in range(len(columns)):
            side: Any = np.int64(bags[tree, row])
            sums[side, leaves[tree, row], _PRECISION, columns[row]] += precisions[row]
            sums[side, leaves[tree, row], _SCORE, columns[row]] += scores[row]
    for side in range(2):
        own = sums[side]
        for node in range(len(lefts) - 1, -1, -1):
            left = lefts[node]
            for part in range(2 if left else 0):
                for column in range(sums.shape[3]):
                    own[node, part, column] = own[left, part, column] + own[left + 1, part, column]


@kernel
def _fit_steps(
    lefts: Ints,
    variances: Floats,
    tie: float,
    sums: Floats,
    held_out: Floats,
    messages: Floats,
    paths: Floats,
    table: Array,
    agreement: Floats,
) -> float:
    """Pass each column's evidence up the trees, and solve each node's steps on the way down.

    `paths` gets the MEAN and VARIANCE of the steps down to each node. They raise the log likelihood of the
    rows that are `held_out` by each node's `agreement`, less the cost that is returned.
    """
    columns, cost = sums.shape[2], 0.0
    for node in range(len(lefts) - 1, -1, -1):
        for column in range(columns):
            precision = score = paths[node, MEAN, column] = paths[node, VARIANCE, column] = 0.0
            if not lefts[node]:
                precision, score = sums[node, _PRECISION, column], sums[node, _SCORE, column]
            for child in range(lefts[node], lefts[node] + (2 if lefts[node] else 0)):
                step = variances[0, child] + (1 - tie) * variances[1, child]
                kept = 1 / (1 + step * messages[child, _PRECISION, column])
                precision += kept * messages[child, _PRECISION, column]
                score += kept * messages[child, _SCORE, column]
            messages[node, _PRECISION, column], messages[node, _SCORE, column] = precision, score
    for node in range(len(lefts)):
        own, shared = variances[1, node], variances[0, node] - tie * variances[1, node]
        precision = score = whole = 0.0
        for column in range(columns):
            kept = 1 / (1 + own * messages[node, _PRECISION, column])
            messages[node, _PRECISION, column] *= kept
            messages[node, _SCORE, column] *= kept
            messages[node, _SCORE, column] -= messages[node, _PRECISION, column] * paths[node, MEAN, column]
            precision += messages[node, _PRECISION, column]
            score += messages[node, _SCORE, column]
            whole += sums[node, _PRECISION, column]
        table[node, MEAN, SHARED] = step = shared * score / (1 + shared * precision)
        table[node, VARIANCE, SHARED] = max(shared, 0.0) / (1 + max(shared, 0.0) * whole)
        for column in range(columns):
            left_over = messages[node, _SCORE, column] - messages[node, _PRECISION, column] * step
            table[node, MEAN, FIRST_COLUMN + column] = own * left_over
            table[node, VARIANCE, FIRST_COLUMN + column] = own / (1 + own * sums[node, _PRECISION, column])
            for part in range(2):
                own_step = table[node, part, SHARED] + table[node, part, FIRST_COLUMN + column]
                paths[node, part, column] = path = paths[node, part, column] + own_step
                if lefts[node]:
                    paths[lefts[node], part, column] = paths[lefts[node] + 1, part, column] = path
            agreement[node] += (step + own * left_over) * held_out[node, _SCORE, column]
            if not lefts[node]:
                cost += paths[node, MEAN, column] ** 2 * held_out[node, _PRECISION, column] / 2
    return cost


def relevance(rows: Rows, columns: int, generator: np.random.Generator) -> Floats:
    """How much each column counts in distances, up to 1, by what its splits explain in two shallow trees."""
    count, gains = len(rows.arms), np.full(rows.z.shape[1], constants.CHANCE_GAIN)
    few = Rows._make(np.ascontiguousarray(part[:: count // _RELEVANCE_ROWS + 1]) for part in rows)
    for _ in range(2 if len(gains) > 1 and count else 0):
        everyone = np.ones(len(few.arms), np.bool_)
        tree = splitting.grow(few, everyone, columns, generator, max(8 * columns, len(everyone) // 200))
        beyond_chance = np.maximum(tree.gains - columns - constants.CHANCE_GAIN, 0)
        gains += np.bincount(tree.nodes["column"], beyond_chance, len(gains)) / 2
    return np.minimum(2 * gains / gains.max(), 1) ** 0.75


@helper
def find_cells(forest: Forest, z: Array, found: Ints) -> int:
    """Write the nodes on every tree's path to `z`, below its root, and return their number."""
    nodes, count = forest.nodes, 0
    # All trees go down a level at a time, so that their reads from memory overlap.
    for place in range(-len(forest.roots), len(found)):
        if place == count:
            break
        index = forest.roots[place] if place < 0 else found[place]
        if nodes[index].left:
            found[count] = splitting.child(nodes, index, z)
            count += 1
    return count


@helper
def learn(forest: Forest, found: Ints, column: int, step: float, precision: float) -> None:
    """A node's sibling moves the other way, so that their parent's mean stays as it was fitted."""
    for node in found:
        odds = forest.nodes[node].odds
        sibling = node + (1 if odds > 0 else -1)
        forest.table[sibling, MEAN, column] -= abs(odds) * step * forest.table[node, VARIANCE, column]
    cells.learn(forest.table, found, column, step, precision)
