"""Measures how deep JSON goes, without parsing it."""

import re
from itertools import accumulate
from urllib.parse import unquote_to_bytes

from runner.guest import body as bodies
from runner.guest.exceptions import EventError

MAX_NESTING = 200

_CHUNK = 1 << 16
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STRUCTURE_ESCAPES = b"%22 %5B %5C %5D %7B %7D %5b %5c %5d %7b %7d".split()
_JSON_PAYLOAD = re.compile(rb"payload=(?:[\s+]|%20|%0[9AaDd])*+[\[{]")
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def _json_in(body: bytes, content_type: str) -> bytes:
    """The part of a body that will be parsed as JSON, with its ASCII as single bytes."""
    if bodies.is_json(content_type):
        if b"\0" not in body[:4]:  # a zero byte this early means a wider encoding, such as UTF-16
            return body
        try:
            return bodies.decode(body, content_type).encode(errors="replace")
        except ValueError:
            return b""
    if bodies.media_type(content_type) == bodies.FORM and body.startswith(b"payload="):
        # Undo only the escapes that affect nesting: undoing all takes many times the memory.
        for escape in _STRUCTURE_ESCAPES:
            body = body.replace(escape, unquote_to_bytes(escape))
        return body if _JSON_PAYLOAD.match(body) else b""
    return b""


def check_nesting(body: bytes, content_type: str = "", limit: int = MAX_NESTING) -> None:
    """Judges JSON by its brackets alone, so that a hostile body is never parsed."""
    body = _json_in(body, content_type)
    if body.count(b"[") + body.count(b"{") <= limit:
        return
    # Keep only the brackets and the quotes that open or close a string.
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    marks = marks.replace(b'""', b"")
    depth = 0
    in_string = False
    for start in range(0, len(marks), _CHUNK):
        # The parts between quotes lie outside and inside strings by turns.
        parts = marks[start : start + _CHUNK].split(b'"')
        first_outside = 1 if in_string else 0
        brackets = b"".join(parts[first_outside::2])
        depths = list(accumulate(map(_DEPTH_CHANGE.__getitem__, brackets), initial=depth))
        if max(depths) > limit:
            raise EventError(f"The event is nested deeper than the limit of {limit} levels.")
        depth = depths[-1]
        quotes = len(parts) - 1
        if quotes % 2 == 1:
            in_string = not in_string
