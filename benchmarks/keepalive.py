"""A bare HTTP/1.1 client on one connection. A full one would take more CPU than the server."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from benchmarks.timing import require
from runner.model.text import loads

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Connection:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, headers: dict[str, str]
    ) -> None:
        self._reader, self._writer, self._headers = reader, writer, headers

    async def request(
        self, method: str, path: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> Any:
        """The JSON of the answer, which must be a success."""
        fields = self._headers | (headers or {}) | {"content-length": str(len(body))}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._writer.write(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)
        async with asyncio.timeout(120):
            head = await self._reader.readuntil(b"\r\n\r\n")
            length = _LENGTH.search(head)
            answer = await self._reader.readexactly(int(length[1]) if length else 0)
        require(head[9:10] == b"2", f"{method} {path} gave {head[9:12].decode()}: {answer[:300]!r}")
        return loads(answer) if answer else None


@asynccontextmanager
async def connection(url: str, token: str | None = None) -> AsyncIterator[Connection]:
    place = urlsplit(url)
    headers = {"host": place.netloc, "content-type": "application/json"}
    if token:
        headers["authorization"] = f"Bearer {token}"
    reader, writer = await asyncio.open_connection(place.hostname, place.port)
    try:
        yield Connection(reader, writer, headers)
    finally:
        writer.close()
