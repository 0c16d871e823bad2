"""A table on a stream that keeps one message for each subject."""

import math
from collections.abc import AsyncIterator

from runner.model.text import dumps
from runner.store.nats.streams import prefix
from runner.store.nats.wire import Wire
from runner.store.table import Table


class StreamTable(Table):
    def __init__(self, wire: Wire, stream: str) -> None:
        super().__init__()
        self._wire, self._stream, self._prefix = wire, stream, prefix(stream) + "."

    async def get(self, key: str) -> tuple[bytes | None, int]:
        message = await self._wire.last(self._stream, self._prefix + key)
        return (message.data or None, message.seq) if message else (None, 0)

    async def put(
        self, key: str, value: object, *, expect: int | None = None, ttl: float | None = None
    ) -> int:
        headers = {}
        if expect is not None:
            headers["Nats-Expected-Last-Subject-Sequence"] = str(expect)
        if ttl is not None:
            headers["Nats-TTL"] = str(max(1, math.ceil(ttl)))
        data = b"" if value is None else dumps(value)
        return (await self._wire.append(self._prefix + key, data, headers or None))[0]

    async def items(self, pattern: str) -> AsyncIterator[tuple[str, bytes, int]]:
        async for message in self._wire.scan(self._stream, self._prefix + pattern):
            if message.data:
                yield message.subject.removeprefix(self._prefix), message.data, message.seq

    async def count(self, pattern: str) -> int:
        return await self._wire.count(self._stream, self._prefix + pattern)

    async def remove(self, pattern: str, before: int | None = None) -> None:
        await self._wire.purge(self._stream, self._prefix + pattern, before)
