"""The few things that the store asks of JetStream, with its errors turned into ours."""

import asyncio
import base64
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from runner.errors import NotFound, Outdated, StoreFull, TooLarge, Unavailable
from runner.model.text import dumps, loads
from runner.store.nats.adapter import (
    read_headers,
    server_info,
    tolerate_odd_messages,
    without_status,
)

log = logging.getLogger(__name__)

INBOX = "_HOOKRUNNER"
"""Not the usual prefix, which a platform's own credentials may subscribe to."""
TIMEOUT = 5.0
_CLOSE_SECONDS = 3
_WRONG_SEQUENCE = {10071, 10164}  # the second: a rival write is in flight
_NO_MESSAGE = 10037
_NOT_FOUND = {_NO_MESSAGE, 10059, 10014}


@dataclass(slots=True)
class Message:
    """A stored message."""

    subject: str
    seq: int
    time: float
    headers: dict[str, str]
    data: bytes


def _time(text: str) -> float:
    whole, _, fraction = text.rstrip("Z").partition(".")
    seconds = int(datetime.fromisoformat(whole + "Z").timestamp())
    return (seconds * 1_000_000 + int(fraction[:6].ljust(6, "0"))) / 1e6


def _size_of(headers: dict[str, str] | None) -> int:
    """With the protocol's first line and its separators."""
    if not headers:
        return 16
    return 16 + 4 * len(headers) + sum(map(len, headers)) + sum(map(len, headers.values()))


def _from_direct(reply: Msg) -> Message | None:
    headers = reply.headers or {}
    if "Nats-Sequence" not in headers:
        return None
    time = _time(headers["Nats-Time-Stamp"])
    return Message(
        headers["Nats-Subject"], int(headers["Nats-Sequence"]), time, headers, reply.data
    )


def from_delivery(message: Msg) -> tuple[Message, int]:
    """A consumer's message, and its number among that consumer's deliveries."""
    tokens = message.reply.split(".")
    # The longer form of an acknowledgement's subject also names a domain and an account.
    seq, delivery, nanoseconds = tokens[5:8] if len(tokens) == 9 else tokens[7:10]
    time = int(nanoseconds) // 1000 / 1e6
    stored = Message(message.subject, int(seq), time, message.headers or {}, message.data)
    return stored, int(delivery)


class Wire:
    """One connection to NATS."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._inbox = f"{INBOX}.{secrets.token_hex(8)}."
        self._count = 0
        self._listeners: dict[str, Callable[[Msg], None]] = {}
        self._loop = asyncio.get_running_loop()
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
    def reconnects(self) -> int:
        return self.client.stats["reconnects"]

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
            raise Unavailable("NATS cannot be reached. Try again shortly.")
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
    ) -> Msg:
        """The reply. With `collect`, the first reply that it does not take."""
        self._count += 1
        inbox = f"{self._inbox}{self._count}"
        answer: asyncio.Future[Msg | None] = self._loop.create_future()

        def listen(reply: Msg | None) -> None:
            """None means that the time is up."""
            if answer.done():
                return
            if reply is None or collect is None or not collect(reply):
                answer.set_result(reply)

        self._listeners[inbox] = listen
        timer = self._loop.call_later(timeout, listen, None)
        try:
            await self.tell(subject, data, headers, inbox)
            reply = await answer
        finally:
            timer.cancel()
            del self._listeners[inbox]
        if reply is None or (reply.headers and reply.headers.get("Status") == "503"):
            raise Unavailable("NATS did not answer. Try again shortly.")
        return reply

    def _checked(self, reply: Msg) -> dict[str, Any]:
        answer: dict[str, Any] = loads(reply.data)
        error = answer.get("error")
        if error is None:
            return answer
        code = error.get("err_code")
        description = error.get("description", "")
        if code in _WRONG_SEQUENCE:
            raise Outdated("Something else changed this at the same moment. Try again.")
        if code in _NOT_FOUND:
            raise NotFound(description, err_code=code)
        if "maximum" in description and "exceeded" in description:
            raise StoreFull(
                f"The store is full ({description}). It takes more once waiting runs have "
                "finished, or if the operator raises `store_size`."
            )
        raise Unavailable(f"JetStream refused: {description}.")

    async def api(
        self, name: str, request: object = None, timeout: float = TIMEOUT
    ) -> dict[str, Any]:
        data = b"" if request is None else dumps(request)
        return self._checked(await self.ask(f"$JS.API.{name}", data, timeout=timeout))

    async def append(
        self,
        subject: str,
        data: bytes,
        headers: dict[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> tuple[int, bool]:
        """Store a message. Gives its place, and whether its ID was already there."""
        ack = self._checked(await self.ask(subject, data, headers, timeout=timeout))
        return ack["seq"], ack.get("duplicate", False)

    async def _from_leader(self, stream: str, request: dict[str, Any]) -> Message | None:
        try:
            found = (await self.api(f"STREAM.MSG.GET.{stream}", request))["message"]
        except NotFound as error:
            if error.details["err_code"] == _NO_MESSAGE:
                return None
            # A server that is starting or stopping may lack the stream. That is not an empty one.
            raise Unavailable(f"JetStream refused: {error}.") from None
        headers = without_status(read_headers(base64.b64decode(found.get("hdrs", ""))))
        data = base64.b64decode(found.get("data", ""))
        return Message(found["subject"], found["seq"], _time(found["time"]), headers, data)

    async def last(self, stream: str, subject: str) -> Message | None:
        """The newest message on a subject, never from a replica that lags."""
        if subject == ">":  # for which JetStream finds nothing once its last message is removed
            subject = "*.>"
        return await self._from_leader(stream, {"last_by_subj": subject})

    async def first(self, stream: str, subject: str, start: int = 1) -> Message | None:
        return await self._from_leader(stream, {"seq": start, "next_by_subj": subject})

    async def read(self, stream: str, seq: int) -> Message | None:
        reply = await self.ask(f"$JS.API.DIRECT.GET.{stream}", b'{"seq":%d}' % seq)
        return _from_direct(reply) or await self._from_leader(stream, {"seq": seq})

    async def seq_at(self, stream: str, time: str) -> int | None:
        """The place of the first message stored at or after `time`."""
        reply = await self.ask(f"$JS.API.DIRECT.GET.{stream}", dumps({"start_time": time}))
        message = _from_direct(reply)
        return message.seq if message else None

    async def page(self, stream: str, subject: str, start: int, count: int = 200) -> list[Message]:
        """The next messages, perhaps from a replica that lacks the newest."""
        messages: list[Message] = []

        def collect(reply: Msg) -> bool:
            if message := _from_direct(reply):
                messages.append(message)
            return message is not None

        request = {"seq": start, "next_by_subj": subject, "batch": count, "max_bytes": 4 << 20}
        await self.ask(f"$JS.API.DIRECT.GET.{stream}", dumps(request), collect=collect)
        return messages

    async def scan(self, stream: str, subject: str, start: int = 1) -> AsyncIterator[Message]:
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
        request = dumps({"seq": 1, "next_by_subj": subject, "batch": 1})
        end = await self.ask(
            f"$JS.API.DIRECT.GET.{stream}", request, collect=lambda reply: bool(_from_direct(reply))
        )
        pending = (end.headers or {}).get("Nats-Num-Pending")
        return 0 if pending is None else int(pending) + 1

    async def state(self, stream: str) -> dict[str, Any]:
        state: dict[str, Any] = (await self.api(f"STREAM.INFO.{stream}"))["state"]
        return state

    async def last_seq(self, stream: str) -> int:
        return int((await self.state(stream))["last_seq"])

    async def subject_counts(self, stream: str, pattern: str) -> dict[str, int]:
        info = await self.api(f"STREAM.INFO.{stream}", {"subjects_filter": pattern})
        return info["state"].get("subjects") or {}

    async def purge(self, stream: str, subject: str | None, before: int | None = None) -> None:
        if before is not None and before <= 1:
            return  # JetStream would take that to mean everything
        request = {"filter": subject, "seq": before}
        wanted = {name: value for name, value in request.items() if value is not None}
        await self.api(f"STREAM.PURGE.{stream}", wanted, timeout=60)
