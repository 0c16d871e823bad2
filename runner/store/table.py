"""A collection as keys and values, with compare-and-set. Local runs use the one in memory."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from runner.errors import Outdated
from runner.model.text import dumps
from runner.store.collections import Collection
from runner.store.formats import keeping_unknown

R = TypeVar("R")
T = TypeVar("T")

_TRIES = 200
_LONGEST_BACKOFF = 0.03


async def until_it_wins(write: Callable[[], Awaitable[T]]) -> T:
    """Repeat a read and a conditional write until no other writer comes between them."""
    for tries in range(_TRIES):
        try:
            return await write()
        except Outdated:
            backoff = min(0.001 * 2**tries, _LONGEST_BACKOFF)
            await asyncio.sleep(random.uniform(0, backoff))
    return await write()


@dataclass(frozen=True)
class Entry(Generic[R]):
    """What was read under a key. Revision 0 means that nothing was ever written there."""

    collection: Collection[R]
    key: str
    revision: int = 0
    fields: Any = None
    """The record as it is stored, with any keys that this release does not know."""

    @cached_property
    def record(self) -> R | None:
        """Parsed on first use, so that one which this release cannot read can still be erased."""
        return None if self.fields is None else self.collection.record(self.fields)


class Table(ABC, Generic[R]):
    """A key is subject tokens, so text from outside must be a checked name or a digest."""

    def __init__(self, collection: Collection[R]) -> None:
        self.collection = collection
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @abstractmethod
    async def _read(self, key: str) -> tuple[bytes, int]:
        """The value and its revision. An empty value is an absent one."""

    @abstractmethod
    async def _write(
        self, key: str, data: bytes, expect: int | None, ttl: float | None
    ) -> None: ...

    @abstractmethod
    def _scan(self, pattern: str) -> AsyncIterator[tuple[str, bytes, int]]: ...

    @abstractmethod
    async def remove(self, pattern: str) -> None: ...

    async def count(self, pattern: str) -> int:
        return len([entry async for entry in self.entries(pattern)])

    def _entry(self, key: str, data: bytes, revision: int) -> Entry[R]:
        fields = self.collection.fields(data) if data else None
        return Entry(self.collection, key, revision, fields)

    async def read(self, key: str) -> Entry[R]:
        return self._entry(key, *await self._read(key))

    async def get(self, key: str) -> R | None:
        return (await self.read(key)).record

    async def entries(self, pattern: str | None = None) -> AsyncIterator[Entry[R]]:
        async for key, data, revision in self._scan(pattern or self.collection.keys):
            if data:
                yield self._entry(key, data, revision)

    async def all(self, pattern: str | None = None) -> list[R]:
        # A key that is written during the scan comes twice, and the later one counts.
        found = {entry.key: entry.record async for entry in self.entries(pattern)}
        return [record for record in found.values() if record is not None]

    async def put(self, key: str, record: R | None, ttl: float | None = None) -> None:
        """None reads as absent. A record may outlast its `ttl`, which only frees the room."""
        await self._write(key, b"" if record is None else dumps(record), None, ttl)

    async def replace(self, entry: Entry[R], record: Any, ttl: float | None = None) -> None:
        """Write over what was read. Raises Outdated if that has changed since."""
        if isinstance(record, BaseModel) and isinstance(entry.record, BaseModel):
            record = keeping_unknown(entry.fields, entry.record.model_dump(), record.model_dump())
        await self._write(entry.key, b"" if record is None else dumps(record), entry.revision, ttl)

    async def update(
        self, key: str, change: Callable[[R | None], R], ttl: float | None = None
    ) -> R:
        """Apply `change` atomically. It may raise, or return its argument to write nothing."""

        async def write() -> R:
            entry = await self.read(key)
            new = change(entry.record)
            if new is not entry.record:
                await self.replace(entry, new, ttl)
            return new

        async with self.lock(key):
            return await until_it_wins(write)

    def lock(self, key: str) -> asyncio.Lock:
        """Spares this process's own writers from racing each other."""
        return self._locks.setdefault(key, asyncio.Lock())


class OpenTable(Protocol):
    """Gives the table of a collection: `Store.table`, or `MemoryTable`."""

    def __call__(self, collection: Collection[R], /) -> Table[R]: ...


class MemoryTable(Table[R]):
    """A table that lasts as long as the object."""

    def __init__(self, collection: Collection[R]) -> None:
        super().__init__(collection)
        self._values: dict[str, tuple[bytes, int]] = {}

    async def _read(self, key: str) -> tuple[bytes, int]:
        return self._values.get(key, (b"", 0))

    async def _write(self, key: str, data: bytes, expect: int | None, ttl: float | None) -> None:
        _, revision = await self._read(key)
        if expect not in (None, revision):
            raise Outdated(key)
        self._values[key] = (data, revision + 1)

    async def _scan(self, pattern: str) -> AsyncIterator[tuple[str, bytes, int]]:
        for key, (data, revision) in list(self._values.items()):
            if fnmatchcase(key, pattern.replace(">", "*")):
                yield key, data, revision

    async def remove(self, pattern: str) -> None:
        async for key, _, _ in self._scan(pattern):
            del self._values[key]
