"""JSON replies, and the status and code of each error."""

import json
import logging
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from fastapi import Response

from sacb.errors import InputError
from sacb.live import errors
from sacb.plots.page import render

logger = logging.getLogger("sacb")
_ENCODER = json.JSONEncoder(allow_nan=False)


class OverloadError(Exception):
    """The server has no room for another call."""


class TooLargeError(InputError):
    """The request is over a limit."""


class NotJSONError(InputError):
    """The body cannot be parsed."""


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
    Exception: (500, "internal"),
}
MAX_MESSAGE_LENGTH = 1_000
# The pages run no script and load nothing, whatever text is in them.
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}


def reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, so that any text that was sent can be quoted."""
    return Response(_ENCODER.encode(content), status, headers, "application/json")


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


def refusal_for(error: Exception) -> Response:
    status, code = next(answer for kind, answer in _ERRORS.items() if isinstance(error, kind))
    if status == 500:
        logger.error("A call failed", exc_info=error)
        return refusal(status, code, "the server failed: its log says why")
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
