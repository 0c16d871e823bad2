"""The few things that the store asks of JetStream, over one connection."""

import asyncio
import base64
import logging
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from runner.errors import NotFound, TooLarge, Unavailable
from runner.model.places import Place
from runner.model.text import dumps
from runner.model.times import stamp
from runner.store.nats.adapter import (
    keep_reconnecting,
    read_headers,
    server_info,
    tolerate_odd_messages,
    without_status,
)
from runner.store.nats.replies import (
    NO_MESSAGE,
    Message,
    NoListener,
    Refused,
    check_whole,
    checked,
    from_direct,
    parse_time,
)
from runner.tasks import give_up

log = logging.getLogger(__name__)

INBOX = "_HOOKRUNNER"
"""Not the usual prefix, which a platform's own credentials may subscribe to."""
TIMEOUT = 5.0
_NO_ANSWER = "NATS did not answer. Try again shortly."
_CLOSE_SECONDS = 3
_PAGE_BYTES = 4 << 20
_PAGES_AT_ONCE = 6
"""NATS cuts off a client that has 64 MiB on its way to it."""
_DIRECT_PATIENCES = (0.3, 0.3, 0.6, 1.2)
"""A cluster sends each direct get to any replica, and for minutes also to one that is cut off."""


def _size_of(headers: dict[str, str] | None) -> int:
    """With the protocol's first line and its separators."""
    if not headers:
        return 16
    return 16 + 4 * len(headers) + sum(map(len, headers)) + sum(map(len, headers.values()))


class Wire:
    """One connection to NATS."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._inbox = f"{INBOX}.{secrets.token_hex(8)}."
        self._count = 0
        self._listeners: dict[str, Callable[[Msg], None]] = {}
        self._loop = asyncio.get_running_loop()
        self._pages = asyncio.Semaphore(_PAGES_AT_ONCE)
        self.problem = ""
        """What the client has last complained of, while it is not connected."""
        self.unanswered_writes = 0
        """A stream that cannot write to its disk says nothing, so this is the first sign."""
        tolerate_odd_messages(client)

    @property
    def clustered(self) -> bool:
        return bool(server_info(self.client).get("cluster"))

    @property
    def has_jetstream(self) -> bool:
        return bool(server_info(self.client).get("jetstream"))

    @property
    def connected(self) -> bool:
        return self.client.is_connected

    @property
    def closed(self) -> bool:
        """For good."""
        return self.client.is_closed

    @property
    def reconnects(self) -> int:
        """While this stays the same, no server has lost a write that it told us of."""
        return self.client.stats["reconnects"]

    @property
    def server_name(self) -> str:
        return str(server_info(self.client).get("server_name", ""))

    @property
    def server_version(self) -> tuple[int, ...]:
        version = self.client.connected_server_version
        return (version.major or 0, version.minor or 0, version.patch or 0)

    async def open(self) -> None:
        async def route(reply: Msg) -> None:
            if listener := self._listeners.get(reply.subject):
                listener(reply)

        await self.subscribe(self._inbox + "*", route)

    async def close(self) -> None:
        try:
            await asyncio.wait_for(self.client.close(), _CLOSE_SECONDS)
        except (TimeoutError, OSError, nats.errors.Error):
            log.warning("The connection to NATS did not close cleanly.")

    def keep_reconnecting(self) -> None:
        keep_reconnecting(self.client)

    async def move(self) -> None:
        """Connect to the next server of the cluster."""
        await self.client.force_reconnect()

    async def subscribe(
        self, subject: str, receive: Callable[[Msg], Awaitable[None]], queue: str = ""
    ) -> Subscription:
        return await self.client.subscribe(subject, queue, receive)

    async def flush(self) -> None:
        await self.client.flush()

    async def tell(
        self,
        subject: str,
        data: bytes = b"",
        headers: dict[str, str] | None = None,
        reply: str = "",
    ) -> None:
        """Publish, and wait for no answer."""
        # The client would hold the message until it has reconnected, and a write that lands much
        # later could undo a newer one.
        if not self.connected:
            cause = f" ({self.problem})" if self.problem else ""
            raise Unavailable(f"NATS cannot be reached{cause}. Try again shortly.")
        if len(data) + _size_of(headers) > self.client.max_payload:
            raise TooLarge(f"A record is over NATS's limit of {self.client.max_payload:,} bytes.")
        try:
            await self.client.publish(subject, data, reply, headers)
        except (nats.errors.Error, OSError) as error:
            raise Unavailable(f"NATS cannot be reached ({error}). Try again shortly.") from None

    async def ask(
        self,
        subject: str,
        data: bytes = b"",
        headers: dict[str, str] | None = None,
        *,
        timeout: float = TIMEOUT,
        collect: Callable[[Msg], bool] | None = None,
        patience: float | None = None,
    ) -> Msg:
        """The reply. With `collect`, the first reply that it does not take.

        `patience` is a shorter timeout, for any reply at all.
        """
        self._count += 1
        inbox = f"{self._inbox}{self._count}"
        answer: asyncio.Future[Msg | None] = self._loop.create_future()
        timer: asyncio.TimerHandle

        def listen(reply: Msg) -> None:
            nonlocal timer, patience
            if answer.done():
                return
            if collect is None or not collect(reply):
                answer.set_result(reply)
            elif patience is not None:
                patience = None
                timer.cancel()
                timer = self._loop.call_later(timeout, give_up, answer)

        self._listeners[inbox] = listen
        timer = self._loop.call_later(patience or timeout, give_up, answer)
        try:
            await self.tell(subject, data, headers, inbox)
            reply = await answer
        finally:
            timer.cancel()
            del self._listeners[inbox]
        if reply is None:
            raise Unavailable(_NO_ANSWER)
        if reply.headers and reply.headers.get("Status") == "503":
            raise NoListener(_NO_ANSWER)
        return reply

    async def api(
        self, name: str, request: object = None, timeout: float = TIMEOUT
    ) -> dict[str, Any]:
        data = b"" if request is None else dumps(request)
        return checked(await self.ask(f"$JS.API.{name}", data, timeout=timeout))

    async def append(
        self,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> tuple[int, bool]:
        """Store a message. Gives its place, and whether its ID was already there."""
        try:
            reply = await self.ask(subject, data, headers, timeout=timeout)
        except Unavailable:
            self.unanswered_writes += 1
            raise
        ack = checked(reply)
        return ack["seq"], ack.get("duplicate", False)

    async def _from_leader(self, stream: str, request: dict[str, Any]) -> Message | None:
        try:
            found = (await self.api(f"STREAM.MSG.GET.{stream}", request))["message"]
        except NotFound as error:
            if error.details["err_code"] == NO_MESSAGE:
                return None
            # A server that is starting or stopping may lack the stream. That is not an empty one.
            raise Unavailable(f"JetStream refused: {error}.") from None
        headers = without_status(read_headers(base64.b64decode(found.get("hdrs", ""))))
        data = base64.b64decode(found.get("data", ""))
        return Message(found["subject"], found["seq"], parse_time(found["time"]), headers, data)

    async def last(self, stream: str, subject: str) -> Message | None:
        """The newest message on a subject, never from a replica that lags."""
        if subject == ">":  # for which JetStream finds nothing once its last message is removed
            subject = "*.>"
        return await self._from_leader(stream, {"last_by_subj": subject})

    async def first(self, stream: str, subject: str, start: int = 1) -> Message | None:
        return await self._from_leader(stream, {"seq": start, "next_by_subj": subject})

    async def read(self, stream: str, seq: int) -> Message | None:
        patience = _DIRECT_PATIENCES[0] if self.clustered else None
        try:
            request = b'{"seq":%d}' % seq
            reply = await self.ask(f"$JS.API.DIRECT.GET.{stream}", request, patience=patience)
            if message := from_direct(reply):
                return message
        except Unavailable:
            if not self.clustered:
                raise
        return await self._from_leader(stream, {"seq": seq})

    async def first_since(self, stream: str, subject: str, time: float) -> Message | None:
        """From the leader, since a direct get finds nothing if it lands on a deleted message."""
        return await self._from_leader(stream, {"start_time": stamp(time), "next_by_subj": subject})

    async def _batch(
        self, stream: str, request: dict[str, Any]
    ) -> tuple[list[Message], dict[str, str]]:
        """The messages, and the headers of the reply that ends them."""
        for patience in _DIRECT_PATIENCES if self.clustered else ():
            with suppress(Unavailable):
                return await self._try_batch(stream, request, patience)
        return await self._try_batch(stream, request, None)

    async def _try_batch(
        self, stream: str, request: dict[str, Any], patience: float | None
    ) -> tuple[list[Message], dict[str, str]]:
        messages: list[Message] = []

        def collect(reply: Msg) -> bool:
            if message := from_direct(reply):
                messages.append(message)
            return message is not None

        subject = f"$JS.API.DIRECT.GET.{stream}"
        async with self._pages:
            end = await self.ask(subject, dumps(request), collect=collect, patience=patience)
        check_whole(messages, end.headers or {})
        return messages, end.headers or {}

    async def page(self, stream: str, subject: str, start: int, count: int = 200) -> list[Message]:
        """The next messages with no gap, perhaps from a replica that lacks the newest."""
        request = {"seq": start, "next_by_subj": subject, "batch": count, "max_bytes": _PAGE_BYTES}
        messages, _ = await self._batch(stream, request)
        return messages

    async def last_of_each(self, stream: str, subjects: list[str]) -> list[Message]:
        """For up to 1,024 subjects, perhaps from a replica that lacks the newest."""
        messages, _ = await self._batch(stream, {"multi_last": subjects})
        return messages

    async def scan(
        self, stream: str, subject: str, start: int = 1
    ) -> AsyncGenerator[Message, None]:
        """Every message from `start` to the one that is newest now."""
        newest = await self.last(stream, subject)
        while newest is not None and start <= newest.seq:
            page = [newest] if start == newest.seq else await self.page(stream, subject, start)
            if not page:  # a replica lags, or the rest has been removed
                following = await self.first(stream, subject, start)
                if following is None:
                    return
                page = [following]
            for message in page:
                yield message
            start = page[-1].seq + 1

    async def count(self, stream: str, subject: str) -> int:
        first, end = await self._batch(stream, {"seq": 1, "next_by_subj": subject, "batch": 1})
        return len(first) + int(end.get("Nats-Num-Pending", 0))

    async def state(self, stream: str) -> dict[str, Any]:
        state: dict[str, Any] = (await self.api(f"STREAM.INFO.{stream}"))["state"]
        return state

    async def last_seq(self, stream: str) -> int:
        return int((await self.state(stream))["last_seq"])

    async def end(self, stream: str) -> Place:
        """The last sequence number so far, and the time by the stream's own clock."""
        info = await self.api(f"STREAM.INFO.{stream}")
        return Place(info["state"]["last_seq"], parse_time(info["ts"]))

    async def subject_counts(self, stream: str, pattern: str) -> dict[str, int]:
        info = await self.api(f"STREAM.INFO.{stream}", {"subjects_filter": pattern})
        return info["state"].get("subjects") or {}

    async def purge(self, stream: str, subject: str | None, before: int | None = None) -> None:
        if before is not None and before <= 1:
            return  # JetStream would take that to mean everything
        request = {"filter": subject, "seq": before}
        wanted = {name: value for name, value in request.items() if value is not None}
        await self.api(f"STREAM.PURGE.{stream}", wanted, timeout=60)

    async def delete(self, stream: str, seq: int) -> None:
        """Safe to repeat."""
        try:
            await self.api(f"STREAM.MSG.DELETE.{stream}", {"seq": seq, "no_erase": True})
        except NotFound:
            pass
        except Refused:  # a cluster has other words for a message that is gone
            if await self._from_leader(stream, {"seq": seq}):
                raise

    async def probe(self, stream: str, timeout: float = TIMEOUT) -> None:
        """Raises unless the stream can be written to now. It changes nothing.

        A purge takes a cluster's majority, and it answers with a write error that the stream has
        had, where a publish gets no answer. No stream holds this subject.
        """
        await self.api(f"STREAM.PURGE.{stream}", {"filter": "nothing"}, timeout)
