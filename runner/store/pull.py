"""Pulls a consumer's messages, and hands on each as soon as it has come.

The client's own `fetch` takes the late end of one request for the end of the next, and then sits
on the messages that it has until its timeout.
"""

import asyncio
import secrets
import time

import nats.errors
from nats.aio.msg import Msg

from runner.errors import Unavailable
from runner.model.text import dumps
from runner.pulse import until_pulse
from runner.store.nats.wire import INBOX, Wire


class Pull:
    """Stands in for the client's pull subscription."""

    def __init__(self, wire: Wire, stream: str, consumer: str) -> None:
        self._wire, self._subject = wire, f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self._inbox = f"{INBOX}.{secrets.token_hex(8)}"
        self._arrived: list[Msg] = []
        self._has_arrived = asyncio.Event()
        self._owed, self._renew_at, self._has_given = 0, 0.0, False

    async def subscribe(self) -> None:
        async def receive(message: Msg) -> None:
            if message.reply:  # else it only says that a request has ended
                self._arrived.append(message)
                self._has_arrived.set()

        self._subscription = await self._wire.client.subscribe(self._inbox, cb=receive)

    async def fetch(self, batch: int, timeout: float) -> list[Msg]:
        """A request is renewed before it expires, and topped up once half of it is met."""
        if self._has_given:
            self._has_given = False
            raise nats.errors.TimeoutError  # or FastStream would fetch until its batch is full
        now = time.monotonic()
        if now >= self._renew_at:
            self._owed = 0
        if self._owed <= batch // 2:
            request = {"batch": batch - max(0, self._owed), "expires": int((timeout + 1) * 1e9)}
            try:
                await self._wire.tell(self._subject, dumps(request), reply=self._inbox)
                self._owed, self._renew_at = batch, now + timeout - 1 + until_pulse(1)
            except Unavailable:
                self._renew_at = now + 0.25
        try:
            async with asyncio.timeout(self._renew_at - now):
                await self._has_arrived.wait()
        except TimeoutError:
            pass
        self._has_arrived.clear()
        messages, self._arrived = self._arrived, []
        if not messages:
            raise nats.errors.TimeoutError
        self._owed -= len(messages)
        self._has_given = True
        return messages

    async def unsubscribe(self) -> None:
        await self._subscription.unsubscribe()
