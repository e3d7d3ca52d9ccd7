"""Puts the routes, the gate and the timer together around one bandit."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import HTMLResponse

from sacb.files import StrPath
from sacb.live import Bandit
from sacb.server import bodies, openapi, replies, routes
from sacb.server.access import Gate, Tokens
from sacb.server.metrics import Metrics, Timer
from sacb.server.reporting import Reporter


def create_app(store: StrPath, tokens: Tokens) -> FastAPI:
    """It opens the store, so that no decision waits for the model or the compiler."""
    bandit, metrics = Bandit.open(store), Metrics()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with bandit:
            yield

    errors: dict[int | str, Any] = {
        "default": {"model": bodies.Error, "description": "A refusal or an outage"}
    }
    app = FastAPI(
        title="sacb",
        version=version("sacb"),
        lifespan=lifespan,
        responses=errors,
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    public, deciding = routes.public(bandit), routes.deciding(bandit, metrics)

    @deciding.get("/openapi.json", include_in_schema=False)
    def document() -> Response:
        return replies.reply(openapi.document(app, bandit, bool(tokens)))

    @deciding.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return HTMLResponse(
            openapi.page(openapi.document(app, bandit, bool(tokens))), headers=routes.PAGE_HEADERS
        )

    routers = deciding, public, routes.admin(bandit, Reporter(store))
    for router in routers:
        app.include_router(router)
    replies.handle_errors(app)
    app.add_middleware(Gate, tokens=tokens, public=_paths(public), deciding=_paths(deciding))
    app.add_middleware(Timer, metrics=metrics, routes=_paths(*routers))
    return app


def _paths(*routers: APIRouter) -> set[str]:
    return {route.path for router in routers for route in router.routes}  # type: ignore[attr-defined]
