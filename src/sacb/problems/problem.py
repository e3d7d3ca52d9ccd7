"""A simulated problem: the distribution of contexts, each arm's mean payoff, and the reward noise."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.compiling import kernel
from sacb.errors import InputError
from sacb.policies.multiscale.attributes import first_read

# Functions of (x), (x) and (generator, n). In a drifting problem each also takes the times t.
Payoffs = Callable[..., Any]
NoiseLevel = Callable[..., Any]
Contexts = Callable[..., Any]
_BY_ARM = "give a column for each arm, as np.column_stack does"


class Problem:
    """A contextual bandit problem with known mean payoffs.

    Args:
        payoffs: A NumPy function from contexts (n, d) to mean rewards (n, K).
        dim: d, the number of features.
        noise: "bernoulli" for rewards of 0 or 1, or the standard deviation of Gaussian noise. That may be a
            function from contexts (n, d) to one for each row (n,), or for each row and arm (n, K).
        contexts: A function of a NumPy generator and n that draws (n, d). By default uniform on the cube.
        drifting: Whether the problem changes during a run. Each of the functions above then takes the rows'
            times (n,) as its last argument: `payoffs(x, t)`, `noise(x, t)` and `contexts(generator, n, t)`.
            Step i of T, counted from 0, has t = i / T.
        categories: The positions of features whose numbers are only codes. A policy that has a parameter of
            this name is given them.
        attributes: What is known of the arms, with a row for each, as `Multiscale` takes it. A policy that
            has a parameter of this name is given those of the run's problem.
        horizon: The number of steps to simulate when none is given.
        name: The title of tables and plots.
    """

    # For payoffs interpolated from a grid: the checks of `sacb.theory` stop at cells of side 2^−finest_level.
    finest_level: int | None = None
    drifting = False
    categories: tuple[int, ...] = ()
    attributes: Any = None

    def __init__(
        self,
        payoffs: Payoffs,
        dim: int = 1,
        noise: str | float | NoiseLevel = "bernoulli",
        *,
        contexts: Contexts | None = None,
        drifting: bool = False,
        categories: Iterable[int] = (),
        attributes: Any = None,
        horizon: int = 20_000,
        name: str = "problem",
    ) -> None:
        if not callable(payoffs):
            raise InputError("payoffs must be a function from contexts (n, d) to mean rewards (n, K)")
        if contexts is not None and not callable(contexts):
            raise InputError("contexts must be a function of a generator and n that returns (n, d)")
        if isinstance(noise, str) and noise != "bernoulli":
            raise InputError(
                f"noise must be 'bernoulli', or a number or function: the σ of Gaussian noise, not {noise!r}"
            )
        self.payoffs = payoffs
        self.dim = arguments.whole("dim", dim, 1, arguments.MAX_DIM)
        self.noise = noise if isinstance(noise, str) or callable(noise) else arguments.number("noise", noise)
        self.contexts: Any = contexts
        self.horizon = arguments.whole("horizon", horizon, 1, arguments.MAX_HORIZON)
        self.name = name
        self.drifting = arguments.flag("drifting", drifting)
        self.categories = _positions(categories, self.dim)
        _check_signature("payoffs", payoffs, ["x"], self.drifting)
        _check_signature("noise", noise, ["x"], self.drifting)
        _check_signature("contexts", contexts, ["generator", "n"], self.drifting)

        start = self.at_time(0.0)
        probe = start.draw_contexts(np.random.default_rng(0), 7)
        try:
            shape = np.shape(start.payoffs(probe.copy()))
        except (IndexError, ValueError) as error:
            error.add_note(f"payoffs gets contexts of shape (n, dim={self.dim}), and must {_BY_ARM}.")
            raise
        if len(shape) != 2 or shape[0] != 7 or shape[1] < 2:
            raise InputError(
                f"payoffs must return (n, K) with K ≥ 2, but for 7 contexts it returned {shape}: {_BY_ARM}"
            )
        self.arms = arguments.whole("the number of arms", shape[1], 2, arguments.MAX_CATALOGUE)
        first_read(attributes, self.arms)
        self.attributes = attributes
        start = self.at_time(0.0)  # Again, now that it has the number of arms.
        if callable(start.noise):
            start._noise_levels(start.noise, probe)

    def for_run(self, generator: np.random.Generator) -> "Problem":
        """The problem that one run faces. Override it to draw fresh payoffs for each run."""
        return self

    def at_time(self, t: float | Floats) -> "Problem":
        """The problem that does not drift, and is this one at time `t`: a number, or one for each row."""
        if not self.drifting:
            return self
        times = arguments.floats("t", t)
        if not arguments.all_within(times.reshape(-1), 0.0, 1.0):
            raise InputError("t is the share of the run that has passed, so it must lie in [0, 1]")

        def for_rows(n: int) -> Floats:
            if times.shape not in ((), (1,), (n,)):
                raise InputError(f"t must be one number or have shape {(n,)}, not {times.shape}")
            return np.full(n, times)

        still = copy.copy(self)
        still.drifting = False
        payoffs, noise, contexts = self.payoffs, self.noise, self.contexts
        still.payoffs = lambda x: payoffs(x, for_rows(len(x)))
        if callable(noise):
            still.noise = lambda x: noise(x, for_rows(len(x)))
        if contexts is not None:
            still.contexts = lambda generator, n: contexts(generator, n, for_rows(n))
        return still

    def draw_contexts(self, generator: np.random.Generator, n: int) -> Floats:
        self._refuse_drift("draw_contexts")
        if self.contexts is None:
            return generator.random((n, self.dim))
        x = arguments.floats("contexts", self.contexts(generator, n))
        if x.shape != (n, self.dim) and (x.shape, self.dim) != ((n,), 1):
            raise InputError(f"contexts must return shape {(n, self.dim)}, not {x.shape}")
        return x.reshape(n, self.dim)

    def means(self, x: Floats) -> Floats:
        """The payoffs at `x`, checked."""
        self._refuse_drift("means")
        # A copy, since a function that works in place would change what the policies see.
        means = arguments.floats("payoffs", self.payoffs(x.copy()))
        if means.shape != (len(x), self.arms):
            raise InputError(f"payoffs must return shape {(len(x), self.arms)}, not {means.shape}")
        bernoulli = self.noise == "bernoulli"
        low, high = (-1e-12, 1 + 1e-12) if bernoulli else (-arguments.MAX_MAGNITUDE, arguments.MAX_MAGNITUDE)
        if not arguments.all_within(means, low, high):
            row, arm = np.argwhere(~((means >= low) & (means <= high)))[0]
            rule = "lie in [0, 1] for Bernoulli rewards" if bernoulli else "be finite"
            raise InputError(f"arm {arm} pays {means[row, arm]:g} at x = {x[row]}, but payoffs must {rule}")
        return means

    def draw_rewards_at(self, generator: np.random.Generator, x: Floats, means: Floats) -> Floats:
        """Every arm's reward at `x`, where the payoffs are `means`."""
        if not callable(self.noise):
            return self.draw_rewards(generator, means)
        self._refuse_drift("draw_rewards_at")
        return means + self._noise_levels(self.noise, x) * generator.standard_normal((len(x), 1))

    def draw_rewards(self, generator: np.random.Generator, means: Floats) -> Floats:
        """Every arm's reward. The arms of a row share one draw, since a policy sees only one of them."""
        if callable(self.noise):
            raise InputError("this problem's noise depends on the context: call draw_rewards_at")
        rewards = np.empty_like(means)
        if isinstance(self.noise, str):
            _bernoulli_rewards(means, generator.random(len(means)), rewards)
        else:
            _gaussian_rewards(means, self.noise, generator.standard_normal(len(means)), rewards)
        return rewards

    def _refuse_drift(self, method: str) -> None:
        if self.drifting:
            raise InputError(f"{self.name} drifts, so give the time first: at_time(t).{method}(...)")

    def _noise_levels(self, noise: NoiseLevel, x: Floats) -> Floats:
        """σ at `x`, checked, with one column or one for each arm."""
        sigma, rows = arguments.floats("noise", noise(x.copy())), len(x)
        if sigma.shape not in ((rows,), (rows, 1), (rows, self.arms)):
            raise InputError(f"noise must return shape {(rows,)} or {(rows, self.arms)}, not {sigma.shape}")
        if sigma.ndim == 1:
            sigma = sigma[:, None]
        if not arguments.all_within(sigma, 0.0, arguments.MAX_MAGNITUDE):
            row, column = np.argwhere(~((sigma >= 0) & (sigma <= arguments.MAX_MAGNITUDE)))[0]
            raise InputError(
                f"noise is {sigma[row, column]:g} at x = {x[row]}, but σ must be finite and at least 0"
            )
        return sigma

    def __repr__(self) -> str:
        return f"<Problem {self.name!r}: {self.arms} arms, dim={self.dim}, noise={self.noise!r}>"


class RandomProblem(Problem, ABC):
    """A problem whose payoffs each run draws anew, unless `draw` gives them a fixed seed.

    A subclass sets `dim` as an attribute, and so any other argument of `Problem` that it needs.
    """

    def __init__(self, draw: int | None = None) -> None:
        self.fixed = draw is not None
        seed = 0 if draw is None else arguments.whole("draw", draw, 0)
        payoffs = self.draw_payoffs(np.random.default_rng(seed))
        names = "dim", "noise", "contexts", "drifting", "categories", "attributes", "horizon"
        super().__init__(payoffs, **{name: getattr(self, name) for name in names if hasattr(self, name)})

    @abstractmethod
    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        """New payoffs. If they come with new `attributes`, this sets those too."""

    def for_run(self, generator: np.random.Generator) -> Problem:
        if self.fixed:
            return self
        instance = copy.copy(self)
        instance.payoffs, instance.fixed = instance.draw_payoffs(generator), True
        return instance


class NormalContextsProblem(RandomProblem):
    """A random problem whose features are standard normal."""

    def contexts(self, generator: np.random.Generator, n: int, t: Floats | None = None) -> Floats:
        return generator.standard_normal((n, self.dim))


def _positions(categories: Iterable[int], dim: int) -> tuple[int, ...]:
    listed = categories if isinstance(categories, Iterable) else [categories]
    return tuple(sorted({arguments.whole("a position in categories", at, 0, dim - 1) for at in listed}))


def _check_signature(name: str, function: Any, parameters: list[str], drifting: bool) -> None:
    """Refuse a function that cannot be called as it will be, which usually means that `drifting` is wrong."""
    expected = [*parameters, "t"] if drifting else parameters
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Not a function, or one written in C.
        return
    try:
        signature.bind(*expected)
    except TypeError:
        hint = ", since the problem drifts" if drifting else ". If it also takes the time, set drifting=True"
        raise InputError(f"{name} must be a function of ({', '.join(expected)}){hint}") from None


@kernel
def _bernoulli_rewards(means: Floats, uniforms: Floats, rewards: Floats) -> None:
    for arm in range(means.shape[1]):
        for row in range(len(means)):
            rewards[row, arm] = uniforms[row] < means[row, arm]


@kernel
def _gaussian_rewards(means: Floats, sigma: float, normals: Floats, rewards: Floats) -> None:
    for arm in range(means.shape[1]):
        for row in range(len(means)):
            rewards[row, arm] = means[row, arm] + sigma * normals[row]
