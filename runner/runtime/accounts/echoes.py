"""Masks a credential that a server sends back, before the handler can read it."""

import zlib
from collections.abc import AsyncIterator, Sequence

from runner.model.encodings import encodings_in
from runner.model.masking import MASK, Masker
from runner.runtime.capabilities.http_replies import framed
from runner.runtime.network.messages import Headers, ReplyHead, Server
from runner.sandbox.job import Refusal

_READ_WHOLE = 1 << 20
_PART = 64 << 10
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_MASK = MASK.encode()


class ByteMasker:
    """Masks bytes that come in parts. With `keeps_length`, a mask is as long as what it hides."""

    def __init__(self, masker: Masker, keeps_length: bool = False) -> None:
        self._forms = [form.encode("utf-8", "surrogatepass") for form in masker.forms]
        self._keeps_length = keeps_length
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, b"*" * len(form) if self._keeps_length else _MASK)
        return data

    def feed(self, data: bytes) -> bytes:
        """Holds back only an end that may be the start of a secret, so a stream does not stall."""
        data = self._held + data
        cut = min((_start_of_unfinished(data, form) for form in self._forms), default=len(data))
        for form in self._forms:  # a whole one must not be cut in two
            start = data.find(form, max(0, cut - len(form) + 1))
            if 0 <= start < cut:
                cut = start
        self._held = data[cut:]
        return self.whole(data[:cut])

    def finish(self) -> bytes:
        return self.whole(self._held)


def _start_of_unfinished(data: bytes, form: bytes) -> int:
    start = max(0, len(data) - len(form) + 1)
    while (start := data.find(form[:1], start)) >= 0:
        if form.startswith(data[start:]):
            return start
        start += 1
    return len(data)


def with_readable_encoding(headers: Headers) -> Headers:
    """A request's headers, offering no compression that `masked_reply` could not undo."""
    offered = " ".join(value for name, value in headers if name.lower() == "accept-encoding")
    kept = [(name, value) for name, value in headers if name.lower() != "accept-encoding"]
    if not offered:
        return kept
    return [*kept, ("Accept-Encoding", "gzip" if "gzip" in offered.lower() else "identity")]


async def _as_sent(server: Server) -> AsyncIterator[bytes]:
    while data := await server.read():
        yield data


async def _inflating(parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = None
    try:
        async for data in parts:
            while data:
                if inflater is not None and inflater.eof and data[0] != 0x1F:
                    return  # clients ignore stray bytes at the end
                if inflater is None or inflater.eof:  # gzip may have several members
                    has_header = data[0] == 0x1F or data[0] & 0xF == zlib.DEFLATED
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB if has_header else -zlib.MAX_WBITS)
                yield inflater.decompress(data, _PART)
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        if inflater is not None:
            yield inflater.flush()
    except zlib.error:
        raise Refusal("read", "The reply is not compressed as its header says.") from None
    if inflater is not None and not inflater.eof:
        raise Refusal("read", "The reply ends in the middle of its compressed data.")


async def _masking(parts: AsyncIterator[bytes], masker: ByteMasker) -> AsyncIterator[bytes]:
    async for data in parts:
        if masked := masker.feed(data):
            yield masked
    if rest := masker.finish():
        yield rest


async def _after(start: Sequence[bytes], rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    for data in start:
        yield data
    async for data in rest:
        yield data


def masked_head(head: ReplyHead, masker: Masker) -> ReplyHead:
    mask = ByteMasker(masker).whole

    def masked(text: str) -> str:
        return mask(text.encode("latin-1", "replace")).decode("latin-1")

    headers = [(masked(name), masked(value)) for name, value in head.headers]
    return ReplyHead(head.status, masked(head.reason), headers)


async def masked_reply(
    head: ReplyHead, server: Server, masker: Masker
) -> tuple[ReplyHead, AsyncIterator[bytes]]:
    """For a reply with a body, which is inflated. One that had a length keeps one if it can."""
    encodings = encodings_in(head.headers)
    if encodings not in ([], ["gzip"], ["x-gzip"], ["deflate"]):
        raise Refusal("read", "The reply is compressed in a way that was not offered.")
    lowered = {name.lower(): value for name, value in head.headers}
    length = None if "transfer-encoding" in lowered else lowered.get("content-length")
    is_small = length is not None and int(length) <= _READ_WHOLE
    head = masked_head(head, masker)
    parts = _as_sent(server)
    if not encodings and not is_small:
        return head, _masking(parts, ByteMasker(masker, keeps_length=length is not None))
    headers = head.headers
    if encodings:
        headers = [(name, value) for name, value in headers if name.lower() != "content-encoding"]
        parts = _inflating(parts)
    parts = _masking(parts, ByteMasker(masker))
    start = []
    size = 0
    while is_small and size <= _READ_WHOLE and (data := await anext(parts, b"")):
        start.append(data)
        size += len(data)
    is_whole = is_small and size <= _READ_WHOLE
    return head._replace(headers=framed(headers, size if is_whole else None)), _after(start, parts)
