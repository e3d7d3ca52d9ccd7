"""A problem's payoffs as functions on the unit cube, which is where the checks look."""

import numpy as np

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.problems import Problem

_PILOT_ROWS = 20_000
_NEAR_ZERO = 1e-100


class Surface:
    """The payoffs on the unit cube. If contexts leave it, their bounding box is rescaled to the cube."""

    def __init__(self, problem: Problem, generator: np.random.Generator) -> None:
        if problem.drifting:
            raise InputError(
                f"{problem.name} drifts, but the paper's assumptions are about a problem that does not. "
                "To check one moment of it, use the problem that its at_time(t) returns"
            )
        if problem.categories:
            raise InputError(f"{problem.name} has categorical features, in which smoothness has no meaning")
        self.problem, self.arms, self.dim = problem, problem.arms, problem.dim
        pilot = problem.draw_contexts(generator, _PILOT_ROWS)
        self.low, self.high = np.nanmin(pilot, axis=0), np.nanmax(pilot, axis=0)
        self.rescaled = bool(self.low.min() < 0 or self.high.max() > 1)
        means = problem.means(pilot)
        # Payoffs computed in single precision have larger rounding errors, which must not count as jumps.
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
                means = self._near_singularities(rows)
        return means.reshape(*x.shape[:-1], self.arms)

    def _near_singularities(self, rows: Floats) -> Floats:
        """Use a neighbouring point where a formula has a removable singularity, as x·ln x does at 0."""
        failed = ~np.isfinite(self.problem.payoffs(rows.copy())).all(axis=1, keepdims=True)
        try:
            return self.problem.means(np.where(failed, np.nextafter(rows, 0) + _NEAR_ZERO, rows))
        except InputError as error:
            region = "box that the contexts span" if self.rescaled else "unit cube"
            raise InputError(f"{error}. The checks need payoffs on the whole {region}") from error


def sobol_points(generator: np.random.Generator, dim: int, log2_count: int) -> Floats:
    """2^`log2_count` scrambled Sobol points, which cover the cube more evenly than independent ones."""
    from scipy.stats import qmc

    return qmc.Sobol(dim, seed=generator, bits=52).random_base2(log2_count)
