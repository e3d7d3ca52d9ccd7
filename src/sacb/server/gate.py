"""What every request passes before its route runs: the token, the limits and the deadline, in that order."""

import asyncio
import time
from collections.abc import Iterable

from fastapi import APIRouter, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sacb.errors import InputError
from sacb.live import deadlines
from sacb.live.errors import OutageError
from sacb.server import access
from sacb.server.bodies import MAX_BODY_BYTES, SMALL_BODY_BYTES
from sacb.server.connection import HAS_LEFT
from sacb.server.metrics import Metrics
from sacb.server.replies import OverloadError, TooLargeError, refusal, refusal_for
from sacb.server.terms import PUBLIC, Terms, TermsByPath

# Calls in progress. Those that need no token are counted apart, so that they cannot crowd out the others.
MAX_CALLS, MAX_PUBLIC_CALLS = 512, 256
# The bodies of all calls in progress may have so many bytes, but a small one always gets in.
MAX_HELD_BYTES = 16 * 2**20
# The store gives up this much sooner, so that its own reason is logged, and a last commit can finish.
_MARGIN_SECONDS = 0.5


class Gate:
    def __init__(
        self, app: ASGIApp, tokens: access.Tokens, routers: Iterable[APIRouter], metrics: Metrics
    ) -> None:
        self._app, self._tokens, self._terms, self._metrics = app, tokens, TermsByPath(routers), metrics
        self._calls = self._public_calls = self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        terms, headers = self._terms.find(scope["path"]), Headers(scope=scope)
        start, status = time.perf_counter(), 0

        async def watched_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            refused = access.refusal_of(scope, headers, self._tokens, terms.access) or _check_type(
                scope, headers
            )
            await (refused or self._admitted(terms, headers))(scope, receive, watched_send)
        except (InputError, OverloadError, OutageError) as error:
            if not status:
                await refusal_for(error)(scope, receive, watched_send)
        finally:
            self._metrics.requests.labels(terms.route, status or 500).observe(time.perf_counter() - start)

    def _admitted(self, terms: Terms, headers: Headers) -> ASGIApp:
        is_public = terms.access == PUBLIC
        if (self._public_calls >= MAX_PUBLIC_CALLS) if is_public else (self._calls >= MAX_CALLS):
            raise OverloadError("the server has too many calls in progress")
        _check_size(int(headers.get("content-length", 0)))

        async def run(scope: Scope, receive: Receive, send: Send) -> None:
            deadline = deadlines.Deadline(time.monotonic() + terms.seconds - _MARGIN_SECONDS)
            if terms.needs_caller and (has_left := scope.get("state", {}).get(HAS_LEFT)):
                deadline = deadline._replace(is_abandoned=has_left)
            body, is_replayed = bytearray(), False

            async def replay() -> Message:
                nonlocal is_replayed
                if is_replayed:
                    return await receive()
                is_replayed = True
                return {"type": "http.request", "body": bytes(body)}

            self._count(is_public, 1)
            try:
                async with asyncio.timeout(terms.seconds):
                    if scope["method"] == "POST" and not is_public:
                        await self._read(receive, body)
                    with deadlines.applying(deadline):
                        await self._app(scope, replay, send)
            except TimeoutError:
                raise OutageError(f"{terms.route} was not answered within {terms.seconds} s") from None
            finally:
                self._count(is_public, -1)
                self._held_bytes -= len(body)

        return run

    def _count(self, is_public: bool, step: int) -> None:
        if is_public:
            self._public_calls += step
        else:
            self._calls += step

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


def _check_type(scope: Scope, headers: Headers) -> Response | None:
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    if scope["method"] == "POST" and kind != "application/json":
        return refusal(415, "not_json", "send the header Content-Type: application/json")
    return None
