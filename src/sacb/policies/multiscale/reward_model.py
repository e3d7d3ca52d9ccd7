"""Each arm's standardised payoff, as the sum of a Bayesian regression, the categories' effects and a forest.

Each part is fitted to what the earlier ones leave.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import helper, inlined, kernel
from sacb.policies.multiscale import (
    constants,
    encoding,
    forest,
    forest_fitting,
    level_effects,
    radial_basis,
    regression,
    regression_fitting,
)
from sacb.policies.multiscale.history import History, Rows, with_recent

SCRATCH = ("ranks", "z", "terms", "paths")


class RewardModel(NamedTuple):
    encoding: encoding.Encoding
    smooth: regression.Regression
    effects: level_effects.LevelEffects
    rough: forest.Forest
    levels: Ints  # The level of each of the regression's terms.


class Hyperparameters(NamedTuple):
    """What one fit found, and the next starts from."""

    variances: Floats = regression_fitting.NO_VARIANCES
    smooth_noise: float = 1.0
    step_prior: forest_fitting.StepPrior = forest_fitting.INITIAL_STEP_PRIOR


class Fit(NamedTuple):
    model: RewardModel
    rows: Rows
    noise: float
    hyperparameters: Hyperparameters
    effects: Floats  # Each categorical feature's effect on each row.
    residuals: Floats


def fit(
    history: History,
    y: Floats,
    novel: int,
    categories: tuple[int, ...],
    earlier: level_effects.LevelTotals,
    scale: float,
    arms: int,
    last: Hyperparameters,
    generator: np.random.Generator,
) -> Fit:
    """The last `novel` rows, which hold new kinds of customers, get half of the quantiles and the bumps."""
    contexts, pulled, weights = history.contexts, history.rows["arm"].copy(), history.rows["weight"].copy()
    coding = encoding.fit(contexts, with_recent(len(y), novel, encoding.SAMPLE_ROWS), categories, pulled, y)
    rows = Rows(encoding.apply(coding, contexts), pulled, y, weights)
    stretch = (forest_fitting.column_gains(rows, arms, generator) + constants.BASE_GAIN) ** 0.25
    basis = radial_basis.fit(
        rows.z[with_recent(len(y), novel, radial_basis.CANDIDATES)], stretch / stretch.max()
    )
    smooth = regression_fitting.fit(rows, basis, arms, last.variances, last.smooth_noise)
    left = rows._replace(y=y - smooth.fitted)
    merged = history.rows["merged"] > 0
    table, effects = level_effects.fit(contexts, categories, left, merged, earlier, arms, scale, smooth.noise)
    left = left._replace(y=left.y - effects.sum(axis=0))
    rough = forest_fitting.fit(left, arms, last.step_prior, generator)
    model = RewardModel(coding, smooth.model, table, rough.forest, smooth.levels)
    found = Hyperparameters(smooth.variances, smooth.noise, rough.step_prior)
    return Fit(model, rows, rough.noise, found, effects, left.y - rough.fitted)


@helper
def set_context(model: RewardModel, x: Floats) -> bool:
    """Compute what all arms share at `x`. Return whether it lies beyond the range that was fitted."""
    z = model.encoding.z
    is_beyond = encoding.encode(model.encoding, x, z)
    regression.expand(model.smooth.basis, z, model.smooth.terms[0])
    level_effects.find_entries(model.effects, x)
    forest.find_paths(model.rough.nodes, z, model.rough.paths)
    return is_beyond


@inlined
def estimate(model: RewardModel, arm: int) -> tuple[float, float]:
    """An arm's mean at the context that was set, and its variance in units of the noise's."""
    smooth, rough, terms = model.smooth, model.rough, model.smooth.terms[0]
    mean, variance = forest.posterior(rough.nodes, rough.evidence, rough.paths, arm)
    effect, effect_variance = level_effects.posterior(model.effects, arm)
    mean += effect + regression.dot(smooth.coefficients[arm], terms, len(terms))
    return mean, variance + effect_variance + regression.variance(smooth.covariances[arm], terms)


@inlined
def residual(model: RewardModel, arm: int, y: float) -> float:
    """How far a reward lies from its prediction at the context that was set."""
    smooth, rough, terms = model.smooth, model.rough, model.smooth.terms[0]
    y -= regression.dot(smooth.coefficients[arm], terms, len(terms))
    return (
        y
        - level_effects.posterior(model.effects, arm)[0]
        - forest.posterior(rough.nodes, rough.evidence, rough.paths, arm)[0]
    )


@inlined
def learn(model: RewardModel, x: Floats, arm: int, y: float) -> bool:
    """Learn a reward at the context that was set. Return whether it has a category that the fit lacked."""
    smooth, rough, terms = model.smooth, model.rough, model.smooth.terms[0]
    left = y - regression.dot(smooth.coefficients[arm], terms, len(terms))
    left *= regression.learn(smooth.coefficients[arm], smooth.covariances[arm], terms, left, smooth.terms[1])
    left, is_new = level_effects.learn(model.effects, x, arm, left)
    forest.learn(rough.nodes, rough.evidence, rough.paths, arm, left, 1.0)
    return is_new


@kernel
def predict(model: RewardModel, contexts: Floats, means: Floats, variances: Floats) -> None:
    for row in range(len(contexts)):
        set_context(model, contexts[row])
        for arm in range(means.shape[1]):
            means[row, arm], variances[row, arm] = estimate(model, arm)


@kernel
def split_by_level(model: RewardModel, contexts: Floats, arms: Ints, parts: Floats) -> None:
    """Write what each level of the regression, and last the forest, adds to each row's prediction.

    The categories' effects count as linear, as their indicators do.
    """
    smooth, rough, levels = model.smooth, model.rough, model.levels
    for row in range(len(contexts)):
        set_context(model, contexts[row])
        for term in range(len(levels)):
            parts[row, levels[term]] += smooth.coefficients[arms[row], term] * smooth.terms[0, term]
        parts[row, 1] += level_effects.posterior(model.effects, arms[row])[0]
        parts[row, -1] = forest.posterior(rough.nodes, rough.evidence, rough.paths, arms[row])[0]
