"""The socket to the host. A snapshot gets its orders on one, and each fork has one of its own.

The host sends marshalled values. The guest is not trusted, so it sends only JSON, with raw
bytes attached where needed. Both directions put lengths first, in four bytes each.
`messages.py` has the types of what is sent.
"""

from __future__ import annotations

import _json
import _socket
import marshal
import os
import sys
from _thread import LockType, RLock, allocate_lock

from runner.guest.exceptions import BY_KIND, HostError, PolicyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from runner.guest.messages import Answer, Frame

MAX_JSON = 1 << 20
MAX_ATTACHMENT = 32 << 20
MAX_RESULT_BYTES = 512 << 10
MAX_LOG_ENTRIES = 1000
MAX_LOG_BYTES = 256 << 10
MAX_THREADS = 64
MAX_DESCRIPTORS = 600
"""Room for every connection that a run may have, and for its files."""
MAX_DIRECT_BODY = 256 << 10
"""Of an HTTP call that goes to the host as a message."""
MAX_SCRATCH_BYTES = 512 << 20
FORKS_IN_AN_ORDER = 16
"""An order is one message to a snapshot: the forks to make, and those to reap."""
SPARE = -1
"""Marks an order whose last fork is a spare: one made ahead of time, with no job yet."""
REWINDER = -2
"""Marks an order whose last fork is to make many attempts, and rewind after each."""
PROC_FILES = ("pagemap", "maps", "smaps", "statm")
"""A process needs these of its own files in /proc to rewind, and cannot open them itself."""
TLS_MARK = b"\x16\x03\x01\x00\x00"
"""An empty TLS record. It begins a relayed connection whose HTTP is to be sent on by TLS."""
NO_TLS_NEEDED = b"\x00"
"""The host's reply if such a connection begins with a real handshake."""
HELD_BACK = "held_back"
"""The fault of a call that waited for its `rate`, so that its client should wait anew."""
CLOSED = -1
"""`fd` with no socket, as while a snapshot imports. Logs then go nowhere, and calls fail."""

fd = CLOSED
_end: Any = None
"""`fd` as a socket, which it takes to receive other sockets. It is made before any app's code
runs, since `socket.setdefaulttimeout` would make a later one non-blocking."""
_ROOM_FOR_A_SOCKET = _socket.CMSG_SPACE(4)
_sending = RLock()  # a finaliser may log in the middle of a send

_turns = allocate_lock()
"""Guards the five names below. One calling thread at a time reads answers, for all of them."""
_calls = 0
_answers_read = 0
_answers: dict[int, Answer] = {}
_is_being_read = False
_sleepers: list[LockType] = []


def attach(descriptor: int) -> None:
    global fd, _end
    fd = descriptor
    _end = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)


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


def framed(frame: Frame, attachment: bytes = b"") -> bytes:
    text = encode(frame)
    if len(text) > MAX_JSON or len(attachment) > MAX_ATTACHMENT:
        size, limit = max((len(text), MAX_JSON), (len(attachment), MAX_ATTACHMENT), key=_excess)
        raise PolicyError(f"A call to the host of {size:,} bytes is over the limit of {limit:,}.")
    return len(text).to_bytes(4) + len(attachment).to_bytes(4) + text + attachment


def write(data: bytes) -> None:
    with _sending:
        sent = os.write(fd, data)
        while sent < len(data):
            sent += os.write(fd, memoryview(data)[sent:])


def send(frame: Frame, attachment: bytes = b"") -> None:
    write(framed(frame, attachment))


def send_descriptor(frame: Frame, descriptor: int) -> None:
    """Only a snapshot can, and only until its seccomp filter is loaded."""
    text = encode(frame)
    attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor.to_bytes(4, sys.byteorder))]
    _end.sendmsg([len(text).to_bytes(4) + bytes(4) + text], attached)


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


def receive_descriptors(count: int) -> list[int]:
    _, attached, _, _ = _end.recvmsg(1, _socket.CMSG_SPACE(4 * count))
    return memoryview(attached[0][2]).cast("i").tolist()


def _receive_answer() -> tuple[int, Answer]:
    first, attached, _, _ = _end.recvmsg(1, _ROOM_FOR_A_SOCKET)
    number, answer = marshal.loads(_read(int.from_bytes(first + _read(3))))
    if attached:
        answer["descriptor"] = int.from_bytes(attached[0][2], sys.byteorder)
    return number, answer


def _read_for_all() -> None:
    global _is_being_read, _answers_read
    try:
        number, answer = _receive_answer()
        _answers_read += 1
        _answers[number] = answer
    finally:
        with _turns:
            _is_being_read = False
            while _sleepers:
                _sleepers.pop().release()


def _wait_for(number: int) -> Answer:
    global _is_being_read
    while True:
        wake_up = None
        with _turns:
            if number in _answers:
                return _answers.pop(number)
            if _is_being_read:
                wake_up = allocate_lock()
                wake_up.acquire()
                _sleepers.append(wake_up)
            _is_being_read = True
        if wake_up is None:
            _read_for_all()
        else:
            wake_up.acquire()


def has_read_all_answers() -> bool:
    return _answers_read == _calls


def ask(name: str, arguments: Mapping[str, object], attachment: bytes = b"") -> Answer:
    """Ask the host to do something, and wait for its answer. Any thread may."""
    global _calls
    with _turns:
        _calls += 1
        mine = _calls
    send(["call", mine, name, arguments], attachment)
    return _wait_for(mine)


def call(name: str, arguments: Mapping[str, object], attachment: bytes = b"") -> Any:
    """As `ask`, but gives the answer's value, or raises its refusal."""
    answer = ask(name, arguments, attachment)
    refusal = answer.get("refusal")
    if refusal is None:
        return answer["value"]
    raise BY_KIND.get(refusal["kind"], HostError)(refusal["message"])
