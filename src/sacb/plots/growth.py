"""Final regret against the horizon, with fitted power laws."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sacb.arrays import Floats
from sacb.plots.style import COLOURS, LINE_STYLES, drawable, new_panels

_MARKERS = "os^Dv<>"


class Growth(NamedTuple):
    """A policy's mean regret and interval at each horizon, and the slope of its fit, which may be NaN."""

    label: str
    horizons: Floats
    mean: Floats
    low: Floats
    high: Floats
    slope: float


def plot_growth(panels: list[tuple[str, list[Growth], float | None]]) -> Figure:
    """A panel for each title, its curves and the exponent of its guide, if any. Titles are labels too."""
    panel_height = 3.5 + 0.22 * max(len(curves) + (guide is not None) for _, curves, guide in panels)
    longest_label = max(len(curve.label) for _, curves, _ in panels for curve in curves)
    panel_width = max(5.2, 1.4 + 0.075 * longest_label)  # The legend lies below the axes, and must fit.
    size = (panel_width * min(len(panels), 2), panel_height * ((len(panels) + 1) // 2))
    figure, all_axes = new_panels(len(panels), size)
    for axes, (title, curves, guide) in zip(all_axes, panels, strict=True):
        axes.set_title(drawable(title), loc="left", fontsize="medium")
        _draw_panel(axes, curves, guide)
    return figure


def _draw_panel(axes: Axes, curves: list[Growth], guide: float | None) -> None:
    axes.set(xscale="log", yscale="log", xlabel="Horizon $T$", ylabel="Regret (mean and 95% interval)")
    axes.set_xlim(curves[0].horizons.min() / 1.3, curves[0].horizons.max() * 1.3)
    handles: list[Any] = []
    labels = [drawable(curve.label) for curve in curves]
    for index, curve in enumerate(curves):
        colour, shown = COLOURS[index % len(COLOURS)], curve.mean > 0
        horizons, mean = curve.horizons[shown], curve.mean[shown]
        (points,) = axes.plot(horizons, mean, _MARKERS[index % len(_MARKERS)], color=colour, markersize=5)
        axes.vlines(horizons, curve.low[shown], curve.high[shown], color=colour, linewidth=1.2)
        # A least-squares line passes through the mean of its points.
        fit = np.full(len(mean), np.nan)
        if not np.isnan(curve.slope):
            fit = np.exp(np.log(mean).mean() + curve.slope * (np.log(horizons) - np.log(horizons).mean()))
        (line,) = axes.plot(horizons, fit, color=colour, linestyle=LINE_STYLES[index % len(LINE_STYLES)])
        handles.append((line, points))
    if guide is not None:
        # It starts just under the lowest curve, so that a steeper one is seen to draw away.
        horizons = curves[0].horizons
        start = min((curve.mean[0] for curve in curves if curve.mean[0] > 0), default=1.0) / 1.25
        handles += axes.plot(
            horizons, start * (horizons / horizons[0]) ** guide, "--", color="grey", linewidth=1
        )
        labels.append(f"$T^{{{guide:.3g}}}$")
    axes.grid(alpha=0.25)
    axes.legend(
        handles,
        labels,
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(0, -0.17),
        handlelength=3,
        fontsize="small",
    )
