"""Builds the web application. In a worker, it has only the probes."""

import asyncio
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Response

from runner import __version__
from runner.ingress.bodies import BodyReader
from runner.operations.registry import Operations
from runner.telemetry.metrics import CONTENT_TYPE, Metrics
from runner.web.api import (
    access,
    apps,
    governance,
    ingress,
    marketplace,
    pending,
    runs,
    sandboxes,
    tenants,
)
from runner.web.api.problems import handle_errors
from runner.web.api.routing import PROBLEMS, content

_WITH_ROUTES = (ingress, apps, tenants, marketplace, runs, pending, access, governance, sandboxes)


def build_app(
    operations: Operations | None,
    metrics: Metrics,
    check_ready: Callable[[], Awaitable[None]],
    scrape: Callable[[], Awaitable[bytes]],
    stopping: asyncio.Event,
) -> FastAPI:
    app = FastAPI(
        title="Hookrunner",
        version=__version__,
        docs_url=None,  # that page loads scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.operations = operations
    app.state.metrics = metrics
    app.state.bodies = BodyReader()
    app.state.stopping = stopping
    handle_errors(app)
    if operations is not None:
        ingress.add_hooks(app)
        for module in _WITH_ROUTES:
            app.include_router(module.routes)

    @app.get("/healthz", tags=["probes"])
    async def check_health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["probes"], responses=PROBLEMS)
    async def check_readiness() -> dict[str, str]:
        """It can write to the store, and is not stopping. If not, the problem says why."""
        await check_ready()
        return {"status": "ok"}

    @app.get("/metrics", tags=["probes"], response_class=Response, responses=content("text/plain"))
    async def get_metrics() -> Response:
        return Response(await scrape(), media_type=CONTENT_TYPE)

    return app
