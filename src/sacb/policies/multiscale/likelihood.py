"""What kind of rewards these are: their link, their standardised form, and what each says about its mean.

Rewards with two values have the logit link. Skewed ones that are never negative, such as revenue and counts,
have the log link and a variance that grows as mean^1.5. All others have the identity link.
"""

import math

import numpy as np
from scipy.special import logit

from sacb.arrays import Floats
from sacb.compiling import inlined, kernel
from sacb.policies.core.state import Record, record_type
from sacb.policies.multiscale import constants

# `distinct` counts the values seen, up to MANY. `least` is the lowest, and `second` the other of the first
# two. Rewards are clipped to `low` and `high`, and standardised by `centre` and `scale`. `noise` is the
# standard deviation that they then have about the model.
LIKELIHOOD = record_type(
    link="i8",
    distinct="i8",
    least="f8",
    second="f8",
    low="f8",
    high="f8",
    centre="f8",
    scale="f8",
    noise="f8",
    least_curvature="f8",
)
IDENTITY, LOGIT, LOG = range(3)
MANY = 3
# For each link, the variance on its scale that matches a variance of 1 in standardised rewards.
PRIOR_UNITS = (1.0, 4.0, 2.0)
# A link's argument is cut here, so that no mean is exactly 0 or 1.
_MAX_PREDICTOR = 16.0
# Under the log link, the variance is mean · √(mean + this). So for small means it is like a Poisson's, and
# one purchase where the model expected none cannot swamp the estimate of the noise.
_RARE = 0.3


@inlined
def note_value(likelihood: Record, reward: float) -> bool:
    """Return whether this reward changes their kind, so that the model must be refitted."""
    is_new = likelihood.distinct < MANY and reward != likelihood.least and reward != likelihood.second
    if likelihood.distinct == 0:
        likelihood.least, likelihood.second, is_new = reward, reward, True
    likelihood.distinct += is_new
    if is_new and likelihood.distinct < MANY:
        likelihood.second = max(likelihood.second, reward)
    likelihood.least = min(likelihood.least, reward)
    return is_new or (likelihood.link == LOG and reward < 0)


def note_values(likelihood: Record, rewards: Floats) -> bool:
    """`note_value` for each of many rewards. Only the lowest few values can matter."""
    return any([note_value(likelihood, reward) for reward in np.unique(rewards)[:MANY]])  # noqa: C419


def fit(likelihood: Record, rewards: Floats, weights: Floats) -> Floats:
    """Set the link, the clipping and the scale, and return the standardised rewards."""
    likelihood.link, likelihood.low, likelihood.high = IDENTITY, -math.inf, math.inf
    likelihood.centre, likelihood.scale = likelihood.least, 1.0
    if likelihood.distinct == MANY - 1:
        likelihood.link, likelihood.scale = LOGIT, likelihood.second - likelihood.least
    elif likelihood.distinct == MANY and len(rewards):
        median = np.median(rewards)
        reach = clipping_distance(abs(rewards - median), weights)
        likelihood.low, likelihood.high = median - reach, median + reach
        rewards = np.clip(rewards, likelihood.low, likelihood.high)
        # Squares of tiny rewards would vanish, so they are taken in units of the range.
        mean, unit = np.average(rewards, weights=weights), np.ptp(rewards) or 1.0
        squares = (weights * ((rewards - mean) / unit) ** 2).sum()
        sd = unit * (math.sqrt(squares / np.minimum(weights, 1).sum()) or 1.0)
        is_skewed = likelihood.least >= 0 and 0 < mean < 2 * sd
        likelihood.link = LOG if is_skewed else IDENTITY
        likelihood.centre, likelihood.scale = (0, mean) if is_skewed else (mean, sd)
    y = (rewards - likelihood.centre) / likelihood.scale
    rate = (weights @ y + 0.5) / (weights.sum() + 1)
    typical = rate * (1 - rate) if likelihood.link == LOGIT else 1
    likelihood.least_curvature = constants.LEAST_CURVATURE * typical
    return y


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
def standardise(likelihood: Record, reward: float) -> float:
    return (min(max(reward, likelihood.low), likelihood.high) - likelihood.centre) / likelihood.scale


@inlined
def mean_of(link: int, predictor: float) -> float:
    """The inverse link."""
    if link == IDENTITY:
        return predictor
    odds = math.exp(min(max(predictor, -_MAX_PREDICTOR), _MAX_PREDICTOR))
    return odds if link == LOG else odds / (1 + odds)


def predictors_of(link: int, means: Floats) -> Floats:
    """The link, for means that may lie outside its range."""
    least = math.exp(-_MAX_PREDICTOR)
    if link == IDENTITY:
        return means
    return np.log(np.maximum(means, least)) if link == LOG else logit(np.clip(means, least, 1 - least))


@inlined
def score(likelihood: Record, mean: float, y: float) -> tuple[float, float]:
    """The slope of the log likelihood in the predictor, and a curvature, both for a dispersion of 1.

    The curvature has the Fisher information as its expectation, but grows with a surprise. So a Newton step
    is never longer than 2, and needs no line search.
    """
    if likelihood.link == IDENTITY:
        return y - mean, 1.0
    if likelihood.link == LOG:
        unit = 1 / math.sqrt(mean + _RARE)
        return unit * (y - mean), unit * (mean + max(y, 0.0)) / 2 + likelihood.least_curvature
    rate = min(max(y, 0.0), 1.0)
    curvature = (mean * (1 - mean) + rate * (1 - mean) ** 2 + (1 - rate) * mean**2) / 2
    return y - mean, curvature + likelihood.least_curvature


def scores(likelihood: Record, predictors: Floats, y: Floats) -> Floats:
    """Each row's mean, slope and curvature, with shape (3, n)."""
    found = np.empty((3, len(y)))
    if len(y):  # A new policy must not wait for a compilation.
        _score_rows(likelihood, predictors, y, found)
    return found


@kernel
def _score_rows(likelihood: Record, predictors: Floats, y: Floats, found: Floats) -> None:
    for row in range(len(y)):
        found[0, row] = mean_of(likelihood.link, predictors[row])
        found[1, row], found[2, row] = score(likelihood, found[0, row], y[row])


@inlined
def moments(likelihood: Record, predictor: float, variance: float, jump_odds: float) -> tuple[float, float]:
    """The estimated mean reward and its standard deviation, in the rewards' units."""
    link, sd = likelihood.link, math.sqrt(variance)
    spread = (mean_of(link, predictor + sd) - mean_of(link, predictor - sd)) / 2
    spread = likelihood.scale * math.sqrt(spread**2 + jump_odds * likelihood.noise**2)
    mean = likelihood.centre + likelihood.scale * mean_of(link, predictor)
    # Until two rewards differ, their scale is unknown.
    return mean, spread if likelihood.distinct > 1 else math.inf
