"""The figures of `sacb reproduce`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from pandas import DataFrame

from sacb.arrays import Floats
from sacb.plots.style import COLOURS, UNDECIDED, Picture

_MARKERS, _DASHES = "os^D*<>v", ("--", "-.", ":", (0, (6, 2, 1, 2, 1, 2)))
_MOST_MARKERS = 30
# A logarithmic axis spans at least this, lest noise pass for a difference.
_LEAST_RATIO = 4


class Series(NamedTuple):
    """A curve with its intervals. One whose `x` is NaN is a level line, and a `guide` is a thin black one."""

    label: str
    x: Floats
    y: Floats
    band: tuple[Floats, Floats] | None = None
    guide: bool = False

    @classmethod
    def of(cls, label: str, rows: DataFrame, x: str, y: str = "regret") -> "Series":
        xs, ys, low, high = (rows[name].to_numpy(float) for name in (x, y, "low", "high"))
        return cls(label, xs, ys, (low, high))


class Panel(NamedTuple):
    title: str
    series: list[Series]
    upright: float | None = None


def series_of(data: DataFrame, x: str, labels: Mapping[str, str]) -> list[Series]:
    """A series for each labelled policy that the data hold."""
    by_policy = dict(iter(data.groupby("policy")))
    return [Series.of(label, by_policy[policy], x) for policy, label in labels.items() if policy in by_policy]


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
    figure, all_axes = _new_panels(len(panels))
    labels = list(dict.fromkeys(series.label for panel in panels for series in panel.series))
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
        if panel.upright is not None:
            axes.axvline(panel.upright, color="grey", linestyle=":", linewidth=1)
        if not log_x:
            axes.xaxis.set_major_formatter("{x:,.10g}")
            axes.locator_params(axis="x", nbins=6 if panel.upright else 4)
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


def plot_prices(prices: DataFrame, stars: Sequence[tuple[float, float]]) -> Figure:
    """The price of adapting under each of the two bounds, on square grids."""
    figure, all_axes = _new_panels(2)
    rough, lipschitz = prices[prices["smooth"] <= 1], prices[prices["smooth"] > 1]
    maps = [
        ("β < γ ≤ 1, with α = 0.99/γ", "β/γ", rough, rough["rough"] / rough["smooth"]),
        ("β = 1 < γ", "α", lipschitz, lipschitz["margin"]),
    ]
    for axes, star, (title, ylabel, rows, heights) in zip(all_axes, stars, maps, strict=True):
        side = rows["smooth"].nunique()
        x, y, price = (
            column.to_numpy().reshape(side, -1) for column in (rows["smooth"], heights, rows["price"])
        )
        axes.set(facecolor=UNDECIDED, xlabel="γ", ylabel=ylabel)
        axes.set_title(title, loc="left", fontsize="medium", pad=10)
        mesh = axes.pcolormesh(
            x[:, 0], y[0], np.ma.masked_less_equal(price.T, 0), vmin=0, vmax=prices["price"].max()
        )
        axes.plot(*star, "*", color="white", markeredgecolor="black", markersize=14, clip_on=False, zorder=3)
    figure.colorbar(mesh, ax=all_axes, label="Extra exponent of T")
    return figure


def _new_panels(count: int) -> tuple[Figure, list[Axes]]:
    rows = (count + 1) // 2
    figure = Picture(figsize=(9, 0.8 + 3.3 * rows), dpi=130, layout="constrained")
    all_axes = [figure.add_subplot(rows, 2, index + 1) for index in range(count)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def _ticks(ratio: float) -> tuple[float, ...]:
    """Where each decade is labelled, on an axis whose ends have this ratio."""
    return (1, 1.5, 2, 3, 5, 7) if ratio < 20 else (1, 2, 5) if ratio < 1000 else (1,)


def _draw_line(axes: Axes, series: Series, index: int) -> None:
    dashes = _DASHES[index % len(_DASHES)]
    if series.guide:
        axes.plot(series.x, series.y, "k--", linewidth=1, zorder=3)
    elif np.isnan(series.x).all():
        axes.axhline(series.y[0], color=COLOURS[index], linestyle=dashes, linewidth=1.8)
    elif len(series.x) > _MOST_MARKERS:
        axes.plot(series.x, series.y, color=COLOURS[index], linestyle=dashes if index else "-", linewidth=1.8)
    else:
        axes.plot(
            series.x,
            series.y,
            color=COLOURS[index],
            marker=_MARKERS[index],
            markersize=4 if len(series.x) > 1 else 9,
        )


def _draw_interval(axes: Axes, series: Series, index: int) -> None:
    if series.band is None:
        return
    low, high = (np.clip(end, *axes.get_ylim()) for end in series.band)
    colour = COLOURS[index]
    if np.isnan(series.x).all():  # Side by side at the right edge.
        axes.vlines(1 - 0.012 * index, low, high, colour, transform=axes.get_yaxis_transform())
    elif len(series.x) > _MOST_MARKERS:
        axes.fill_between(series.x, low, high, color=colour, alpha=0.15, linewidth=0)
    else:
        axes.vlines(series.x, low, high, colour, alpha=0.5)
