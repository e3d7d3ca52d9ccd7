"""From a body's bytes to its model, in bounded memory, and without holding up other calls.

JSON and its validation run in compiled code, which keeps the interpreter's lock. A large body is therefore
parsed in a thread that comes back to Python after each object, and no single object may be large.
"""

import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError

from sacb.errors import InputError
from sacb.server.bodies import SMALL_BODY_BYTES
from sacb.server.replies import TooLargeError

# Once it is parsed, an empty list takes thirty times its text.
MAX_CONTAINERS = 100_000
# Between the start of one object and the next. This leaves room for every arm and every feature.
MAX_RUN = 20_000
# The hook changes nothing, but while Python runs it, another thread can take its turn.
_DECODER = json.JSONDecoder(object_hook=lambda members: members)


class _Parsed(Request):
    parsed: BaseModel

    async def json(self) -> BaseModel:
        return self.parsed


class Route(APIRoute):
    """FastAPI is handed the body as a model, which it does not check again."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle
        model: Any = self.body_field.field_info.annotation

        async def parse_and_handle(plain: Request) -> Response:
            body = await (request := _Parsed(plain.scope, plain.receive)).body()
            is_small = len(body) <= SMALL_BODY_BYTES
            request.parsed = _parse(model, body) if is_small else await run_in_threadpool(_parse, model, body)
            return await handle(request)

        return parse_and_handle


def _parse(model: type[BaseModel], body: bytes) -> BaseModel:
    runs = body.split(b"{", MAX_CONTAINERS)
    if sum(1 + run.count(b"[") for run in runs) > MAX_CONTAINERS + 1:
        raise TooLargeError(f"a body may have at most {MAX_CONTAINERS:,} lists and objects")
    if any(run.count(b",") > MAX_RUN for run in runs):
        raise TooLargeError(f"a list or an object may have at most {MAX_RUN:,} values")
    try:
        given = _DECODER.decode(body.decode(json.detect_encoding(body), "surrogatepass"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from None
    try:
        return model.model_validate(given)
    except ValidationError as error:
        found = error.errors(include_url=False, include_input=False)
        raise RequestValidationError([one | {"loc": ("body", *one["loc"])} for one in found]) from None
