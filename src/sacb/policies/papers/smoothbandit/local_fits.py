"""Local polynomial fits of every arm, kept as running sums in balls around a grid of anchors.

A point is predicted by the fit of its nearest anchor, so a decision's cost does not grow with the samples.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper, kernel
from sacb.estimation import lattice, polynomials
from sacb.policies.core.state import record, record_type
from sacb.policies.papers.common import calibration

# Anchors are the centres of a grid with `count` cells an axis. `origin` is subtracted from every reward, so
# that a large common offset costs no precision.
_ANCHORS = record_type(count="i8", origin="f8")
SCRATCH = ("terms", "factor", "point", "box", "bounds")


class LocalFits(NamedTuple):
    anchors: Array
    radii: Floats  # For each arm.
    table: Ints  # The monomials.
    windows: Floats  # The sums of products, for each anchor and arm.
    terms: Floats
    factor: Floats
    point: Floats
    box: Ints
    bounds: Floats  # Each arm's prediction and its variance.


def anchors_for(radius: float, per_radius: float) -> int:
    return math.ceil(per_radius / radius)


def refuse_too_many(count: int, arms: int, dim: int, degree: int) -> None:
    size = count**dim * arms * (len(polynomials.monomial_table(dim, degree)) + 1) ** 2 * 8
    what = f"local fits of degree {degree} at {count}^{dim} points"
    arguments.refuse_large_state(size, what, "use fewer features, or a smoothness of at most 1 with ABSE")


def new_fits(samples: Floats, radii: Floats, count: int, degree: int) -> LocalFits:
    """Fits to the rows of a sample buffer, with a radius for each arm."""
    dim = samples.shape[1] - 2
    table = polynomials.monomial_table(dim, degree)
    size = len(table) + 1
    fits = LocalFits(
        anchors=record(_ANCHORS, count=count, origin=samples[0, -1] if len(samples) else 0.0),
        radii=radii,
        table=table,
        windows=np.zeros((count**dim, len(radii), size, size)),
        terms=np.zeros(size),
        factor=np.zeros((size, size)),
        point=np.zeros(dim),
        box=np.zeros((dim, 2), dtype=np.int64),
        bounds=np.zeros((len(radii), 2)),
    )
    _add_all(fits, samples)
    return fits


def measured_noise(fits: LocalFits, samples: Floats, sigma: float | None) -> Array:
    """The residuals of all the fits, pooled."""
    windows = fits.windows
    noise = calibration.new_noise(windows.shape[1], sigma, None)
    if len(samples):
        overlap = windows[:, :, 0, 0].sum() / len(samples)
        _pool_residuals(windows, fits.factor, 1 / overlap, noise)
        noise["low"], noise["high"] = samples[:, -1].min(), samples[:, -1].max()
    return noise


@helper
def add(fits: LocalFits, x: Floats, arm: int, reward: float) -> None:
    count, radius, point, box = fits.anchors[0].count, fits.radii[arm], fits.point, fits.box
    for member in range(lattice.open_box(x, radius, count, 0.5 / count, 1 / count, box)):
        index = lattice.box_point(box, member, count, 0.5 / count, 1 / count, point)
        distance = 0.0
        for axis in range(len(x)):
            distance += (x[axis] - point[axis]) ** 2
        if distance <= radius * radius:
            polynomials.fill_terms(fits.table, x, point, radius, reward - fits.anchors[0].origin, fits.terms)
            polynomials.add_sample(fits.windows[index, arm], fits.terms, 1.0)


@kernel
def _add_all(fits: LocalFits, samples: Floats) -> None:
    for row in range(len(samples)):
        add(fits, samples[row, :-2], int(samples[row, -2]), samples[row, -1])


@kernel
def _pool_residuals(windows: Floats, factor: Floats, weight: float, noise: Array) -> None:
    for index in range(windows.shape[0]):
        for arm in range(windows.shape[1]):
            rank = polynomials.factorise(windows[index, arm], factor)
            noise[arm].freedom += weight * (windows[index, arm, 0, 0] - rank)
            noise[arm].squares += weight * factor[-1, -1] ** 2


@helper
def fit_at(fits: LocalFits, x: Floats, arm: int) -> tuple[float, float, float, float, float]:
    """An arm's fit at `x`, its leverage, samples, residual sum of squares and degrees of freedom."""
    count, windows = fits.anchors[0].count, fits.windows
    terms, factor, point = fits.terms, fits.factor, fits.point
    index = lattice.cell_of(x, count)
    lattice.place(index, count, 0.5 / count, 1 / count, point)
    samples = windows[index, arm, 0, 0]
    rank = polynomials.factorise(windows[index, arm], factor)
    polynomials.fill_terms(fits.table, x, point, fits.radii[arm], 0.0, terms)
    fit, leverage = polynomials.evaluate(factor, terms)
    return fit, leverage, samples, factor[-1, -1] ** 2, samples - rank


@helper
def weigh_plausible(
    fits: LocalFits,
    noise: Array,
    x: Floats,
    eligible: Mask,
    least: float,
    z: float,
    pooled: bool,
    weights: Floats,
) -> None:
    """Force the arms with fewer than `least` samples near `x`. If there are none, give equal weight to
    those within `z` standard errors of the best."""
    bounds = fits.bounds
    forced, best = False, -1
    for arm in range(len(weights)):
        weights[arm] = 0.0
        if eligible[arm]:
            fit, leverage, samples, squares, freedom = fit_at(fits, x, arm)
            variance = (
                calibration.shrunk_variance(noise, arm, squares, freedom) if pooled else squares / freedom
            )
            bounds[arm, 0], bounds[arm, 1] = fit, variance * leverage
            weights[arm] = samples < least
            forced |= samples < least
            if best < 0 or fit > bounds[best, 0]:
                best = arm
    if not forced:
        for arm in range(len(weights)):
            gap = bounds[best, 0] - bounds[arm, 0]
            weights[arm] = eligible[arm] and gap * gap <= z * z * (bounds[best, 1] + bounds[arm, 1])
