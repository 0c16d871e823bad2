"""Each process writes a small record every few seconds.

That one write shows whether the store takes writes, tells the time by the store's clock, and lets
the console and `doctor` see what is wrong with any process.
"""

import secrets
import time

from runner.clock import Clock
from runner.model.health import Pulse, Trouble
from runner.model.text import dumps
from runner.store.collections import PULSES
from runner.store.nats.wire import Wire
from runner.store.stream_table import StreamTable

LAPSE_SECONDS = 10
_WRITE_SECONDS = 2


class Pulses:
    def __init__(self, wire: Wire, clock: Clock) -> None:
        self._wire = wire
        self._clock = clock
        self._table = StreamTable(wire, PULSES)
        self._key = secrets.token_hex(8)
        self.skew = 0.0
        """Seconds that this machine's clock is ahead of the store's."""

    async def beat(self, name: str, troubles: dict[Trouble, str]) -> None:
        """Write this process's pulse, and set its clock by the time that the store gave it."""
        subject = PULSES.prefix + self._key
        data = dumps(Pulse(name=name, skew=self.skew, troubles=troubles))
        headers = {"Nats-TTL": str(LAPSE_SECONDS)}
        sent = self._clock.monotonic()
        earliest = time.time()
        seq, _ = await self._wire.append(subject, data, headers, _WRITE_SECONDS)
        answered = self._clock.monotonic()
        latest = time.time()
        message = await self._wire.read(PULSES.stream, seq)
        if message is not None and message.subject == subject:
            self._clock.correct(message.time, sent, answered)
            self.skew = min(max(message.time, earliest), latest) - message.time

    async def of_others(self) -> list[Pulse]:
        found = {entry.key: entry.record async for entry in self._table.entries()}
        return [pulse for key, pulse in found.items() if pulse and key != self._key]

    async def end(self) -> None:
        await self._table.remove(self._key)
