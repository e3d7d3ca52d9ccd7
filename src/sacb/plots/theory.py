"""The two panels of the theory figure: projection errors by level, and the margin condition."""

from collections.abc import Collection

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sacb.arrays import Floats, Ints
from sacb.plots.style import COLOURS


def draw_errors(
    axes: Axes, title: str, errors: Floats, tested: Collection[int], reach: int, horizon: int
) -> None:
    """`errors` is by level and degree. Levels up to `reach` are shaded, and degrees not `tested` are pale."""
    axes.set(xlabel="Level l, with cells of side $2^{-l}$", ylabel="Largest projection error", yscale="log")
    axes.set_title(title, loc="left", fontsize=11)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.axvspan(0, reach, color="0.92", linewidth=0, label=f"In reach of T = {horizon:,}")
    for degree, by_level in enumerate(errors.T):
        if by_level.any():
            shown = np.where(by_level > 0, by_level, np.nan)
            suffix, alpha = ("", 1) if degree in tested else (", not tested", 0.35)
            label = f"Degree {degree}{suffix}"
            axes.plot(shown, "o-", markersize=3, color=COLOURS[degree], alpha=alpha, label=label)
    if not errors.any():
        axes.text(0.5, 0.5, "Every error is 0", ha="center", transform=axes.transAxes)
        axes.set(yscale="linear", yticks=[])
    _grid_and_legend(axes)


def draw_error_bound(axes: Axes, levels: Ints, b: float, smoothness: float) -> None:
    label = rf"$b\,2^{{-l\beta}}$ with b = {b:.3g}, $l_0$ = {levels[0]}"
    axes.plot(levels, b * 2 ** (-smoothness * levels), "k--", label=label)
    _grid_and_legend(axes)


def draw_margin(
    axes: Axes, title: str, gaps: Floats, shares: Floats, bound: tuple[float, float] | None
) -> None:
    """`bound` is (C₀, α), for the line C₀·δ^α."""
    axes.set(xlabel="δ", ylabel="P(0 < gap ≤ δ)", xscale="log", yscale="log")
    axes.set_title(title, loc="left", fontsize=11, wrap=True)
    if len(gaps):
        axes.plot(gaps, shares, "o", markersize=3, color=COLOURS[0], label="Measured")
    if bound:
        constant, exponent = bound
        line = np.exp(np.minimum(np.log(constant) + exponent * np.log(gaps), 0))
        axes.plot(gaps, line, "k--", label=rf"$C_0\,\delta^\alpha$ with $C_0$ = {constant:.3g}")
    _grid_and_legend(axes)


def _grid_and_legend(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    if axes.lines:
        axes.legend(edgecolor="white", fontsize=9)
