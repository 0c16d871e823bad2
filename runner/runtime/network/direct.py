"""An HTTP call that a guest has handed over as a message. `guest/direct.py` says when it does.

Its reply goes back in the answer. Of a long one the guest asks for each further part.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from runner.guest.channel import MAX_DIRECT_BODY
from runner.guest.messages import RefusalReport, ReplyPart
from runner.model.base import Input
from runner.model.recordings import UNRECORDED
from runner.runtime.network.exchange import Exchange, headers_for_guest
from runner.runtime.network.guest_end import Connect
from runner.runtime.network.messages import MAX_SECONDS, WITHOUT_A_BODY, ReplyHead, url_of
from runner.sandbox.job import Handover, Interruption, Refusal

_PART_BYTES = 256 << 10
_TOLERANCE = 0.01
"""A timeout may come this share of it early, which spares most calls a second timer."""
_ONLY_BY_SOCKET = {"transfer-encoding", "expect", "upgrade"}

_Token = Annotated[str, StringConstraints(pattern=r"^[-!#$%&'*+.^_`|~0-9a-zA-Z]+$")]
_Value = Annotated[str, StringConstraints(pattern=r"^([!-~]([ -~]*[!-~])?)?$")]


class DirectRequest(Input):
    """It takes only what is plainly valid HTTP. The socket has the errors for the rest."""

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]
    scheme: Literal["http", "https"]
    host: str
    port: int
    target: str = Field(pattern=r"^/[!-~]*$")
    headers: list[tuple[_Token, _Value]]
    connect_timeout: float | None = Field(gt=0, strict=True)
    read_timeout: float | None = Field(gt=0, le=86400, strict=True)

    def fits(self, body: bytes) -> bool:
        names = [name.lower() for name, _ in self.headers]
        is_usual = names.count("host") == 1 and _ONLY_BY_SOCKET.isdisjoint(names)
        is_framed = "content-length" in names or not body
        return is_usual and is_framed and len(body) <= MAX_DIRECT_BODY


class _Waiting:
    """The guest, which waits for its answer. So the host keeps the time for it."""

    has_hung_up = False
    has_timed_out = False

    def __init__(self, asked: Connect, patience: float | None) -> None:
        self.asked = asked
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._limit: asyncio.Timeout | None = None
        self._end = math.inf

    @asynccontextmanager
    async def connecting(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(min(self.asked.timeout or MAX_SECONDS, MAX_SECONDS)):
                yield
        except TimeoutError:
            raise Refusal("connect_timeout", "No connection was made in time.") from None

    def held_back(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def while_wanted(self, seconds: float | None = None) -> asyncio.Timeout:
        self._end = self._loop.time() + (seconds or math.inf)
        self._limit = asyncio.timeout_at(self._deadline(self._patience))
        return self._limit

    def _deadline(self, patience: float | None) -> float | None:
        deadline = min(self._loop.time() + (patience or math.inf), self._end)
        return None if deadline == math.inf else deadline

    def hang_up(self) -> None:
        self.has_hung_up = True
        if self._limit is not None and not self._limit.expired():
            self._limit.reschedule(0)

    def forget_limit(self) -> None:
        """It holds the call's task, which holds this."""
        self._limit = None

    def wait_anew(self, is_servers_turn: bool = True) -> None:
        """Its timeout is for silence, and so starts again with each part of the reply."""
        if self._limit is None or self._limit.expired() or self.has_hung_up:
            return
        old = self._limit.when()
        new = self._deadline(self._patience if is_servers_turn else None)
        is_much_the_same = old and new and abs(new - old) < (self._patience or 0) * _TOLERANCE
        if not is_much_the_same:
            self._limit.reschedule(new)


class DirectExchange(Exchange):
    guest: _Waiting

    def __init__(self, request: DirectRequest, asked: Connect, body: bytes) -> None:
        url = url_of(request.scheme, request.host, request.port, request.target)
        super().__init__(
            _Waiting(asked, request.read_timeout), request.method, url, request.headers
        )
        self.body = body
        self.is_over = False
        """Whether the guest has been given the last part."""
        self._unsent = bytearray()
        self._fault: RefusalReport | None = None
        self._error: Exception | None = None
        self._has_ended = False
        self._has_part = asyncio.Event()
        self._has_room: asyncio.Future[None] | None = None

    @property
    def has_body(self) -> bool:
        return any(name.lower() == "content-length" for name, _ in self.headers)

    @property
    def length(self) -> int | None:
        return len(self.body) if self.has_body else None

    async def whole_body(self) -> AsyncIterator[bytes]:
        yield self.body

    def begin_reply(self, head: ReplyHead) -> None:
        self.reply_head = head
        self.guest.wait_anew()

    async def write(self, data: bytes) -> None:
        self._keep(data)
        self._unsent += data
        if len(self._unsent) >= _PART_BYTES:
            self.guest.wait_anew(is_servers_turn=False)
            self._has_room = asyncio.get_running_loop().create_future()
            self._has_part.set()
            await self._has_room
        self.guest.wait_anew()

    def finish(self) -> None:
        self.is_finished = True

    async def _perform(self, call: Callable[[Exchange], Awaitable[None]]) -> None:
        try:
            await call(self)
        except Refusal as refusal:
            self._fault = {"kind": refusal.kind, "message": refusal.message}
            if refusal.kind == UNRECORDED:  # playback has come to the end of a recorded part
                self._error = Interruption(UNRECORDED, refusal.message)
        except Exception as error:
            self._error = error
        self.guest.forget_limit()
        self._has_ended = True
        self._has_part.set()

    async def answer(self, call: Callable[[Exchange], Awaitable[None]]) -> ReplyPart | Handover:
        """Have `call` carry this out, and give the first part of the reply."""
        task = asyncio.create_task(self._perform(call))
        try:
            part = await self.next_part()
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])  # so that the call is in the recording
            raise
        if self.reply_head is not None:
            part["head"] = self._head_for_guest(self.reply_head)
        return Handover(part, None, lambda: task) if part["has_more"] else part

    def _head_for_guest(self, head: ReplyHead) -> tuple[int, bytes, list[tuple[bytes, bytes]]]:
        """As it would come through a socket."""
        headers = headers_for_guest(head)
        has_length = any(name.lower() == b"content-length" for name, _ in headers)
        if not has_length and head.status not in WITHOUT_A_BODY:
            headers.append((b"Transfer-Encoding", b"chunked"))
        return head.status, head.reason.encode("latin-1", "replace"), headers

    async def hang_up(self) -> None:
        """Returns once the call has ended. Playback has no time limit, and only needs room."""
        self.guest.hang_up()
        while not self._has_ended:
            await self.next_part()

    async def next_part(self) -> ReplyPart:
        await self._has_part.wait()
        if self._error is not None:
            raise self._error
        body = bytes(self._unsent)
        self._unsent.clear()
        self.is_over = self._has_ended
        if self._has_room is not None and not self._has_room.done():
            self._has_part.clear()
            self._has_room.set_result(None)
        return {"head": None, "body": body, "has_more": not self.is_over, "fault": self._fault}
