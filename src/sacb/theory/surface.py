"""What the checks need of a problem, and its payoffs as functions on the unit cube."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from sacb.arrays import Floats
from sacb.errors import InputError

_PILOT_ROWS = 20_000
_BESIDE_ZERO = 1e-100


@runtime_checkable
class Checkable(Protocol):
    """The part of `sacb.Problem` that the checks use."""

    name: str
    arms: int
    dim: int
    horizon: int
    finest_level: int | None

    @property
    def payoffs(self) -> Callable[[Floats], Any]: ...
    @property
    def contexts(self) -> object: ...
    def for_run(self, generator: np.random.Generator) -> "Checkable": ...
    def draw_contexts(self, generator: np.random.Generator, n: int) -> Floats: ...
    def means(self, x: Floats) -> Floats: ...


class Surface:
    """The payoffs on the unit cube. If contexts leave it, it stands for the box that a sample spans."""

    def __init__(self, problem: Checkable, generator: np.random.Generator) -> None:
        self.problem, self.arms, self.dim = problem, problem.arms, problem.dim
        pilot = problem.draw_contexts(generator, _PILOT_ROWS)
        self.low, self.high = np.nanmin(pilot, axis=0), np.nanmax(pilot, axis=0)
        self.rescaled = bool(self.low.min() < 0 or self.high.max() > 1)
        means = problem.means(pilot)
        # Payoffs worked out in single precision climb in steps, which are no jumps of the model.
        with np.errstate(over="ignore"):
            single = (means.astype(np.float32) == means).all() and len(np.unique(means)) > _PILOT_ROWS / 10
        self.rounding = float(abs(means).max()) * (2e-7 if single else 1e-15)

    def __call__(self, x: Floats) -> Floats:
        """The payoffs (..., K) at points (..., d)."""
        rows = x.reshape(-1, self.dim)
        if self.rescaled:
            rows = self.low + rows * (self.high - self.low)
        with np.errstate(all="ignore"):
            try:
                means = self.problem.means(rows)
            except InputError:
                means = self._beside_failures(rows)
        return means.reshape(*x.shape[:-1], self.arms)

    def _beside_failures(self, rows: Floats) -> Floats:
        """Formulas such as x·ln x fail at single points, which no run meets. A neighbour stands in."""
        failed = ~np.isfinite(self.problem.payoffs(rows.copy())).all(axis=1, keepdims=True)
        try:
            return self.problem.means(np.where(failed, np.nextafter(rows, 0) + _BESIDE_ZERO, rows))
        except InputError as error:
            region = "box that the contexts span" if self.rescaled else "unit cube"
            raise InputError(f"{error}. The checks need payoffs on the whole {region}") from error


def even_points(generator: np.random.Generator, dim: int, log2_count: int) -> Floats:
    """Uniform points that are spread more evenly than independent ones."""
    from scipy.stats import qmc

    return qmc.Sobol(dim, seed=generator, bits=52).random_base2(log2_count)
