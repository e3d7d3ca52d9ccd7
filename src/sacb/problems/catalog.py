"""The built-in problems, by name."""

import copy
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sacb import arguments, specs
from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.problems.bumps import Bumps
from sacb.problems.matern import Matern
from sacb.problems.problem import Problem
from sacb.problems.studies import study
from sacb.problems.twins import RoughTwin, Slab

Factory = TypeVar("Factory", bound=Callable[..., Problem])
PROBLEMS: dict[str, Callable[..., Problem]] = {}


def problem(spec: str) -> Problem:
    """The problem that `spec` names, such as "waves" or "power:smoothness=0.3,noise=0.05".

    Your own is "module:name", for a `Problem` or for a function or class that makes one from the keys.
    """
    made, options = specs.resolve(spec, "problem", PROBLEMS, importing=True)
    if callable(made):
        with specs.blaming("making", spec):
            made = made(**options)
    if not isinstance(made, Problem):
        raise InputError(f"{spec} must be a sacb.Problem or return one, but gives {type(made).__name__}")
    made = copy.copy(made)  # A user's own object keeps its name.
    made.name = spec
    return made


def _named(name: str) -> Callable[[Factory], Factory]:
    def register(factory: Factory) -> Factory:
        PROBLEMS[name] = factory
        return factory

    return register


def _against_half(payoff: Floats) -> Floats:
    return np.column_stack([np.full(len(payoff), 0.5), payoff])


@_named("study-1")
def _study_1() -> Problem:
    """The authors' smooth problem: β = 0.9, one wide bump."""
    return study(smoothness=0.9, slots=1.9115, bumps=1, height=1, horizon=2_000_000)


@_named("study-2")
def _study_2() -> Problem:
    """The authors' rough problem: β = 0.5, six narrow bumps."""
    return study(smoothness=0.5, slots=512, bumps=6, height=50, horizon=4_000_000)


@_named("power")
def _power(smoothness: float = 0.5, noise: str | float = "bernoulli") -> Problem:
    """½ against x^β, the paper's example of self-similar payoffs."""
    exponent = arguments.positive("smoothness", smoothness, arguments.MAX_SMOOTHNESS)
    return Problem(lambda x: _against_half(x[:, 0] ** exponent), 1, noise)


@_named("bumps")
def _bumps(
    smoothness: float = 0.5,
    margin: float = 1.0,
    dim: int = 1,
    width: float = 0.0625,
    height: float = 0.5,
    noise: str | float = "bernoulli",
    draw: int | None = None,
) -> Problem:
    """The minimax family: ½ against bumps of ±height·width^β on a share width^(αβ) of the cube. β is
    smoothness and α ≤ 1/β is margin. Each run draws new signs, unless draw numbers a fixed set.
    """
    return Bumps(smoothness, margin, dim, width, height, noise, draw)


@_named("smooth-instance")
def _smooth_instance(
    rough: float = 0.5,
    smooth: float = 1.0,
    margin: float = 0.5,
    dim: int = 1,
    horizon: int = 100_000,
    gap: float | None = None,
    noise: str | float = 0.01,
) -> Problem:
    """Arm 1 trails by gap on a volume gap^margin, then rises to a tie with exponent smooth ≤ 1. By default
    gap is horizon^(−rough/(2·rough + dim)).
    """
    slab = Slab.checked(rough, smooth, margin, dim, horizon, gap)
    return Problem(slab.payoffs, dim, noise, horizon=horizon)


@_named("rough-twin")
def _rough_twin(
    rough: float = 0.5,
    smooth: float = 1.0,
    margin: float = 0.5,
    dim: int = 1,
    horizon: int = 100_000,
    gap: float | None = None,
    noise: str | float = 0.01,
    width: float | None = None,
    place: float | None = None,
) -> Problem:
    """smooth-instance, but for one bump where arm 1 leads by up to gap. Its width is gap^(1/rough) by
    default. Each run hides it anew, unless place, from 0 to 1, fixes it.
    """
    return RoughTwin(Slab.checked(rough, smooth, margin, dim, horizon, gap), width, place, noise)


@_named("waves")
def _waves() -> Problem:
    """Three sine waves out of phase."""
    return Problem(lambda x: 0.5 + 0.3 * np.sin(2 * np.pi * (3 * x + np.arange(3) / 3)), 1)


@_named("takagi")
def _takagi() -> Problem:
    """½ against a curve that is rough everywhere, with β = 0.4."""
    levels = np.arange(1, 14)

    def payoffs(x: Floats) -> Floats:
        scaled = x * 2.0**levels
        teeth = abs(scaled - np.floor(scaled) - 0.5) - 0.25
        return _against_half(0.5 + 0.35 * (teeth * 2 ** (-0.4 * levels)).sum(axis=1))

    return Problem(payoffs, 1, 0.1)


@_named("matern0.5")
def _matern_rough(draw: int | None = None) -> Problem:
    """Two random surfaces, continuous but nowhere smooth."""
    return Matern(0.5, draw)


@_named("matern1.5")
def _matern_medium(draw: int | None = None) -> Problem:
    """Two random surfaces with one derivative."""
    return Matern(1.5, draw)


@_named("matern5.5")
def _matern_smooth(draw: int | None = None) -> Problem:
    """Two random surfaces with five derivatives."""
    return Matern(5.5, draw)


@_named("linear")
def _linear() -> Problem:
    """Four arms, each linear in two of four features."""
    return Problem(lambda x: 0.5 + (x - np.roll(x, -1, axis=1)) / 4, 4)


@_named("clicks")
def _clicks() -> Problem:
    """Rare rewards: each of four arms does best near its own centre."""
    centres = np.array([[0.25, 0.25], [0.75, 0.3], [0.3, 0.75], [0.7, 0.7]])
    return Problem(lambda x: 0.02 + 0.08 * np.exp(-((x[:, None] - centres) ** 2).sum(axis=2) / 0.08), 2)


@_named("sparse")
def _sparse() -> Problem:
    """Eight features, of which two matter."""
    return Problem(
        lambda x: 0.5 + np.outer(np.sin(2 * np.pi * x[:, 2]) * np.cos(np.pi * x[:, 5]), [0.3, -0.3]), 8
    )


@_named("checker")
def _checker() -> Problem:
    """A 3 by 3 board of 0.35 and 0.65, against ½."""

    def payoffs(x: Floats) -> Floats:
        odd = np.minimum(np.floor(3 * x), 2).sum(axis=1) % 2
        return np.column_stack([0.35 + 0.3 * odd, np.full(len(x), 0.5)])

    return Problem(payoffs, 2)


@_named("flat")
def _flat() -> Problem:
    """Five arms that ignore the context."""
    return Problem(lambda x: np.tile([0.5, 0.45, 0.4, 0.55, 0.5], (len(x), 1)), 3)


@_named("pricing")
def _pricing() -> Problem:
    """Five prices, offered to customers with an age and an income in natural units."""
    return _Pricing()


class _Pricing(Problem):
    """The reward is the price if the customer pays it, and otherwise 0."""

    prices = np.arange(10.0, 51.0, 10.0)

    def __init__(self) -> None:
        super().__init__(self._revenue, 2, 0.0, contexts=self._customers)

    @staticmethod
    def _customers(generator: np.random.Generator, n: int) -> Floats:
        return np.column_stack([generator.uniform(18, 80, n), generator.lognormal(10.5, 0.6, n)])

    def _revenue(self, x: Floats) -> Floats:
        worth = 25 + 14 * (np.log(x[:, 1]) - 10.5) + 9 * np.cos((x[:, 0] - 45) / 10)
        return self.prices / (1 + np.exp((self.prices - worth[:, None]) / 4))

    def draw_rewards(self, generator: np.random.Generator, means: Floats) -> Floats:
        return self.prices * (generator.random((len(means), 1)) < means / self.prices)
