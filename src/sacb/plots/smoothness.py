"""Bias against scale, above the noise floor."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from sacb.arrays import Floats, Mask
from sacb.plots.style import COLOURS, new_figure

_FITS = ("constants", "lines", "quadratics", "cubics")


def plot_smoothness(
    title: str,
    degree: int,
    averaged: bool,
    scales: Floats,
    bias: Floats,
    floor: Floats,
    clear: Mask,
    slope: float | None,
) -> Figure:
    """The arguments are as in `SmoothnessEstimate`. A line of that `slope` is drawn through the points."""
    fits = _FITS[degree] if degree < len(_FITS) else f"fits of degree {degree}"
    where = "average" if averaged else "worst"
    figure, axes = new_figure(
        textwrap.fill(title, 85),
        "Side of the window, as a share of the range",
        f"Bias of local {fits}, {where} window",
    )
    if not len(scales):
        axes.set(xticks=[], yticks=[])
        return figure

    bottom = min([floor.min(), *bias[clear]]) / 2
    axes.fill_between(scales, bottom, floor, color="0.88", linewidth=0, label="Noise floor")
    if clear.any():
        axes.plot(scales[clear], bias[clear], "o", color=COLOURS[0], label="Clear of the noise")
    if not clear.all():
        faint = np.maximum(bias[~clear], bottom)
        axes.plot(scales[~clear], faint, "o", color="0.45", fillstyle="none", label="Within the noise")
    if slope is not None and clear.any():
        # The power law is a limit, so the line is drawn through the finer half of the points.
        heights = (bias / scales**slope)[clear]
        line = np.median(heights[len(heights) // 2 :]) * scales**slope
        axes.plot(scales, line, color=COLOURS[1], zorder=1.5, label=f"Slope {slope:.2f}")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    axes.set_ylim(bottom=bottom)
    axes.xaxis.set_major_formatter(lambda side, _: f"1/{1 / side:,.0f}" if side < 1 else f"{side:g}")
    axes.grid(alpha=0.25)
    figure.legend(frameon=False, loc="outside lower center", ncols=4)
    return figure
