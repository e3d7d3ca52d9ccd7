"""The look that all figures share."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
UNDECIDED = "#C8C8C8"


class Picture(Figure):
    """A figure that needs no window, and that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def new_figure(title: str, xlabel: str, ylabel: str, height: float = 4.6) -> tuple[Figure, Axes]:
    figure = Picture(figsize=(8, height), dpi=130, layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(literal(title), loc="left", wrap=True)
    axes.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: str) -> str:
    """Keep Matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")
