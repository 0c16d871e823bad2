"""Keys and values with compare-and-set. Local runs use the one in memory."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from fnmatch import fnmatchcase
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from runner.errors import Outdated
from runner.model.text import dumps, loads

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

_TRIES = 200


async def until_it_wins(write: Callable[[], Awaitable[T]]) -> T:
    """Repeat a read and a conditional write until no other writer comes between them."""
    for tries in range(_TRIES):
        try:
            return await write()
        except Outdated:
            await asyncio.sleep(random.uniform(0, min(0.001 * 2**tries, 0.03)))
    return await write()


class Table(ABC):
    """A key is subject tokens. Text from outside must be a checked name, or a digest."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @abstractmethod
    async def get(self, key: str) -> tuple[bytes | None, int]:
        """The value, and the revision to expect when writing it."""

    @abstractmethod
    async def put(
        self, key: str, value: object, *, expect: int | None = None, ttl: float | None = None
    ) -> int:
        """None reads as absent. A value may outlast its `ttl`, which only frees the room."""

    @abstractmethod
    def items(self, pattern: str) -> AsyncIterator[tuple[str, bytes, int]]:
        """Each key, value and revision."""

    @abstractmethod
    async def remove(self, pattern: str) -> None: ...

    async def count(self, pattern: str) -> int:
        return len([item async for item in self.items(pattern)])

    def lock(self, key: str) -> asyncio.Lock:
        """Spares this process's own writers from racing each other."""
        return self._locks.setdefault(key, asyncio.Lock())

    async def load(self, model: type[M], key: str) -> M | None:
        data, _ = await self.get(key)
        return None if data is None else model.model_validate(loads(data))

    async def all(self, model: type[M], pattern: str) -> list[M]:
        found = {key: data async for key, data, _ in self.items(pattern)}
        return [model.model_validate(loads(data)) for data in found.values()]

    async def update(
        self, model: type[M], key: str, change: Callable[[M | None], M], ttl: float | None = None
    ) -> M:
        """Apply `change` atomically. It may raise, or return its argument to write nothing."""

        async def write() -> M:
            data, revision = await self.get(key)
            old = None if data is None else model.model_validate(loads(data))
            new = change(old)
            if new is not old:
                await self.put(key, new, expect=revision, ttl=ttl)
            return new

        async with self.lock(key):
            return await until_it_wins(write)


class MemoryTable(Table):
    def __init__(self) -> None:
        super().__init__()
        self._values: dict[str, tuple[bytes | None, int]] = {}

    async def get(self, key: str) -> tuple[bytes | None, int]:
        return self._values.get(key, (None, 0))

    async def put(
        self, key: str, value: object, *, expect: int | None = None, ttl: float | None = None
    ) -> int:
        _, revision = await self.get(key)
        if expect not in (None, revision):
            raise Outdated(key)
        self._values[key] = (None if value is None else dumps(value), revision + 1)
        return revision + 1

    async def items(self, pattern: str) -> AsyncIterator[tuple[str, bytes, int]]:
        for key, (data, revision) in list(self._values.items()):
            if data is not None and fnmatchcase(key, pattern.replace(">", "*")):
                yield key, data, revision

    async def remove(self, pattern: str) -> None:
        async for key, _, _ in self.items(pattern):
            del self._values[key]
