"""Reads a request's body within limits of size, time and memory."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from runner.errors import InvalidInput, TooLarge, TooSlow, Unavailable
from runner.model.units import show_size

_READ_SECONDS = 120
"""The time allowed for a whole body."""
_STALL_SECONDS = 20
_MAX_HELD = 512 << 20
"""Bytes of memory for the bodies of all requests together."""
_SMALL_BODY = 256 << 10
"""A request that holds no more than this is taken even when _MAX_HELD is used up."""
_MAX_RATIO = 1032
"""The most that deflate can shrink anything by."""
_MAX_LENGTH_DIGITS = 15
_MAX_GZIP_MEMBERS = 100
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
"""The `wbits` that makes zlib tell the two formats apart by their headers."""


class BodyReader:
    """Reads bodies, and counts the bytes that they hold so that many cannot exhaust memory."""

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(
        self, chunks: AsyncIterator[bytes], headers: Mapping[str, str], limit: int
    ) -> AsyncIterator[tuple[bytes, bytes]]:
        """Gives the body twice: inflated, and as it was sent. Both count until the block ends."""
        too_large = TooLarge(f"The body is over the limit of {show_size(limit)}, once inflated.")
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > _MAX_LENGTH_DIGITS or int(length) > limit):
            raise too_large
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._held += size
            if held > _SMALL_BODY and self._held > _MAX_HELD:
                raise Unavailable("Too many large bodies are arriving at once. Try again shortly.")

        try:
            parts = []
            loop = asyncio.get_running_loop()
            deadline = loop.time() + _READ_SECONDS
            try:
                async with asyncio.timeout(_STALL_SECONDS) as timeout:
                    async for chunk in chunks:
                        hold(len(chunk))
                        if held > limit:
                            raise too_large
                        if chunk:
                            parts.append(chunk)
                            timeout.reschedule(min(deadline, loop.time() + _STALL_SECONDS))
            except TimeoutError:
                raise TooSlow(
                    f"The body took over {_READ_SECONDS}s, or stalled for {_STALL_SECONDS}s."
                ) from None
            body = sent = b"".join(parts)
            parts.clear()
            encoding = headers.get("content-encoding", "identity").strip().lower()
            if sent and encoding not in ("identity", ""):
                # The inflated size is not known yet, so hold the worst case and correct it after.
                reserved = min(limit, len(sent) * _MAX_RATIO)
                hold(reserved)
                body = await asyncio.to_thread(_inflate, sent, encoding, limit + 1)
                hold(len(body) - reserved)
                if len(body) > limit:
                    raise too_large
            yield body, sent
        finally:
            self._held -= held


def _inflate(data: bytes, encoding: str, max_size: int) -> bytes:
    """Decompresses `data`, and stops early once it has `max_size` bytes."""
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise InvalidInput(
            f"The Content-Encoding {encoding[:40]!r} is not taken. Use gzip, or none."
        )
    inflated = b""
    try:
        for _ in range(_MAX_GZIP_MEMBERS):  # gzip members may follow each other
            inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            inflated += inflater.decompress(data, max_size - len(inflated))
            if len(inflated) >= max_size:
                return inflated
            if not inflater.eof:
                break
            data = inflater.unused_data
            if not data:
                return inflated
    except zlib.error:
        pass
    raise InvalidInput(f"The body is not whole, valid {encoding}. Check its Content-Encoding.")
