"""Mends the faults in a reply's head that Python's own client overlooks, and h11 does not."""

import re

from runner.runtime.network.http_stream import MAX_HEAD
from runner.runtime.network.stream import Stream

_END = re.compile(rb"\n\r?\n")
_SPACE_AFTER_A_NAME = re.compile(rb"(\n[!-9;-~]+)[ \t]+:")
_CODING = re.compile(rb"\ntransfer-encoding:[ \t]*(identity|chunked)[ \t]*\r?(?=\n)", re.I)


def mended(head: bytes) -> bytes:
    """`head` ends with the line feed of its last header."""
    head = _SPACE_AFTER_A_NAME.sub(rb"\1:", head)
    is_chunked = b"chunked" in map(bytes.lower, _CODING.findall(head))
    head = _CODING.sub(b"", head)
    return head + b"Transfer-Encoding: chunked\r\n" if is_chunked else head


async def mend_next_head(stream: Stream) -> None:
    """Read a head, and put it back mended. Whatever is no head is put back as it is."""
    data = bytearray()
    while len(data) <= MAX_HEAD and (more := await stream.read()):
        searched = max(len(data) - 2, 0)  # a head may come a byte at a time
        data += more if data else more.lstrip(b"\r\n")
        if end := _END.search(data, searched):
            size = end.start() + 1
            data[:size] = mended(bytes(data[:size]))
            break
    stream.unread(bytes(data))
