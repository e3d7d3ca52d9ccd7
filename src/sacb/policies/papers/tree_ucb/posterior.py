"""The exact posterior of a Gaussian model on a tree, by belief propagation, for kernels.

An arm's mean in a cell is its mean in the parent, plus an independent normal step with the cell's variance.
A reward is an observation of the cell that was its leaf when it came. Each node sums up the rewards at and
below it in a message to its parent, so a reward and a prediction each take one walk from a leaf to the root.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats
from sacb.compiling import inlined
from sacb.policies.core.state import record_type

# For a node and an arm. `pulls`, `total` and `squares` sum its own rewards, each of precision `weight`, and
# `below` counts those of its whole subtree. The message is a likelihood for the parent's mean, in natural
# parameters. `gain` is the share of the parent's mean in the node's, given the subtree.
_MESSAGE = record_type(
    **dict.fromkeys(("gain", "precision", "information", "weight", "total", "squares"), "f8"),
    **dict.fromkeys(("pulls", "below"), "i8"),
)


class Posterior(NamedTuple):
    variances: Floats  # Of each node's step.
    messages: Array

    @classmethod
    def empty(cls, room: int, arms: int) -> "Posterior":
        return cls(np.zeros(room), np.zeros((room, arms), dtype=_MESSAGE))


@inlined
def send(posterior: Posterior, nodes: Array, node: int, arm: int) -> None:
    """Work out a node's message from its own rewards and its children's messages."""
    own, lower = posterior.messages[node, arm], nodes[node].lower
    precision, information, below = own.weight * own.pulls, own.weight * own.total, own.pulls
    if lower:
        one, other = posterior.messages[lower, arm], posterior.messages[np.uint32(lower + 1), arm]
        precision += one.precision + other.precision
        information += one.information + other.information
        below += one.below + other.below
    own.gain = 1 / (1 + posterior.variances[node] * precision)
    own.precision, own.information, own.below = own.gain * precision, own.gain * information, below


@inlined
def send_to_root(posterior: Posterior, nodes: Array, node: int, arm: int) -> None:
    send(posterior, nodes, node, arm)
    while node:
        node = nodes[node].parent
        send(posterior, nodes, node, arm)


@inlined
def predict(
    posterior: Posterior, nodes: Array, node: int, arm: int, centre: float
) -> tuple[float, float, float]:
    """An arm's posterior mean and variance in a cell, where the root's step starts from `centre`.

    Also the least density of its rewards among the cell and its ancestors: one more than a cell's rewards,
    times 2^depth.
    """
    mean, variance, gain, density = 0.0, 0.0, 1.0, math.inf
    while True:
        own, step = posterior.messages[node, arm], gain * posterior.variances[node]
        mean += step * own.information
        gain *= own.gain
        variance += step * gain
        density = min(2 * density, own.below + 1.0)
        if node == 0:
            return mean + gain * centre, variance, density
        node = nodes[node].parent
