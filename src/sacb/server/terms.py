"""The terms on which each route is served: who may call it, and for how long."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from fastapi import APIRouter

# A router's tag says which token its routes need.
PUBLIC, DECIDING, ADMIN = "no token", "either token", "admin token"
# The deadline of an admin's call is the long one, unless its route states another.
SHORT_SECONDS, LONG_SECONDS = 10, 600
_SECONDS, _NEEDS_CALLER = "x-deadline-seconds", "x-needs-caller"


def terms(*, seconds: float | None = None, needs_caller: bool = False) -> dict[str, Any]:
    """For a route's `openapi_extra`. One that `needs_caller` stores nothing once its caller has left."""
    return {name: value for name, value in ((_SECONDS, seconds), (_NEEDS_CALLER, needs_caller)) if value}


class Terms(NamedTuple):
    """`route` is the path as it was declared. The defaults are for a path that has no route."""

    route: str = "other"
    access: str = ADMIN
    seconds: float = SHORT_SECONDS
    needs_caller: bool = False


class TermsByPath:
    def __init__(self, routers: Iterable[APIRouter]) -> None:
        routes: list[Any] = [route for router in routers for route in router.routes]
        self._patterns = [(route.path_regex, _terms_of(route)) for route in routes]

    def find(self, path: str) -> Terms:
        """The first route that matches counts, as it does for the routers."""
        return next((found for pattern, found in self._patterns if pattern.match(path)), Terms())


def _terms_of(route: Any) -> Terms:
    access, stated = route.tags[0], route.openapi_extra or {}
    seconds = stated.get(_SECONDS, LONG_SECONDS if access == ADMIN else SHORT_SECONDS)
    return Terms(route.path, access, seconds, _NEEDS_CALLER in stated)
