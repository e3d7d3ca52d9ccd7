"""Curves with their intervals, in panels: the figures of simulations, sweeps and the paper's studies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from sacb.arrays import Array, Floats
from sacb.plots.style import COLOURS, drawable, new_panels

_MARKERS = "os^D*<>v"
# Curves often coincide, and dashes let the one beneath show through.
_LINE_STYLES = ("-", "--", "-.", ":", (0, (6, 2, 1, 2, 1, 2)))
# A curve with more points than this has no markers, and a band in place of error bars.
_MOST_MARKERS = 30
_CONTROL = "#707070"
# A logarithmic axis spans at least this ratio, so that noise does not look like a difference.
_LEAST_RATIO = 4


class Curve(NamedTuple):
    """Points with intervals from `low` to `high`. If `x` is NaN it is a horizontal line.

    With a `slope`, the line is the power law of that slope that fits the points. A `guide` is a thin black
    line, and a `control` is grey and dotted. In a label or a title, `$...$` is mathematics.
    """

    label: str
    x: Array
    y: Floats
    low: Floats | None = None
    high: Floats | None = None
    slope: float | None = None
    guide: bool = False
    control: bool = False


class Panel(NamedTuple):
    title: str
    curves: list[Curve]
    true_smoothness: float | None = None  # Marked by a vertical line.


def plot_panels(
    panels: Sequence[Panel],
    xlabel: str,
    ylabel: str,
    *,
    log_x: bool = False,
    log_y: bool = False,
    top: float | None = None,
    own_legends: bool = False,
) -> Figure:
    """Panels in rows of two. Without `own_legends` they share one, and a label keeps its colour."""
    # Guides come last, since they take no colour.
    every = sorted((curve for panel in panels for curve in panel.curves), key=lambda curve: curve.guide)
    labels = list(dict.fromkeys(curve.label for curve in every))
    width, height = (8.0, 3.8) if len(panels) == 1 else (4.5, 3.3)
    if own_legends:  # They lie below the axes, and must fit.
        width = max(5.2, 1.4 + 0.075 * max(map(len, labels)))
        height = 3.1 + 0.22 * max(len(panel.curves) for panel in panels)
    size = width * min(len(panels), 2), 0.8 + height * ((len(panels) + 1) // 2)
    figure, all_axes = new_panels(len(panels), size)
    legend: dict[str, Any] = {}
    for panel, axes in zip(panels, all_axes, strict=True):
        axes.set(xlabel=xlabel, xscale="log" if log_x else "linear")
        axes.set(ylabel=ylabel, yscale="log" if log_y else "linear")
        styles = range(len(panel.curves)) if own_legends else [labels.index(c.label) for c in panel.curves]
        handles = _draw_panel(axes, panel, styles, top)
        legend |= handles
        if own_legends:
            _add_legend(axes, handles, loc="upper left", bbox_to_anchor=(0, -0.17), fontsize="small")
        elif len(panels) == 1:
            _add_legend(axes, handles, loc="upper left")
    if len(panels) > 1 and not own_legends:
        _add_legend(figure, legend, loc="outside lower center", ncols=2 if len(legend) == 4 else 3)
    return figure


def _add_legend(owner: Axes | Figure, handles: dict[str, Any], **options: Any) -> None:
    owner.legend(handles.values(), map(drawable, handles), frameon=False, handlelength=3, **options)


def _draw_panel(axes: Axes, panel: Panel, styles: Sequence[int], top: float | None) -> dict[str, Any]:
    """Draw each curve in the style of that number, and return the legend's handles by label."""
    is_log, styled = axes.get_yscale() == "log", list(zip(panel.curves, styles, strict=True))
    if axes.get_xscale() == "log":  # Matplotlib finds no limits for a single point.
        x = np.concatenate([curve.x for curve in panel.curves])
        axes.set_xlim(x.min() / 1.3, x.max() * 1.3)
    handles = {curve.label: _draw_line(axes, curve, style) for curve, style in styled}
    axes.margins(y=0.08)
    if is_log:  # Fixed before the intervals are drawn, since one that reaches 0 would stretch the axis.
        low, high = axes.get_ylim()
        widening = max(_LEAST_RATIO * low / high, 1) ** 0.5
        axes.set_ylim(low / widening, high * widening)
    for curve, style in styled:
        _draw_intervals(axes, curve, style)
    if not is_log and len(panel.curves[0].x) > _MOST_MARKERS:  # Regret against time starts at the origin.
        axes.set(xlim=(0, panel.curves[0].x[-1]), ylim=(0, top))
    if panel.true_smoothness is not None:
        handles["The true β"] = axes.axvline(panel.true_smoothness, color="grey", linestyle=":", linewidth=1)
    _set_ticks(axes)
    axes.set_title(drawable(panel.title), loc="left", fontsize="medium", wrap=True)
    axes.grid(alpha=0.25)
    return handles


def _set_ticks(axes: Axes) -> None:
    """Plain numbers. A logarithmic axis that spans few powers of ten also gets some of their multiples."""
    x_ratio, y_ratio = (high / low if low > 0 else 1 for low, high in (axes.get_xlim(), axes.get_ylim()))
    x_multiples = (1, 3) if x_ratio < 200 else (1,)
    y_multiples = (1, 1.5, 2, 3, 5, 7) if y_ratio < 20 else (1, 2, 5) if y_ratio < 1000 else (1,)
    for axis, multiples in ((axes.xaxis, x_multiples), (axes.yaxis, y_multiples)):
        axis.set_major_formatter("{x:,.10g}")
        if axis.get_scale() == "log":
            axis.set_major_locator(LogLocator(subs=multiples))
            axis.set_minor_formatter(NullFormatter())
    if axes.get_xscale() == "linear":
        axes.locator_params(axis="x", nbins=4)


def _draw_line(axes: Axes, curve: Curve, style: int) -> Any:
    x, y = curve.x, np.where((curve.y > 0) | (axes.get_yscale() != "log"), curve.y, np.nan)
    colour, marker = COLOURS[style % len(COLOURS)], _MARKERS[style % len(_MARKERS)]
    line: dict[str, Any] = {"color": colour, "linestyle": _LINE_STYLES[style % len(_LINE_STYLES)]}
    if curve.guide:
        return axes.plot(x, y, "k--", linewidth=1, zorder=3)[0]
    if curve.control:
        return axes.plot(x, y, ":", color=_CONTROL, marker=marker, markerfacecolor="white")[0]
    if np.isnan(x).all():
        return axes.axhline(y[0], **line)
    if curve.slope is not None:
        # A least-squares line passes through the mean of its points.
        fit = np.exp(np.log(y).mean() + curve.slope * (np.log(x) - np.log(x).mean()))
        return *axes.plot(x, y, marker, color=colour, markersize=5), *axes.plot(x, fit, **line)
    if len(x) > _MOST_MARKERS:
        return axes.plot(x, y, linewidth=2, **line)[0]
    return axes.plot(x, y, color=colour, marker=marker, markersize=4 if len(x) > 1 else 9)[0]


def _draw_intervals(axes: Axes, curve: Curve, style: int) -> None:
    if curve.low is None or curve.high is None:
        return
    colour = _CONTROL if curve.control else COLOURS[style % len(COLOURS)]
    if np.isnan(curve.x).all():  # Side by side at the right edge.
        axes.vlines(1 - 0.012 * style, curve.low, curve.high, colour, transform=axes.get_yaxis_transform())
    elif len(curve.x) > _MOST_MARKERS:
        axes.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.18, linewidth=0)
    else:
        axes.vlines(curve.x, curve.low, curve.high, colour, alpha=0.5)
