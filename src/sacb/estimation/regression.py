"""Local polynomial regression."""

from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats, Ints
from sacb.compiling import kernel
from sacb.errors import InputError
from sacb.estimation.polynomials import (
    MAX_MONOMIALS,
    add_sample,
    evaluate,
    factorise,
    fill_terms,
    monomial_table,
)
from sacb.estimation.samples import checked_sample, finite


def local_polynomial(x: Any, y: Any, points: Any, bandwidth: float, degree: int) -> Floats:
    """At each point, the value of the least-squares polynomial through the rows near it.

    A window without rows gives NaN. Monomials that a window's rows cannot determine are left out, highest
    first, so one row gives its own value and two give a line.

    Args:
        x: Features of shape (n,) or (n, d).
        y: Values of shape (n,).
        points: Where to fit, of shape (m, d). With one feature (m,) will do, and (d,) is one point.
        bandwidth: A row is near a point if it is within this distance on every axis, in the units of `x`.
        degree: The polynomial's total degree. 0 gives the window's mean.

    Returns:
        An array of shape (m,).
    """
    x, y = checked_sample(x, y)
    dim = x.shape[1]
    points = finite("points", points)
    if points.ndim < 2 and (dim == 1 or points.size == dim):
        points = points.reshape(-1, dim)
    if points.ndim != 2 or points.shape[1] != dim:
        raise InputError(f"points must have shape (m, {dim}) to match x, not {points.shape}")
    bandwidth = arguments.positive("bandwidth", bandwidth)
    table = monomial_table(dim, arguments.whole("degree", degree, 0, MAX_MONOMIALS))

    # Sorting by the widest feature narrows the search for each window's rows to a slab.
    axis = int(np.ptp(x, axis=0).argmax()) if len(x) else 0
    order = np.argsort(x[:, axis])
    x, y = np.ascontiguousarray(x[order]), y[order]
    reach = bandwidth + 4 * np.spacing(abs(points[:, axis]) + bandwidth)
    slabs = np.searchsorted(x[:, axis], np.column_stack([points[:, axis] - reach, points[:, axis] + reach]))

    size = len(table) + 1
    members, fits = np.empty(len(x), np.int64), np.empty(len(points))
    window, factor = np.empty((2, size, size))
    _fit(x, y, points, slabs, bandwidth, table, members, np.empty(dim), np.empty(size), window, factor, fits)
    return fits


@kernel
def _fit(
    x: Floats,
    y: Floats,
    points: Floats,
    slabs: Ints,
    bandwidth: float,
    table: Ints,
    members: Ints,
    centre: Floats,
    terms: Floats,
    window: Floats,
    factor: Floats,
    fits: Floats,
) -> None:
    dim = x.shape[1]
    for point in range(len(points)):
        count = 0
        for row in range(slabs[point, 0], slabs[point, 1]):
            near = True
            for axis in range(dim):
                near &= abs(x[row, axis] - points[point, axis]) <= bandwidth
            members[count] = row
            count += near
        if count == 0:
            fits[point] = np.nan
            continue
        # The rows' own centre and radius keep the fit well conditioned when they fill little of the window.
        first, radius = members[0], 0.0
        for axis in range(dim):
            low = high = x[first, axis]
            for row in members[:count]:
                low, high = min(low, x[row, axis]), max(high, x[row, axis])
            centre[axis] = (low + high) / 2
            radius = max(radius, (high - low) / 2)
        # Rows that differ only by rounding must not determine a slope.
        if radius <= 1e-12 * bandwidth:
            radius = bandwidth
        window[:] = 0.0
        for row in members[:count]:
            fill_terms(table, x[row], centre, radius, y[row] - y[first], terms)
            add_sample(window, terms, 1.0)
        factorise(window, factor)
        fill_terms(table, points[point], centre, radius, 0.0, terms)
        fits[point] = y[first] + evaluate(factor, terms)[0]
