"""Which other workers are alive, and so how many partitions fall to this one."""

import asyncio
import time
from collections.abc import Callable
from typing import Literal

from nats.aio.msg import Msg

from runner.errors import Unavailable
from runner.store.nats.wire import Wire

_SUBJECT = "hookrunner.notices.workers"
_DOUBT_SECONDS, _SILENCE_SECONDS = 1.5, 4.0


class Peers:
    """`on_change` is called when one joins, leaves or frees a partition."""

    def __init__(self, seat: str, wire: Wire, on_change: Callable[[], None]) -> None:
        self._seat, self._wire, self._on_change = seat, wire, on_change
        self._heard: dict[str, float] = {}

    async def join(self) -> None:
        await self._wire.client.subscribe(_SUBJECT, cb=self._hear)
        await self._wire.tell(_SUBJECT, f"joins {self._seat}".encode())
        await self._wire.client.flush()
        await asyncio.sleep(0.02)  # for the others' answers

    async def say(self, news: Literal["beats", "frees", "leaves"]) -> None:
        try:
            await self._wire.tell(_SUBJECT, f"{news} {self._seat}".encode())
        except Unavailable:
            pass

    async def _hear(self, message: Msg) -> None:
        news, _, seat = message.data.decode().partition(" ")
        if seat == self._seat:
            return
        if news != "beats" or seat not in self._heard:
            self._on_change()
        if news == "leaves":
            self._heard.pop(seat, None)
        else:
            self._heard[seat] = time.monotonic()
        if news == "joins":
            await self.say("beats")

    def share_of(self, partitions: int) -> int:
        since = time.monotonic() - _SILENCE_SECONDS
        self._heard = {seat: at for seat, at in self._heard.items() if at > since}
        seats = sorted([self._seat, *self._heard])
        each, extra = divmod(partitions, len(seats))
        return each + (seats.index(self._seat) < extra)

    @property
    def in_doubt(self) -> bool:
        """One has missed a beat, and may be dead."""
        return any(time.monotonic() - at > _DOUBT_SECONDS for at in self._heard.values())
