"""Regret against time."""

from matplotlib.figure import Figure

from sacb.arrays import Floats, Ints
from sacb.plots.style import COLOURS, LINE_STYLES, drawable, new_figure


def plot_regret(
    title: str, steps: Ints, labels: list[str], bands: list[tuple[Floats, Floats, Floats]], log: bool
) -> Figure:
    """A band is a mean with its low and high ends. The title is a label too."""
    figure, axes = new_figure("", "Decisions", "Regret (mean and 95% band)")
    axes.set_title(drawable(title), loc="left", wrap=True)
    lines = []
    for index, (mean, low, high) in enumerate(bands):
        colour = COLOURS[index % len(COLOURS)]
        lines += axes.plot(
            steps, mean, color=colour, linestyle=LINE_STYLES[index % len(LINE_STYLES)], linewidth=2
        )
        axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)
    if log:
        axes.set(xscale="log", yscale="log")
    else:
        axes.set(xlim=(0, steps[-1]), ylim=(0, None))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.10g}")
        axes.locator_params(axis="x", nbins=6)
    axes.grid(alpha=0.25)
    axes.legend(lines, map(drawable, labels), frameon=False, loc="upper left", handlelength=3)
    return figure
