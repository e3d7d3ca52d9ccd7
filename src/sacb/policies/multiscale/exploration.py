"""From estimates to exact probabilities, for kernels: a soft maximum of optimistic values."""

import math

from sacb.arrays import Floats, Mask
from sacb.compiling import helper, inlined
from sacb.policies.papers.common.elimination import Record

# The bonus's square, in variances: a base, and terms for being less known than a rival and than time allows.
_BASE, _BEHIND, _OVERDUE, _OVERDUE_STEPS = 0.5, 0.5, 0.5, 100
# The bonus reaches at most this share of the way to a reward that no arm can exceed.
_HEADROOM = 0.3
_TEMPERATURE = 0.06
# An arm is owed about √(2t/K) rewards, lest bad luck end it, and fewer once it trails by over 3σ.
_PLAUSIBLE_SIGMAS, _OWED_WEIGHT = 3.0, 0.2
# Those may all fall in one region, so where noise is large it is also owed a few near each context.
_NEARBY, _NEARBY_STEPS, _NEARBY_WEIGHT = 0.8, 20, 0.1
# Something narrow may hide in a volatile region, so there every arm keeps a weight that falls as t^(−1/4).
# Under a ceiling no peak can be tall, and volatility only marks the edges of regions.
_TRICKLE, _TRICKLE_STEPS = 1.5, 10_000


@inlined
def _bonus(variance: float, surest: float, steps: float, noise: float, headroom: float) -> float:
    doubt = (
        _BASE
        + _BEHIND * math.log(variance / surest)
        + _OVERDUE * math.log(1 + variance * steps / _OVERDUE_STEPS)
    )
    return 1 / math.sqrt(1 / (noise * variance * doubt) + 1 / (_HEADROOM * headroom + 1e-3) ** 2)


@helper
def weigh(
    head: Record, estimates: Floats, pulls: Floats, volatility: float, eligible: Mask, weights: Floats
) -> None:
    """`estimates` holds each eligible arm's mean, and its variance in units of the noise's. It is used up."""
    noise, ceiling, floor = head.noise, head.ceiling, head.floor
    steps, count, surest = 0.0, 0, math.inf
    for arm in range(len(weights)):
        steps += pulls[arm]
        if eligible[arm]:
            count, surest = count + 1, min(surest, estimates[arm, 1])
    best, room = -1, 0.0
    for arm in range(len(weights)):
        if eligible[arm]:
            headroom = max(ceiling - estimates[arm, 0], 0.0)
            bonus = _bonus(estimates[arm, 1], surest, steps, noise, headroom)
            weights[arm] = 1 + 1 / estimates[arm, 1]  # For now, about how many rewards it has had nearby.
            estimates[arm, 0], estimates[arm, 1] = estimates[arm, 0] + bonus, bonus
            if best < 0 or estimates[arm, 0] > estimates[best, 0]:
                best, room = arm, min(headroom, _PLAUSIBLE_SIGMAS * math.sqrt(noise))
    trickle = _TRICKLE * volatility / count / (steps + _TRICKLE_STEPS) ** 0.25 if ceiling == math.inf else 0.0
    owed, total = math.sqrt(2 * steps / len(weights)), 0.0
    owed_nearby = _NEARBY * math.log(1 + steps / len(weights) / _NEARBY_STEPS) * min(2 * noise, 1.0)
    for arm in range(len(weights)):
        nearby, weights[arm] = weights[arm], 0.0
        if eligible[arm]:
            gap = estimates[best, 0] - estimates[arm, 0]
            doubt = math.sqrt(estimates[arm, 1] ** 2 + estimates[best, 1] ** 2)
            weights[arm] = math.exp(-gap / (_TEMPERATURE * doubt))
            weights[arm] = max(weights[arm], trickle)
            if pulls[arm] == 0 or pulls[arm] * max(gap, room) ** 2 < owed * room**2:
                weights[arm] = max(weights[arm], _OWED_WEIGHT / count)
            if nearby * max(gap, room) ** 2 < owed_nearby * room**2:
                weights[arm] = max(weights[arm], _NEARBY_WEIGHT / count)
            total += weights[arm]
    least = min(floor, 1 / count)
    for arm in range(len(weights)):
        weights[arm] = eligible[arm] * (least + (1 - count * least) * weights[arm] / total)
