"""FastStream subscribers: one for each partition's events, and one for delayed events."""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from faststream import AckPolicy
from faststream.nats import JStream, PullSub
from nats.aio.msg import Msg

from runner.errors import HookrunnerError, NotFound
from runner.pulse import until_pulse
from runner.store import events
from runner.store.connection import Store
from runner.store.pull import Pull
from runner.store.streams import EVENTS, LATER
from runner.store.wire import INBOX, Message, from_delivery

log = logging.getLogger(__name__)

_BATCH = 64
_MAX_UNACKNOWLEDGED = 4096
_WATCH_SECONDS = 5
_FAR_BEHIND = 500
_NANOSECONDS = 10**9


async def _subscribe(
    store: Store,
    stream: str,
    config: dict[str, Any],
    receive: Callable[[list[Msg]], Awaitable[None]],
) -> Any:
    name = config["durable_name"]
    await store.wire.api(
        f"CONSUMER.CREATE.{stream}.{name}", {"stream_name": stream, "config": config}
    )

    async def raw(message: Any) -> Any:
        return message.raw_message

    subscriber: Any = store.broker.subscriber(
        config["filter_subject"],
        stream=JStream(stream, declare=False),
        durable=name,
        pull_sub=PullSub(_BATCH, _WATCH_SECONDS, batch=True),
        inbox_prefix=f"{INBOX}.".encode(),
        ack_policy=AckPolicy.MANUAL,
        no_reply=True,
        decoder=raw,
        persistent=False,
    )
    subscriber(receive)
    pull = Pull(store.wire, stream, name)
    await pull.subscribe()
    try:
        await subscriber.start()
    except BaseException:
        await pull.unsubscribe()
        raise
    unused, subscriber.subscription = subscriber.subscription, pull  # before its first fetch
    await unused.unsubscribe()
    return subscriber


async def _unsubscribe(subscriber: Any) -> None:
    try:
        await subscriber.stop()
    except Exception as error:  # the connection may be gone
        log.debug("A subscriber did not stop cleanly: %s", error)


class EventFeed:
    """A partition's events, in stored order and with none missing.

    The journal's cursor says where to read from, so the consumer is disposable: at any doubt, such
    as a gap in its deliveries, a new one is made. One acknowledgement covers all before it.
    """

    def __init__(
        self,
        store: Store,
        partition: int,
        take: Callable[[list[Message]], Awaitable[None]],
        while_behind: Callable[[Callable[[], int]], Coroutine[Any, Any, None]],
    ) -> None:
        self._while_behind = while_behind
        self._store, self._partition, self._take = store, partition, take
        self._receipts: deque[tuple[int, str]] = deque()

    async def follow(self, cursor: Callable[[], int]) -> None:
        while True:
            name = f"worker-{self._partition}-{secrets.token_hex(4)}"
            try:
                await self._consume(name, cursor)
            except Exception as error:
                level = logging.DEBUG if isinstance(error, HookrunnerError) else logging.WARNING
                log.log(level, "Reading partition %d again: %r", self._partition, error)
                await asyncio.sleep(0.5)

    async def _consume(self, name: str, cursor: Callable[[], int]) -> None:
        arrived: list[Msg] = []
        has_arrived, has_room = asyncio.Event(), asyncio.Event()

        async def receive(delivery: list[Msg]) -> None:
            arrived.extend(delivery)
            has_arrived.set()
            if len(arrived) > _BATCH:
                has_room.clear()
                await has_room.wait()

        config = {
            "durable_name": name,
            "filter_subject": events.partition_subject(self._partition),
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": cursor() + 1,
            "ack_policy": "all",
            "ack_wait": 10 * _NANOSECONDS,
            "max_ack_pending": _MAX_UNACKNOWLEDGED,
            "inactive_threshold": 30 * _NANOSECONDS,
            "mem_storage": True,
            "num_replicas": 1,
        }
        subscriber = await _subscribe(self._store, EVENTS, config, receive)
        self._receipts.clear()
        delivered = 0
        beside: asyncio.Task[None] | None = None
        try:
            while True:
                await self._wait(has_arrived, name, delivered)
                has_arrived.clear()
                batch, arrived[:] = list(arrived), []
                has_room.set()
                messages = []
                for raw in batch:
                    message, number = from_delivery(raw)
                    if number != (delivered := delivered + 1):
                        raise NotFound("A delivery went missing.")
                    messages.append(message)
                await self._take(messages)
                self._receipts.append((messages[-1].seq, batch[-1].reply))
                behind = batch[-1].metadata.num_pending
                if beside is None and behind > _FAR_BEHIND:
                    beside = asyncio.create_task(self._while_behind(cursor))
                elif beside is not None and not behind:
                    beside.cancel()
                    beside = None
        finally:
            if beside is not None:
                beside.cancel()
            arrived.clear()
            has_room.set()
            await _unsubscribe(subscriber)
            try:
                await self._store.wire.tell(
                    f"$JS.API.CONSUMER.DELETE.{EVENTS}.{name}", reply=f"{INBOX}.none"
                )
            except HookrunnerError:
                pass  # it expires by itself

    async def _wait(self, has_arrived: asyncio.Event, name: str, delivered: int) -> None:
        """A consumer that has vanished, or lost its last deliveries, looks like a quiet one."""
        while not has_arrived.is_set():
            try:
                async with asyncio.timeout(_WATCH_SECONDS - 1 + until_pulse(1)):
                    await has_arrived.wait()
            except TimeoutError:
                info = await self._store.wire.api(f"CONSUMER.INFO.{EVENTS}.{name}")
                stuck = info["num_pending"] and info["num_ack_pending"] < _MAX_UNACKNOWLEDGED
                if stuck or info["delivered"]["consumer_seq"] != delivered:
                    await asyncio.sleep(0.2)
                    if not has_arrived.is_set():
                        raise NotFound("The consumer has stalled.") from None

    async def acknowledge(self, cursor: int) -> None:
        """Once every event up to `cursor` has its results published, or its runs in the journal."""
        reply = None
        while self._receipts and self._receipts[0][0] <= cursor:
            reply = self._receipts.popleft()[1]
        try:
            if reply is not None:
                await self._store.wire.tell(reply)
        except HookrunnerError:
            pass  # those events come again, and are skipped


async def follow_delayed(store: Store) -> None:
    """Store each delayed event when JetStream hands it back. Any worker may."""

    async def store_one(raw: Msg) -> None:
        try:
            await store.events.append_due(from_delivery(raw)[0])
            await raw.ack()
        except HookrunnerError as error:
            log.warning("A delayed event could not be stored yet: %s", error)

    async def receive(delivery: list[Msg]) -> None:
        await asyncio.gather(*map(store_one, delivery))

    config = {
        "durable_name": "due",
        "filter_subject": f"{events.DUE}.*",
        "ack_policy": "explicit",
        "ack_wait": 10 * _NANOSECONDS,
    }
    subscriber = await _subscribe(store, LATER, config, receive)
    try:
        await asyncio.Future()
    finally:
        await _unsubscribe(subscriber)
