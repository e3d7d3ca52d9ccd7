"""Fills a template. Every value is escaped, and figures are embedded, so a page is one safe file."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def _embedded(picture: bytes) -> str:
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
