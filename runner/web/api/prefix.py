"""Serving under the path of `public_url`, such as /hr. A proxy may strip that path, or leave it."""

from urllib.parse import unquote, urlsplit

from fastapi import FastAPI, Request
from starlette.types import ASGIApp, Receive, Scope, Send

_FORWARDED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto")


class Prefix:
    """`own_paths` are the paths of the service's routes."""

    def __init__(self, public_url: str | None, own_paths: list[str]) -> None:
        url = urlsplit(public_url or "")
        self._host = url.netloc
        self.path = url.path.rstrip("/") if url.netloc else ""
        first_segments = {path.split("/")[1] for path in own_paths}
        self.is_ambiguous = bool(self.path) and self.path.split("/")[1] in first_segments
        """One such as /hooks cannot be told from our own paths, so the proxy must strip it."""

    def for_links(self, request: Request) -> str:
        """A browser that has come past the proxy could not follow an ambiguous one."""
        if not self.is_ambiguous:
            return self.path
        headers = request.headers
        is_proxied = headers.get("host") == self._host or any(
            each in headers for each in _FORWARDED
        )
        return self.path if is_proxied else ""


class _Stripping:
    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = unquote(prefix)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path == self._prefix or path.startswith(f"{self._prefix}/"):
            scope["path"] = path.removeprefix(self._prefix) or "/"
        await self._app(scope, receive, send)


def serve_under(app: FastAPI, prefix: Prefix) -> None:
    app.state.prefix = prefix
    if prefix.path:
        app.servers = [{"url": prefix.path}]
        if not prefix.is_ambiguous:
            app.add_middleware(_Stripping, prefix=prefix.path)


def prefix_of(request: Request) -> str:
    prefix: Prefix = request.app.state.prefix
    return prefix.for_links(request)
