"""Reads the HTTP that a guest writes to one of its sockets, and has each request carried out."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import h11

from runner.guest.channel import NO_TLS_NEEDED, TLS_MARK
from runner.model.network import raw_advice
from runner.runtime.network.exchange import Exchange, RelayedExchange
from runner.runtime.network.guest_end import GuestEnd
from runner.runtime.network.http_stream import HttpStream
from runner.runtime.network.messages import DEFAULT_PORTS, host_and_port, url_of
from runner.sandbox.job import Refusal

FIRST_REQUEST_SECONDS = 3
"""An unknown client that has made no request by then is taken to wait for a server's greeting."""
_TLS_HEADER_BYTES = len(TLS_MARK)
_REQUEST_START = re.compile(rb"[A-Za-z-]*(?: [!-~]*(?: [HTP/1.0]*\r?(?:\n|\Z)|\Z)|\Z)")


class _NotHttp(Exception):
    """The guest's bytes are another protocol's."""


class HttpRelay:
    """Serves one socket. A request goes to where that was connected, whatever its Host says."""

    def __init__(
        self,
        guest: GuestEnd,
        perform: Callable[[Exchange], Awaitable[None]],
        on_proxy: Callable[[str], None],
        slots: asyncio.Semaphore,
    ) -> None:
        self._guest = guest
        self._stream = guest.stream
        self._perform = perform
        self._on_proxy = on_proxy
        self._slots = slots
        self._host = guest.asked.host
        self._port = guest.asked.port
        self._scheme = "http"
        self._http = HttpStream(h11.SERVER, self._stream)

    async def serve(self) -> None:
        """Until the guest closes the socket. A Refusal says why the host must close it."""
        await self._guest.open()
        request = await self._first_request()
        while request is not None:
            exchange = RelayedExchange(self._guest, self._http, request, self._url_of(request))
            async with self._slots:
                await exchange.read_start()
                await self._perform(exchange)
            if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                return
            self._http.start_next_cycle()
            try:
                request = await self._next_request()
            except h11.ProtocolError as error:
                raise Refusal("read", f"The request is not valid HTTP: {error}.") from None

    async def _first_request(self) -> h11.Request | None:
        seconds = None if self._guest.asked.is_http else FIRST_REQUEST_SECONDS
        try:
            async with self._guest.while_wanted(seconds, connecting=seconds is not None):
                return await self._request_after_opening()
        except TimeoutError:
            if seconds is None or self._guest.has_hung_up:
                return None
        except h11.ProtocolError as error:
            if seconds is None:
                raise Refusal("read", f"The request is not valid HTTP: {error}.") from None
        except _NotHttp:
            pass
        raise Refusal(
            "security",
            f"Only HTTP/1.1, from Python, is allowed to {self._host}. For a raw connection, add "
            f"to an app's app.toml {raw_advice(self._host, self._port)}.",
        )

    async def _request_after_opening(self) -> h11.Request | None:
        """A client that was told to use a proxy may first ask for a tunnel."""
        request = await self._opening_request()
        if request is None or request.method != b"CONNECT":
            return request
        self._follow_tunnel(request.target.decode())
        return await self._opening_request()

    async def _opening_request(self) -> h11.Request | None:
        await self._read_tls_mark()
        start = await self._read()
        if not _REQUEST_START.match(start):
            raise _NotHttp
        self._stream.unread(start)
        return await self._next_request()

    async def _read(self) -> bytes:
        try:
            return await self._stream.read()
        except ConnectionError:
            return b""

    async def _read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await self._read()):
                raise _NotHttp
            data += more
        self._stream.unread(data[size:])
        return data[:size]

    async def _read_tls_mark(self) -> None:
        start = await self._read()
        self._stream.unread(start)
        if not start.startswith(TLS_MARK[:1]):
            return
        header = await self._read_exactly(_TLS_HEADER_BYTES)
        if hello_size := int.from_bytes(header[-2:]):
            await self._read_exactly(hello_size)
            await self._stream.write(NO_TLS_NEEDED)
        self._scheme = "https"

    def _follow_tunnel(self, authority: str) -> None:
        self._on_proxy(host_and_port(self._host, self._port))
        try:
            target = urlsplit(f"//{authority}")
            self._host = target.hostname or ""
            self._port = target.port or DEFAULT_PORTS["https"]
        except ValueError:
            raise _NotHttp from None
        self._scheme = "http"
        self._stream.unread(self._http.trailing_data[0])
        self._stream.write_now(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self._http = HttpStream(h11.SERVER, self._stream)

    async def _next_request(self) -> h11.Request | None:
        await self._stream.wait_for_room()  # a guest may send requests, and read no reply
        try:
            event = await self._http.receive()
        except ConnectionError:
            return None
        return event if isinstance(event, h11.Request) else None

    def _url_of(self, request: h11.Request) -> str:
        target = request.target.decode()
        if not target.startswith("/"):  # a whole URL, as a proxy is sent
            self._on_proxy(host_and_port(self._host, self._port))
            return target
        return url_of(self._scheme, self._host, self._port, target)
