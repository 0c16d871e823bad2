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
    data = b""
    while not (end := _END.search(data)) and len(data) <= MAX_HEAD:
        if not (more := await stream.read()):
            break
        data = (data + more).lstrip(b"\r\n")
    if end is not None:
        data = mended(data[: end.start() + 1]) + data[end.start() + 1 :]
    stream.unread(data)
