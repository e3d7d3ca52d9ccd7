"""The rough part of the model, for kernels: trees whose nodes each add a Gaussian step to their parent.

The arms share the trees' shapes. For each arm a node holds the precision and the weighted sum that its
subtree's rewards give it, so the exact posterior at a point costs one walk from the root. Variances are in
units of the noise's. Tree i has its root in node i, and a node's two children are neighbours.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, inlined
from sacb.policies.core.state import record_type

# `left` is 0 in a leaf. `step` is the prior variance of the node's value about its parent's.
NODE = record_type(column="u4", left="u4", threshold="f8", step="f8")
PRECISION, SUM = 0, 1
MAX_DEPTH = 48


class Forest(NamedTuple):
    nodes: Array
    evidence: Floats  # PRECISION and SUM for each node and arm.
    offsets: Floats  # How far all of an arm's rewards are to be lowered, since earlier parts have risen.
    shared_variance: Floats  # One number, for `variance_of_average`.
    paths: Ints  # Working space for each tree's path to one context.


@helper
def find_paths(nodes: Array, z: Floats, paths: Ints) -> None:
    """Write each tree's path to `z`, after its length."""
    for tree in range(len(paths)):
        paths[tree, 0], paths[tree, 1] = 1, tree
    # All trees go down a level at a time, so that their reads from memory overlap.
    depth, descending = 1, True
    while descending:
        descending = False
        for tree in range(len(paths)):
            index = np.uint32(paths[tree, depth])
            node = nodes[index]
            is_inner = node.left != 0
            paths[tree, depth + 1] = node.left + (z[node.column] > node.threshold) if is_inner else index
            paths[tree, 0] += is_inner
            descending |= is_inner
        depth += 1


@inlined
def posterior(forest: Forest, arm: int) -> tuple[float, float]:
    """The mean and variance of an arm's value at the paths' end, averaged over the trees."""
    nodes, evidence, paths, offset = forest.nodes, forest.evidence, forest.paths, forest.offsets[arm]
    total = variances = 0.0
    for tree in range(len(paths)):
        mean = variance = 0.0
        for depth in range(1, paths[tree, 0] + 1):
            node = np.uint32(paths[tree, depth])
            step, precision = nodes[node].step, evidence[node, arm, PRECISION]
            kept = 1.0 / (1.0 + step * precision)
            mean = kept * (mean + step * (evidence[node, arm, SUM] - precision * offset))
            variance = kept * (kept * variance + step)
        total, variances = total + mean, variances + variance
    return total / len(paths), variances / len(paths)


@inlined
def variance_of_average(forest: Forest, variance: float) -> float:
    """Where trees are unsure they err in different ways, so only a bounded part of their error is shared."""
    shared = variance / (1.0 + variance / forest.shared_variance[0])
    return shared + (variance - shared) / len(forest.paths)


@helper
def learn(forest: Forest, arm: int, value: float, count: float) -> None:
    """Add `count` rewards that sum to `value` at each leaf, and pass the change in each message upwards."""
    nodes, evidence, paths = forest.nodes, forest.evidence, forest.paths
    for tree in range(len(paths)):
        more_precision, more_sum = count, value + count * forest.offsets[arm]
        for depth in range(paths[tree, 0], 0, -1):
            node = np.uint32(paths[tree, depth])
            step, held = nodes[node].step, evidence[node, arm]
            before = 1.0 / (1.0 + step * held[PRECISION])
            held[PRECISION] += more_precision
            after = 1.0 / (1.0 + step * held[PRECISION])
            held_sum = held[SUM]
            held[SUM] += more_sum
            more_sum = after * (more_sum - step * before * more_precision * held_sum)
            more_precision *= before * after
