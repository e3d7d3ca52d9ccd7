"""A policy's cells, coloured by the arm that is played in each."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sacb.arrays import Ints
from sacb.plots.style import COLOURS, UNDECIDED, new_figure


def plot_cells(
    title: str,
    winners: Ints,
    cells: Ints,
    depths: Ints,
    names: Sequence[str],
    bounds: Sequence[tuple[float, float]],
) -> Figure:
    """`winners`, with −1 for undecided, `cells` and `depths` are on a grid in one or two dimensions."""
    colours = {int(arm): UNDECIDED if arm < 0 else COLOURS[arm % len(COLOURS)] for arm in np.unique(winners)}
    side = len(winners)
    # Grid points at which a cell begins, along each axis.
    starts = np.array([np.diff(cells, axis=axis, prepend=-1) != 0 for axis in range(cells.ndim)])
    if winners.ndim == 1:
        figure, axes = new_figure(title, names[0], "Depth of the cell")
        edges = np.linspace(*bounds[0], side + 1)
        for arm, colour in colours.items():
            axes.stairs(np.where(winners == arm, depths, -1), edges, baseline=-1, fill=True, color=colour)
        borders = starts[0] & (depths <= 7)
        axes.vlines(edges[:-1][borders], -1, depths[borders], color="white", linewidth=0.7)
        axes.set(xlim=bounds[0], ylim=(-1, depths.max() + 0.5), yticks=range(0, depths.max() + 1, 2))
    else:
        figure, axes = new_figure(title, names[0], names[1], height=6.4)
        image = np.zeros((side, side, 3))
        for arm, colour in colours.items():
            image[winners == arm] = to_rgb(colour)
        borders = starts.any(axis=0)
        image[borders] = (image[borders] + 1) / 2
        axes.imshow(image.swapaxes(0, 1), origin="lower", extent=(*bounds[0], *bounds[1]), aspect="auto")
    patches = [Patch(color=c, label="undecided" if arm < 0 else f"arm {arm}") for arm, c in colours.items()]
    figure.legend(handles=patches, loc="outside right upper", frameon=False)
    return figure
