"""Regret against time."""

from matplotlib.figure import Figure

from sacb.arrays import Floats, Ints
from sacb.plots.style import COLOURS, DASHES, literal, new_figure

_LINE_STYLES = ("-", *DASHES)


def plot_regret(
    title: str, steps: Ints, bands: dict[str, tuple[Floats, Floats, Floats]], log: bool
) -> Figure:
    figure, axes = new_figure(title, "Decisions", "Regret (mean and 95% band)")
    lines = []
    for index, (mean, low, high) in enumerate(bands.values()):
        colour = COLOURS[index % len(COLOURS)]
        lines += axes.plot(
            steps, mean, color=colour, linestyle=_LINE_STYLES[index % len(_LINE_STYLES)], linewidth=2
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
    axes.legend(lines, map(literal, bands), frameon=False, loc="upper left", handlelength=3)
    return figure
