"""Starts and stops a FastStream subscriber on a consumer of our own making."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from faststream import AckPolicy
from faststream.nats import JStream, PullSub
from nats.aio.msg import Msg

from runner.store.connection import Store
from runner.store.nats.wire import INBOX
from runner.store.pull import Pull

log = logging.getLogger(__name__)

BATCH = 64
_PULL_SECONDS = 5


async def subscribe(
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
        pull_sub=PullSub(BATCH, _PULL_SECONDS, batch=True),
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


async def unsubscribe(subscriber: Any) -> None:
    try:
        await subscriber.stop()
    except Exception as error:  # the connection may be gone
        log.debug("A subscriber did not stop cleanly: %s", error)
