"""Puts the routes and the gate together around one bandit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse

from sacb.files import StrPath
from sacb.live import Bandit
from sacb.server import bodies, docs, front, ofrep, openapi, replies, routes
from sacb.server.access import Tokens
from sacb.server.gate import Gate
from sacb.server.metrics import Metrics

# The threads for the routes that have no `Grouper`. So few bound the memory that their calls take.
_THREADS = 8
_WATCH_SECONDS = 5


def create_app(store: StrPath, tokens: Tokens) -> Gate:
    """It opens the store, so that no decision waits for the model or the compiler."""
    bandit, metrics = Bandit.open(store), Metrics()
    kept, key = front.KeptPage(bandit, store), ofrep.key_of(store)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        current_default_thread_limiter().total_tokens = _THREADS
        with bandit:
            watching = asyncio.create_task(_watch_learning(bandit, metrics))
            yield
            watching.cancel()
            await kept.close()

    errors: dict[int | str, Any] = {
        "default": {"model": bodies.Error, "description": "A refusal or an outage"}
    }
    app = FastAPI(
        title="sacb",
        version=version("sacb"),
        lifespan=lifespan,
        responses=errors,
        openapi_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    public, deciding = routes.public(bandit), routes.deciding(bandit, metrics)

    @deciding.get("/openapi.json", include_in_schema=False)
    def document() -> Response:
        return replies.reply(openapi.document(app, bandit, bool(tokens)))

    @deciding.get("/docs", include_in_schema=False)
    def described(request: Request) -> Response:
        # The requests to copy carry a token, so they must keep to a proxy's TLS.
        scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
        url = f"{scheme}://{request.url.netloc}"
        page = docs.page(openapi.document(app, bandit, bool(tokens)), bandit, key, url, tokens)
        return HTMLResponse(page, headers=replies.PAGE_HEADERS)

    flags = ofrep.router(bandit, key, metrics)
    routers = deciding, flags, public, front.router(kept), routes.admin(bandit)
    for router in routers:
        app.include_router(router)
    declared: list[Any] = [route for router in routers for route in router.routes]
    return Gate(declared, tokens, metrics, lifespan=app)


async def _watch_learning(bandit: Bandit, metrics: Metrics) -> None:
    """Keeps an idle worker learning, and its gauges fresh when Prometheus scrapes another worker."""
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        await asyncio.to_thread(metrics.measure_learning, bandit)
