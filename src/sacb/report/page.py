"""Fills a template. Every value is escaped, and figures are embedded, so a page is one safe file."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure


def png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()


def _embedded(figure: Figure | bytes) -> str:
    picture = figure if isinstance(figure, bytes) else png(figure)
    return "data:image/png;base64," + base64.b64encode(picture).decode()


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["embedded"] = _embedded


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(values)
