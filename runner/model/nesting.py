"""Measures how deep JSON goes, without parsing it."""

import re
from itertools import accumulate
from urllib.parse import unquote_to_bytes

from runner.guest import body as bodies
from runner.guest.exceptions import EventError

MAX_NESTING = 200

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STRUCTURE_ESCAPES = b"%22 %5B %5C %5D %7B %7D %5b %5c %5d %7b %7d".split()
_JSON_PAYLOAD = re.compile(rb"payload=(?:[\s+]|%20|%0[9AaDd])*+[\[{]")
_DEPTH = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def _json_in(body: bytes, content_type: str) -> bytes:
    """The part of a body that will be parsed as JSON, with its ASCII as single bytes."""
    if bodies.is_json(content_type):
        if b"\0" not in body[:4]:
            return body
        try:
            return bodies.decode(body, content_type).encode(errors="replace")
        except ValueError:
            return b""
    if bodies.media_type(content_type) == bodies.FORM and body.startswith(b"payload="):
        # Only the escapes that matter here, since undoing them all takes many times the memory.
        for escape in _STRUCTURE_ESCAPES:
            body = body.replace(escape, unquote_to_bytes(escape))
        return body if _JSON_PAYLOAD.match(body) else b""
    return b""


def check_nesting(body: bytes, content_type: str = "", limit: int = MAX_NESTING) -> None:
    """Judges JSON by its brackets alone, so that a hostile body is never parsed."""
    body = _json_in(body, content_type)
    if body.count(b"[") + body.count(b"{") <= limit:
        return
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    marks = marks.replace(b'""', b"")
    depth, quoted = 0, False
    for start in range(0, len(marks), 1 << 16):
        parts = marks[start : start + (1 << 16)].split(b'"')
        depths = list(
            accumulate(map(_DEPTH.__getitem__, b"".join(parts[quoted::2])), initial=depth)
        )
        if max(depths) > limit:
            raise EventError(f"The event is nested deeper than the limit of {limit} levels.")
        depth, quoted = depths[-1], quoted ^ (len(parts) % 2 == 0)
