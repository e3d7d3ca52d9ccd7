"""The figures of an evaluation's report. They are narrow, so that their text can be read on a phone."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sacb.arrays import Floats, Ints, Mask
from sacb.plots.labels import literal
from sacb.plots.style import COLOURS, new_figure

NEUTRAL = "#707070"
_WIDTH, _MAX_LABEL_CHARACTERS, _UNDECIDED_ALPHA = 4.0, 32, 0.22
_ARMS_A_FIGURE = 4
# For ticks of years down to seconds. Matplotlib's own would show a day without its month.
_DATE_FORMATS = {
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"],
    "zero_formats": ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"],
    "offset_formats": ["", "%Y", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y %H:%M"],
}
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^D"


class Axis(NamedTuple):
    """An axis's title and points, with a label for each point if it is categorical."""

    name: str
    points: Floats
    labels: tuple[str, ...] | None


def plot_values(values: Sequence[tuple[str, float, tuple[float, float], str]], reward: str) -> Figure:
    """Each name, value, interval and colour, from the top down."""
    figure, axes = _narrow_figure(f"Mean {reward}", "", 0.7 + 0.42 * len(values))
    labels = _told_apart((name for name, *_ in values), 38)
    for row, (_, value, interval, colour) in enumerate(values):
        axes.axhline(row, color="0.88", linewidth=0.8)
        axes.plot(interval, [row, row], color=colour, linewidth=2)
        axes.plot(value, row, "o", color=colour)
        axes.text(0, row - 0.2, labels[row], transform=axes.get_yaxis_transform())
    axes.set(ylim=(len(values) - 0.6, -0.7), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", alpha=0.25)
    return figure


def plot_winners(
    arms: Ints, decided: Mask, populated: Mask, along: Sequence[Axis], colours: Mapping[int, str]
) -> Figure:
    """The best arm at each point of two axes or one: hatched if not decided, and white if not populated."""
    across, up = along[0], along[1] if len(along) > 1 else None
    figure, axes = _narrow_figure(across.name, up.name if up else "", 3.6 if up else 1.5)
    shape = len(across.points), -1
    arms, decided, populated = arms.reshape(shape), decided.reshape(shape), populated.reshape(shape)
    xs, ys = _edges(across), _edges(up) if up else np.array([0.0, 1.0])
    image = np.array([[to_rgba(colours.get(arm, NEUTRAL)) for arm in column] for column in arms])
    image[..., 3] = np.where(decided, 1.0, _UNDECIDED_ALPHA) * populated
    extent = xs[0], xs[-1], ys[0], ys[-1]
    axes.imshow(image.swapaxes(0, 1), origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    boxes = [
        [(xs[i], ys[low]), (xs[i + 1], ys[low]), (xs[i + 1], ys[high]), (xs[i], ys[high])]
        for i, column in enumerate(populated & ~decided)
        for low, high in np.flatnonzero(np.diff(column, prepend=False, append=False)).reshape(-1, 2)
    ]
    axes.add_collection(PolyCollection(boxes, facecolors="none", edgecolors="0.55", linewidths=0, hatch="//"))
    _label_levels(axes, across)
    if up is None or up.labels:
        labels = _told_apart(up.labels if up and up.labels else (), 12)
        axes.set_yticks(range(len(labels)), labels)
    return figure


def plot_curve_groups(
    curves: Floats, axis: Axis, arms: Mapping[int, tuple[str, str]], reward: str
) -> list[Figure]:
    """A few arms to a figure, all on one scale."""
    labels, count = _told_apart((name for name, _ in arms.values()), 36), -(-len(arms) // _ARMS_A_FIGURE)
    lines = [(arm, (label, arms[arm][1])) for arm, label in zip(arms, labels, strict=True)]
    figures = [_plot_curves(curves, axis, dict(lines[at::count]), reward) for at in range(count)]
    limits = [limit for figure in figures for limit in figure.axes[0].get_ylim()]
    for figure in figures:
        figure.axes[0].set_ylim(min(limits), max(limits))
    return figures


def plot_attribute(
    name: str, points: Floats, labels: tuple[str, ...] | None, series: Floats, reward: str
) -> Figure:
    """`series` has a row for each point: a value, and the two ends of its interval."""
    return _plot_curves(
        series.T[..., None], Axis(name, points, labels), {0: ("drawn at random", COLOURS[0])}, reward
    )


def _plot_curves(curves: Floats, axis: Axis, arms: Mapping[int, tuple[str, str]], reward: str) -> Figure:
    """`curves` holds means and two ends, with shape (3, points, arms). Each arm has a label and a colour."""
    figure, axes = _narrow_figure(axis.name, f"Mean {reward}", 3.0 + 0.22 * len(arms))
    handles = []
    for place, (arm, (_, colour)) in enumerate(arms.items()):
        mean, low, high = curves[..., arm]
        if axis.labels:
            at = np.arange(len(mean)) + 0.16 * (place - (len(arms) - 1) / 2)
            axes.vlines(at, low, high, color=colour, alpha=0.45, linewidth=3)
            handles += axes.plot(at, mean, _MARKERS[place], color=colour, markersize=5)
        else:
            axes.fill_between(axis.points, low, high, color=colour, alpha=0.16, linewidth=0)
            handles += axes.plot(axis.points, mean, _DASHES[place], color=colour, linewidth=2)
    _label_levels(axes, axis)
    axes.grid(axis="y", alpha=0.25)
    names = [name for name, _ in arms.values()]
    figure.legend(handles, names, frameon=False, loc="outside upper left")
    return figure


def plot_periods(edges: Floats, series: Floats, is_dated: bool, title: str, has_zero_line: bool) -> Figure:
    """`series` has a row for each period: a value, and the two ends of its interval."""
    figure, axes = _time_figure(edges, is_dated, title)
    axes.use_sticky_edges = False
    values, lows, highs = series.T
    axes.stairs(highs, edges, baseline=lows, fill=True, color=COLOURS[6], alpha=0.13, linewidth=0)
    axes.stairs(values, edges, baseline=None, color=COLOURS[6], linewidth=1.5)
    if has_zero_line:
        axes.axhline(0, color=NEUTRAL, linewidth=0.8, linestyle="--")
    return figure


def plot_shares(edges: Floats, shares: Floats, is_dated: bool, colours: Mapping[int, str]) -> Figure:
    figure, axes = _time_figure(edges, is_dated, "Each arm's share of traffic")
    below = np.zeros(len(shares))
    for arm, colour in colours.items():
        axes.stairs(below + shares[:, arm], edges, baseline=below, fill=True, color=colour)
        below = below + shares[:, arm]
        axes.stairs(below, edges, baseline=None, color="white", linewidth=0.8, zorder=2)
    axes.set(ylim=(0, 1), facecolor=NEUTRAL)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _narrow_figure(xlabel: str, ylabel: str, height: float) -> tuple[Figure, Axes]:
    figure, axes = new_figure("", "", "")
    figure.set_size_inches(_WIDTH, height)
    axes.set(xlabel=_shortened(xlabel, 34), ylabel=_shortened(ylabel, 28))
    axes.locator_params(nbins=5)
    axes.ticklabel_format(useOffset=False)
    return figure, axes


def _time_figure(edges: Floats, is_dated: bool, title: str) -> tuple[Figure, Axes]:
    figure, axes = _narrow_figure("" if is_dated else "Rows of the log", "", 2.6)
    axes.set_title(_shortened(title, 34), loc="left", fontsize="medium")
    if is_dated:
        locator = AutoDateLocator(minticks=2, maxticks=5)  # type: ignore[no-untyped-call]
        formatter = ConciseDateFormatter(locator, **_DATE_FORMATS)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
        axes.set_xlabel("Time (UTC)", loc="left")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlim(edges[0], edges[-1])
    return figure, axes


def _edges(axis: Axis) -> Floats:
    if axis.labels:
        return np.arange(-0.5, len(axis.labels), dtype=np.float64)
    return np.linspace(axis.points[0], axis.points[-1], len(axis.points) + 1)


def _label_levels(axes: Axes, axis: Axis) -> None:
    if axis.labels:
        labels = _told_apart(axis.labels, 14)
        axes.set_xticks(range(len(labels)), labels)
        if len(labels) * (max(map(_width, labels)) + 1) > _MAX_LABEL_CHARACTERS:
            for label in axes.get_xticklabels():
                label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")
        axes.set_xlim(-0.5, len(labels) - 0.5)


def _told_apart(names: Iterable[str], limit: int) -> list[str]:
    """Short labels. Names that would get the same one are shown from where they differ, or else numbered."""
    short, labels = [(name, _shortened(name, limit)) for name in names], []
    for name, label in short:
        alike = [other for other, its_label in short if its_label == label]
        differences = (at for at in range(len(name)) if any(name[at] != one[at : at + 1] for one in alike))
        start = max(next(differences, len(name)) - 2, 0)
        labels.append(_shortened(f"…{_clipped(name[start:], limit - 2)}…", limit) if alike[1:] else label)
    return [f"{one} ({at + 1})" if labels.count(one) > 1 else one for at, one in enumerate(labels)]


def _shortened(text: str, limit: int) -> str:
    """Long names often differ only at their ends, so cut out the middle."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    if _width(text) > limit:
        text = f"{_clipped(text, limit // 2)}…{_clipped(text[::-1], limit // 2 - 1)[::-1]}"
    return literal(text)


def _clipped(text: str, limit: int) -> str:
    return text[: sum(width <= limit for width in accumulate(map(_width, text)))]


def _width(text: str) -> int:
    """A Chinese, Japanese or Korean character is as wide as two letters."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
