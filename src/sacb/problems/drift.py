"""Problems whose payoffs change during a run. The time t goes from 0 to 1, whatever the horizon."""

import numpy as np

from sacb.arrays import Floats
from sacb.problems.problem import Problem


def _three_waves(position: Floats) -> Floats:
    return 0.5 + 0.2 * np.sin(2 * np.pi * (position[:, None] + np.arange(3) / 3))


def flip() -> Problem:
    """Three waves, which change places halfway through the run."""
    return Problem(lambda x, t: _three_waves(x[:, 0] + (t >= 0.5) / 3), 2, drifting=True)


def seasons() -> Problem:
    """Three waves, which slide through one period during the run."""
    return Problem(lambda x, t: _three_waves(x[:, 0] + t), 2, drifting=True)


def tide() -> Problem:
    """Three waves, which rise and fall together, so the best arm never changes."""

    def payoffs(x: Floats, t: Floats) -> Floats:
        return _three_waves(x[:, 0]) + 0.2 * np.sin(4 * np.pi * t)[:, None]

    return Problem(payoffs, 2, drifting=True)


def wearout() -> Problem:
    """Three arms, of which the best fades steadily."""

    def payoffs(x: Floats, t: Floats) -> Floats:
        return np.column_stack([0.1 + 0.5 * (1 - t) * x[:, 0], 0.1 + 0.2 * x[:, 1], np.full(len(x), 0.2)])

    return Problem(payoffs, 2, drifting=True)


def district() -> Problem:
    """Two arms, which swap halfway through the run, but only in one region."""

    def payoffs(x: Floats, t: Floats) -> Floats:
        sign = np.where((t >= 0.5) & (x[:, 1] > 0.7), -1, 1)
        return 0.5 + np.outer(sign * np.sin(2 * np.pi * x[:, 0]), [0.25, -0.25])

    return Problem(payoffs, 2, drifting=True)


def comeback() -> Problem:
    """Three arms, of which the worst becomes the best halfway through the run."""
    return Problem(
        lambda x, t: np.column_stack([0.4 + 0.2 * x, np.where(t >= 0.5, 0.8, 0.2)]), 2, drifting=True
    )
