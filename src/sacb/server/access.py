"""Who may make which call."""

import base64
import ipaddress
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from fastapi import Response

from sacb.errors import InputError
from sacb.server.replies import is_from_browser, notice, refusal
from sacb.server.routing import DECIDING, PUBLIC

_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")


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


def refusal_of(method: str, headers: Mapping[str, str], tokens: Tokens, access: str) -> Response | None:
    """None if the request may call a route with this `access`."""
    if access == PUBLIC:
        return None
    if not tokens:
        return _check_local(headers)
    given = _token(method, headers)
    is_deciding, is_admin = (
        token is not None and secrets.compare_digest(given, token)
        for token in (tokens.deciding, tokens.admin)
    )
    if is_admin or (is_deciding and access == DECIDING):
        return None
    if method == "GET" and is_from_browser(headers):
        return _ask_browser(tokens, access)
    if is_deciding:
        return refusal(403, "forbidden", "this call needs the token in the server's SACB_ADMIN_TOKEN")
    challenge = {"WWW-Authenticate": "Bearer"}
    return refusal(401, "unauthorised", "send the header Authorization: Bearer TOKEN", challenge)


def _ask_browser(tokens: Tokens, access: str) -> Response:
    """A browser asks for another password only after a 401, so the lesser token gets that too."""
    if access != DECIDING and not tokens.admin:
        remedy = "It needs the admin token, and this server has none. Start it with SACB_ADMIN_TOKEN set."
        return notice(403, "This page is closed", remedy)
    name = "SACB_TOKEN" if access == DECIDING and tokens.deciding else "SACB_ADMIN_TOKEN"
    remedy = f"Reload this page, and give the server's {name} as the password, with any user name."
    return notice(401, "This page needs a token", remedy, {"WWW-Authenticate": 'Basic realm="sacb"'})


def _token(method: str, headers: Mapping[str, str]) -> bytes:
    """A browser gives it as a password, and then adds it to any site's requests. So it only serves a GET."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic" and method == "GET":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip().encode() if scheme.lower() == "bearer" else b""


def _check_local(headers: Mapping[str, str]) -> Response | None:
    """With no token set, refuse proxies, and web pages, also those that use DNS rebinding."""
    is_from_page = "origin" in headers or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    is_forwarded = any(name.startswith(_PROXY_HEADERS) for name in headers)
    host = re.sub(r":\d*$", "", headers.get("host", "localhost"))
    if is_from_page or is_forwarded or not is_loopback(host):
        return refusal(403, "forbidden", "without SACB_TOKEN, only programs that call localhost are served")
    return None
