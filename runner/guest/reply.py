"""What a handler returns to answer a sender in full."""

from __future__ import annotations

from runner.guest.body import stated_charset
from runner.guest.plain import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


class Reply:
    """An HTTP answer. Text and bytes are sent as they are, and any other `body` as JSON."""

    __slots__ = ("body", "headers", "status")

    def __init__(
        self, body: Any = None, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        self.body = body
        self.status = status
        self.headers = dict(headers or {})

    def __repr__(self) -> str:
        return f"<Reply {self.status}>"


def as_result(reply: Reply) -> dict[str, Any]:
    """The reply as JSON values. The host checks them, in `model/replies.py`."""
    body = reply.body
    headers = {str(name).lower(): value for name, value in reply.headers.items()}
    if isinstance(body, str) and (charset := stated_charset(str(headers.get("content-type")))):
        body = body.encode(charset)
    result = {"status": reply.status, "headers": headers, "body": body}
    if isinstance(body, bytes | bytearray):
        try:
            result["body"] = body.decode()  # as text, a secret in it can be masked
        except UnicodeError:
            from binascii import b2a_base64

            result["body"] = None
            result["body_base64"] = b2a_base64(body, newline=False).decode()
    return plain(result, "The Reply")  # type: ignore[no-any-return]
