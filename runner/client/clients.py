"""The sync and the async client."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import httpx

from runner.client.access import AccessEndpoints
from runner.client.address import http_options
from runner.client.apps import AppEndpoints
from runner.client.calls import Awaiting, Blocking, Call, checked_body, raw
from runner.client.governance import GovernanceEndpoints
from runner.client.marketplace import MarketplaceEndpoints
from runner.client.pending import PendingEndpoints
from runner.client.remote_sandbox import AsyncRemoteSandbox, RemoteSandbox
from runner.client.runs import RunEndpoints
from runner.client.sandboxes import SandboxEndpoints
from runner.client.tenants import TenantEndpoints
from runner.errors import InvalidInput, Unavailable
from runner.model.runs import Logs, Result
from runner.model.text import loads

T = TypeVar("T")
_SSE_DATA = b"data: "


@contextmanager
def _translating_errors(url: httpx.URL) -> Iterator[None]:
    """Raise the errors of httpx as Hookrunner's own."""
    try:
        yield
    except httpx.LocalProtocolError:
        raise InvalidInput(
            "An ID or a content type holds a character that a header cannot."
        ) from None
    except httpx.TransportError as error:
        server = url.copy_with(userinfo=b"")
        reason = str(error) or type(error).__name__
        raise Unavailable(
            f"The server at {server} cannot be reached ({reason}). Is `hookrunner serve` running?"
        ) from None


def _parse_record(line: bytes) -> Result | Logs | None:
    """The record in a line of server-sent events, or None if the line holds no data."""
    if not line.startswith(_SSE_DATA):
        return None
    record = loads(line.removeprefix(_SSE_DATA))
    return Logs.model_validate(record) if "entries" in record else Result.model_validate(record)


class _LineBuffer:
    """Splits chunks at newlines only, since JSON text may hold other line separators."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes, without the empty ones."""
        lines = (self._unfinished + chunk).split(b"\n")
        self._unfinished = lines.pop()
        return [line for line in lines if line]


class _Endpoints(
    AppEndpoints,
    TenantEndpoints,
    MarketplaceEndpoints,
    RunEndpoints,
    PendingEndpoints,
    AccessEndpoints,
    GovernanceEndpoints,
    SandboxEndpoints,
):
    """Every call of the API, in one group for each module of routes."""


class Client(_Endpoints, Blocking):
    """A client of the HTTP API. With no arguments it finds the server as the command line does."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 1000
    ) -> None:
        self._http = httpx.Client(**http_options(url, token, timeout))

    def _perform(self, call: Call[T]) -> T:
        with _translating_errors(self._http.base_url):
            response = self._http.send(call.build_request(self._http))
            return call.read_response(response)

    def _stream_lines(self, call: Call[bytes]) -> Iterator[bytes]:
        with _translating_errors(self._http.base_url):
            response = self._http.send(call.build_request(self._http), stream=True)
            buffer = _LineBuffer()
            try:
                if not response.is_success:
                    response.read()
                    checked_body(response)
                for chunk in response.iter_bytes():
                    yield from buffer.feed(chunk)
            finally:
                response.close()

    def stream(
        self, *, tenant: str | None = None, app: str | None = None
    ) -> Iterator[Result | Logs]:
        """Results and logs as they are published, from when this returns."""
        lines = self._stream_lines(raw("GET", "/stream").where(tenant=tenant, app=app))
        next(lines, None)  # the server's greeting
        return (record for line in lines if (record := _parse_record(line)) is not None)

    def sandbox(self, id: str | None = None, **options: Any) -> RemoteSandbox:
        """A sandbox to use in a `with` block. The options are those of `create_sandbox`."""
        return RemoteSandbox(self, id, lambda: self.create_sandbox(**options))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Endpoints, Awaiting):
    """As Client, with every call awaited."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 1000
    ) -> None:
        self._http = httpx.AsyncClient(**http_options(url, token, timeout))

    async def _perform(self, call: Call[T]) -> T:
        with _translating_errors(self._http.base_url):
            response = await self._http.send(call.build_request(self._http))
            return call.read_response(response)

    async def _stream_lines(self, call: Call[bytes]) -> AsyncIterator[bytes]:
        with _translating_errors(self._http.base_url):
            response = await self._http.send(call.build_request(self._http), stream=True)
            buffer = _LineBuffer()
            try:
                if not response.is_success:
                    await response.aread()
                    checked_body(response)
                async for chunk in response.aiter_bytes():
                    for line in buffer.feed(chunk):
                        yield line
            finally:
                await response.aclose()

    def stream(
        self, *, tenant: str | None = None, app: str | None = None
    ) -> AsyncIterator[Result | Logs]:
        """Results and logs as they are published, from when you start to iterate."""
        lines = self._stream_lines(raw("GET", "/stream").where(tenant=tenant, app=app))
        return (record async for line in lines if (record := _parse_record(line)) is not None)

    def sandbox(self, id: str | None = None, **options: Any) -> AsyncRemoteSandbox:
        return AsyncRemoteSandbox(self, id, lambda: self.create_sandbox(**options))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
