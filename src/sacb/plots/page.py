"""Fills a template. Every value is escaped, and figures are embedded, so a page is one safe file."""

import base64
import io
import json
import warnings
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def _svg(figure: Any) -> str:
    """A data URL. The browser renders its text, so names in any script show, sharp at any width."""
    import matplotlib  # A page without figures does not load it.

    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sacb"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def _embedded(picture: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(picture).decode()


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(embedded=_embedded, svg=_svg, json=partial(json.dumps, ensure_ascii=False))


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(values)
