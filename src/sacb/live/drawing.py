"""From a model's scores to the arms that are shown, with the floor mixed in and every probability exact."""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import kernel
from sacb.live.learning.model import ArmScores, Question
from sacb.live.setup import Setup
from sacb.live.storage.schema import ARM_STATS
from sacb.policies.core import randomness

# So that the floor's draws do not repeat the policy's, which start from the same random state.
_OWN_STREAM = np.uint64(0x5851F42D4C957F2D)


class Draws(NamedTuple):
    """The ARM_STATS (n, S, A) of the arms in question in each slot, and which `columns` (n, S) were drawn.

    `drawn` has the stats of those, and `choices` each row's number of eligible arms.
    """

    stats: Array
    columns: Ints
    drawn: Array
    choices: Ints


def draw(setup: Setup, question: Question, scores: ArmScores) -> Draws:
    # A store that has yet to be told what silence means chooses evenly, and so claims to know no arm.
    if setup.silence is None:
        scores = scores._replace(knows=scores.knows & False, chosen=np.full_like(scores.chosen, -1))
    floor, spread = (0.0, setup.spread) if setup.floor is None else (setup.floor, 0.0)
    stats, streams = np.empty(scores.weights.shape, ARM_STATS), question.random_states ^ _OWN_STREAM
    drawn, choices = np.empty(scores.chosen.shape, ARM_STATS), np.empty(len(stats), dtype=np.int64)
    _draw_rows(question.arms, question.allowed, *scores, floor, spread, streams, stats, drawn, choices)
    return Draws(stats, scores.chosen, drawn, choices)


@kernel
def _draw_rows(
    arms: Ints,
    allowed: Mask,
    knows: Mask,
    weights: Floats,
    estimates: Floats,
    deviations: Floats,
    chosen: Ints,
    floor: float,
    spread: float,
    streams: Array,
    stats: Array,
    drawn: Array,
    choices: Ints,
) -> None:
    """Fill the last three, and overwrite `chosen` and `weights`.

    With K eligible arms the floor is f = min(floor + spread / K, 1/K), and the slate is wholly random with
    the chance Kf. An arm that is newer than the model gets 1/K of the rest, or in a slate only the floor.
    """
    slots = chosen.shape[1]
    for row in range(len(stats)):
        own, stream, slate = allowed[min(row, len(allowed) - 1)], streams[row : row + 1], chosen[row]
        count = known = total = 0.0
        for column in range(len(arms)):
            count, known = count + own[column], known + (own[column] & knows[column])
            total += weights[row, 0, column] if own[column] & knows[column] else 0.0
        least = 1 / count if slate[0] < 0 else min(floor + spread / count, 1 / count)
        for slot in range(slots):
            for column in range(len(arms)):
                share = weights[row, slot, column] if knows[column] else 0.0
                if slots == 1:
                    share = known / count * share / total if knows[column] and known else 1 / count
                arm = stats[row, slot, column]
                arm.arm = arms[column]
                arm.probability = min(least + (1 - count * least) * share, 1.0) if own[column] else 0.0
                arm.estimate = estimates[row, column] if knows[column] else math.nan
                arm.sd = deviations[row, column] if knows[column] else math.inf
        if slots == 1 or slate[0] < 0 or randomness.bits(stream) * 2.0**-randomness.BITS < count * least:
            left = weights[row, 0]
            for column in range(len(arms)):
                left[column] = stats[row, 0, column].probability if slots == 1 else own[column]
            for slot in range(slots):
                slate[slot] = randomness.draw(stream, left)
                left[slate[slot]] = 0.0
        choices[row] = count
        for slot in range(slots):
            drawn[row, slot] = stats[row, slot, slate[slot]]
