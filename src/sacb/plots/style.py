"""The look that all figures share."""

import io
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

from sacb.errors import InputError
from sacb.plots.labels import literal, translated

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
UNDECIDED = "#C8C8C8"


class NotebookFigure(Figure):
    """A figure that needs no window, and that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return png(self)

    def savefig(self, fname: Any, **options: Any) -> None:
        """Embed TrueType fonts, since publishers refuse the Type 3 fonts that Matplotlib defaults to."""
        # PdfPages embeds its fonts later, as it closes. Pages drawn for another type would be garbled.
        fonts: Any = {} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}
        with matplotlib.rc_context(fonts):
            super().savefig(fname, **options)


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def new_panels(count: int, size: tuple[float, float], title: str = "") -> tuple[Figure, list[Axes]]:
    """A figure of `size` inches, with `count` panels in rows of two."""
    figure = NotebookFigure(figsize=size, dpi=130, layout="constrained")
    if title:
        figure.suptitle(literal(title), x=0.01, ha="left", wrap=True)
    panels = [figure.add_subplot((count + 1) // 2, min(count, 2), index + 1) for index in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def new_figure(title: str, xlabel: str, ylabel: str, height: float = 4.6) -> tuple[Figure, Axes]:
    figure, (axes,) = new_panels(1, (8, height))
    axes.set_title(literal(title), loc="left", wrap=True)
    axes.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    return figure, axes


def drawable(label: str) -> str:
    """The label, checked now, since Matplotlib would not read its mathematics until the figure is saved."""

    def checked(formula: str) -> str:
        try:
            MathTextParser("path").parse(f"${formula}$")
        except ValueError as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(f"Matplotlib cannot draw ${formula}$ in a label: {reason}") from error
        return f"${formula}$"

    return translated(label, literal, checked)
