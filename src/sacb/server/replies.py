"""JSON replies, and the status and code of each error."""

import json
import logging
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sacb.errors import InputError
from sacb.live import errors
from sacb.plots.page import render
from sacb.policies.multiscale.policy import MAX_ARMS
from sacb.server.bodies import MAX_BATCH, MAX_KEYS, MAX_TEXT_LENGTH

logger = logging.getLogger("sacb")


class OverloadError(Exception):
    """The server has no room for another call."""


class TooLargeError(InputError):
    """The request is over a limit."""


# The first kind that an error is of counts.
_ERRORS: dict[type[Exception], tuple[int, str]] = {
    OverloadError: (503, "overloaded"),
    TooLargeError: (413, "too_large"),
    errors.OutageError: (503, "outage"),
    errors.StoreError: (503, "unusable_store"),
    errors.UnknownIdError: (404, "unknown_id"),
    errors.ReusedIdError: (409, "reused_id"),
    errors.ConflictingRewardError: (409, "conflicting_reward"),
    errors.ExistsError: (409, "exists"),
    errors.ExpiredIdError: (410, "expired_id"),
    errors.RewardRangeError: (400, "reward_out_of_range"),
    InputError: (400, "bad_input"),
}
_HTTP_CODES = {400: "bad_input", 403: "forbidden", 404: "unknown_route", 405: "wrong_method"}
MAX_MESSAGE_LENGTH = 1_000
# The pages run no script and load nothing, whatever text is in them.
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}


def reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, so that any text that was sent can be quoted."""
    return Response(json.dumps(content, allow_nan=False), status, headers, "application/json")


def refusal(
    status: int, code: str, message: str, headers: Mapping[str, str] | None = None, **more: Any
) -> Response:
    headers = {"Retry-After": "1"} if status == 503 else headers
    return reply({"code": code, "message": message[:MAX_MESSAGE_LENGTH], **more}, status, headers)


def is_from_browser(headers: Mapping[str, str]) -> bool:
    return "text/html" in headers.get("accept", "")


def notice(status: int, title: str, text: str, headers: dict[str, str] | None = None) -> Response:
    """A short page, for a person."""
    page = render("notice.html", title=title, text=text)
    return Response(page, status, PAGE_HEADERS | (headers or {}), "text/html")


def handle_errors(app: FastAPI) -> None:
    app.add_exception_handler(InputError, _from_bandit)
    app.add_exception_handler(errors.StoreError, _from_bandit)
    app.exception_handler(RequestValidationError)(_wrong_shape)
    app.exception_handler(HTTPException)(_from_framework)
    app.add_exception_handler(Exception, _unexpected)


async def _from_bandit(_: Request, error: Exception) -> Response:
    return refusal_for(error)


def refusal_for(error: Exception) -> Response:
    status, code = next(answer for kind, answer in _ERRORS.items() if isinstance(error, kind))
    if isinstance(error, errors.StoreError):
        # Where the store is, and why it failed, is for its operator alone.
        _log_once(str(error), int(time.monotonic()))
        return refusal(status, code, "the store cannot be used: the server's log says why")
    if isinstance(error, errors.RowError):
        return refusal(status, code, str(error), row=error.row)
    return refusal(status, code, str(error))


@lru_cache(maxsize=16)
def _log_once(message: str, second: int) -> None:
    """An outage fails thousands of calls a second, all for one reason."""
    logger.warning("%s", message)


async def _wrong_shape(_: Request, error: RequestValidationError) -> Response:
    message, is_too_large = shape_fault(error.errors(), 1)
    return refusal(413, "too_large", message) if is_too_large else refusal(400, "bad_input", message)


def shape_fault(faults: Sequence[Any], depth: int) -> tuple[str, bool]:
    """A message from Pydantic's errors, and whether it is about size. The body is `depth` into a place."""
    # A value that may be of several types has an error for each, and that of its own type says the most.
    first = min(faults, key=lambda one: one["type"].endswith("_type"))
    # The later parts of a union's place are the names of types.
    parts = (str(part) for part in first["loc"][depth:] if part not in ("constrained-str", "str", "bool"))
    is_too_large = first.get("ctx", {}).get("max_length") in (MAX_BATCH, MAX_ARMS, MAX_KEYS, MAX_TEXT_LENGTH)
    return f"{'.'.join(parts) or 'the body'}: {first['msg']}", is_too_large


async def _from_framework(_: Request, error: HTTPException) -> Response:
    return refusal(
        error.status_code, _HTTP_CODES.get(error.status_code, "refused"), error.detail, error.headers
    )


async def _unexpected(_: Request, __: Exception) -> Response:
    return refusal(500, "internal", "the server failed: its log says why")
