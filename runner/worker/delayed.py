"""Stores each delayed event when JetStream hands it back. Any worker may."""

import asyncio
import logging

from nats.aio.msg import Msg

from runner.errors import HookrunnerError
from runner.store import events
from runner.store.connection import Store
from runner.store.nats.streams import LATER, NANOSECONDS
from runner.store.nats.wire import from_delivery
from runner.worker.subscribers import subscribe, unsubscribe

log = logging.getLogger(__name__)


async def follow_delayed(store: Store) -> None:
    while True:
        try:
            await _consume(store)
        except Exception as error:
            log.debug("Delayed events cannot be read yet: %r", error)
            await asyncio.sleep(1)


async def _consume(store: Store) -> None:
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
        "ack_wait": 10 * NANOSECONDS,
    }
    subscriber = await subscribe(store, LATER, config, receive)
    try:
        await asyncio.Future()
    finally:
        await unsubscribe(subscriber)
