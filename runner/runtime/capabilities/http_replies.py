"""An HTTP exchange as a recording keeps it, inflated so that it can be masked, and played again."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from runner.model.encodings import compressed, encodings_in, inflated
from runner.model.recordings import MAX_RECORDING, UNRECORDED, Ending, body_of
from runner.runtime.network.exchange import Exchange
from runner.runtime.network.messages import WITHOUT_A_BODY, Headers, ReplyHead
from runner.sandbox.job import Refusal

_FRAMING = {"content-length", "transfer-encoding", "connection", "keep-alive"}
_UNREAD: Ending = {"kind": UNRECORDED, "message": "The run did not read the rest of this reply."}
TIMED_OUT: Ending = {"kind": "read_timeout", "message": "No reply came in time."}
_UNREADABLE: Ending = {
    "kind": UNRECORDED,
    "message": "This reply's body was not recorded, since it could not be inflated to be masked.",
}


class KeptReply(TypedDict):
    """A reply, before its body is made into text."""

    status: int
    reason: str
    headers: Headers
    body: bytes
    compressed_with: NotRequired[list[str]]
    cut_short: NotRequired[Ending]
    """Why `body` is not all of it."""


def has_body(method: str, status: int) -> bool:
    return method.upper() != "HEAD" and status not in WITHOUT_A_BODY


def framed(headers: Sequence[Sequence[Any]], length: int | None) -> Headers:
    """The headers for a body of this length, or for one that comes in chunks."""
    kept = [(str(name), str(value)) for name, value in headers if name.lower() not in _FRAMING]
    return kept if length is None else [*kept, ("Content-Length", str(length))]


def kept_body(exchange: Exchange) -> bytes:
    """The request's body. One that cannot be inflated cannot be masked, and is left out."""
    try:
        return inflated(exchange.body, encodings_in(exchange.headers), MAX_RECORDING + 1)
    except ValueError:
        return b""


def kept_reply(exchange: Exchange, refusal: Ending | None) -> KeptReply:
    """The reply that has begun. `refusal` is what cut it short, if anything did."""
    assert exchange.reply_head is not None
    status, reason, headers = exchange.reply_head
    reply = KeptReply(status=status, reason=reason, headers=headers, body=b"")
    if not has_body(exchange.method, status):
        return reply
    if not exchange.is_finished:
        reply["cut_short"] = refusal or (TIMED_OUT if exchange.guest.has_timed_out else _UNREAD)
    encodings = encodings_in(headers)
    try:
        reply["body"] = inflated(bytes(exchange.reply_body), encodings, MAX_RECORDING + 1)
    except ValueError:
        reply.setdefault("cut_short", _UNREADABLE)
    if encodings:
        reply["compressed_with"] = encodings
        headers = [(name, value) for name, value in headers if name.lower() != "content-encoding"]
    reply["headers"] = framed(headers, len(reply["body"]))
    return reply


async def play_reply(answer: dict[str, Any], exchange: Exchange) -> None:
    """Give a recorded reply. It is compressed again, since the handler may inflate it itself."""
    status = answer["status"]
    reason = str(answer.get("reason", ""))
    headers = [(str(name), str(value)) for name, value in answer.get("headers", [])]
    if not has_body(exchange.method, status):
        exchange.begin_reply(ReplyHead(status, reason, headers))
        exchange.finish()
        return
    encodings = answer.get("compressed_with", [])
    body = compressed(body_of(answer), encodings) if encodings else body_of(answer)
    if encodings:
        headers.append(("Content-Encoding", ", ".join(encodings)))
    cut_short = answer.get("cut_short")
    headers = framed(headers, None if cut_short else len(body))
    exchange.begin_reply(ReplyHead(status, reason, headers))
    await exchange.write(body)
    if cut_short:
        raise Refusal(cut_short["kind"], cut_short["message"])
    exchange.finish()
