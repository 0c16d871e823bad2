"""Append-only lists that are read from their newest end: audit, refusals, sandbox logs."""

from collections import deque
from typing import Any

from runner.model.text import dumps, loads
from runner.store.nats.wire import Wire


class Feed:
    def __init__(self, wire: Wire, stream: str, prefix: str) -> None:
        self._wire, self._stream, self._prefix = wire, stream, prefix

    async def add(self, key: str, item: object) -> None:
        await self._wire.append(self._prefix + key, dumps(item))

    async def newest(
        self, pattern: str, limit: int, before: int | None = None
    ) -> list[tuple[int, Any]]:
        """Items with their places. A stream reads forward only, so look ever further back."""
        subject = self._prefix + pattern
        last = await self._wire.last(self._stream, subject)
        end = min(last.seq + 1, before or last.seq + 1) if last else 1
        reach, found = limit, list[tuple[int, Any]]()
        while end > 1 and len(found) < limit:
            start, window = max(1, end - reach), deque[tuple[int, bytes]](maxlen=limit)
            async for message in self._wire.scan(self._stream, subject, start):
                if message.seq >= end:
                    break
                window.append((message.seq, message.data))
            found += [(seq, loads(data)) for seq, data in reversed(window)]
            end, reach = start, reach * 8
        return found[:limit]

    async def remove(self, pattern: str) -> None:
        await self._wire.purge(self._stream, self._prefix + pattern)
