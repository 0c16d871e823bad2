"""Reads a request's body within limits of size, time and memory."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from runner.errors import InvalidInput, TooLarge, TooSlow, Unavailable
from runner.model.units import show_size

PATIENCE = 120
"""Seconds for a whole body."""
_SILENCE = 20
_MAX_HELD = 512 << 20
_ALWAYS_ROOM = 256 << 10
_MAX_RATIO = 1032
"""The most that deflate can shrink anything by."""


class BodyReader:
    """Counts the bytes that all requests hold, so many large ones cannot exhaust memory."""

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(
        self, chunks: AsyncIterator[bytes], headers: Mapping[str, str], limit: int
    ) -> AsyncIterator[tuple[bytes, bytes]]:
        """Gives the body inflated, and as it was sent."""
        too_large = TooLarge(f"The body is over the limit of {show_size(limit)}, once inflated.")
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 15 or int(length) > limit):
            raise too_large
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._held += size
            if held > _ALWAYS_ROOM and self._held > _MAX_HELD:
                raise Unavailable("Too many large bodies are arriving at once. Try again shortly.")

        try:
            parts, loop = [], asyncio.get_running_loop()
            deadline = loop.time() + PATIENCE
            try:
                async with asyncio.timeout(_SILENCE) as patience:
                    async for chunk in chunks:
                        hold(len(chunk))
                        if held > limit:
                            raise too_large
                        if chunk:
                            parts.append(chunk)
                            patience.reschedule(min(deadline, loop.time() + _SILENCE))
            except TimeoutError:
                raise TooSlow(
                    f"The body took over {PATIENCE}s, or stalled for {_SILENCE}s."
                ) from None
            body = sent = b"".join(parts)
            parts.clear()
            encoding = headers.get("content-encoding", "identity").strip().lower()
            if sent and encoding not in ("identity", ""):
                room = min(limit, len(sent) * _MAX_RATIO)
                hold(room)
                body = await asyncio.to_thread(_inflate, sent, encoding, limit + 1)
                hold(len(body) - room)
                if len(body) > limit:
                    raise too_large
            yield body, sent
        finally:
            self._held -= held


def _inflate(data: bytes, encoding: str, most: int) -> bytes:
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise InvalidInput(
            f"The Content-Encoding {encoding[:40]!r} is not taken. Use gzip, or none."
        )
    inflated = b""
    try:
        for _ in range(100):  # gzip members may follow each other
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            inflated += inflater.decompress(data, most - len(inflated))
            if len(inflated) >= most or (inflater.eof and not (data := inflater.unused_data)):
                return inflated
            if not inflater.eof:
                break
    except zlib.error:
        pass
    raise InvalidInput(f"The body is not whole, valid {encoding}. Check its Content-Encoding.")
