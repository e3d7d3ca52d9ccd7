"""Who may make which call, and how large it may be. All is settled before any route runs."""

import base64
import ipaddress
import os
import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sacb.errors import InputError
from sacb.server.bodies import MAX_BODY_BYTES
from sacb.server.replies import refusal

_TOO_LARGE = f"a body may have at most {MAX_BODY_BYTES:,} bytes"


@dataclass(frozen=True)
class Tokens:
    """The first decides, rewards and reads totals. The second may do anything."""

    deciding: bytes | None = field(default=None, repr=False)
    admin: bytes | None = field(default=None, repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        tokens = []
        for name in ("SACB_TOKEN", "SACB_ADMIN_TOKEN"):
            token = os.environ.get(name)
            # An empty one is more likely a secret that failed to load than a wish for no token.
            if token is not None and not re.fullmatch(r"[!-~]+", token.strip()):
                raise InputError(f"{name} is set, so it must be one word of ASCII characters")
            tokens.append(token.strip().encode() if token else None)
        if tokens[0] and tokens[0] == tokens[1]:
            raise InputError("SACB_ADMIN_TOKEN must differ from SACB_TOKEN")
        return cls(*tokens)

    def __bool__(self) -> bool:
        return bool(self.deciding or self.admin)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Gate:
    """A path that is neither `public` nor `deciding` needs the admin token."""

    def __init__(
        self, app: ASGIApp, tokens: Tokens, public: Collection[str], deciding: Collection[str]
    ) -> None:
        self._app, self._tokens, self._public, self._deciding = app, tokens, public, deciding

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        check = self._check_token if self._tokens else _check_browser
        refused = (None if scope["path"] in self._public else check(scope, headers)) or _check_body(
            scope, headers
        )
        body = None if refused else await _read(receive)
        if body is None:
            await (refused or refusal(413, "too_large", _TOO_LARGE))(scope, receive, send)
            return
        messages: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return messages.pop() if messages else await receive()

        await self._app(scope, replay, send)

    def _check_token(self, scope: Scope, headers: Headers) -> Response | None:
        given, is_page = (
            _token(scope, headers),
            scope["method"] == "GET" and "text/html" in headers.get("accept", ""),
        )
        is_deciding, is_admin = (
            token is not None and secrets.compare_digest(given, token)
            for token in (self._tokens.deciding, self._tokens.admin)
        )
        if is_admin or (is_deciding and scope["path"] in self._deciding):
            return None
        if is_deciding:
            return refusal(403, "forbidden", "this call needs the token in the server's SACB_ADMIN_TOKEN")
        challenge = {"WWW-Authenticate": 'Basic realm="sacb"' if is_page else "Bearer"}
        return refusal(401, "unauthorised", "send the header Authorization: Bearer TOKEN", challenge)


def _token(scope: Scope, headers: Headers) -> bytes:
    """A browser gives it as a password. It then sends that for any site, so it only serves to read."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic" and scope["method"] == "GET":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip().encode() if scheme.lower() == "bearer" else b""


def _check_browser(_: Scope, headers: Headers) -> Response | None:
    """With no token, no web page may call, neither from its own site nor by pointing its name here."""
    is_from_page = "origin" in headers or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if is_from_page or not is_loopback(re.sub(r":\d*$", "", headers.get("host", "localhost"))):
        return refusal(403, "forbidden", "without SACB_TOKEN, only programs that call localhost are served")
    return None


def _check_body(scope: Scope, headers: Headers) -> Response | None:
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return refusal(413, "too_large", _TOO_LARGE)
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    if scope["method"] == "POST" and kind != "application/json":
        return refusal(415, "not_json", "send the header Content-Type: application/json")
    return None


async def _read(receive: Receive) -> bytes | None:
    """The whole body. None if it proves too large, or if the client has gone."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            break
        if not message.get("more_body"):
            return bytes(body)
    return None
