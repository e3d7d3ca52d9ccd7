"""Each arm's standardised payoff, as the sum of a Bayesian regression, the categories' effects and a forest.

Each part is fitted to what the earlier ones leave. A part that moves towards a new reward also moves at the
arm's earlier rewards, and so lowers their residuals. The later parts are told by how much in all, or else
each would make the same move again.
"""

from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import kernel, pasted
from sacb.policies.multiscale import (
    constants,
    coupling,
    encoding,
    forest,
    forest_fitting,
    level_effects,
    radial_basis,
    regression,
    regression_fitting,
)
from sacb.policies.multiscale.history import History, Rows, evenly_spaced, with_length, with_recent

SCRATCH = ("ranks", "z", "terms", "paths")


class RewardModel(NamedTuple):
    encoding: encoding.Encoding
    smooth: regression.Regression
    effects: level_effects.LevelEffects
    rough: forest.Forest
    levels: Ints  # The level of each of the regression's terms.
    coupling: Array


class Hyperparameters(NamedTuple):
    """What one fit found, and the next starts from."""

    variances: Floats = regression_fitting.NO_VARIANCES
    smooth_noise: float = 1.0
    step_prior: forest_fitting.StepPrior = forest_fitting.INITIAL_STEP_PRIOR


class Fit(NamedTuple):
    model: Any  # A RewardModel, or a catalogue's model.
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
    gains = forest_fitting.column_gains(rows, arms, generator) + constants.BASE_GAIN
    # Columns with at least half of the largest gain count in full, and idle ones hardly at all.
    stretch = np.minimum(2 * gains / gains.max(), 1.0) ** 0.75
    basis = radial_basis.fit(rows.z[with_recent(len(y), novel, radial_basis.CANDIDATES)], stretch)
    smooth = regression_fitting.fit(rows, basis, arms, last.variances, last.smooth_noise)
    left = rows._replace(y=y - smooth.fitted)
    merged = history.rows["merged"] > 0
    table, effects = level_effects.fit(contexts, categories, left, merged, earlier, arms, scale, smooth.noise)
    left = left._replace(y=left.y - effects.sum(axis=0))
    rough = forest_fitting.fit(left, arms, last.step_prior, generator)
    model = RewardModel(coding, smooth.model, table, rough.forest, smooth.levels, coupling.none())
    if len(y):
        sample = contexts[evenly_spaced(len(y), coupling.SAMPLE_ROWS)]
        model = model._replace(coupling=coupling.fit(*predict(model, sample), rough.noise))
    found = Hyperparameters(smooth.variances, smooth.noise, rough.step_prior)
    return Fit(model, rows, rough.noise, found, effects, left.y - rough.fitted)


def with_new_arms(model: RewardModel, arms: Ints, count: int) -> RewardModel:
    """A copy with `count` arms, of which these have the prior."""
    return model._replace(
        coupling=coupling.none(),
        smooth=regression.with_new_arms(model.smooth, arms, count),
        effects=level_effects.with_new_arms(model.effects, arms, count),
        rough=model.rough._replace(
            evidence=with_length(model.rough.evidence, 1, count, arms),
            offsets=with_length(model.rough.offsets, 0, count, arms),
        ),
    )


@pasted
def set_context(model: RewardModel, x: Floats) -> bool:
    """Compute what all arms share at `x`. Return whether it lies beyond the range that was fitted."""
    z = model.encoding.z
    is_beyond = encoding.encode(model.encoding, x, z)
    regression.expand(model.smooth.basis, z, model.smooth.terms[0])
    level_effects.find_entries(model.effects, x)
    forest.find_paths(model.rough.nodes, z, model.rough.paths)
    return is_beyond


@pasted
def columns(model: RewardModel) -> Floats:
    """The encoded context that was set."""
    return model.encoding.z


@pasted
def mean_of(model: RewardModel, arm: int) -> float:
    return -residual(model, arm, 0.0)


@pasted
def estimate(model: RewardModel, arm: int) -> tuple[float, float]:
    """An arm's own mean at the context that was set, and its variance in units of the noise's."""
    smooth, terms = model.smooth, model.smooth.terms[0]
    mean, variance = forest.posterior(model.rough, arm)
    variance = forest.variance_of_average(model.rough, variance)
    effect, effect_variance = level_effects.posterior(model.effects, arm)
    mean += effect + regression.dot(smooth.coefficients[arm], terms, len(terms))
    return mean, variance + effect_variance + regression.variance(smooth.covariances[arm], terms)


@pasted
def estimate_all(model: RewardModel, x: Floats, estimates: Floats) -> None:
    """Write every arm's mean and variance at `x`, in the first two columns."""
    set_context(model, x)
    for arm in range(len(estimates)):
        estimates[arm, 0], estimates[arm, 1] = estimate(model, arm)
    coupling.condition(model.coupling[0], estimates)


@pasted
def residual(model: RewardModel, arm: int, y: float) -> float:
    """How far a reward lies from its prediction at the context that was set."""
    smooth, terms = model.smooth, model.smooth.terms[0]
    y -= regression.dot(smooth.coefficients[arm], terms, len(terms))
    return y - level_effects.posterior(model.effects, arm)[0] - forest.posterior(model.rough, arm)[0]


@pasted
def learn(model: RewardModel, x: Floats, arm: int, y: float) -> bool:
    """Learn a reward at the context that was set. Return whether it has a category that the fit lacked."""
    smooth, terms = model.smooth, model.smooth.terms[0]
    left = y - regression.dot(smooth.coefficients[arm], terms, len(terms))
    move = regression.learn(
        smooth.coefficients[arm], smooth.covariances[arm], smooth.term_sums[arm], terms, left, smooth.terms[1]
    )
    return learn_later_parts(model, x, arm, move)


@pasted
def learn_later_parts(model: RewardModel, x: Floats, arm: int, move: regression.Move) -> bool:
    is_new = level_effects.enter(model.effects, x)
    pass_on(model, arm, move, 1.0)
    return is_new


@pasted
def revise(model: RewardModel, arm: int, step: float) -> None:
    """Add `step` to a reward that was learned at the context that was set."""
    smooth, terms = model.smooth, model.smooth.terms[0]
    move = regression.revise(
        smooth.coefficients[arm], smooth.covariances[arm], smooth.term_sums[arm], terms, step, smooth.terms[1]
    )
    pass_on(model, arm, move, 0.0)


@pasted
def pass_on(model: RewardModel, arm: int, move: regression.Move, count: float) -> None:
    """Give the later parts what the regression has left of `count` new rewards."""
    both = level_effects.learn(model.effects, arm, move, count)
    # The first term is the constant, so its sum counts the rewards.
    model.rough.offsets[arm] += both.rise / max(model.smooth.term_sums[arm, 0] - count, 1.0)
    forest.learn(model.rough, arm, both.left, count)


def predict(model: RewardModel, contexts: Floats) -> tuple[Floats, Floats]:
    """Every arm's mean and variance at each context."""
    estimates = np.empty((len(contexts), len(model.smooth.coefficients), 2))
    _estimate_rows(model, contexts, estimates)
    return estimates[:, :, 0], estimates[:, :, 1]


@kernel
def _estimate_rows(model: RewardModel, contexts: Floats, estimates: Floats) -> None:
    for row in range(len(contexts)):
        estimate_all(model, contexts[row], estimates[row])


@kernel
def split_by_level(model: RewardModel, contexts: Floats, arms: Ints, parts: Floats) -> None:
    """Write what each level of the regression, and last the forest, adds to each row's prediction.

    The categories' effects count as linear, as their indicators do.
    """
    smooth, levels = model.smooth, model.levels
    for row in range(len(contexts)):
        set_context(model, contexts[row])
        for term in range(len(levels)):
            parts[row, levels[term]] += smooth.coefficients[arms[row], term] * smooth.terms[0, term]
        parts[row, 1] += level_effects.posterior(model.effects, arms[row])[0]
        parts[row, -1] = forest.posterior(model.rough, arms[row])[0]
