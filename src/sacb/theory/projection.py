"""The largest error of projecting payoffs on polynomials, level by level.

A deep level has too many cells to visit. So a search zooms in on the points where the error is largest, and
each level is then measured at the points that the search found, and at random ones.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.estimation.polynomials import monomial_table
from sacb.theory.surface import Surface, sobol_points

MAX_DEGREE = 3
MAX_DIM = 10
FINEST_LEVEL = 24
# The search goes this much deeper, so that even the finest level is measured at the very tip of a cusp.
_EXTRA_LEVELS = 18
_GAUSS_NODES = {1: 62, 2: 10, 3: 6}
_VALUES_PER_LEVEL = 2**17
_MIN_WINDOWS = 32
_BEAM_ARMS, _BEAM_POINTS = 4, 6


class ProjectionErrors(NamedTuple):
    """Errors by level, degree and arm, with 0 for any that rounding could explain."""

    cells: Floats  # Over dyadic cells.
    windows: Floats  # Over cubes of the same side in any position, which also see a kink between two cells.
    worst_points: Floats  # Where the search found the largest errors.


def projection_errors(surface: Surface, finest: int, generator: np.random.Generator) -> ProjectionErrors:
    projector = _Projector(surface, generator)
    found = _search(projector, finest + _EXTRA_LEVELS, generator)
    cells, windows = np.zeros((2, finest + 1, MAX_DEGREE + 1, surface.arms))
    for level, (errors, nearby) in enumerate(found[: finest + 1]):
        side = 0.5**level
        # Add the points found at finer levels: a bump there may fall between this level's quadrature nodes.
        finer = [worst_points for _, worst_points in found[level + 1 :: 2]]
        anchors = np.unique(np.concatenate([nearby, found[-1][1], *finer]), axis=0)
        corners = np.clip(anchors - side / 2, 0, 1 - side)
        windows[level] = np.maximum(errors, projector.measure(anchors, corners, side)[0].max(axis=0))
        anchors = np.concatenate([anchors, projector.sample_points(level, generator)])
        corners = np.minimum(np.floor(anchors / side) * side, 1 - side)
        cells[level] = projector.measure(anchors, corners, side)[0].max(axis=0)
    # Where a payoff is steep, rounding in x adds to the rounding error.
    slopes = windows[:, :1] * 2.0 ** np.arange(finest + 1)[:, None, None]
    floor = 100 * surface.rounding + 1e-14 * slopes
    worst_points = np.concatenate([worst_points for _, worst_points in found])
    return ProjectionErrors(
        cells * (cells > floor), np.maximum(windows, cells) * (windows > floor), worst_points
    )


def _search(
    projector: "_Projector", deepest: int, generator: np.random.Generator
) -> list[tuple[Floats, Floats]]:
    """For each level, the largest errors over windows and the points at which they occur."""
    found = []
    beam = np.zeros((0, projector.surface.dim))
    for level in range(deepest + 1):
        side = 0.5**level
        near = np.resize(beam, (max(projector.count, 2 * len(beam)) * (level > 0), beam.shape[1]))
        # The largest error lies at some distance from a jump, so the neighbourhood is searched too.
        near[len(near) // 2 :] += generator.uniform(-2 * side, 2 * side, near[len(near) // 2 :].shape)
        anchors = np.concatenate([np.clip(near, 0, 1), projector.sample_points(level, generator)])
        corners = np.clip(anchors - side * generator.random(anchors.shape), 0, 1 - side)
        errors, points = projector.measure(anchors, corners, side)
        ranked = []
        for degree in range(MAX_DEGREE + 1):
            for arm in np.argsort(-errors[:, degree].max(axis=0))[:_BEAM_ARMS]:
                worst = points[np.argsort(-errors[:, degree, arm], kind="stable"), degree, arm]
                _, distinct = np.unique(np.floor(worst / side), axis=0, return_index=True)
                ranked.append(worst[np.sort(distinct)[:_BEAM_POINTS]])
        beam = np.unique(np.concatenate(ranked), axis=0)
        found.append((errors.max(axis=0), np.array([worst_points[0] for worst_points in ranked])))
    return found


class _Projector:
    """Projects in L² by quadrature, and takes the largest error over the nodes and one further point."""

    def __init__(self, surface: Surface, generator: np.random.Generator) -> None:
        self.surface = surface
        if surface.dim > MAX_DIM:
            raise InputError(f"the checks take at most {MAX_DIM} features, not {surface.dim}: fix the others")
        self.nodes, weights = _quadrature(surface.dim, generator)
        self.count = _VALUES_PER_LEVEL // (len(self.nodes) * surface.arms)
        if not self.count:
            raise InputError(
                f"with {surface.dim} features the checks take at most {_VALUES_PER_LEVEL // len(self.nodes)} "
                f"arms, not {surface.arms}: check a few arms at a time"
            )
        # Windows are measured `chunk` at a time, and `count` random ones are tried at each level.
        self.chunk, self.count = self.count, max(self.count // 2, _MIN_WINDOWS)
        self.table = monomial_table(surface.dim, MAX_DEGREE)
        monomials = self._monomials(self.nodes)
        # In an orthonormal basis each degree adds its own terms to the fit of the degree below.
        self.orthonormalise = np.linalg.inv(np.linalg.qr(np.sqrt(weights)[:, None] * monomials, mode="r"))
        self.basis = monomials @ self.orthonormalise
        self.dual = weights[:, None] * self.basis
        self.ends = [0, *(math.comb(surface.dim + degree, degree) for degree in range(MAX_DEGREE + 1))]

    def sample_points(self, level: int, generator: np.random.Generator) -> Floats:
        """A point in every cell of the level, or in random cells if there are too many."""
        dim = self.surface.dim
        if 2 ** (level * dim) > self.count:
            return generator.random((self.count, dim))
        cells = np.array(list(product(range(2**level), repeat=dim)))
        return (cells + generator.random(cells.shape)) / 2**level

    def measure(self, anchors: Floats, corners: Floats, side: float) -> tuple[Floats, Floats]:
        """By window, degree and arm: the largest error, and where it is. Each window holds its anchor."""
        errors = np.zeros((len(anchors), MAX_DEGREE + 1, self.surface.arms))
        points = np.zeros((*errors.shape, self.surface.dim))
        for start in range(0, len(anchors), self.chunk):
            part = slice(start, start + self.chunk)
            x = np.concatenate([corners[part, None] + side * self.nodes, anchors[part, None]], axis=1)
            residual = np.ascontiguousarray(self.surface(x).transpose(0, 2, 1))
            residual -= residual[..., :1].copy()
            at_anchor = self._monomials((anchors[part] - corners[part]) / side) @ self.orthonormalise
            rows = residual.reshape(-1, residual.shape[2])
            weights = rows[:, :-1] @ self.dual
            at_anchor = weights * np.repeat(at_anchor, self.surface.arms, axis=0)
            for degree in range(MAX_DEGREE + 1):
                terms = slice(self.ends[degree], self.ends[degree + 1])
                rows[:, :-1] -= weights[:, terms] @ self.basis[:, terms].T
                rows[:, -1] -= at_anchor[:, terms].sum(axis=1)
                size = abs(residual)
                errors[part, degree] = size.max(axis=2)
                points[part, degree] = np.take_along_axis(x, size.argmax(axis=2)[..., None], axis=1)
        return errors, points

    def _monomials(self, x: Floats) -> Floats:
        terms = np.ones((len(x), len(self.table)))
        for index, (earlier, axis) in enumerate(self.table[1:], 1):
            terms[:, index] = terms[:, earlier] * (2 * x[:, axis] - 1)
        return terms


def _quadrature(dim: int, generator: np.random.Generator) -> tuple[Floats, Floats]:
    """Nodes and weights on the unit cube. Those on its border have no weight, but the error peaks there."""
    if dim in _GAUSS_NODES:
        inner, weights = np.polynomial.legendre.leggauss(_GAUSS_NODES[dim])
        nodes = np.array(list(product([0, *(inner + 1) / 2, 1], repeat=dim)))
        return nodes, np.prod(list(product([0, *weights / 2, 0], repeat=dim)), axis=1)
    inner = sobol_points(generator, dim, 8 if dim <= 8 else 9)
    nodes = np.concatenate([inner, 1 - inner, list(product([0.0, 1.0], repeat=dim))])
    return nodes, (np.arange(len(nodes)) < 2 * len(inner)) / (2 * len(inner))
