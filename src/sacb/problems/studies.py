"""The two problems of the simulation study of Gur, Momeni and Wager."""

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.compiling import kernel
from sacb.problems.problem import Problem


def study(*, smoothness: float, slots: float, bumps: int, height: float, horizon: int) -> Problem:
    """On the left half both arms pay the same curve. On the right the first has bumps of alternating sign."""
    signs = np.zeros(int(slots) + 1)
    signs[:bumps] = (-1.0) ** np.arange(bumps)
    peaks = signs * height * (4 * slots) ** -smoothness

    def payoffs(contexts: Floats) -> Floats:
        x = arguments.floats("x", contexts)[:, 0]
        power, means = np.empty(len(x)), np.empty((len(x), 2))
        _bases(x, float(slots), power)
        # NumPy's logarithm and exponential are together faster than its power.
        np.exp(smoothness * np.log(power, out=power), out=power)
        _payoffs(x, power, 2**-smoothness, float(slots), peaks, means)
        return means

    return Problem(payoffs, dim=1, noise=0.05, horizon=horizon)


# Both kernels multiply by the indicator of x < ½, since a branch on it would be mispredicted half the time.
@kernel
def _bases(x: Floats, slots: float, bases: Floats) -> None:
    """The base of the power β: x on the left half, and on the right a triangle wave with `slots` periods."""
    for row in range(len(x)):
        left = 1.0 * (x[row] < 0.5)
        position = slots * (2 - 2 * x[row])
        tent = 1 - abs(2 * (position - np.floor(position)) - 1)
        bases[row] = max(left * x[row] + (1 - left) * tent, 1e-300)


@kernel
def _payoffs(x: Floats, powers: Floats, top: float, slots: float, peaks: Floats, means: Floats) -> None:
    for row in range(len(x)):
        left = 1.0 * (x[row] < 0.5)
        slot = min(np.uint32(slots * (2 - 2 * x[row])), np.uint32(len(peaks) - 1))
        means[row, 1] = 0.5 + left * (top - powers[row]) / 2
        means[row, 0] = means[row, 1] + (1 - left) * peaks[slot] * powers[row]
