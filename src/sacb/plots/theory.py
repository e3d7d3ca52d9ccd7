"""Projection errors by level, and the margin."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sacb.plots.style import COLOURS, Picture, literal
from sacb.theory import Assumptions
from sacb.theory.margin import Margin


def plot_assumptions(found: Assumptions) -> Figure:
    figure = Picture(figsize=(11, 4.6), dpi=130, layout="constrained")
    figure.suptitle(literal(found.problem), x=0.01, ha="left", wrap=True)
    left, right = figure.subplots(1, 2)
    _errors(left, found)
    _margin(right, found.margin)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if axes.lines:
            axes.legend(edgecolor="white", fontsize=9)
    return figure


def _errors(axes: Axes, found: Assumptions) -> None:
    holder, similarity = found.holder, found.self_similarity
    sign = "≥" if holder.at_least else "=" if holder.conclusive else "≈"
    at = f" at β = {similarity.smoothness:.3g}" * (similarity.smoothness != holder.exponent)
    title = f"Hölder exponent {sign} {holder.exponent:.3g}. Self-similar{at}: {similarity.verdict}"
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel="Level l, with cells of side $2^{-l}$", ylabel="Largest projection error", yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    levels = np.arange(len(found.errors))
    axes.axvspan(0, similarity.reach, color="0.92", linewidth=0, label=f"In reach of T = {found.horizon:,}")
    for degree, errors in enumerate(found.errors.T):
        if errors.any():
            shown = np.where(errors > 0, errors, np.nan)
            tested = degree in similarity.degrees
            label, alpha = f"Degree {degree}{', not tested' * (not tested)}", 1 if tested else 0.35
            axes.plot(levels, shown, "o-", markersize=3, color=COLOURS[degree], alpha=alpha, label=label)
    if not found.errors.any():
        axes.text(0.5, 0.5, "Every error is 0", ha="center", transform=axes.transAxes)
        axes.set(yscale="linear", yticks=[])
    if similarity.b is not None:
        bounded = levels[similarity.l0 : holder.levels[1] + 1]
        label = rf"$b\,2^{{-l\beta}}$ with b = {similarity.b:.3g}, $l_0$ = {similarity.l0}"
        axes.plot(bounded, similarity.b * 2 ** (-similarity.smoothness * bounded), "k--", label=label)


def _margin(axes: Axes, margin: Margin) -> None:
    axes.set(xlabel="δ", ylabel="P(0 < gap ≤ δ)", xscale="log", yscale="log")
    if margin.gaps:
        axes.plot(margin.gaps, margin.shares, "o", markersize=3, color=COLOURS[0], label="Measured")
    if margin.exponent is None or margin.constant is None:
        axes.set_title(margin.note, loc="left", fontsize=11, wrap=True)
        return
    axes.set_title(
        f"Margin exponent {'=' if margin.conclusive else '≈'} {margin.exponent:.2f}", loc="left", fontsize=11
    )
    gaps = np.array(margin.gaps)
    bound = np.exp(np.minimum(np.log(margin.constant) + margin.exponent * np.log(gaps), 0))
    axes.plot(gaps, bound, "k--", label=rf"$C_0\,\delta^\alpha$ with $C_0$ = {margin.constant:.3g}")
