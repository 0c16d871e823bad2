"""Lists the pages. A new one is a module in `pages`, its template, and an entry in MENU."""

import hashlib
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from jinja2 import Environment, PackageLoader, StrictUndefined

from runner.operations.connections import CALLBACK
from runner.web.api.prefix import Prefix, serve_under
from runner.web.api.problems import on_error
from runner.web.console import callback, display, gate, highlight
from runner.web.console.pages import (
    approvals,
    apps,
    audit,
    backtests,
    budgets,
    events,
    installations,
    notices,
    overview,
    pending,
    playground,
    runs,
    sandboxes,
    sources,
    usage,
)

MENU = {
    "Observe": [overview.section, runs.section, events.section, pending.section, notices.section],
    "Configure": [apps.section, installations.section, sources.section],
    "Develop": [playground.section, sandboxes.section, backtests.section],
    "Govern": [approvals.section, budgets.section, usage.section, audit.section],
}
_FOR_PROGRAMS = ("/hooks", "/v1", "/healthz", "/readyz", "/metrics")
_ASSETS = {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


def add_console(app: FastAPI, public_url: str | None = None) -> None:
    paths = list(_FOR_PROGRAMS)

    def add(method: str, path: str, endpoint: gate.Endpoint) -> None:
        paths.append(path)
        app.add_api_route(path, gate.guarded(endpoint), methods=[method], include_in_schema=False)

    assets = {}
    for name, media_type in _ASSETS.items():
        content = (files("runner.web.console") / "static" / name).read_bytes()
        digest = hashlib.sha256(content).hexdigest()[:12]
        assets[name] = f"/static/{name}?v={digest}"
        add("GET", f"/static/{name}", _asset(content, media_type))
    add("GET", "/sign-in", gate.check_sign_in)
    add("POST", "/sign-in", gate.sign_in)
    add("POST", "/sign-out", gate.sign_out)
    add("GET", CALLBACK, callback.finish_connecting)
    for sections in MENU.values():
        for section in sections:
            for route in section.routes:
                add(route.method, route.path, gate.signed_in(section, route))
    for status in (404, 405):
        app.add_exception_handler(status, _no_such_route)
    app.state.templates = _templates(assets)
    serve_under(app, Prefix(public_url, paths))


async def _no_such_route(request: Request, error: Exception) -> Response:
    """A person gets a page, and a program the problem as JSON."""
    is_for_programs = f"/{request.url.path.split('/')[1]}" in _FOR_PROGRAMS
    if is_for_programs or "json" in request.headers.get("accept", ""):
        return await on_error(request, error)
    return await gate.guarded(gate.no_such_page)(request)


def _asset(content: bytes, media_type: str) -> gate.Endpoint:
    async def answer(request: Request) -> Response:
        # Pages link to an asset by its digest, so a browser can keep it for good.
        headers = {"Cache-Control": "public, max-age=31536000, immutable"}
        return Response(content, headers=headers, media_type=media_type)

    return answer


def _templates(assets: dict[str, str]) -> Environment:
    templates = Environment(
        loader=PackageLoader("runner.web.console"),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= display.FILTERS | highlight.FILTERS
    templates.globals |= {"menu": MENU, "assets": assets, "link": display.link}
    return templates
