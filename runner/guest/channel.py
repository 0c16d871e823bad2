"""The socket to the host. A snapshot gets its orders on one, and each fork has one of its own.

The host sends marshalled values. The guest is not trusted, so it sends only JSON, with raw
bytes attached where needed. Both directions put lengths first, in four bytes each.
`messages.py` has the types of what is sent.
"""

from __future__ import annotations

import _json
import marshal
import os

from runner.guest.exceptions import BY_KIND, NetworkFault, PolicyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import Future
    from collections.abc import Mapping
    from typing import Any

    from runner.guest.messages import Answer, Frame

MAX_JSON = 1 << 20
MAX_ATTACHMENT = 32 << 20
MAX_RESULT_BYTES = 512 << 10
MAX_LOG_ENTRIES = 1000
MAX_LOG_BYTES = 256 << 10
FORKS_IN_AN_ORDER = 16
"""An order is one message to a snapshot: the forks to make, and those to reap."""
SPARE = -1
"""Marks an order whose last fork is a spare: one made ahead of time, with no job yet."""
CLOSED = -1
"""`fd` with no socket, as while a snapshot imports. Logs then go nowhere, and calls fail."""

fd = CLOSED
_calls = 0
_waiting: dict[int, Future[Answer]] = {}
"""The async calls that have no answer yet, by their numbers."""


def _not_plain(value: object) -> object:
    raise TypeError(type(value).__name__)


def encode(value: object) -> bytes:
    """Plain values as JSON. A lone surrogate becomes its escape."""
    make_encoder: Any = _json.make_encoder
    write = make_encoder(
        {},  # markers, for finding cycles
        _not_plain,  # default
        _json.encode_basestring,
        None,  # indent
        ":",
        ",",
        False,  # sort_keys
        False,  # skipkeys
        False,  # allow_nan
    )
    return "".join(write(value, 0)).encode("utf-8", "backslashreplace")


def send(frame: Frame, attachment: bytes = b"") -> None:
    text = encode(frame)
    if len(text) > MAX_JSON or len(attachment) > MAX_ATTACHMENT:
        size, limit = max((len(text), MAX_JSON), (len(attachment), MAX_ATTACHMENT), key=_excess)
        raise PolicyError(f"A call to the host of {size:,} bytes is over the limit of {limit:,}.")
    data = len(text).to_bytes(4) + len(attachment).to_bytes(4) + text + attachment
    sent = os.write(fd, data)
    while sent < len(data):
        sent += os.write(fd, memoryview(data)[sent:])


def _excess(size_and_limit: tuple[int, int]) -> int:
    return size_and_limit[0] - size_and_limit[1]


def _read(size: int) -> bytes:
    parts = []
    while size:
        part = os.read(fd, min(size, 1 << 20))
        if not part:  # the host has closed the socket
            os._exit(1)
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def receive() -> Any:
    return marshal.loads(_read(int.from_bytes(_read(4))))


def receive_job() -> Any:
    job = receive()
    if "body_follows" in job:
        job["body"] = _read(job["body_follows"])
    return job


def _ask(name: str, arguments: Mapping[str, object], attachment: bytes) -> int:
    """Send a call, and return the number that its answer will carry."""
    global _calls
    _calls += 1
    send(["call", _calls, name, arguments], attachment)
    return _calls


def _value_or_raise(answer: Answer) -> Any:
    refusal = answer.get("refusal")
    if refusal is None:
        return answer["value"]
    if refusal["kind"] in BY_KIND:
        raise BY_KIND[refusal["kind"]](refusal["message"])
    raise NetworkFault(refusal["message"], refusal["kind"])


def _deliver(number: int, answer: Answer) -> None:
    future = _waiting.get(number)
    if future is not None and not future.done():
        future.set_result(answer)


def call(name: str, arguments: Mapping[str, object], attachment: bytes = b"") -> Any:
    """Ask the host to do something, and wait for it."""
    mine = _ask(name, arguments, attachment)
    while True:
        number, answer = receive()
        if number == mine:
            return _value_or_raise(answer)
        _deliver(number, answer)


def _on_readable() -> None:
    import select

    # A blocking call in the same turn of the loop may have taken what made the socket readable.
    if select.select([fd], [], [], 0)[0]:
        _deliver(*receive())


async def call_async(name: str, arguments: Mapping[str, object], attachment: bytes = b"") -> Any:
    """As `call`, while the handler's other tasks go on."""
    import asyncio

    loop = asyncio.get_running_loop()
    mine = _ask(name, arguments, attachment)
    future = _waiting[mine] = loop.create_future()
    loop.add_reader(fd, _on_readable)
    try:
        return _value_or_raise(await future)
    finally:
        del _waiting[mine]
        if not _waiting:
            loop.remove_reader(fd)
