"""Content that one message cannot hold, in chunks on a subject of its own."""

from runner.errors import NotFound
from runner.store.nats.streams import prefix
from runner.store.nats.wire import Wire

CHUNK = 512 << 10


class Blobs:
    """Each name is written once. Unlike the object store, a read makes no consumer."""

    def __init__(self, wire: Wire, stream: str) -> None:
        self._wire, self._stream, self._prefix = wire, stream, prefix(stream) + "."

    async def put(self, name: str, data: bytes, ttl: int | None = None) -> None:
        headers = {"Size": str(len(data))} | ({"Nats-TTL": str(ttl)} if ttl else {})
        for start in range(0, len(data) or 1, CHUNK):
            await self._wire.append(self._prefix + name, data[start : start + CHUNK], headers)

    async def get(self, name: str) -> bytes:
        chunks = [chunk async for chunk in self._wire.scan(self._stream, self._prefix + name)]
        data = b"".join(chunk.data for chunk in chunks)
        if not chunks or len(data) != int(chunks[0].headers["Size"]):
            raise NotFound("This content is no longer in the store.")
        return data

    async def remove(self, pattern: str) -> None:
        await self._wire.purge(self._stream, self._prefix + pattern)
