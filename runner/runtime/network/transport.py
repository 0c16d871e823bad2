"""Sends HTTP calls to real servers, each exactly once and as it was written."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import h11

from runner.model.network import Network
from runner.runtime.network.dialer import Dialer
from runner.runtime.network.http_stream import HttpStream
from runner.runtime.network.messages import (
    MAX_SECONDS,
    Destination,
    Outgoing,
    ReplyHead,
)
from runner.runtime.network.pool import Pool
from runner.runtime.network.reply_heads import mend_next_head
from runner.runtime.network.stream import Stream
from runner.sandbox.job import Refusal


def _head_of(request: Outgoing) -> h11.Request:
    headers = [("Host", request.host_header), *request.headers]
    if request.length is not None:
        headers.append(("Content-Length", str(request.length)))
    elif request.body is not None:
        headers.append(("Transfer-Encoding", "chunked"))
    target = "/" + request.to.url.split("/", 3)[3]
    return h11.Request(
        method=request.method,
        target=target.encode("latin-1"),
        headers=[(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers],
    )


class _Call:
    """One call on a connection. `keep` takes the connection if it can carry another."""

    def __init__(self, stream: Stream, keep: Callable[[Stream], None]) -> None:
        self._stream = stream
        self._keep = keep
        self._http = HttpStream(h11.CLIENT, stream)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise Refusal("read_timeout", f"No reply within {MAX_SECONDS:g}s.") from None
        except ConnectionError:
            raise Refusal("read", "The server reset the connection.") from None
        except h11.ProtocolError:
            if self._http.trailing_data[1]:
                raise Refusal("closed", "The server closed the connection.") from None
            raise Refusal("read", "The server's reply is not valid HTTP.") from None

    async def _write(self, request: Outgoing) -> None:
        unsent = self._http.send(_head_of(request))
        if request.body is not None:
            async for data in request.body:
                await self._stream.write(unsent + self._http.send(h11.Data(data)))
                unsent = b""
                if self._stream.is_lost:  # it may have replied first, as with a 413
                    return
        await self._stream.write(unsent + self._http.send(h11.EndOfMessage()))

    async def send(self, request: Outgoing) -> ReplyHead:
        with self._faults():
            await self._write(request)
            await mend_next_head(self._stream)
            while isinstance(reply := await self._http.receive(), h11.InformationalResponse):
                pass
        if not isinstance(reply, h11.Response):
            raise Refusal("closed", "The server closed the connection.")
        headers = [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in reply.headers.raw_items()
        ]
        return ReplyHead(reply.status_code, reply.reason.decode("latin-1"), headers)

    async def read(self) -> bytes:
        with self._faults():
            event = await self._http.receive()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    def release(self) -> None:
        http = self._http
        is_finished = http.our_state is h11.DONE and http.their_state is h11.DONE
        has_extra = http.trailing_data[0] or self._stream.has_unread
        if is_finished and not has_extra and not self._stream.has_ended:
            self._keep(self._stream)
        else:
            self._stream.abort()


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
