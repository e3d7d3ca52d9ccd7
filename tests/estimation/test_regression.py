"""Local polynomial regression against NumPy's least squares."""

from itertools import product

import numpy as np
import pytest

from sacb.errors import InputError
from sacb.estimation.regression import local_polynomial


@pytest.mark.parametrize(("dim", "degree"), [(1, 0), (1, 1), (1, 6), (2, 0), (2, 3), (3, 2), (5, 1)])
def test_matches_least_squares(dim, degree):
    generator = np.random.default_rng(dim)
    x, points = generator.random((3000, dim)), generator.random((12, dim))
    y = np.sin(5 * x).sum(axis=1) + generator.normal(size=len(x))
    powers = np.array([p for p in product(range(degree + 1), repeat=dim) if sum(p) <= degree])
    expected = []
    for point in points:
        near = (abs(x - point) <= 0.4).all(axis=1)
        design = ((x[near] - point)[:, None] ** powers).prod(axis=2)
        expected.append(np.linalg.lstsq(design, y[near], rcond=None)[0][0])
    assert local_polynomial(x, y, points, 0.4, degree) == pytest.approx(expected, abs=1e-7)


def test_empty_and_degenerate_windows():
    fits = local_polynomial([0, 0, 10, 11], [1, 3, 5, 7], [0.5, 5, 10.25], 1, 3)
    assert fits == pytest.approx([2, np.nan, 5.5], nan_ok=True)
    assert np.isnan(local_polynomial([], [], [0.5], 1, 1)).all()
    assert local_polynomial([0.1 + 0.2, 0.3], [0, 1], [0.5], 1, 1) == pytest.approx([0.5])


def test_rows_on_a_line_give_the_fit_along_it():
    t = np.linspace(0, 1, 50)
    assert local_polynomial(np.column_stack([t, t]), t**2, [0.3, 0.3], 0.2, 2) == pytest.approx([0.09])


def test_a_window_includes_its_edges():
    assert local_polynomial([0, 1, 2, 3], [1, 2, 6, 100], [1], 1, 0) == pytest.approx([3])


@pytest.mark.parametrize("bandwidth", [30, 1e6])
def test_far_from_the_origin(bandwidth):
    t = np.arange(100.0)
    fit = local_polynomial(1e9 + t, 1e9 + t**3, [1e9 + 40.5], bandwidth, 3)
    assert fit - 1e9 == pytest.approx([40.5**3], abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1, np.nan]}, r"y\[1\] is nan"),
        ({"y": [1, 2, 3]}, "x must have shape"),
        ({"points": [[0, 0]]}, "points must have shape"),
        ({"bandwidth": 0}, "bandwidth"),
        ({"degree": 1.5}, "degree"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(InputError, match=message):
        local_polynomial(**{"x": [0, 1], "y": [1, 2], "points": [0], "bandwidth": 1, "degree": 1, **change})
