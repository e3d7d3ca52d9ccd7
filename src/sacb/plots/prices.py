"""Maps of the price of adapting, for `sacb reproduce`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from sacb.arrays import Floats
from sacb.plots.style import UNDECIDED, new_panels


class PriceMap(NamedTuple):
    """The price of adapting on a grid, with shape (len(x), len(y)), and one point to mark with a star."""

    title: str
    ylabel: str
    x: Floats
    y: Floats
    prices: Floats
    star: tuple[float, float]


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
