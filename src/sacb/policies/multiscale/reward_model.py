"""Each arm's standardised payoff: a Bayesian regression (the smooth part) plus a forest (the rough part)."""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import helper, inlined, kernel
from sacb.policies.multiscale import encoding, forest, forest_fitting, regression, regression_fitting
from sacb.policies.multiscale.training_rows import Rows

SCRATCH = ("z", "terms", "paths")
# A column counts in distances as (its split gain + _BASE_GAIN)^¼, and at least this share of the largest.
_BASE_GAIN, _MIN_STRETCH = 4.0, 0.14
# Uncertain trees err independently, so their mean has less variance than each: this share of it at least,
# and halfway there at the second value.
_ENSEMBLE_SHARE, _ENSEMBLE_VARIANCE = 0.2, 0.1


class RewardModel(NamedTuple):
    encoding: encoding.Encoding
    smooth: regression.Regression
    rough: forest.Forest
    levels: Ints  # The level of each of the regression's terms.


class Hyperparameters(NamedTuple):
    """What one fit found, and the next starts from. The names are those in saved files."""

    strengths: Floats = regression_fitting.NO_VARIANCES  # Prior variances, for each arm and level.
    curve_noise: float = 1.0  # The residual variance of the regression alone.
    shape: forest_fitting.StepPrior = forest_fitting.INITIAL_STEP_PRIOR


def fit(
    coding: encoding.Encoding, rows: Rows, arms: int, last: Hyperparameters, generator: np.random.Generator
) -> tuple[RewardModel, float, Hyperparameters]:
    """The model, the noise's variance, and the hyperparameters found."""
    stretch = (forest_fitting.column_gains(rows, arms, generator) + _BASE_GAIN) ** 0.25
    stretch = np.maximum(stretch / stretch.max(), _MIN_STRETCH)
    smooth = regression_fitting.fit(rows, arms, stretch, last.strengths, last.curve_noise)
    rough = forest_fitting.fit(rows._replace(y=rows.y - smooth.fitted), arms, last.shape, generator)
    model = RewardModel(coding, smooth.model, rough.forest, smooth.levels)
    return model, rough.noise, Hyperparameters(smooth.variances, smooth.noise, rough.step_prior)


@helper
def set_context(model: RewardModel, x: Floats) -> float:
    """Compute the terms and paths that all arms share at `x`. Return the share of high-variance leaves."""
    z, rough = model.encoding.z, model.rough
    encoding.encode(model.encoding, x, z)
    regression.expand(model.smooth.basis, z, model.smooth.terms[0])
    forest.find_paths(rough.nodes, z, rough.paths)
    return forest.volatility(rough.nodes, rough.paths)


@inlined
def estimate(model: RewardModel, arm: int) -> tuple[float, float]:
    """An arm's mean at the context that was set, and its variance in units of the noise's."""
    smooth, rough, terms = model.smooth, model.rough, model.smooth.terms[0]
    mean, variance = forest.posterior(rough.nodes, rough.evidence, rough.paths, arm)
    mean += regression.dot(smooth.coefficients[arm], terms, len(terms))
    variance *= _ENSEMBLE_SHARE + (1 - _ENSEMBLE_SHARE) / (1.0 + variance / _ENSEMBLE_VARIANCE)
    return mean, variance + regression.variance(smooth.covariances[arm], terms)


@inlined
def learn(model: RewardModel, x: Floats, arm: int, y: float) -> None:
    """The regression learns the reward, and the forest the residual that is left."""
    smooth, rough, terms = model.smooth, model.rough, model.smooth.terms[0]
    set_context(model, x)
    error = y - regression.dot(smooth.coefficients[arm], terms, len(terms))
    error *= regression.learn(
        smooth.coefficients[arm], smooth.covariances[arm], terms, error, smooth.terms[1]
    )
    forest.learn(rough.nodes, rough.evidence, rough.paths, arm, error)


@kernel
def predict(model: RewardModel, contexts: Floats, means: Floats, deviations: Floats) -> None:
    for row in range(len(contexts)):
        set_context(model, contexts[row])
        for arm in range(means.shape[1]):
            means[row, arm], variance = estimate(model, arm)
            deviations[row, arm] = math.sqrt(variance)


@kernel
def split_by_level(model: RewardModel, contexts: Floats, arms: Ints, parts: Floats) -> None:
    """Write what each level of the regression, and last the forest, adds to each row's prediction."""
    smooth, rough, levels = model.smooth, model.rough, model.levels
    for row in range(len(contexts)):
        set_context(model, contexts[row])
        for term in range(len(levels)):
            parts[row, levels[term]] += smooth.coefficients[arms[row], term] * smooth.terms[0, term]
        parts[row, -1] = forest.posterior(rough.nodes, rough.evidence, rough.paths, arms[row])[0]
