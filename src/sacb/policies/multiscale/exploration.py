"""From estimates to exact probabilities, for kernels.

Each arm's index is an upper confidence bound, and its gap is how far that trails the best index. Its weight
is s² / (s² + gap²), where s is a small share of the gap's standard deviation, plus the odds of an
upset. Both terms give a trailing arm about √t pulls: the first near each context, the second anywhere.
"""

import math

from sacb.arrays import Array, Floats, Mask
from sacb.compiling import inlined
from sacb.policies.core.state import Record, record, record_type
from sacb.policies.multiscale import constants, likelihood

_SETTINGS = record_type(
    floor="f8", bonus="f8", time="f8", softness="f8", jump_rate="f8", jackpot="f8", rival="f8", headroom="f8"
)
# `odds` are those of a jump, as of the step `played`. `noise` is the arm's own over that of all, at least 1.
# An arm `is_new` if it was added since the last refit.
ARM = record_type(pulls="i8", played="i8", odds="f8", noise="f8", is_new="i8")
_TIME_SCALE = 100
# Residuals count up to this many standard deviations, and a jump is taken to be of one.
_REACH = 3.0


def settings(floor: float, has_many_arms: bool = False, may_hide_jackpots: bool = False) -> Array:
    return record(
        _SETTINGS,
        floor=floor,
        bonus=constants.BONUS,
        time=constants.TIME_BONUS,
        softness=constants.SOFTNESS,
        jump_rate=constants.CROWDED_JUMP_RATE if has_many_arms else constants.JUMP_RATE,
        jackpot=constants.JACKPOT_ODDS if may_hide_jackpots and not has_many_arms else 0.0,
        rival=constants.CROWDED_RIVAL_BONUS if has_many_arms else constants.RIVAL_BONUS,
        headroom=constants.HEADROOM,
    )


@inlined
def jump_odds(tuning: Record, arms: Array, arm: int, steps: int) -> float:
    """The Shiryaev–Roberts statistic, which grows while an arm is idle."""
    return arms[arm].odds + tuning.jump_rate * (steps - arms[arm].played) / (len(arms) * (steps + 1.0))


@inlined
def upset_odds(tuning: Record, arms: Array, arm: int, steps: int) -> float:
    """The odds that an arm is far better than it seems: it has jumped up, or has yet to pay its jackpot."""
    return jump_odds(tuning, arms, arm, steps) + tuning.jackpot / (len(arms) ** 2 * (arms[arm].pulls + 1.0))


def jump_variances(tuning: Record, arms: Array, steps: int) -> Floats:
    """What the chance of a jump adds to each arm's variance, in units of the noise's."""
    return arms["odds"] + tuning.jump_rate * (steps - arms["played"]) / (len(arms) * (steps + 1.0))


@inlined
def observe(tuning: Record, arms: Array, arm: int, residual: float, steps: int) -> None:
    """Multiply the odds by the likelihood ratio of a residual, given in standard deviations of the noise."""
    odds = jump_odds(tuning, arms, arm, steps) * math.exp(min(residual, _REACH) - 0.5)
    arms[arm].odds, arms[arm].played = min(odds, 1.0), steps
    arms[arm].pulls += 1


@inlined
def index(
    tuning: Record,
    rewards: Record,
    mean: float,
    variance: float,
    noise: float,
    surest: float,
    leading: float,
    memory: float,
) -> float:
    """The upper confidence bound of an arm with its own `noise`.

    Among the eligible arms, `surest` is the least variance and `leading` the highest mean.
    """
    z_squared = (
        tuning.bonus
        + tuning.rival * math.log(variance / surest)
        + tuning.time * math.log(1 + variance * memory / _TIME_SCALE)
    )
    upward = likelihood.upward_variance(rewards, mean, leading, variance * noise, tuning.headroom)
    return mean + math.sqrt(z_squared * upward)


@inlined
def weight(tuning: Record, gap_squared: float, variance: float, odds: float) -> float:
    """An arm's weight against the leader's 1. The gap and its `variance` are in units of the noise."""
    # Capped at one reward's variance, or else a rough payoff with little noise is explored for ever.
    soft = tuning.softness**2 * min(variance, 1.0)
    return min(soft / (soft + gap_squared) + odds / (1 + gap_squared / _REACH**2), 1.0)


@inlined
def weigh(
    tuning: Record,
    rewards: Record,
    arms: Array,
    steps: int,
    memory: float,
    estimates: Floats,
    eligible: Mask,
    weights: Floats,
) -> None:
    """`estimates` holds each eligible arm's mean and its variance over the noise's, and is overwritten."""
    best, count, surest, leading = -1, 0, math.inf, -math.inf
    for arm in range(len(weights)):
        if eligible[arm]:
            count, surest = count + 1, min(surest, estimates[arm, 1])
            leading = max(leading, estimates[arm, 0])
    for arm in range(len(weights)):
        if eligible[arm]:
            mean, variance = estimates[arm, 0], estimates[arm, 1]
            estimates[arm, 0] = index(
                tuning, rewards, mean, variance, arms[arm].noise, surest, leading, memory
            )
            if best < 0 or estimates[arm, 0] > estimates[best, 0]:
                best = arm
    total = 0.0
    for arm in range(len(weights)):
        weights[arm] = 0.0
        if eligible[arm]:
            gap_squared = (estimates[best, 0] - estimates[arm, 0]) ** 2 / rewards.noise
            variance = estimates[arm, 1] + estimates[best, 1]
            weights[arm] = weight(tuning, gap_squared, variance, upset_odds(tuning, arms, arm, steps))
            total += weights[arm]
    least = min(tuning.floor, 1 / count)
    for arm in range(len(weights)):
        weights[arm] = eligible[arm] * (least + (1 - count * least) * weights[arm] / total)
