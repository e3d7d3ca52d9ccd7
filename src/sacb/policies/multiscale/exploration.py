"""From estimates to exact probabilities, for kernels: a soft maximum of optimistic values."""

import math

from sacb.arrays import Floats, Mask
from sacb.compiling import helper, inlined
from sacb.policies.core.state import Record

# bonus² = σ² v (_BONUS + _RIVAL_BONUS ln(v / least v of any arm) + _TIME_BONUS ln(1 + v t / _TIME_SCALE)),
# where v is the arm's posterior variance in units of σ².
_BONUS, _RIVAL_BONUS, _TIME_BONUS, _TIME_SCALE = 0.5, 0.5, 0.5, 100
# The bonus is at most this share of the distance to the largest possible reward.
_HEADROOM = 0.3
_TEMPERATURE = 0.06
# Forced exploration: each arm gets at least √(2t/K) pulls, and fewer once it trails by over 3σ.
_PLAUSIBLE_SIGMAS, _FORCED_WEIGHT = 3.0, 0.2
# Those pulls may all fall in one region, so about _LOCAL_PULLS · ln(t/K) are also forced near each context.
_LOCAL_PULLS, _LOCAL_TIME_SCALE, _LOCAL_WEIGHT = 0.8, 20, 0.1
# A high-variance region may hold a narrow peak, so there every arm has a weight that falls as t^(−1/4).
# Bounded rewards have no tall peaks, so they get no such weight.
_PEAK_WEIGHT, _PEAK_TIME_SCALE = 1.5, 10_000


@inlined
def _bonus(variance: float, least_variance: float, steps: float, noise: float, headroom: float) -> float:
    multiplier = (
        _BONUS
        + _RIVAL_BONUS * math.log(variance / least_variance)
        + _TIME_BONUS * math.log(1 + variance * steps / _TIME_SCALE)
    )
    return 1 / math.sqrt(1 / (noise * variance * multiplier) + 1 / (_HEADROOM * headroom + 1e-3) ** 2)


@helper
def weigh(
    head: Record, estimates: Floats, pulls: Floats, volatility: float, eligible: Mask, weights: Floats
) -> None:
    """`estimates` holds each eligible arm's mean, and its variance over σ². It is overwritten."""
    noise, ceiling, floor = head.noise, head.ceiling, head.floor
    steps, count, least_variance = 0.0, 0, math.inf
    for arm in range(len(weights)):
        steps += pulls[arm]
        if eligible[arm]:
            count, least_variance = count + 1, min(least_variance, estimates[arm, 1])
    best, plausible_gap = -1, 0.0
    for arm in range(len(weights)):
        if eligible[arm]:
            headroom = max(ceiling - estimates[arm, 0], 0.0)
            bonus = _bonus(estimates[arm, 1], least_variance, steps, noise, headroom)
            weights[arm] = 1 + 1 / estimates[arm, 1]  # Its effective pulls nearby, for the next loop.
            estimates[arm, 0], estimates[arm, 1] = estimates[arm, 0] + bonus, bonus
            if best < 0 or estimates[arm, 0] > estimates[best, 0]:
                best, plausible_gap = arm, min(headroom, _PLAUSIBLE_SIGMAS * math.sqrt(noise))
    peak_weight = (
        _PEAK_WEIGHT * volatility / count / (steps + _PEAK_TIME_SCALE) ** 0.25 if ceiling == math.inf else 0.0
    )
    forced, total = math.sqrt(2 * steps / len(weights)), 0.0
    forced_nearby = (
        _LOCAL_PULLS * math.log(1 + steps / len(weights) / _LOCAL_TIME_SCALE) * min(2 * noise, 1.0)
    )
    for arm in range(len(weights)):
        nearby, weights[arm] = weights[arm], 0.0
        if eligible[arm]:
            gap = estimates[best, 0] - estimates[arm, 0]
            gap_sd = math.sqrt(estimates[arm, 1] ** 2 + estimates[best, 1] ** 2)
            weights[arm] = math.exp(-gap / (_TEMPERATURE * gap_sd))
            weights[arm] = max(weights[arm], peak_weight)
            if pulls[arm] == 0 or pulls[arm] * max(gap, plausible_gap) ** 2 < forced * plausible_gap**2:
                weights[arm] = max(weights[arm], _FORCED_WEIGHT / count)
            if nearby * max(gap, plausible_gap) ** 2 < forced_nearby * plausible_gap**2:
                weights[arm] = max(weights[arm], _LOCAL_WEIGHT / count)
            total += weights[arm]
    least = min(floor, 1 / count)
    for arm in range(len(weights)):
        weights[arm] = eligible[arm] * (least + (1 - count * least) * weights[arm] / total)
