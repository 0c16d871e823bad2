"""One HTTP request that a guest has written, and the reply that it is given."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import Any

import h11

from runner.model.recordings import MAX_RECORDING
from runner.runtime.network.guest_end import Caller, GuestEnd
from runner.runtime.network.http_stream import HttpStream
from runner.runtime.network.messages import Headers, ReplyHead, as_text
from runner.sandbox.job import Refusal

_OF_ONE_CONNECTION = {"connection", "keep-alive", "transfer-encoding"}


def headers_for_guest(head: ReplyHead) -> list[tuple[bytes, bytes]]:
    dropped = _OF_ONE_CONNECTION
    if any(name.lower() == "transfer-encoding" for name, _ in head.headers):
        dropped = dropped | {"content-length"}  # which the chunks override
    return [
        (name.encode("latin-1", "replace"), value.strip(" \t").encode("latin-1", "replace"))
        for name, value in head.headers
        if name.lower() not in dropped
    ]


class Exchange(ABC):
    """It holds the start of each body, a little more than could be recorded. The rest streams."""

    def __init__(self, guest: Caller, method: str, url: str, headers: Headers) -> None:
        self.guest = guest
        self.method = method
        self.url = url
        self.headers = headers
        self.body = b""
        self.reply_head: ReplyHead | None = None
        self.reply_body = bytearray()
        self.is_finished = False

    @property
    def arguments(self) -> dict[str, Any]:
        """The request as a call to the host."""
        return {
            "method": self.method,
            "url": self.url,
            "headers": self.headers,
            "timeout": self.guest.asked.timeout,
        }

    @property
    @abstractmethod
    def has_body(self) -> bool: ...

    @property
    @abstractmethod
    def length(self) -> int | None: ...

    @abstractmethod
    def whole_body(self) -> AsyncIterator[bytes]: ...

    @abstractmethod
    def begin_reply(self, head: ReplyHead) -> None: ...

    @abstractmethod
    async def write(self, data: bytes) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...

    def _keep(self, data: bytes) -> None:
        if len(self.reply_body) <= MAX_RECORDING:
            self.reply_body += data


class RelayedExchange(Exchange):
    """One that comes through a socket."""

    guest: GuestEnd

    def __init__(self, guest: GuestEnd, http: HttpStream, request: h11.Request, url: str) -> None:
        guest.begin_call()
        super().__init__(guest, request.method.decode(), url, as_text(request.headers.raw_items()))
        self._http = http
        self._framing = dict(request.headers)
        self._is_whole = False

    @property
    def has_body(self) -> bool:
        return b"content-length" in self._framing or b"transfer-encoding" in self._framing

    @property
    def length(self) -> int | None:
        if self._is_whole:
            return len(self.body) if self.has_body else None
        if b"transfer-encoding" in self._framing:
            return None
        return int(self._framing[b"content-length"])

    async def _read(self) -> bytes:
        try:
            event = await self._http.receive()
        except (h11.ProtocolError, ConnectionError):
            raise Refusal("read", "The handler did not send the whole request.") from None
        self._is_whole = not isinstance(event, h11.Data)
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def read_start(self) -> None:
        if self._http.they_are_waiting_for_100_continue:
            go_on = h11.InformationalResponse(status_code=100, headers=[], reason="Continue")
            await self.guest.stream.write(self._http.send(go_on))
        start = bytearray()
        while not self._is_whole and len(start) <= MAX_RECORDING:
            start += await self._read()
        self.body = bytes(start)

    async def whole_body(self) -> AsyncIterator[bytes]:
        yield self.body
        while not self._is_whole:
            yield await self._read()

    def _as_bytes(self, event: Any) -> bytes:
        try:
            return self._http.send(event) or b""
        except h11.ProtocolError:
            raise Refusal("read", "The server's reply does not fit the request.") from None

    def begin_reply(self, head: ReplyHead) -> None:
        headers = headers_for_guest(head)
        reason = head.reason.encode("latin-1", "replace")
        try:
            reply = h11.Response(status_code=head.status, reason=reason, headers=headers)
        except h11.ProtocolError:
            raise Refusal("read", "The server's reply is not valid HTTP.") from None
        self.guest.stream.write_now(self._as_bytes(reply))
        self.reply_head = head

    async def write(self, data: bytes) -> None:
        await self.guest.stream.write(self._as_bytes(h11.Data(data)))
        self._keep(data)

    def finish(self) -> None:
        is_miswritten_head = self.method != "HEAD" and self.method.upper() == "HEAD"
        if not is_miswritten_head:  # for which h11 expects a body, so its connection just closes
            self.guest.stream.write_now(self._as_bytes(h11.EndOfMessage()))
        self.is_finished = True
