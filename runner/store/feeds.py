"""A collection as an append-only list, such as the audit log or handlers' logs."""

from collections import deque
from typing import Any

from runner.model.places import Place
from runner.model.text import dumps
from runner.store.collections import Collection
from runner.store.losses import has_lost
from runner.store.nats import streams
from runner.store.nats.wire import Wire

FEED_LENGTH = streams.FEED_LENGTH
"""How many items a source's refusals, or a sandbox's log, keeps."""
Item = tuple[int, Any]
"""A place in the feed, and the fields of what is there."""


class Feed:
    def __init__(self, wire: Wire, collection: Collection[Any]) -> None:
        self._wire = wire
        self._collection = collection
        self._stream = collection.stream
        self._prefix = collection.prefix

    async def add(self, key: str, item: object, once_by: str | None = None) -> None:
        """The stream drops a second item with the same `once_by`."""
        headers = {"Nats-Msg-Id": once_by} if once_by else None
        await self._wire.append(self._prefix + key, dumps(item), headers)

    async def next_after(self, place: Place) -> tuple[Place, Any] | None:
        """A power loss may have given that place's number, or a lower one, to a later item."""
        subject = self._prefix + self._collection.keys
        if place.time is not None and await has_lost(self._wire, self._stream, place):
            message = await self._wire.first_since(self._stream, subject, place.time)
        else:
            message = await self._wire.first(self._stream, subject, place.seq + 1)
        return (message.place, self._collection.fields(message.data)) if message else None

    async def last_seq(self) -> int:
        return await self._wire.last_seq(self._stream)

    async def after(self, pattern: str, seq: int) -> list[tuple[int, str, Any]]:
        """The next page, oldest first: each item's place, key and fields."""
        page = await self._wire.page(self._stream, self._prefix + pattern, seq + 1)
        fields = self._collection.fields
        return [
            (message.seq, message.subject.removeprefix(self._prefix), fields(message.data))
            for message in page
        ]

    async def newest(self, pattern: str, limit: int, before: int | None = None) -> list[Item]:
        """Newest first. A stream reads forward only, so each look starts further back."""
        subject = self._prefix + pattern
        last = await self._wire.last(self._stream, subject)
        end = last.seq + 1 if last else 1
        if before:
            end = min(end, before)
        found: list[Item] = []
        reach = limit
        while end > 1 and len(found) < limit:
            start = max(1, end - reach)
            window = deque[tuple[int, bytes]](maxlen=limit)
            async for message in self._wire.scan(self._stream, subject, start):
                if message.seq >= end:
                    break
                window.append((message.seq, message.data))
            found += [(seq, self._collection.fields(data)) for seq, data in reversed(window)]
            end = start
            reach *= 8
        return found[:limit]

    async def remove(self, pattern: str) -> None:
        await self._wire.purge(self._stream, self._prefix + pattern)
