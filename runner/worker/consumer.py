"""Reads one partition's events."""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from nats.aio.msg import Msg

from runner.errors import HookrunnerError, NotFound
from runner.pulse import until_pulse
from runner.store import events
from runner.store.connection import Store
from runner.store.nats.streams import EVENTS, NANOSECONDS
from runner.store.nats.wire import INBOX, Message, from_delivery
from runner.worker.subscribers import BATCH, subscribe, unsubscribe

log = logging.getLogger(__name__)

_MAX_UNACKNOWLEDGED = 4096
_WATCH_SECONDS = 5
_FAR_BEHIND = 500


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
            if len(arrived) > BATCH:
                has_room.clear()
                await has_room.wait()

        config = {
            "durable_name": name,
            "filter_subject": events.partition_subject(self._partition),
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": cursor() + 1,
            "ack_policy": "all",
            "ack_wait": 10 * NANOSECONDS,
            "max_ack_pending": _MAX_UNACKNOWLEDGED,
            "inactive_threshold": 30 * NANOSECONDS,
            "mem_storage": True,
            "num_replicas": 1,
        }
        subscriber = await subscribe(self._store, EVENTS, config, receive)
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
            await unsubscribe(subscriber)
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
