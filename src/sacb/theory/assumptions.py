"""The assumptions of the paper, checked for one problem."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.estimation.polynomials import degree_for
from sacb.problems import Problem, as_problem
from sacb.theory.density import Density, density_bounds
from sacb.theory.holder import TOLERANCE, Holder, holder_constant, holder_exponent, interpolated_exponent
from sacb.theory.margin import Margin, margin_exponent
from sacb.theory.projection import FINEST_LEVEL, MAX_DEGREE, projection_errors
from sacb.theory.similarity import SelfSimilarity, self_similarity
from sacb.theory.surface import Surface

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class Assumptions:
    """The result of `check`.

    Attributes:
        smoothness: The β to which `lipschitz` and `self_similarity` refer.
        lipschitz: The Hölder constant L, or None if the payoffs are rougher than `smoothness`.
        errors: The largest projection error over dyadic cells and arms, by level and degree.
    """

    problem: str
    horizon: int
    holder: Holder
    smoothness: float
    lipschitz: float | None
    margin: Margin
    self_similarity: SelfSimilarity
    density: Density
    notes: tuple[str, ...]
    errors: Floats = field(repr=False, compare=False)

    def record(self) -> dict[str, Any]:
        """Plain data for JSON, which has no infinity: an infinite α becomes null, with `unbounded` true."""
        unbounded = self.margin.exponent == math.inf
        margin = {"unbounded": unbounded, "exponent": None if unbounded else self.margin.exponent}
        return asdict(self) | {"margin": asdict(self.margin) | margin, "errors": self.errors.tolist()}

    def frame(self) -> "DataFrame":
        """The points of the plot: errors by level and degree, and shares of contexts by gap."""
        import pandas as pd

        rows: list[dict[str, Any]] = [
            {"check": "projection", "level": level, "degree": degree, "error": error}
            for (level, degree), error in np.ndenumerate(self.errors)
        ]
        for gap, share in zip(self.margin.gaps, self.margin.shares, strict=True):
            rows.append({"check": "margin", "gap": gap, "share": share})
        frame = pd.DataFrame(rows, columns=["check", "level", "degree", "error", "gap", "share"])
        return frame.astype({"level": "Int64", "degree": "Int64"})

    def plot(self) -> "Figure":
        """Projection errors by level, beside the distribution of the gap."""
        from sacb.plots import style, theory

        holder, similarity, margin = self.holder, self.self_similarity, self.margin
        figure, (left, right) = style.new_panels(2, (11, 4.6), self.problem)

        sign = "≥" if holder.at_least else "=" if holder.conclusive else "≈"
        at = f" at β = {self.smoothness:.3g}" * (self.smoothness != holder.exponent)
        title = f"Hölder exponent {sign} {holder.exponent:.3g}. Self-similar{at}: {similarity.verdict}"
        theory.draw_errors(left, title, self.errors, similarity.degrees, similarity.reach, self.horizon)
        if similarity.b is not None:
            levels = np.arange(holder.levels[1] + 1)[similarity.l0 :]
            theory.draw_error_bound(left, levels, similarity.b, self.smoothness)

        if margin.exponent is None or margin.constant is None:
            title, bound = margin.note, None
        else:
            title = f"Margin exponent {'=' if margin.conclusive else '≈'} {margin.exponent:.2f}"
            bound = margin.constant, margin.exponent
        theory.draw_margin(right, title, np.array(margin.gaps), np.array(margin.shares), bound)
        return figure


def check(
    problem: Problem | str,
    smoothness: float | None = None,
    *,
    degree: int | None = None,
    horizon: int | None = None,
    seed: int = 0,
) -> Assumptions:
    """Measure a problem's Hölder smoothness, margin exponent, self-similarity and density of contexts.

    Args:
        problem: A `sacb.Problem` or its spec, with at most 10 features.
        smoothness: The β, up to 4, at which to give L and test self-similarity. By default the measured
            exponent, but at most `degree` + 1, or 1 if that is not given and the exponent cannot be
            measured.
        degree: The highest degree that self-similarity must hold for: ⌈β̄⌉ − 1 for a policy that allows for
            smoothness up to β̄. By default that of β itself.
        horizon: The T that decides which levels can be reached. By default the problem's own.
        seed: Fixes the points tried, and the payoffs if the problem draws them for each run.
    """
    problem = as_problem(problem)
    if smoothness is not None:
        smoothness = arguments.positive("smoothness", smoothness, MAX_DEGREE + 1)
    if degree is not None:
        degree = arguments.whole("degree", degree, degree_for(smoothness or 1), MAX_DEGREE)
    horizon = arguments.whole("horizon", problem.horizon if horizon is None else horizon, 1)
    generator = np.random.default_rng(arguments.whole("seed", seed, 0))

    surface = Surface(problem.for_run(generator), generator)
    errors = projection_errors(surface, problem.finest_level or FINEST_LEVEL, generator)
    holder = (interpolated_exponent if problem.finest_level else holder_exponent)(errors.windows.max(axis=2))
    if smoothness is None:
        measured = holder.conclusive and not holder.at_least
        smoothness = (
            holder.exponent if measured and degree is None else min(holder.exponent, (degree or 0) + 1.0)
        )
    lipschitz = None
    if holder.exponent > 0 and smoothness <= holder.exponent + TOLERANCE / 2:
        lipschitz = holder_constant(surface, smoothness, holder.levels[1], errors.worst_points, generator)
    if degree is None:
        degree = max(degree_for(smoothness), 0)
    return Assumptions(
        problem=problem.name,
        horizon=horizon,
        holder=holder,
        smoothness=smoothness,
        lipschitz=lipschitz,
        margin=margin_exponent(surface, generator),
        self_similarity=self_similarity(errors, holder, smoothness, degree, problem.dim, horizon),
        density=density_bounds(surface, generator),
        notes=_notes(problem, surface),
        errors=errors.cells.max(axis=2),
    )


def _notes(problem: Problem, surface: Surface) -> tuple[str, ...]:
    notes = []
    if surface.problem is not problem:
        notes.append("Each run draws its own payoffs. This is one draw: change the seed for another.")
    if surface.rescaled:
        box = " × ".join(f"[{a:.5g}, {b:.5g}]" for a, b in zip(surface.low, surface.high, strict=True))
        notes.append(f"Contexts leave the unit cube, so distances are shares of the sides of {box}.")
    return tuple(notes)
