"""Reads a server's reply.

Most state their length, and httptools reads the head of those far quicker than h11 could. h11 takes
all others: chunks, a body that ends with the connection, and whatever is odd or invalid.
"""

from typing import Protocol

import h11
import httptools

from runner.runtime.network.http_stream import HttpStream
from runner.runtime.network.messages import WITHOUT_A_BODY, ReplyHead, as_text
from runner.runtime.network.reply_heads import mend_next_head
from runner.runtime.network.stream import Stream
from runner.sandbox.job import Refusal

_LONGEST_USUAL_HEAD = 32 << 10


class Reply(Protocol):
    """Reading raises a Refusal, or what reading the stream does."""

    head: ReplyHead

    @property
    def leaves_it_open(self) -> bool:
        """Whether it has been read to its end, and its connection may carry another call."""

    async def read(self) -> bytes: ...


def _closed() -> Refusal:
    return Refusal("closed", "The server closed the connection.")


class _OfKnownLength:
    def __init__(self, stream: Stream, head: ReplyHead, length: int) -> None:
        self.head = head
        self._stream = stream
        self._left = length

    @property
    def leaves_it_open(self) -> bool:
        return not self._left

    async def read(self) -> bytes:
        if not self._left:
            return b""
        data = await self._stream.read()
        if not data:
            raise _closed()
        self._stream.unread(data[self._left :])
        data = data[: self._left]
        self._left -= len(data)
        return data


class _UsualHead:
    """httptools calls the methods that begin with `on_`."""

    def __init__(self) -> None:
        self.reason = b""
        self.headers: list[tuple[bytes, bytes]] = []
        self.length: int | None = None
        self._is_unusual = False

    def on_status(self, reason: bytes) -> None:
        self.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        value = value.strip(b" \t")
        self.headers.append((name, value))
        name = name.lower()
        if name == b"content-length":
            self.length = int(value)
        elif name in (b"transfer-encoding", b"upgrade"):
            self._is_unusual = True
        elif name == b"connection":
            self._is_unusual |= value.lower() != b"keep-alive"

    def read(self, text: bytes) -> ReplyHead | None:
        """None unless `text` is one head, of a final reply with a body of a stated length."""
        parser = httptools.HttpResponseParser(self)
        try:
            parser.feed_data(text)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return None
        status = parser.get_status_code()
        has_body = status >= 200 and status not in WITHOUT_A_BODY
        has_a_line_each = text.count(b"\n") == len(self.headers) + 2
        if self.length is None or self._is_unusual or not (has_body and has_a_line_each):
            return None
        return ReplyHead(status, self.reason.decode("latin-1"), as_text(self.headers))


class _OfAnyKind:
    head: ReplyHead

    def __init__(self, stream: Stream, method: str) -> None:
        self._http = HttpStream(h11.CLIENT, stream)
        # Of the request, h11 needs to know only the method.
        self._http.send(h11.Request(method=method, target="/", headers=[("Host", "_")]))
        self._http.send(h11.EndOfMessage())

    @property
    def leaves_it_open(self) -> bool:
        return self._http.their_state is h11.DONE and not self._http.trailing_data[0]

    async def _next_event(self) -> object:
        try:
            return await self._http.receive()
        except h11.ProtocolError:
            if self._http.trailing_data[1]:
                raise _closed() from None
            raise Refusal("read", "The server's reply is not valid HTTP.") from None

    async def read_head(self) -> None:
        while isinstance(reply := await self._next_event(), h11.InformationalResponse):
            pass
        if not isinstance(reply, h11.Response):
            raise _closed()
        headers = as_text(reply.headers.raw_items())
        self.head = ReplyHead(reply.status_code, reply.reason.decode("latin-1"), headers)

    async def read(self) -> bytes:
        event = await self._next_event()
        return bytes(event.data) if isinstance(event, h11.Data) else b""


async def next_reply(stream: Stream, method: str) -> Reply:
    start = await stream.read()
    size = start.find(b"\r\n\r\n", 0, _LONGEST_USUAL_HEAD) + 4
    if size > 4 and start.startswith(b"HTTP/1.1 ") and method not in ("HEAD", "CONNECT"):
        usual = _UsualHead()
        if (head := usual.read(start[:size])) and usual.length is not None:
            stream.unread(start[size:])
            return _OfKnownLength(stream, head, usual.length)
    stream.unread(start)
    await mend_next_head(stream)
    reply = _OfAnyKind(stream, method)
    await reply.read_head()
    return reply
