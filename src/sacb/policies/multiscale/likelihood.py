"""What kind of rewards these are, and their standardised form.

Rewards with just two values are Bernoulli, so their mean lies between the two. All others are Gaussian
once their heavy tails are clipped.
"""

import math

import numpy as np

from sacb.arrays import Array, Floats
from sacb.compiling import inlined, kernel
from sacb.policies.core.state import Record, record_type
from sacb.policies.multiscale import constants
from sacb.policies.multiscale.history import Rows

# `distinct` counts the values seen, up to MANY, and `failure` and `success` are the first two, in order.
# Rewards are clipped to `low` and `high`, and standardised by `centre` and `scale`. `noise` is the variance
# that is then left about the model.
LIKELIHOOD = record_type(
    distinct="i8", failure="f8", success="f8", low="f8", high="f8", centre="f8", scale="f8", noise="f8"
)
BERNOULLI, MANY = 2, 3


@inlined
def note_value(likelihood: Record, reward: float) -> bool:
    """Return whether this reward changes their kind, so that the model must be refitted."""
    if likelihood.distinct == 0:
        likelihood.failure = likelihood.success = reward
    elif likelihood.distinct == MANY or reward == likelihood.failure or reward == likelihood.success:
        return False
    elif likelihood.distinct < BERNOULLI:
        likelihood.failure, likelihood.success = (
            min(likelihood.failure, reward),
            max(likelihood.success, reward),
        )
    likelihood.distinct += 1
    return True


@kernel
def note_values(likelihoods: Array, rewards: Floats) -> bool:
    has_changed = False
    for reward in rewards:
        has_changed |= note_value(likelihoods[0], reward)
    return has_changed


def changes_kind(likelihood: Record, rewards: Floats) -> bool:
    """Whether `note_value` would return True for any of these."""
    known = [likelihood.failure, likelihood.success][: likelihood.distinct]
    return likelihood.distinct < MANY and not np.isin(rewards, known).all()


@inlined
def standardise(likelihood: Record, reward: float) -> float:
    return (min(max(reward, likelihood.low), likelihood.high) - likelihood.centre) / likelihood.scale


def standardised(likelihood: Record, rewards: Floats, shifts: Floats) -> Floats:
    clipped = np.clip(rewards, likelihood["low"], likelihood["high"])
    return (clipped + shifts - likelihood["centre"]) / likelihood["scale"]


def fit(likelihood: Record, rows: Array) -> Floats:
    """Set the clipping and the scale from rows of the history, and return their standardised rewards."""
    rewards, weights = rows["reward"], rows["weight"]
    likelihood.low, likelihood.high = -math.inf, math.inf
    likelihood.centre, likelihood.scale = likelihood.failure, 1.0
    if likelihood.distinct < BERNOULLI or not len(rows):
        return np.zeros(len(rows))
    if likelihood.distinct == MANY:
        median = np.median(rewards)
        reach = clipping_distance(abs(rewards - median), weights)
        likelihood.low, likelihood.high = median - reach, median + reach
    rewards = np.clip(rewards, likelihood.low, likelihood.high) + rows["shift"]
    # Squares of tiny rewards would vanish, so they are taken in units of the range.
    unit = np.ptp(rewards) or likelihood.success - likelihood.failure
    likelihood.centre = np.average(rewards, weights=weights)
    variance = (weights * ((rewards - likelihood.centre) / unit) ** 2).sum() / np.minimum(weights, 1).sum()
    likelihood.scale = unit * (math.sqrt(variance) or 1.0)
    return (rewards - likelihood.centre) / likelihood.scale


def clipping_distance(distances: Floats, weights: Floats) -> float:
    """The B at which Σ w min(d², B²) = k B², with k = OUTLIERS. It is infinite if few d are above 0.

    So no reward adds more than 1/k of the variance. Fewer than k huge rewards leave B near σ √n, and k of
    them raise it until they count in full.
    """
    if np.count_nonzero(distances) <= 2 * constants.OUTLIERS:
        return math.inf
    order = np.argpartition(distances, -math.ceil(constants.OUTLIERS))
    top = order[-math.ceil(constants.OUTLIERS) :]
    top = top[np.argsort(distances[top])]
    unit = distances[top[0]]
    with np.errstate(over="ignore"):  # A distance that overflows is among those clipped.
        squares = weights * (distances / unit) ** 2
    # The same sum with the largest clipped, for each number of them, from all but one down to none.
    unclipped = squares[order[: -len(top)]].sum() + np.cumsum(squares[top])
    clipped = np.arange(len(top))[::-1]
    return unit * math.sqrt((unclipped / (constants.OUTLIERS - clipped)).min())


@inlined
def upward_variance(
    likelihood: Record, mean: float, leading: float, variance: float, headroom: float
) -> float:
    """The variance of a mean on its upper side, from its `variance` in units of the noise's.

    A rate cannot pass 1. Were that ignored, a hardly known arm would outbid even a `leading` mean of 1.
    """
    variance *= likelihood.noise
    if likelihood.distinct != BERNOULLI:
        return variance
    success = (likelihood.success - likelihood.centre) / likelihood.scale
    most = headroom**2 * max(success - mean, 0.0) * max(success - leading, 0.0)
    return variance * most / (variance + most)


def noise_ratios(likelihood: Record, rows: Rows, residuals: Floats, arms: int) -> Floats:
    """Each arm's noise variance over that of all arms, so that one with rare large rewards is explored more.

    It is at least 1, since an arm that has paid nothing so far may only have been unlucky.
    """
    squares = np.bincount(rows.arm, rows.weight * residuals**2, arms)
    freedom = np.bincount(rows.arm, rows.freedom, arms)
    if likelihood.distinct < MANY or not squares.any():
        return np.ones(arms)
    return np.maximum((squares * freedom.sum() / squares.sum() + 1) / (freedom + 1), 1.0)


def noise_sd(likelihood: Record) -> float:
    """In the rewards' units. It is 0 until two rewards differ."""
    return float(likelihood.scale * math.sqrt(likelihood.noise)) if likelihood.distinct > 1 else 0.0


@inlined
def moments(likelihood: Record, mean: float, variance: float) -> tuple[float, float]:
    """The posterior mean and standard deviation in the rewards' units, from the model's."""
    mean = likelihood.centre + likelihood.scale * mean
    if likelihood.distinct < BERNOULLI:  # Until two rewards differ, their scale is unknown.
        return mean, math.inf
    if likelihood.distinct == MANY:
        return mean, likelihood.scale * math.sqrt(likelihood.noise * variance)
    span = likelihood.success - likelihood.failure
    overall = min(max((likelihood.centre - likelihood.failure) / span, 1e-6), 1 - 1e-6)
    # The Bernoulli trials that would measure a rate as well as the model does, at the overall rate or ½.
    rate = min(overall, 0.5)
    trials = rate * (1 - rate) * (span / likelihood.scale) ** 2 / (variance * likelihood.noise)
    # The Beta posterior after those, from a prior of one trial at the overall rate.
    rate = (trials * min(max((mean - likelihood.failure) / span, 0.0), 1.0) + overall) / (trials + 1)
    return likelihood.failure + span * rate, span * math.sqrt(rate * (1 - rate) / (trials + 2))


def all_moments(likelihoods: Array, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The `moments` of each entry of two tables, which are overwritten."""
    _overwrite_with_moments(likelihoods, means, variances)
    return means, variances


@kernel
def _overwrite_with_moments(likelihoods: Array, means: Floats, variances: Floats) -> None:
    for row in range(len(means)):
        for arm in range(means.shape[1]):
            means[row, arm], variances[row, arm] = moments(
                likelihoods[0], means[row, arm], variances[row, arm]
            )
