"""The only code that reaches past nats-py's public API. The version is bounded for its sake.

It makes the client read whatever a publisher can store, so that none can wedge a consumer. As it
comes, the client stops reading at a subject that is not UTF-8 or that holds a form feed, loses
headers that are oddly written, and takes any message with a status for the server's own. It
closes for good when the server reports an error, such as a password that is refused for a moment.
It also has no way to ask whether the server is in a cluster.

`tests/store/nats/test_adapter.py` fails if the library changes any of this.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.protocol import parser

_START = rb" ([^ \t\r\n]+) (\d+) +(([^ \t\r\n]+) )?"
_STATUS_LINE = re.compile(r"NATS/1\.0 (\d{3}) ?(.*)")


def read_headers(block: bytes) -> dict[str, str]:
    """The same headers however a message is read, since a run's ID follows from them."""
    first, *lines = block.decode(errors="replace").split("\r\n")
    headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if colon:
            headers["status" if name == "Status" else name] = value.strip(" \t")
    if "Nats-Sequence" not in headers and (status := _STATUS_LINE.match(first)):
        headers["Status"], headers["Description"] = status.groups()
    return headers


def without_status(headers: dict[str, str]) -> dict[str, str]:
    """For a stored message, whose status line can only be its publisher's."""
    if headers.pop("Status", None):
        del headers["Description"]
    return headers


def server_info(client: Client) -> dict[str, Any]:
    """What the server said of itself when the client connected."""
    return client._server_info


def survive_errors(client: Client, on_error: Callable[[Exception], Awaitable[None]]) -> None:
    """Have the client reconnect where it would close, and tell only `on_error`.

    FastStream's own callback raises at a refused password, which ends the reconnecting.
    """

    async def process_error(text: str) -> None:
        error = nats.errors.Error(text.strip("'"))
        await on_error(error)
        if "permissions violation" not in text.lower():  # after which the connection still works
            await client._process_op_err(error)

    client._error_cb = on_error
    client._process_err = process_error  # type: ignore[method-assign, assignment]


def keep_reconnecting(client: Client) -> None:
    """Start the reconnecting again if an odd error has ended it, or free it if it is stuck."""
    if not client.is_reconnecting or client._reconnection_task is None:
        return
    if client._reconnection_task.done():
        client._reconnection_task = asyncio.create_task(client._attempt_reconnect())
    # It waits to send the old connection's last bytes, for minutes if that server has vanished.
    writer = getattr(client._transport, "_io_writer", None)
    if writer is not None and writer.is_closing():
        writer.transport.abort()


def tolerate_odd_messages(client: Client) -> None:
    build: Any = client._build_message

    async def process_headers(block: bytes | None) -> dict[str, str] | None:
        return read_headers(block) if block else None

    def build_message(sid: int, subject: bytes, reply: bytes, data: bytes, headers: Any) -> Any:
        if not subject.isascii():
            subject = subject.decode(errors="replace").encode()
        if not reply.isascii():
            reply = b""
        if headers and reply.startswith(b"$JS.ACK."):
            without_status(headers)
        return build(sid, subject, reply, data, headers)

    parser.MSG_RE = re.compile(rb"\AMSG" + _START + rb"(\d+)\r\n")
    parser.HMSG_RE = re.compile(rb"\AHMSG" + _START + rb"(\d+) (\d+)\r\n")
    client._process_headers = process_headers  # type: ignore[method-assign, assignment]
    client._build_message = build_message  # type: ignore[method-assign]
