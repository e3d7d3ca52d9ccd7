"""The smoothness of a function, from noisy values of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.estimation.bias import MAX_JOINT_DIM, measure_bias, roughest
from sacb.estimation.polynomials import degree_for
from sacb.estimation.slopes import slope_likelihood


@dataclass(frozen=True)
class SmoothnessEstimate:
    smoothness: float
    interval: tuple[float, float]
    lipschitz: float
    noise: float
    conclusive: bool
    reason: str | None


def estimate_smoothness(x: Any, y: Any, smoothness: tuple[float, float] = (0.1, 1.0)) -> SmoothnessEstimate:
    y = arguments.floats("y", y)
    x = arguments.floats("x", x).reshape(len(y), -1)
    x = (x - x.min(axis=0)) / np.maximum(np.ptp(x, axis=0), 1e-300)
    return estimate_jointly([(x, y)], arguments.smoothness_range(smoothness))


def estimate_jointly(
    samples: Sequence[tuple[Floats, Floats]], smoothness: tuple[float, float]
) -> SmoothnessEstimate:
    low, high = smoothness
    samples = [(x.reshape(len(y), -1), y) for x, y in samples if len(y) > 2]
    unit = max((float(y.std()) for _, y in samples), default=0.0) or 1.0
    views = [
        (np.ascontiguousarray(part), (y - y.mean()) / unit)
        for x, y in samples
        for part in ([x] if x.shape[1] <= MAX_JOINT_DIM else x.T[:, :, None])
    ]
    measured = [measure_bias(x, y, max(int(high), 1)) for x, y in views]
    noise = unit * math.sqrt(max((variance for _, variance in measured), default=0.0))
    curves = [
        [bias for bias in roughest(arms) if bias.clear]
        for arms in zip(*(curves for curves, _ in measured), strict=True)
    ]
    grid = np.linspace(low - 0.5, high + 1, 800)
    belief = np.ones(len(grid))
    for degree, curve in enumerate(curves):
        if len(curve) >= 3:
            belief *= slope_likelihood(curve, np.minimum(grid, degree + 1)) + 0.01
    below, middle, above = np.interp([0.05, 0.5, 0.95], belief.cumsum() / belief.sum(), grid).clip(low, high)
    conclusive = any(len(curve) >= 3 for curve in curves)
    if not conclusive:
        below, middle, above = low, high, high
    curve = curves[min(degree_for(middle), len(curves) - 1)] if curves else []
    lipschitz = unit * max((12**0.5 * bias.peak / bias.side**middle for bias in curve), default=0.0)
    reason = None if conclusive else "too few scales stand clear of the noise"
    return SmoothnessEstimate(
        float(middle), (float(below), float(above)), float(lipschitz), noise, conclusive, reason
    )
