"""Serves the front page from a kept copy, which is made again only when someone asks for an old one."""

import asyncio
import math
import time
from contextvars import Context

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from sacb.evaluation.report.health import duration
from sacb.files import StrPath
from sacb.live import Bandit
from sacb.live.status import learning_warnings
from sacb.server import reporting
from sacb.server.replies import PAGE_HEADERS, is_from_browser, logger, notice
from sacb.server.routing import ADMIN, LONG_SECONDS, new_router

# A copy is fresh for a minute, or for ten times as long as it took to make.
FRESH_SECONDS, _REST = 60, 10
_POLL_SECONDS = 3
_MARK = b"<!--served-->"
_LINKS = '<a href="docs">API</a> · <a href="status">Status</a> · <a href="metrics">Metrics</a>'
_FAILED = "could not be made: the server's log says why"


class KeptPage:
    def __init__(self, bandit: Bandit, store: StrPath) -> None:
        self._bandit, self._store = bandit, store
        self._parts: list[bytes] = []
        self._making: asyncio.Task[None] | None = None
        self._made_at, self._tried_at, self._took, self._has_failed = 0.0, -math.inf, 0.0, False

    async def answer(self, *, waits_for_first: bool, waits_for_fresh: bool = False) -> Response:
        if not self._making and time.monotonic() - self._tried_at > max(FRESH_SECONDS, _REST * self._took):
            self._making = asyncio.create_task(self._make(), context=Context())
        if self._making and (waits_for_fresh if self._parts else waits_for_first):
            await asyncio.shield(self._making)
        reload = {"Refresh": str(_POLL_SECONDS + round(self._took))} if self._making else {}
        if not self._parts and self._making:
            return notice(202, "One moment", "The front page is being made. It will appear here.", reload)
        if not self._parts:
            return notice(503, "It needs attention", f"The front page {_FAILED}.")
        age = round(time.monotonic() - self._made_at)
        news = "is being made" if self._making else _FAILED if self._has_failed else ""
        line = f", {duration(age)} ago. {news and f'<strong>A newer page {news}.</strong> '}{_LINKS}"
        return HTMLResponse(line.encode().join(self._parts), headers=PAGE_HEADERS | reload)

    async def close(self) -> None:
        if self._making:
            self._making.cancel()
            await asyncio.wait([self._making])

    async def _make(self) -> None:
        start = time.monotonic()
        try:
            async with asyncio.timeout(LONG_SECONDS):
                # The other process learns for itself, so it cannot see that this one has stalled.
                stalls = learning_warnings(await asyncio.to_thread(self._bandit.progress))
                self._parts = (await reporting.page(self._store, stalls)).split(_MARK)
            self._made_at, self._has_failed = start, False
        except Exception as error:
            logger.warning("The front page could not be made: %r", error)
            self._has_failed = True
        self._making, self._tried_at, self._took = None, time.monotonic(), time.monotonic() - start


def router(kept: KeptPage) -> APIRouter:
    router = new_router(ADMIN)

    @router.get("/", response_class=HTMLResponse)
    async def front_page(request: Request) -> Response:
        """Whether the bandit is healthy, what it has earned and what it is doing, from a kept copy."""
        return await kept.answer(waits_for_first=not is_from_browser(request.headers))

    @router.get("/report", response_class=HTMLResponse)
    async def report(request: Request) -> Response:
        """The same page. A program that asks for it here waits for a new copy if the kept one is old."""
        is_program = not is_from_browser(request.headers)
        return await kept.answer(waits_for_first=is_program, waits_for_fresh=is_program)

    return router
