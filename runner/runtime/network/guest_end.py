"""The host's end of one of a guest's sockets."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Protocol

from pydantic import Field

from runner.guest.channel import HELD_BACK
from runner.model.base import Input
from runner.runtime.network.messages import MAX_SECONDS
from runner.runtime.network.stream import Stream
from runner.sandbox.job import Refusal

_FILLER = bytes(64 << 10)


class Connect(Input):
    """What a guest asks for. `guest/messages.py` says what each field is."""

    host: str = Field(pattern=r"^[A-Za-z0-9_.:-]{1,255}$")
    port: int = Field(ge=0, le=65535)
    timeout: float | None = Field(gt=0)
    is_http: bool


class Caller(Protocol):
    """The guest that waits for an HTTP call. `GuestEnd` says what each of these does."""

    asked: Connect
    has_hung_up: bool
    has_timed_out: bool

    def connecting(self) -> AbstractAsyncContextManager[object]: ...

    def held_back(self) -> AbstractAsyncContextManager[object]: ...

    def while_wanted(self, seconds: float | None = None) -> AbstractAsyncContextManager[object]: ...


class GuestEnd:
    """Makes the socket pair, and stops the host's work on it when the guest no longer wants it."""

    def __init__(self, asked: Connect) -> None:
        self.asked = asked
        self.stream = Stream()
        self._socket, self.theirs = socket.socketpair()
        self._filled = 0
        self.has_hung_up = False
        self.has_timed_out = False
        self._scope: asyncio.Timeout | None = None
        self._connected: asyncio.Future[bool] | None = None
        """While the host connects: whether it then did."""
        self._hold: asyncio.Event | None = None
        """From when the call in progress is held back. It is set once the call goes on."""

    def hold_writes(self) -> None:
        """Fill the pair, so that the guest's end is not writable, like a socket that connects.

        Closing it while it is full sets the guest's SO_ERROR, as a failure to connect would.
        """
        self.theirs.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                self._filled += self.theirs.send(_FILLER)

    async def open(self) -> None:
        while self._filled:
            self._filled -= len(self._socket.recv(self._filled))
        self.stream.watch(self._check_for_hang_up)
        loop = asyncio.get_running_loop()
        await loop.create_unix_connection(lambda: self.stream, sock=self._socket)

    def _check_for_hang_up(self) -> None:
        """A guest that has only shut down its writing still waits for a reply."""
        if self.stream.is_lost or (self.stream.has_ended and self.stream.is_closed_by_peer()):
            self.has_hung_up = True
            self._interrupt()

    def _interrupt(self) -> None:
        if self._scope is not None and not self._scope.expired():
            self._scope.reschedule(0)

    async def time_out(self) -> bool:
        """The guest has timed out. Gives whether the host was connecting, and has given that up."""
        self.has_timed_out = True
        if self._connected is None:
            return False
        self._interrupt()
        return not await asyncio.shield(self._connected)  # it may connect before it can be stopped

    @asynccontextmanager
    async def while_wanted(
        self, seconds: float | None = None, *, connecting: bool = False
    ) -> AsyncIterator[None]:
        """Raises TimeoutError if the guest hangs up during the block, or after `seconds`."""
        has_finished = False
        if connecting:
            self.has_timed_out = False
            self._connected = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(0 if self.has_hung_up else seconds) as self._scope:
                yield
            has_finished = True
        finally:
            if self._connected is not None:
                self._connected.set_result(has_finished)
            self._scope = self._connected = None

    @asynccontextmanager
    async def connecting(self) -> AsyncIterator[None]:
        """Surrounds the host's connecting to a server, which may take as long as the guest said."""
        seconds = min(self.asked.timeout or MAX_SECONDS, MAX_SECONDS)
        try:
            async with self.while_wanted(seconds, connecting=True):
                yield
        except TimeoutError:
            why = "before the handler hung up" if self.has_hung_up else "in time"
            raise Refusal("connect_timeout", f"No connection was made {why}.") from None

    @asynccontextmanager
    async def held_back(self) -> AsyncIterator[None]:
        """Surrounds a call's wait for its `rate`."""
        hold = self._hold = asyncio.Event()
        try:
            async with self.while_wanted():
                yield
        except TimeoutError:
            raise Refusal(HELD_BACK, "The client gave up as it waited for its `rate`.") from None
        finally:
            hold.set()

    async def forgives_timeout(self) -> bool:
        """Once for each call that was held back. It answers when the call has gone on."""
        hold = self._hold
        self._hold = None
        return hold is not None and await hold.wait() and not self.has_hung_up

    def begin_call(self) -> None:
        self._hold = None

    def close(self) -> None:
        if self.stream.is_connected:
            self.stream.close()
        else:
            self._socket.close()
