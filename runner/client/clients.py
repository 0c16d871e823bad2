"""The sync and the async client."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import httpx

from runner.client.access import AccessEndpoints
from runner.client.address import http_options
from runner.client.apps import AppEndpoints
from runner.client.calls import Awaiting, Blocking, Call, check, raw
from runner.client.governance import GovernanceEndpoints
from runner.client.remote_sandbox import AsyncRemoteSandbox, RemoteSandbox
from runner.client.runs import RunEndpoints
from runner.client.sandboxes import SandboxEndpoints
from runner.client.tenants import TenantEndpoints
from runner.errors import InvalidInput, Unavailable
from runner.model.runs import Logs, Result
from runner.model.text import loads

T = TypeVar("T")


@contextmanager
def _reaching(url: httpx.URL) -> Iterator[None]:
    try:
        yield
    except httpx.LocalProtocolError:
        raise InvalidInput(
            "An ID or a content type holds a character that a header cannot."
        ) from None
    except httpx.TransportError as error:
        raise Unavailable(
            f"The server at {url.copy_with(userinfo=b'')} cannot be reached "
            f"({str(error) or type(error).__name__}). "
            "Is `hookrunner serve` running?"
        ) from None


def _record(line: bytes) -> Result | Logs | None:
    if not line.startswith(b"data: "):
        return None
    record = loads(line[6:])
    return Logs.model_validate(record) if "entries" in record else Result.model_validate(record)


def _split(pending: bytearray, chunk: bytes) -> list[bytes]:
    """At newlines only: JSON text may hold other line separators."""
    *lines, pending[:] = bytes(pending + chunk).split(b"\n")
    return [line for line in lines if line]


class _Endpoints(
    AppEndpoints,
    TenantEndpoints,
    RunEndpoints,
    AccessEndpoints,
    GovernanceEndpoints,
    SandboxEndpoints,
):
    """One group for each module of routes."""


class Client(_Endpoints, Blocking):
    """With no arguments it finds the server as the command line does."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 1000
    ) -> None:
        self._http = httpx.Client(**http_options(url, token, timeout))

    def _perform(self, call: Call[T]) -> T:
        with _reaching(self._http.base_url):
            return call.answer(self._http.send(call.request(self._http)))

    def _stream_lines(self, call: Call[bytes]) -> Iterator[bytes]:
        with _reaching(self._http.base_url):
            response, pending = self._http.send(call.request(self._http), stream=True), bytearray()
            try:
                if not response.is_success:
                    response.read()
                    check(response)
                for chunk in response.iter_bytes():
                    yield from _split(pending, chunk)
            finally:
                response.close()

    def stream(
        self, *, tenant: str | None = None, app: str | None = None
    ) -> Iterator[Result | Logs]:
        """Results and logs as they are published, from when this returns."""
        lines = self._stream_lines(raw("GET", "/stream").where(tenant=tenant, app=app))
        next(lines, None)  # the server's greeting
        return (record for line in lines if (record := _record(line)) is not None)

    def sandbox(self, id: str | None = None, **options: Any) -> RemoteSandbox:
        """`with client.sandbox() as sandbox:`. The options are those of `create_sandbox`."""
        return RemoteSandbox(self, id, options)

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
        with _reaching(self._http.base_url):
            return call.answer(await self._http.send(call.request(self._http)))

    async def _stream_lines(self, call: Call[bytes]) -> AsyncIterator[bytes]:
        with _reaching(self._http.base_url):
            response = await self._http.send(call.request(self._http), stream=True)
            pending = bytearray()
            try:
                if not response.is_success:
                    await response.aread()
                    check(response)
                async for chunk in response.aiter_bytes():
                    for line in _split(pending, chunk):
                        yield line
            finally:
                await response.aclose()

    def stream(
        self, *, tenant: str | None = None, app: str | None = None
    ) -> AsyncIterator[Result | Logs]:
        """Results and logs as they are published, from when you start to iterate."""
        lines = self._stream_lines(raw("GET", "/stream").where(tenant=tenant, app=app))
        return (record async for line in lines if (record := _record(line)) is not None)

    def sandbox(self, id: str | None = None, **options: Any) -> AsyncRemoteSandbox:
        return AsyncRemoteSandbox(self, id, options)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
