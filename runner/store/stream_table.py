"""A table on a stream that keeps one message for each subject."""

import math
from collections.abc import AsyncIterator
from typing import TypeVar

from runner.store.collections import Collection
from runner.store.nats.wire import Wire
from runner.store.table import Table

R = TypeVar("R")


class StreamTable(Table[R]):
    def __init__(self, wire: Wire, collection: Collection[R]) -> None:
        super().__init__(collection)
        self._wire = wire
        self._stream = collection.stream
        self._prefix = collection.prefix

    async def _read(self, key: str) -> tuple[bytes, int]:
        message = await self._wire.last(self._stream, self._prefix + key)
        return (message.data, message.seq) if message else (b"", 0)

    async def _write(self, key: str, data: bytes, expect: int | None, ttl: float | None) -> None:
        headers = {}
        if expect is not None:
            headers["Nats-Expected-Last-Subject-Sequence"] = str(expect)
        if ttl is not None:
            headers["Nats-TTL"] = str(max(1, math.ceil(ttl)))
        await self._wire.append(self._prefix + key, data, headers or None)

    async def _scan(self, pattern: str) -> AsyncIterator[tuple[str, bytes, int]]:
        async for message in self._wire.scan(self._stream, self._prefix + pattern):
            yield message.subject.removeprefix(self._prefix), message.data, message.seq

    async def count(self, pattern: str) -> int:
        return await self._wire.count(self._stream, self._prefix + pattern)

    async def remove(self, pattern: str) -> None:
        await self._wire.purge(self._stream, self._prefix + pattern)
