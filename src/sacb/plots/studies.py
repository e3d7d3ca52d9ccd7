"""The figures of `sacb reproduce`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from sacb.arrays import Floats
from sacb.plots.style import COLOURS, DASHES, UNDECIDED, new_panels

_MARKERS = "os^D*<>v"
_MOST_MARKERS = 30
_CONTROL = "#707070"
# A logarithmic axis spans at least this ratio, so that noise does not look like a difference.
_LEAST_RATIO = 4


class Series(NamedTuple):
    """A curve with its intervals. If `x` is NaN it is a horizontal line.

    A `guide` is a thin black line, and a `control` is grey and dotted.
    """

    label: str
    x: Floats
    y: Floats
    band: tuple[Floats, Floats] | None = None
    guide: bool = False
    control: bool = False


class Panel(NamedTuple):
    title: str
    series: list[Series]
    vertical_line: float | None = None


class PriceMap(NamedTuple):
    """The price of adapting on a grid, with shape (len(x), len(y)), and one point to mark with a star."""

    title: str
    ylabel: str
    x: Floats
    y: Floats
    prices: Floats
    star: tuple[float, float]


def plot_panels(
    panels: Sequence[Panel],
    xlabel: str,
    ylabel: str,
    *,
    log_x: bool = False,
    log_y: bool = False,
    top: float | None = None,
) -> Figure:
    """Panels with one legend, in which a label keeps its colour."""
    figure, all_axes = new_panels(len(panels), (9, 0.8 + 3.3 * ((len(panels) + 1) // 2)))
    # Guides come last, since they take no colour.
    every = sorted((series for panel in panels for series in panel.series), key=lambda series: series.guide)
    labels = list(dict.fromkeys(series.label for series in every))
    handles = {}
    for panel, axes in zip(panels, all_axes, strict=True):
        axes.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
        for series in panel.series:
            _draw_line(axes, series, labels.index(series.label))
            handles[series.label] = axes.lines[-1]
        # Fixed before the intervals are drawn, since one that reaches 0 would stretch a logarithmic axis.
        axes.margins(y=0.08)
        low, high = (0, top) if top else axes.get_ylim()
        widening = max(_LEAST_RATIO * low / high, 1) ** 0.5 if log_y else 1
        axes.set_ylim(low / widening, high * widening)
        for series in panel.series:
            _draw_interval(axes, series, labels.index(series.label))
        if panel.vertical_line is not None:
            axes.axvline(panel.vertical_line, color="grey", linestyle=":", linewidth=1)
        axes.xaxis.set_major_formatter("{x:,.10g}")
        if log_x:
            left, right = axes.get_xlim()
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if right / left < 200 else (1,)))
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.locator_params(axis="x", nbins=6 if panel.vertical_line else 4)
        if log_y:
            axes.yaxis.set_major_locator(LogLocator(subs=_ticks(high / low)))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter("{x:,.10g}")
        axes.set_title(panel.title, loc="left", fontsize="medium")
        axes.set(xlabel=xlabel, ylabel=ylabel)
        axes.grid(alpha=0.25)
    columns = 2 if len(labels) == 4 else 3
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=columns, frameon=False, handlelength=3
    )
    return figure


def plot_prices(maps: Sequence[PriceMap]) -> Figure:
    """Heat maps against γ, with one colour scale. They are grey where the price is not above 0."""
    figure, all_axes = new_panels(len(maps), (9, 4.1))
    highest = max(grid.prices.max() for grid in maps)
    for axes, grid in zip(all_axes, maps, strict=True):
        axes.set(facecolor=UNDECIDED, xlabel="γ", ylabel=grid.ylabel)
        axes.set_title(grid.title, loc="left", fontsize="medium", pad=10)
        mesh = axes.pcolormesh(
            grid.x, grid.y, np.ma.masked_less_equal(grid.prices.T, 0), vmin=0, vmax=highest
        )
        axes.plot(
            *grid.star, "*", color="white", markeredgecolor="black", markersize=14, clip_on=False, zorder=3
        )
    figure.colorbar(mesh, ax=all_axes, label="Extra exponent of T")
    return figure


def _ticks(ratio: float) -> tuple[float, ...]:
    """The multiples of each power of ten to label, on a logarithmic axis whose ends have this ratio."""
    return (1, 1.5, 2, 3, 5, 7) if ratio < 20 else (1, 2, 5) if ratio < 1000 else (1,)


def _draw_line(axes: Axes, series: Series, index: int) -> None:
    dashes = DASHES[index % len(DASHES)]
    if series.guide:
        axes.plot(series.x, series.y, "k--", linewidth=1, zorder=3)
    elif series.control:
        axes.plot(series.x, series.y, ":", color=_CONTROL, marker=_MARKERS[index], markerfacecolor="white")
    elif np.isnan(series.x).all():
        axes.axhline(series.y[0], color=COLOURS[index], linestyle=dashes, linewidth=1.8)
    elif len(series.x) > _MOST_MARKERS:
        axes.plot(series.x, series.y, color=COLOURS[index], linestyle=dashes if index else "-", linewidth=1.8)
    else:
        size = 4 if len(series.x) > 1 else 9
        axes.plot(series.x, series.y, color=COLOURS[index], marker=_MARKERS[index], markersize=size)


def _draw_interval(axes: Axes, series: Series, index: int) -> None:
    if series.band is None:
        return
    low, high = (np.clip(end, *axes.get_ylim()) for end in series.band)
    colour = _CONTROL if series.control else COLOURS[index]
    if np.isnan(series.x).all():  # Side by side at the right edge.
        axes.vlines(1 - 0.012 * index, low, high, colour, transform=axes.get_yaxis_transform())
    elif len(series.x) > _MOST_MARKERS:
        axes.fill_between(series.x, low, high, color=colour, alpha=0.15, linewidth=0)
    else:
        axes.vlines(series.x, low, high, colour, alpha=0.5)
