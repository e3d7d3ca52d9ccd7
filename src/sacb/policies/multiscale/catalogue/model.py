"""An arm's payoff as a part that all arms share through their attributes, plus a part of its own.

The posterior of the two regressions is exact and joint. Each arm's own regression runs on the rewards as if
nothing were shared, and also on every shared term. What it leaves of the rewards is then regressed on what it
leaves of those terms. So a well-known arm hardly depends on the shared part, and a new one wholly does.
The categories' random effects are a third part, and the regressions see the rewards less those.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, inlined, kernel, pasted
from sacb.policies.core.state import record_type
from sacb.policies.multiscale import encoding, regression, reward_model
from sacb.policies.multiscale.catalogue import random_effects
from sacb.policies.multiscale.catalogue import terms as shared_terms
from sacb.policies.multiscale.catalogue.random_effects import RandomEffects
from sacb.policies.multiscale.catalogue.terms import Terms
from sacb.policies.multiscale.history import with_length
from sacb.policies.multiscale.reward_model import RewardModel

# Up to this many arms each have bumps, categories' effects and a forest of their own.
FEW_ARMS = 100
# The rows of `vectors`: the context's factors, the terms of one arm, a gain, and sums that nothing reads.
_FACTORS, _TERMS, _GAIN, _SUMS = range(4)
SCRATCH = (
    "vectors",
    "screen",
    "members",
    "short_list",
    "expansions",
    "model.attribute_encoding.ranks",
    "model.attribute_encoding.z",
    *random_effects.SCRATCH,
)
SCREENING = record_type(listed="i8", visitors="i8")


class SharedPart(NamedTuple):
    shared_coefficients: Floats
    shared_covariance: Floats
    arm_factors: Floats
    loadings: Floats  # For each arm and own term, the coefficient on it of each shared term.
    # The loadings times the shared coefficients, for the screen. A few arms are refreshed with each reward.
    absorbed: Floats
    vectors: Floats  # Working space,
    screen: Floats  # and the context's factors times the coefficients, in single precision.


class CatalogueModel(NamedTuple):
    own: RewardModel
    shared_terms: Terms
    shared: SharedPart
    attribute_encoding: encoding.Encoding
    attributes: Floats
    effects: RandomEffects
    screening: Array
    members: Ints  # Working space for the eligible arms,
    short_list: Ints  # and for the places of those that are scored exactly.


def own_part(model: RewardModel | CatalogueModel) -> RewardModel:
    return model.own if isinstance(model, CatalogueModel) else model


def with_attributes(model: CatalogueModel, arms: Ints, values: Floats) -> CatalogueModel:
    """A copy in which these arms have these attributes. Their own parts stay."""
    attributes, factors = model.attributes.copy(), model.shared.arm_factors.copy()
    encoded = encoding.apply(model.attribute_encoding, values)
    attributes[arms], factors[arms] = values, shared_terms.arm_factors(model.shared_terms, encoded)
    return model._replace(
        attributes=attributes,
        shared=model.shared._replace(arm_factors=factors),
        effects=random_effects.with_attributes(model.effects, arms, values, encoded),
    )


def with_new_arms(model: CatalogueModel, arms: Ints, count: int, values: Floats) -> CatalogueModel:
    """A copy with `count` arms, in which these `arms` have the prior for their own part."""
    shared = model.shared._replace(
        arm_factors=with_length(model.shared.arm_factors, 0, count, arms),
        loadings=with_length(model.shared.loadings, 0, count, arms),
        absorbed=with_length(model.shared.absorbed, 0, count, arms),
    )
    if count <= FEW_ARMS:
        own = reward_model.with_new_arms(model.own, arms, count)
    else:
        own = model.own._replace(smooth=regression.with_new_arms(model.own.smooth, arms, count))
    grown = model._replace(
        own=own,
        shared=shared,
        attributes=with_length(model.attributes, 0, count, arms),
        effects=random_effects.with_new_arms(model.effects, arms, count),
        members=np.zeros(count, dtype=np.int64),
    )
    return with_attributes(grown, arms, values)


@inlined
def has_few_arms(model: CatalogueModel) -> bool:
    return len(model.attributes) <= FEW_ARMS


@helper
def set_context(model: CatalogueModel, x: Floats) -> bool:
    is_beyond = reward_model.set_context(model.own, x)
    shared = model.shared
    shared_terms.context_factors(model.shared_terms, model.own.encoding.z, shared.vectors[_FACTORS])
    for term in range(len(shared.screen)):
        shared.screen[term] = shared.vectors[_FACTORS, term] * shared.shared_coefficients[term]
    random_effects.set_context(model.effects, x, model.own.encoding.z)
    return is_beyond


@pasted
def columns(model: CatalogueModel) -> Floats:
    """The encoded context that was set."""
    return model.own.encoding.z


@helper
def _single_dot(one: Floats, other: Floats) -> float:
    total = np.float32(0.0)
    for index in range(np.uint64(len(one))):
        total += one[index] * other[index]
    return total  # type: ignore[return-value]


@helper
def own_estimate(own: RewardModel, is_whole: bool, arm: int) -> tuple[float, float]:
    """The mean and variance that the arm's own part gives, if nothing were shared."""
    if is_whole:
        return reward_model.estimate(own, arm)
    smooth, terms = own.smooth, own.smooth.terms[0]
    mean = regression.dot(smooth.coefficients[arm], terms, len(terms))
    return mean, regression.variance(smooth.covariances[arm], terms)


@helper
def screen(model: CatalogueModel, members: Ints, estimates: Floats) -> None:
    """Write each member's mean without its random effects, a little out of date, and its own variance."""
    own, shared, terms = model.own, model.shared, model.own.smooth.terms[0]
    coefficients, covariances = own.smooth.coefficients, own.smooth.covariances
    factors, absorbed, weights = shared.arm_factors, shared.absorbed, shared.screen
    if has_few_arms(model) or len(terms) > 4:
        for place in range(len(members)):
            arm = members[place]
            mean, estimates[place, 1] = own_estimate(own, has_few_arms(model), arm)
            estimates[place, 0] = mean - regression.dot(absorbed[arm], terms, len(terms))
    else:
        # The same for the largest catalogues, in loops of a fixed length, which the compiler unrolls.
        for place in range(len(members)):
            arm, mean, variance = np.uint32(members[place]), 0.0, 0.0
            for i in range(4):
                mean += terms[i] * (coefficients[arm, i] - absorbed[arm, i])
                for j in range(4):
                    variance += terms[i] * terms[j] * covariances[arm, i, j]
            estimates[place, 0], estimates[place, 1] = mean, max(variance, 1e-18)
    for place in range(len(members)):
        estimates[place, 0] += _single_dot(factors[np.uint32(members[place])], weights)


@pasted
def _unabsorbed_terms(shared: SharedPart, own_terms: Floats, arm: int) -> Floats:
    """The shared terms at the context that was set, less what the arm's own regression predicts of them."""
    terms, factors, arm_factors = shared.vectors[_TERMS], shared.vectors[_FACTORS], shared.arm_factors[arm]
    for term in range(len(terms)):
        terms[term] = factors[term] * arm_factors[term]
    for own in range(len(own_terms)):
        regression.add_multiple(terms, -own_terms[own], shared.loadings[arm, own])
    return terms


@helper
def estimate(model: CatalogueModel, arm: int) -> tuple[float, float]:
    """An arm's exact mean at the context that was set, and its variance in units of the noise's."""
    mean, variance = own_estimate(model.own, has_few_arms(model), arm)
    terms = _unabsorbed_terms(model.shared, model.own.smooth.terms[0], arm)
    mean += regression.dot(model.shared.shared_coefficients, terms, len(terms))
    variance += regression.variance(model.shared.shared_covariance, terms)
    effect, effect_variance = random_effects.estimate(model.effects, arm)
    return mean + effect, variance + effect_variance


@helper
def mean_of(model: CatalogueModel, arm: int) -> float:
    terms = _unabsorbed_terms(model.shared, model.own.smooth.terms[0], arm)
    shared = regression.dot(model.shared.shared_coefficients, terms, len(terms))
    shared += random_effects.estimate(model.effects, arm)[0]
    return shared + own_estimate(model.own, has_few_arms(model), arm)[0]


@helper
def refresh(shared: SharedPart, arm: int) -> None:
    coefficients = shared.shared_coefficients
    for own in range(shared.absorbed.shape[1]):
        shared.absorbed[arm, own] = regression.dot(shared.loadings[arm, own], coefficients, len(coefficients))


@helper
def learn(model: CatalogueModel, x: Floats, arm: int, y: float) -> bool:
    """Learn a reward at the context that was set. Return whether it has a category that the fit lacked."""
    smooth, shared, is_new = model.own.smooth, model.shared, False
    if len(model.effects.effect_table):
        # The effects take their share of the error, as in one Kalman update of all the parts.
        is_new = not random_effects.make_cells(model.effects, arm)
        mean, variance = estimate(model, arm)
        random_effects.move(model.effects, arm, (y - mean) / (1 + variance), True)
        y -= random_effects.estimate(model.effects, arm)[0]
    own_terms, gain = smooth.terms[0], smooth.terms[1]
    terms = _unabsorbed_terms(shared, own_terms, arm)
    own_error = y - regression.dot(smooth.coefficients[arm], own_terms, len(own_terms))
    error = own_error - regression.dot(shared.shared_coefficients, terms, len(terms))
    move = regression.learn(
        smooth.coefficients[arm], smooth.covariances[arm], smooth.term_sums[arm], own_terms, own_error, gain
    )
    remaining = 1.0 - move.leverage
    for own in range(len(own_terms)):
        regression.add_multiple(shared.loadings[arm, own], gain[own] * remaining, terms)
    # To the shared part, the uncertainty of the arm's own is more noise.
    root = math.sqrt(remaining)
    for term in range(len(terms)):
        terms[term] *= root
    left = (
        root
        * regression.learn(
            shared.shared_coefficients,
            shared.shared_covariance,
            shared.vectors[_SUMS],
            terms,
            root * error,
            shared.vectors[_GAIN],
        ).left
    )
    refresh(shared, arm)
    if not has_few_arms(model):
        return is_new
    reach = regression.dot(gain, smooth.term_sums[arm], len(gain)) - regression.dot(
        gain, own_terms, len(gain)
    )
    return is_new | reward_model.learn_later_parts(
        model.own, x, arm, regression.Move(left, left * reach, move.leverage)
    )


@pasted
def revise(model: CatalogueModel, arm: int, step: float) -> None:
    """Add `step` to a reward that was learned at the context that was set."""
    smooth, shared = model.own.smooth, model.shared
    leverage = random_effects.estimate(model.effects, arm)[1]
    step -= random_effects.move(model.effects, arm, step / max(leverage, 1.0), False)
    terms = _unabsorbed_terms(shared, smooth.terms[0], arm)
    own = regression.revise(
        smooth.coefficients[arm],
        smooth.covariances[arm],
        smooth.term_sums[arm],
        smooth.terms[0],
        step,
        smooth.terms[1],
    )
    other = regression.revise(
        shared.shared_coefficients,
        shared.shared_covariance,
        shared.vectors[_SUMS],
        terms,
        step,
        shared.vectors[_GAIN],
    )
    refresh(shared, arm)
    if has_few_arms(model):
        left = own.left - (step - other.left)
        reward_model.pass_on(model.own, arm, regression.Move(left, own.rise, own.leverage), 0.0)


def standardised(model: RewardModel | CatalogueModel, contexts: Floats, arms: Ints) -> tuple[Floats, Floats]:
    """These arms' exact means and variances at each context, from either kind of model."""
    if isinstance(model, RewardModel):
        means, variances = reward_model.predict(model, contexts)
        return means.take(arms, axis=1), variances.take(arms, axis=1)
    means, variances = np.empty((2, len(contexts), len(arms)))
    _predict(model, contexts, arms, means, variances)
    return means, variances


@kernel
def _predict(model: CatalogueModel, contexts: Floats, arms: Ints, means: Floats, variances: Floats) -> None:
    for row in range(len(contexts)):
        set_context(model, contexts[row])
        for place in range(len(arms)):
            means[row, place], variances[row, place] = estimate(model, arms[place])


@kernel
def split_by_level(model: CatalogueModel, contexts: Floats, arms: Ints, scales: Ints, parts: Floats) -> None:
    """As `reward_model.split_by_level`. `scales` has the level that each shared term counts under."""
    own, shared = model.own, model.shared
    for row in range(len(contexts)):
        set_context(model, contexts[row])
        arm, terms = arms[row], own.smooth.terms[0]
        rest = own_estimate(own, has_few_arms(model), arm)[0]
        for term in range(len(terms)):
            part = own.smooth.coefficients[arm, term] * terms[term]
            parts[row, own.levels[term]] += part - shared.absorbed[arm, term] * terms[term]
            rest -= part
        parts[row, 1] += random_effects.estimate(model.effects, arm)[0]
        parts[row, -1] = rest
        for term in range(len(scales)):
            parts[row, scales[term]] += shared.screen[term] * shared.arm_factors[arm, term]
