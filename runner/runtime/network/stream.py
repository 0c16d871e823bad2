"""One socket's bytes, with a bound on what is held in either direction.

asyncio's own streams drop what has arrived when the connection then breaks, and cannot tell a
task that is busy elsewhere that their peer has gone.
"""

import asyncio
import os
import select
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from runner.tasks import give_up

_MOST_UNREAD = 128 << 10


class Stream(asyncio.Protocol):
    """One task may read while another writes. A wait longer than `patience` raises TimeoutError."""

    def __init__(self, patience: float | None = None) -> None:
        self.is_connected = False
        self.has_ended = False
        """The peer will send no more."""
        self.is_lost = False
        """Nothing can be sent either."""
        self._patience = patience
        self._is_tls = False
        self._error: Exception | None = None
        self._chunks = deque[bytes]()
        self._unread = 0
        self._is_paused = False
        self._reader: asyncio.Future[bool | None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._watcher: Callable[[], None] | None = None

    def watch(self, watcher: Callable[[], None] | None) -> None:
        """Have `watcher` called whenever bytes arrive or the stream ends."""
        self._watcher = watcher

    def _tell(self) -> None:
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(True)
        if self._watcher is not None:
            self._watcher()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = self._under_tls = cast(asyncio.Transport, transport)
        self.is_connected = True

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """Reading is still paused beneath TLS. Paused above it, uvloop loses a stream's end."""
        self._is_tls = True
        loop = asyncio.get_running_loop()
        secure = await loop.start_tls(self._under_tls, self, context, server_hostname=host)
        if secure is None:
            raise ConnectionResetError
        self._transport = secure

    def data_received(self, data: bytes) -> None:
        self._chunks.append(data)
        self._unread += len(data)
        if self._unread > _MOST_UNREAD and not self._is_paused:
            self._is_paused = True
            self._under_tls.pause_reading()
        self._tell()

    def eof_received(self) -> bool:
        self.has_ended = True
        self._tell()
        return not self._is_tls  # a plain socket stays open for writing

    def connection_lost(self, error: Exception | None) -> None:
        if not self.has_ended:
            self._error = error
            if error is not None and not self._is_tls:
                self._read_what_is_left()
        self.has_ended = self.is_lost = True
        self._writable.set()
        self._tell()

    def _read_what_is_left(self) -> None:
        """A failed write ends the reading too, though the peer may have said why it closed."""
        sock = self._transport.get_extra_info("socket")
        with suppress(OSError):
            if sock is not None and (data := os.read(sock.fileno(), _MOST_UNREAD)):
                self._chunks.append(data)
                self._unread += len(data)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    @property
    def has_unread(self) -> bool:
        return bool(self._chunks)

    def is_closed_by_peer(self) -> bool:
        """For a local socket: whether the peer has closed it, and not only ended its writing."""
        poller = select.poll()
        poller.register(self._transport.get_extra_info("socket").fileno(), select.POLLHUP)
        return bool(poller.poll(0))

    async def _wait_for_news(self) -> None:
        loop = asyncio.get_running_loop()
        reader = self._reader = loop.create_future()
        timer = loop.call_later(self._patience, give_up, reader) if self._patience else None
        try:
            if not await reader:
                raise TimeoutError
        finally:
            if timer is not None:
                timer.cancel()

    async def read(self) -> bytes:
        """What comes next, or nothing at the end. Raises ConnectionResetError if it broke."""
        while not self._chunks:
            if self._error is not None:
                raise ConnectionResetError(str(self._error))
            if self.has_ended:
                return b""
            await self._wait_for_news()
        data = self._chunks.popleft()
        self._unread -= len(data)
        if self._is_paused and not self._chunks and not self._under_tls.is_closing():
            self._is_paused = False
            self._under_tls.resume_reading()
        return data

    def unread(self, data: bytes) -> None:
        """Put bytes back, to be read next."""
        if data:
            self._chunks.appendleft(data)
            self._unread += len(data)

    async def wait_for_room(self) -> None:
        if not self._writable.is_set():
            async with asyncio.timeout(self._patience):
                await self._writable.wait()

    async def write(self, data: bytes) -> None:
        """Waits for room first. What is written to a lost stream is dropped."""
        await self.wait_for_room()
        self.write_now(data)

    def write_now(self, data: bytes) -> None:
        if data and not self._transport.is_closing():
            self._transport.write(data)

    async def end_writing(self) -> None:
        """Tell the peer that no more will come, and wait until the kernel has every byte."""
        if self._transport.is_closing():
            return
        self._transport.set_write_buffer_limits(0)
        await self.wait_for_room()
        if not self._transport.is_closing():
            self._transport.write_eof()

    def close(self) -> None:
        """Closes once what was written has been sent."""
        self._watcher = None
        self._transport.close()

    def abort(self) -> None:
        self._watcher = None
        self._under_tls.abort()
