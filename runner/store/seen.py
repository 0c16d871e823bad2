"""Remembers the IDs of removed events, for the rest of the days in which a copy is a duplicate.

JetStream remembers them too, but when it starts it knows only those of the events that are stored.
"""

import asyncio
import math
from collections.abc import Sequence

from runner.clock import Clock
from runner.model.base import FORMAT
from runner.model.events import Event
from runner.model.names import digest, is_tenant
from runner.store.collections import SEEN, SeenEvent
from runner.store.nats.streams import DUPLICATE_WINDOW
from runner.store.nats.wire import Wire
from runner.store.stream_table import StreamTable

_AT_ONCE = 256
_FRESH_SECONDS = 1


def key_of(event: Event) -> str | None:
    """None for an event that no copy could be matched to."""
    if not event.duplicate_key or not is_tenant(event.tenant):
        return None
    return f"{event.tenant}.{digest(event.duplicate_key)}"


def record_of(id: str, correlation_id: str, time: float) -> SeenEvent:
    return SeenEvent(format=FORMAT, id=id, correlation_id=correlation_id, time=time)


class Seen:
    def __init__(self, wire: Wire, clock: Clock) -> None:
        self._wire = wire
        self._clock = clock
        self._table = StreamTable(wire, SEEN)
        self._has_any = False
        self._looked_over = -1
        self._looked_at = -math.inf

    async def remember(self, records: Sequence[tuple[str, SeenEvent]]) -> None:
        for start in range(0, len(records), _AT_ONCE):
            some = records[start : start + _AT_ONCE]
            await asyncio.gather(*(self._table.put(key, record) for key, record in some))

    async def may_be_forgotten(self) -> bool:
        """Whether JetStream may have forgotten any ID. If not, no event need be looked up.

        A lone server forgets only when it restarts, and we notice that. In a cluster we may not.
        """
        connection = self._wire.reconnects
        is_stale = self._clock.monotonic() - self._looked_at > _FRESH_SECONDS
        if connection != self._looked_over or (self._wire.clustered and is_stale):
            self._has_any = (await self._wire.state(SEEN.stream))["messages"] > 0
            self._looked_over = connection
            self._looked_at = self._clock.monotonic()
        return self._has_any

    async def find(self, keys: Sequence[str], time: float) -> dict[str, SeenEvent]:
        """The removed events of which a copy that is stored at `time` is a duplicate."""
        found = {}
        for start in range(0, len(keys), _AT_ONCE):
            subjects = [SEEN.prefix + key for key in keys[start : start + _AT_ONCE]]
            for message in await self._wire.last_of_each(SEEN.stream, subjects):
                record = SEEN.load(message.data)
                if time - record["time"] < DUPLICATE_WINDOW:
                    found[message.subject.removeprefix(SEEN.prefix)] = record
        return found

    async def repeats_among(self, stored: Sequence[tuple[int, str | None, float]]) -> set[int]:
        """Each is an event's number, its key and its time. Gives the duplicates' numbers."""
        keyed = [(seq, key, time) for seq, key, time in stored if key is not None]
        if not keyed:
            return set()
        earliest = min(time for _, _, time in keyed)
        firsts = await self.find(list({key for _, key, _ in keyed}), earliest)
        # An event is remembered just before it is removed, and is no duplicate of itself.
        return {
            seq
            for seq, key, time in keyed
            if key in firsts and 0 < time - firsts[key]["time"] < DUPLICATE_WINDOW
        }
