"""The built-in problems, by name."""

import copy
from collections.abc import Callable

import numpy as np

from sacb import arguments, specs
from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.problems import catalogues, drift, shops, wide
from sacb.problems.bumps import Bumps
from sacb.problems.hidden_bump import HiddenBump, SmoothInstance
from sacb.problems.matern import Matern
from sacb.problems.problem import Problem
from sacb.problems.studies import study


def problem(spec: str) -> Problem:
    """The problem that `spec` names, such as "waves" or "power:smoothness=0.3,noise=0.05".

    Your own is "module:name", for a `Problem` or for a function or class that makes one from the keys.
    """
    made, options = specs.resolve(spec, "problem", PROBLEMS, importing=True)
    if callable(made):
        with specs.reporting_user_errors("making", spec):
            made = made(**options)
    if not isinstance(made, Problem):
        raise InputError(f"{spec} must be a sacb.Problem or return one, but gives {type(made).__name__}")
    made = copy.copy(made)  # Do not rename the user's own object.
    made.name = spec
    return made


def as_problem(given: Problem | str) -> Problem:
    if not isinstance(given, Problem | str):
        hint = ": wrap payoffs in sacb.Problem(payoffs, dim, noise)" * callable(given)
        raise InputError(f"problem must be a sacb.Problem or the name of one, not {given!r}{hint}")
    return problem(given) if isinstance(given, str) else given


def _against_half(payoff: Floats) -> Floats:
    return np.column_stack([np.full(len(payoff), 0.5), payoff])


def _study_1() -> Problem:
    """The authors' smooth problem: β = 0.9, one wide bump."""
    return study(smoothness=0.9, slots=1.9115, bumps=1, height=1, horizon=2_000_000)


def _study_2() -> Problem:
    """The authors' rough problem: β = 0.5, six narrow bumps."""
    return study(smoothness=0.5, slots=512, bumps=6, height=50, horizon=4_000_000)


def _power(smoothness: float = 0.5, noise: str | float = "bernoulli", dim: int = 1) -> Problem:
    """½ against mean(x)^β, the paper's example of self-similar payoffs."""
    exponent = arguments.positive("smoothness", smoothness, arguments.MAX_SMOOTHNESS)
    return Problem(lambda x: _against_half(x.mean(axis=1) ** exponent), dim, noise)


def _cusp(smoothness: float = 0.5, noise: str | float = "bernoulli", dim: int = 1) -> Problem:
    """½ against the distance from an inner point, to the power β."""
    exponent = arguments.positive("smoothness", smoothness, 1.0)
    tip = 0.37  # On no edge of a dyadic cell.

    def payoffs(x: Floats) -> Floats:
        distance = np.sqrt(((x - tip) ** 2).mean(axis=1)) / (1 - tip)
        return _against_half(distance**exponent)

    return Problem(payoffs, dim, noise)


def _waves() -> Problem:
    """Three sine waves out of phase."""
    return Problem(lambda x: 0.5 + 0.3 * np.sin(2 * np.pi * (3 * x + np.arange(3) / 3)), 1)


def _takagi(smoothness: float = 0.4, noise: str | float = 0.1, dim: int = 1) -> Problem:
    """½ against a Takagi sum, which is equally rough everywhere."""
    levels = np.arange(1, 14)
    heights = 2 ** (-arguments.positive("smoothness", smoothness, 1.0) * levels)

    def curve(feature: Floats) -> Floats:
        scaled = feature[:, None] * 2.0**levels
        teeth = abs(scaled - np.floor(scaled) - 0.5) - 0.25
        return (teeth * heights).sum(axis=1)

    return Problem(lambda x: _against_half(0.5 + 0.35 * np.mean([*map(curve, x.T)], axis=0)), dim, noise)


def _matern_rough(draw: int | None = None) -> Problem:
    """Two random surfaces, continuous but nowhere smooth."""
    return Matern(0.5, draw)


def _matern_medium(draw: int | None = None) -> Problem:
    """Two random surfaces with one derivative."""
    return Matern(1.5, draw)


def _matern_smooth(draw: int | None = None) -> Problem:
    """Two random surfaces with five derivatives."""
    return Matern(5.5, draw)


def _linear() -> Problem:
    """Four arms, each linear in two of four features."""
    return Problem(lambda x: 0.5 + (x - np.roll(x, -1, axis=1)) / 4, 4)


def _clicks() -> Problem:
    """Rare rewards: each of four arms does best near its own centre."""
    centres = np.array([[0.25, 0.25], [0.75, 0.3], [0.3, 0.75], [0.7, 0.7]])
    return Problem(lambda x: 0.02 + 0.08 * np.exp(-((x[:, None] - centres) ** 2).sum(axis=2) / 0.08), 2)


def _sparse() -> Problem:
    """Eight features, of which two matter."""
    return Problem(
        lambda x: 0.5 + np.outer(np.sin(2 * np.pi * x[:, 2]) * np.cos(np.pi * x[:, 5]), [0.3, -0.3]), 8
    )


def _checker() -> Problem:
    """A 3 by 3 board of 0.35 and 0.65, against ½."""

    def payoffs(x: Floats) -> Floats:
        odd = np.minimum(np.floor(3 * x), 2).sum(axis=1) % 2
        return np.column_stack([0.35 + 0.3 * odd, np.full(len(x), 0.5)])

    return Problem(payoffs, 2)


def _flat() -> Problem:
    """Five arms that ignore the context."""
    return Problem(lambda x: np.tile([0.5, 0.45, 0.4, 0.55, 0.5], (len(x), 1)), 3)


class _Pricing(Problem):
    """Five prices, offered to customers with an age and an income in natural units."""

    prices = np.arange(10.0, 51.0, 10.0)

    def __init__(self) -> None:
        super().__init__(self._revenue, 2, 0.0, contexts=self._customers, attributes=self.attributes)

    @staticmethod
    def _customers(generator: np.random.Generator, n: int) -> Floats:
        return np.column_stack([generator.uniform(18, 80, n), generator.lognormal(10.5, 0.6, n)])

    def _revenue(self, x: Floats) -> Floats:
        willingness_to_pay = 25 + 14 * (np.log(x[:, 1]) - 10.5) + 9 * np.cos((x[:, 0] - 45) / 10)
        return self.prices / (1 + np.exp((self.prices - willingness_to_pay[:, None]) / 4))

    def draw_rewards(self, generator: np.random.Generator, means: Floats) -> Floats:
        """The price if the customer buys, and otherwise 0."""
        return self.prices * (generator.random((len(means), 1)) < means / self.prices)


class _Prices(_Pricing):
    """The customers of `pricing` and sixty prices, each with its amount as an attribute."""

    prices = np.arange(1.0, 61.0)
    attributes = prices[:, None]


PROBLEMS: dict[str, Callable[..., Problem]] = {
    "study-1": _study_1,
    "study-2": _study_2,
    "power": _power,
    "cusp": _cusp,
    "bumps": Bumps,
    "smooth-instance": SmoothInstance,
    "rough-twin": HiddenBump,
    "waves": _waves,
    "takagi": _takagi,
    "matern0.5": _matern_rough,
    "matern1.5": _matern_medium,
    "matern5.5": _matern_smooth,
    "linear": _linear,
    "clicks": _clicks,
    "sparse": _sparse,
    "checker": _checker,
    "flat": _flat,
    "pricing": _Pricing,
    "prices": _Prices,
    # Every public function or class that these modules define is a problem, under its name in lower case.
    **{
        name.lower(): factory
        for module in (drift, wide, catalogues, shops)
        for name, factory in vars(module).items()
        if not name.startswith("_") and getattr(factory, "__module__", None) == module.__name__
    },
}
