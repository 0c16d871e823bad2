"""Content that one message cannot hold, in chunks on a subject of its own."""

import math
from typing import Any

from runner.errors import NotFound
from runner.store.collections import Collection
from runner.store.nats.streams import subject_prefix
from runner.store.nats.wire import Wire

CHUNK = 512 << 10


class Blobs:
    """Each name is written once. Unlike the object store, a read makes no consumer."""

    def __init__(self, wire: Wire, collection: Collection[Any]) -> None:
        self._wire = wire
        self._collection = collection
        self._stream = collection.stream
        self._prefix = subject_prefix(collection.stream)

    def name(self, key: str) -> str:
        """The name of the blob with this key. Records refer to a blob by its name."""
        return self._collection.prefix.removeprefix(self._prefix) + key

    async def put(self, name: str, data: bytes, ttl: int | None = None) -> None:
        headers = {"Size": str(len(data))}
        if ttl:
            headers["Nats-TTL"] = str(ttl)
        for start in range(0, len(data) or 1, CHUNK):
            await self._wire.append(self._prefix + name, data[start : start + CHUNK], headers)

    async def get(self, name: str) -> bytes:
        """Raises NotFound only once the stream's leader has confirmed that part is missing."""
        chunks = [chunk async for chunk in self._wire.scan(self._stream, self._prefix + name)]
        data = b"".join(chunk.data for chunk in chunks)
        if not chunks or len(data) != int(chunks[0].headers["Size"]):
            await self._wire.probe(self._stream)  # a server that is cut off may only lack it
            raise NotFound(
                "This content is no longer in the store. It is past retention, or a power loss "
                "took it: send or deploy it again."
            )
        return data

    async def is_whole(self, name: str) -> bool:
        """A power loss may have taken the last chunks of a blob that a record still names."""
        last = await self._wire.last(self._stream, self._prefix + name)
        if last is None:
            return False
        chunks = math.ceil(int(last.headers["Size"]) / CHUNK) or 1
        return await self._wire.count(self._stream, self._prefix + name) >= chunks

    async def remove(self, name: str) -> None:
        """The name may have wildcards."""
        await self._wire.purge(self._stream, self._prefix + name)
