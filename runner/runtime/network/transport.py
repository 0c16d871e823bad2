"""Sends HTTP calls to real servers, each exactly once and as it was written."""

import asyncio
import re
from collections.abc import Callable, Sequence
from functools import partial

from runner.model.network import Network
from runner.runtime.network.dialer import Dialer
from runner.runtime.network.messages import (
    MAX_SECONDS,
    Destination,
    Outgoing,
    ReplyHead,
)
from runner.runtime.network.pool import Pool
from runner.runtime.network.replies import Reply, next_reply
from runner.runtime.network.stream import Stream
from runner.sandbox.job import Refusal

_VALID_HEAD = re.compile(
    r"[A-Za-z-]+ [!-~]+ HTTP/1\.1\r\n(?:[-!#$%&'*+.^_`|~0-9a-zA-Z]+: [^\0\r\n]*\r\n)+\r\n"
)
_LAST_CHUNK = b"0\r\n\r\n"


def _head_of(request: Outgoing) -> bytes:
    target = request.to.url.split("/", 3)[3]
    lines = [f"{request.method} /{target} HTTP/1.1", f"Host: {request.host_header}"]
    lines += [f"{name}: {value}" for name, value in request.headers]
    if request.length is not None:
        lines.append(f"Content-Length: {request.length}")
    elif request.body is not None:
        lines.append("Transfer-Encoding: chunked")
    head = "\r\n".join(lines) + "\r\n\r\n"
    # Each part has been checked on its way here. This is so that no slip there splits a request.
    if head.count("\n") != len(lines) + 1 or not _VALID_HEAD.fullmatch(head):
        raise Refusal("read", "The request is not valid HTTP.")
    return head.encode("latin-1")


class _Call:
    """One call on a connection. `keep` takes the connection if it can carry another."""

    def __init__(self, stream: Stream, keep: Callable[[Stream], None]) -> None:
        self._stream = stream
        self._keep = keep
        self._is_sent = False
        self._reply: Reply | None = None

    async def _write(self, request: Outgoing) -> None:
        unsent = _head_of(request)
        is_chunked = request.body is not None and request.length is None
        if request.body is not None:
            async for data in request.body:
                if data and is_chunked:
                    data = b"%x\r\n%s\r\n" % (len(data), data)
                await self._stream.write(unsent + data)
                unsent = b""
                if self._stream.is_lost:  # it may have replied first, as with a 413
                    return
        if unsent or is_chunked:
            await self._stream.write(unsent + _LAST_CHUNK * is_chunked)
        self._is_sent = True

    async def send(self, request: Outgoing) -> ReplyHead:
        try:
            await self._write(request)
            self._reply = await next_reply(self._stream, request.method)
        except (TimeoutError, ConnectionError) as error:
            raise _refusal_for(error) from None
        return self._reply.head

    async def read(self) -> bytes:
        assert self._reply is not None
        try:
            return await self._reply.read()
        except (TimeoutError, ConnectionError) as error:
            raise _refusal_for(error) from None

    def release(self) -> None:
        is_finished = self._is_sent and self._reply is not None and self._reply.leaves_it_open
        if is_finished and not self._stream.has_unread and not self._stream.has_ended:
            self._keep(self._stream)
        else:
            self._stream.abort()


def _refusal_for(error: OSError) -> Refusal:
    if isinstance(error, TimeoutError):
        return Refusal("read_timeout", f"No reply within {MAX_SECONDS:g}s.")
    return Refusal("read", "The server reset the connection.")


class PooledTransport:
    """Reaches public addresses and the `private` ranges, through the `proxy` if there is one."""

    def __init__(self, private: Sequence[Network] = (), proxy: str | None = None) -> None:
        self._dialer = Dialer(private, proxy)
        self._pool = Pool()

    async def open(self, method: str, to: Destination, confidential: bool = False) -> _Call:
        private_only = confidential and not to.is_tls
        origin = (to.is_tls, to.host, to.port, private_only)
        stream = await self._pool.take(origin, method)
        if stream is None:
            stream = Stream(MAX_SECONDS)
            await self._dialer.dial(to.host, to.port, stream, to.is_tls, private_only)
        return _Call(stream, partial(self._pool.put, origin))

    async def open_raw(self, host: str, port: int) -> Stream:
        stream = Stream()
        await self._dialer.dial(host, port, stream)
        return stream

    async def close(self) -> None:
        self._pool.close()
        await asyncio.sleep(0)  # the loop closes a socket on its next turn
