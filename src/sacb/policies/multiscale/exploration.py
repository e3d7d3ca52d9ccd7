"""Reasons to try an arm that the fitted model does not see.

The arm may vary more than its few own terms can show, pay more in one region than the model thinks, hide a
jackpot, or have jumped up since it was last played. Beyond all these, about √t pulls are forced.
"""

import math

from sacb.arrays import Array
from sacb.compiling import helper, inlined
from sacb.policies.core.state import Record, record, record_type
from sacb.policies.multiscale import constants, likelihood, partition

# Compiled code would freeze these constants, so it reads them from a record.
_OF_INDEX = "optimism", "time_bonus", "softness", "hedging", "headroom"
_NAMES = *_OF_INDEX, "forced", "checking", "jackpot", "jump_rate"
_SETTINGS = record_type(floor="f8", **dict.fromkeys(_NAMES, "f8"))
# `odds` are those of a jump, as of the step `played`. `plainness` is the log odds that the arm needs no more
# terms than it has. It `is_new` until the next refit.
ARM = record_type(pulls="i8", played="i8", odds="f8", plainness="f8", cost="f8", is_new="i8")
# Residuals and gaps count up to this many standard deviations, and a jump is taken to be of one.
_REACH = 3.0
# Pulls are forced at the rate 1/√(t + this), so that the first few are not all forced.
_HEAD_START = 64.0


def settings(floor: float) -> Array:
    return record(_SETTINGS, floor=floor, **{name: getattr(constants, name.upper()) for name in _NAMES})


@inlined
def jump_odds(tuning: Record, arms: Array, arm: int, steps: int) -> float:
    """The Shiryaev–Roberts statistic: the odds that an arm has jumped up. They grow while it is idle."""
    return arms[arm].odds + tuning.jump_rate * (steps - arms[arm].played) / (len(arms) ** 2 * (steps + 1.0))


@inlined
def observe(tuning: Record, arms: Array, arm: int, residual: float, steps: int) -> None:
    """Multiply the odds by the likelihood ratios of a residual, in standard deviations of the noise."""
    stats = arms[arm]
    odds = jump_odds(tuning, arms, arm, steps) * math.exp(min(residual, _REACH) - 0.5)
    stats.odds, stats.played, stats.pulls = min(odds, 1.0), steps, stats.pulls + 1
    # The log likelihood ratio against an arm that needs more terms, whose residuals would be e² times as
    # wide. With the floor, four ordinary residuals outweigh one surprise.
    stats.plainness = max(stats.plainness + 2 - residual**2 / 2, -6.0)


@inlined
def unowned_variance(unowned: float, precision: float, plainness: float, rewards: float) -> float:
    """The variance that is left of the terms that an arm lacks, whose prior variance is `unowned`.

    The part above the noise would show in single residuals, and is soon ruled out. The rest falls as 1/n.
    """
    within_noise = unowned / (1 + unowned * precision)
    return unowned * math.exp(-max(plainness, 0.0)) + within_noise / (1 + rewards)


@helper
def odds(
    tuning: Record,
    link: int,
    regions: partition.Regions,
    z: Array,
    arms: Array,
    arm: int,
    eligible: int,
    gap: float,
    steps: int,
) -> float:
    """The weight of trying an arm that trails at `z` by a `gap`, in standard deviations of the noise."""
    pulls = arms[arm].pulls
    # A wide gap needs fewer pulls to confirm it.
    forced = tuning.forced / eligible / min(1 + gap**2, _REACH**2)
    jumped = jump_odds(tuning, arms, arm, steps) / (1 + (gap / _REACH) ** 2)
    # An arm that is best somewhere is likelier to be best here too.
    prior = tuning.checking * ((pulls / (steps + 1.0) + 1 / eligible) / 2) ** 2
    surprising = prior * math.exp(min(partition.surprise_log_odds(regions, z, arm, gap), 20.0))
    # If all rewards so far took two values, a third is possible but soon unlikely.
    jackpot = tuning.jackpot / len(arms) ** 2 / (1.0 + pulls) ** (3 if link == likelihood.LOGIT else 1)
    return (forced + surprising) / math.sqrt(steps + _HEAD_START) + jumped + jackpot
