"""Each arm's payoff as a smooth part plus a rough one, for kernels. Rewards are standardised here.

The kernels take one tuple: the arrays of the encoding, the curves and the forest, and each term's level.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, inlined, kernel
from sacb.policies.core.compiled import State
from sacb.policies.multiscale import encoding, forest, forest_fitting, regression, regression_fitting
from sacb.policies.multiscale.training_rows import Rows

SCRATCH = ("z", "terms", "paths")
# A column that explains nothing still counts this much in distances, against the gains of those that do.
_IDLE_GAIN, _LEAST_STRETCH = 4.0, 0.14
# Where trees are unsure they err in different ways, so their average is surer than any one of them.
_AVERAGED, _UNSURE = 0.2, 0.1


class Tuning(NamedTuple):
    """What one fit found, and the next starts from."""

    strengths: Floats = regression_fitting.NO_STRENGTHS
    curve_noise: float = 1.0
    shape: forest_fitting.Shape = forest_fitting.FIRST_SHAPE


def fit(
    rows: Rows, arms: int, last: Tuning, generator: np.random.Generator
) -> tuple[dict[str, Array], float, Tuning]:
    """The arrays of the curves and the forest, the noise's variance, and the tuning found."""
    stretch = (forest_fitting.column_gains(rows, arms, generator) + _IDLE_GAIN) ** 0.25
    stretch = np.maximum(stretch / stretch.max(), _LEAST_STRETCH)
    smooth = regression_fitting.fit(rows, arms, stretch, last.strengths, last.curve_noise)
    rough = forest_fitting.fit(rows._replace(y=rows.y - smooth.fitted), arms, last.shape, generator)
    return (
        smooth.arrays | rough.arrays | {"levels": smooth.levels},
        rough.noise,
        Tuning(smooth.strengths, smooth.noise, rough.shape),
    )


@helper
def locate(model: State, x: Floats) -> float:
    """Work out what all arms share at a context, for `estimate`, and return its volatility."""
    z, terms, nodes, paths = model[2], model[8], model[9], model[11]
    encoding.encode(model[:3], x, z)
    regression.expand(model[3:6], z, terms[0])
    forest.find_paths(nodes, z, paths)
    return forest.volatility(nodes, paths)


@inlined
def estimate(model: State, arm: int) -> tuple[float, float]:
    """An arm's mean at the located context, and its variance in units of the noise's."""
    coefficients, covariances, terms, nodes, evidence, paths = model[6:12]
    mean, variance = forest.posterior(nodes, evidence, paths, arm)
    mean += regression.dot(coefficients[arm], terms[0], terms.shape[1])
    return mean, variance * (_AVERAGED + (1 - _AVERAGED) / (1.0 + variance / _UNSURE)) + regression.variance(
        covariances[arm], terms[0]
    )


@inlined
def learn(model: State, x: Floats, arm: int, y: float) -> None:
    coefficients, covariances, terms, nodes, evidence, paths = model[6:12]
    locate(model, x)
    error = y - regression.dot(coefficients[arm], terms[0], terms.shape[1])
    error *= regression.learn(coefficients[arm], covariances[arm], terms[0], error, terms[1])
    forest.learn(nodes, evidence, paths, arm, error)


@kernel
def predict(model: State, contexts: Floats, means: Floats, deviations: Floats) -> None:
    for row in range(len(contexts)):
        locate(model, contexts[row])
        for arm in range(means.shape[1]):
            means[row, arm], variance = estimate(model, arm)
            deviations[row, arm] = math.sqrt(variance)


@kernel
def split_by_level(model: State, contexts: Floats, arms: Ints, parts: Floats) -> None:
    """Write what each level of the curves, and last the forest, adds to each row's prediction."""
    coefficients, _, terms, nodes, evidence, paths, levels = model[6:]
    for row in range(len(contexts)):
        locate(model, contexts[row])
        for term in range(len(levels)):
            parts[row, levels[term]] += coefficients[arms[row], term] * terms[0, term]
        parts[row, -1] = forest.posterior(nodes, evidence, paths, arms[row])[0]
