"""A policy's random stream: SplitMix64, whose whole state is one number in an array."""

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import inlined, kernel
from sacb.errors import InputError

# Few enough that a draw times the number of arms fits in 64 bits.
BITS = 48


def new_stream(seed: int | None) -> Array:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


@inlined
def bits(stream: Array) -> int:
    """A uniform whole number below 2^BITS."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    mixed = stream[0]
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(64 - BITS))  # type: ignore[return-value]


@inlined
def draw(stream: Array, weights: Floats) -> int:
    """An arm with probability proportional to its weight. Uses exactly one number of the stream."""
    total = 0.0
    for arm in range(len(weights)):
        total += weights[arm]
    target = bits(stream) * 2.0**-BITS * total
    # Count the partial sums below the target: a search would branch on a random number and mispredict.
    chosen = 0
    running = 0.0
    for arm in range(len(weights) - 1):
        running += weights[arm]
        chosen += running <= target
    return chosen


@inlined
def check_weights(weights: Floats) -> None:
    """For a user's policy, which would otherwise play the last arm without a word."""
    if not 0.0 < weights.sum() < np.inf:
        raise InputError("a policy's weights must be finite, and above 0 for at least one eligible arm")


@kernel
def draw_rows(stream: Array, weights: Floats, arms: Ints) -> None:
    for row in range(len(arms)):
        check_weights(weights[row])
        arms[row] = draw(stream, weights[row])
