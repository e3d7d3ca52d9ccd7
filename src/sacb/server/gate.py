"""The ASGI application. It checks a request's token and limits, and calls its route under a deadline."""

import asyncio
import time
from collections.abc import Sequence

from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from sacb.errors import InputError
from sacb.live import deadlines
from sacb.live.errors import OutageError
from sacb.server import access
from sacb.server.bodies import MAX_BODY_BYTES, SMALL_BODY_BYTES
from sacb.server.connection import HAS_LEFT
from sacb.server.metrics import Metrics
from sacb.server.replies import OverloadError, TooLargeError, refusal, refusal_for
from sacb.server.routing import ADMIN, PUBLIC, Route

# Calls in progress. Those that need no token are counted apart, so that they cannot crowd out the others.
MAX_CALLS, MAX_PUBLIC_CALLS = 512, 256
# The bodies of all calls in progress may have so many bytes, but a small one always gets in.
MAX_HELD_BYTES = 16 * 2**20
# The store gives up this much sooner, so that its own reason is logged, and a last commit can finish.
_MARGIN_SECONDS = 0.5


class Gate:
    """`lifespan` is told of the server's start and end."""

    def __init__(self, routes: Sequence[Route], tokens: access.Tokens, metrics: Metrics, lifespan: ASGIApp):
        self._routes, self._tokens, self._metrics, self._lifespan = routes, tokens, metrics, lifespan
        self._calls, self._held_bytes = {"public": 0, "other": 0}, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._lifespan(scope, receive, send)
            return
        start = time.perf_counter()
        route = next((route for route in self._routes if route.path_regex.match(scope["path"])), None)
        try:
            response = await self._answer(route, scope, receive)
        except Exception as error:
            response = refusal_for(error)
        timings = self._metrics.requests.labels(route.path if route else "other", response.status_code)
        timings.observe(time.perf_counter() - start)
        await response(scope, receive, send)

    async def _answer(self, route: Route | None, scope: Scope, receive: Receive) -> Response:
        method = scope["method"]
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        if refused := access.refusal_of(method, headers, self._tokens, route.access if route else ADMIN):
            return refused
        if route is None:
            return refusal(404, "unknown_route", "Not Found")
        if method != route.method:
            return refusal(405, "wrong_method", "Method Not Allowed", {"Allow": route.method})
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if method == "POST" and media_type != "application/json":
            return refusal(415, "not_json", "send the header Content-Type: application/json")
        _check_size(int(headers.get("content-length", 0)))
        return await self._call(route, scope, receive)

    async def _call(self, route: Route, scope: Scope, receive: Receive) -> Response:
        kind, limit = ("public", MAX_PUBLIC_CALLS) if route.access == PUBLIC else ("other", MAX_CALLS)
        if self._calls[kind] >= limit:
            raise OverloadError("the server has too many calls in progress")
        has_left = scope.get("state", {}).get(HAS_LEFT) if route.needs_caller else None
        deadline = deadlines.Deadline(time.monotonic() + route.seconds - _MARGIN_SECONDS, has_left)
        body = bytearray()
        self._calls[kind] += 1
        try:
            async with asyncio.timeout(route.seconds):
                if route.body_field:
                    await self._read(receive, body)
                with deadlines.applying(deadline):
                    return await route.answer(scope, bytes(body))
        except TimeoutError:
            raise OutageError(f"{route.path} was not answered within {route.seconds} s") from None
        finally:
            self._calls[kind] -= 1
            self._held_bytes -= len(body)

    async def _read(self, receive: Receive, body: bytearray) -> None:
        has_more = True
        while has_more:
            if (message := await receive())["type"] != "http.request":
                raise InputError("the connection ended before the body did")
            body += (part := message.get("body", b""))
            self._held_bytes += len(part)
            _check_size(len(body))
            if len(body) > SMALL_BODY_BYTES and self._held_bytes > MAX_HELD_BYTES:
                raise OverloadError("the server has too many large calls in progress")
            has_more = message.get("more_body", False)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLargeError(f"a body may have at most {MAX_BODY_BYTES:,} bytes")
