"""A route: who may call it, for how long, and how its body is read.

FastAPI declares the routes and describes them in OpenAPI. The gate calls them itself, since FastAPI's own
dispatch takes longer than a decision does.
"""

import inspect
import json
from functools import cached_property
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.types import Scope

from sacb.errors import InputError
from sacb.policies.multiscale.policy import MAX_ARMS
from sacb.server.bodies import MAX_BATCH, MAX_KEYS, MAX_TEXT_LENGTH, SMALL_BODY_BYTES
from sacb.server.replies import NotJSONError, TooLargeError

Model = TypeVar("Model", bound=BaseModel)
# A router's tag says which token its routes need.
PUBLIC, DECIDING, ADMIN = "no token", "either token", "admin token"
# The deadline of an admin's call is the long one, unless its route states another.
SHORT_SECONDS, LONG_SECONDS = 10, 600
# Keys of a route's `openapi_extra`. A route that needs its caller stores nothing once that has left.
DEADLINE, NEEDS_CALLER = "x-deadline-seconds", "x-needs-caller"
# Once it is parsed, an empty list takes thirty times its text.
MAX_CONTAINERS = 100_000
# The values between the start of one object and the next. This leaves room for every arm and every feature.
MAX_RUN = 20_000
# The decoder keeps the interpreter's lock. The hook changes nothing, but lets other threads run after each
# object, so that a large body holds up no other call.
_DECODER = json.JSONDecoder(object_hook=lambda members: members)


class Route(APIRoute):
    """Its function may take the path's parameters, `request` and `body`, and returns a `Response`."""

    @cached_property
    def method(self) -> str:
        return next(iter(self.methods or ()))

    @cached_property
    def access(self) -> str:
        return str(self.tags[0])

    @cached_property
    def seconds(self) -> float:
        default = LONG_SECONDS if self.access == ADMIN else SHORT_SECONDS
        return (self.openapi_extra or {}).get(DEADLINE, default)

    @cached_property
    def needs_caller(self) -> bool:
        return NEEDS_CALLER in (self.openapi_extra or {})

    def path_parameters(self, scope: Scope) -> dict[str, Any]:
        return match.groupdict() if (match := self.path_regex.match(scope["path"])) else {}

    async def answer(self, scope: Scope, body: bytes) -> Response:
        arguments = self.path_parameters(scope)
        if self.dependant.request_param_name:
            arguments["request"] = Request(scope)
        if self.body_field:
            model: Any = self.body_field.field_info.annotation
            is_small = len(body) <= SMALL_BODY_BYTES
            arguments["body"] = (
                _parse(model, body) if is_small else await run_in_threadpool(_parse, model, body)
            )
        if inspect.iscoroutinefunction(self.endpoint):
            return await self.endpoint(**arguments)
        return await run_in_threadpool(self.endpoint, **arguments)


def new_router(access: str, kind: type[Route] = Route) -> APIRouter:
    return APIRouter(tags=[access], route_class=kind)


def _parse(model: type[Model], body: bytes) -> Model:
    runs = body.split(b"{", MAX_CONTAINERS)
    if len(runs) - 1 + body.count(b"[") > MAX_CONTAINERS:
        raise TooLargeError(f"a body may have at most {MAX_CONTAINERS:,} lists and objects")
    if any(run.count(b",") > MAX_RUN for run in runs):
        raise TooLargeError(f"a list or an object may have at most {MAX_RUN:,} values")
    try:
        given = _DECODER.decode(body.decode(json.detect_encoding(body), "surrogatepass"))
    except (ValueError, RecursionError) as error:
        raise NotJSONError(f"the body is not JSON: {error}") from None
    return validated(model, given)


def validated(model: type[Model], given: Any) -> Model:
    """Raises an `InputError` that names the first value at fault."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
    # A value that may be of several types has an error for each, and that of its own type says the most.
    first = min(faults, key=lambda one: one["type"].endswith("_type"))
    # Within a union, Pydantic adds the names of types to the path.
    path = ".".join(str(part) for part in first["loc"] if part not in ("constrained-str", "str", "bool"))
    is_too_large = first.get("ctx", {}).get("max_length") in (MAX_BATCH, MAX_ARMS, MAX_KEYS, MAX_TEXT_LENGTH)
    raise (TooLargeError if is_too_large else InputError)(f"{path or 'the body'}: {first['msg']}")
