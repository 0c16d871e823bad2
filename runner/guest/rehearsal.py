"""Readies memory ahead of a job, since a fork's cost is mostly the pages that it copies."""

from __future__ import annotations

import _socket
import marshal
import sys

from runner.guest import attempt, channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.guest.messages import JobMessage

_HANDLER = """
def handler(payload):
    items = payload.event["items"]
    return {"total": sum(item["n"] for item in items), "name": payload.iparams.get("name", [1.5])}
"""
_POOL = 16 << 10
_fillers: list[bytes] = []


def _message() -> bytes:
    modules = {"_": ("_", compile(_HANDLER, "_", "exec"), False)}
    job: JobMessage = {
        "code": marshal.dumps((modules, {}, frozenset(), True)),
        "call": "_:handler",
        "body": b'{"items": [{"n": 1}]}',
        "content_type": "application/json",
        "iparams": {},
        "meta": {},
        "seed": "",
        "parse_first": True,
    }
    data = marshal.dumps(job, 2)  # type: ignore[arg-type]
    return len(data).to_bytes(4) + data


_MESSAGE = _message()


def rehearse(times: int) -> None:
    """Go through an attempt's motions, with a made-up job.

    In a snapshot this fills the interpreter's caches, which every fork would otherwise do. In a
    fork that waits for its job, it copies the pages that the job will write to.
    """
    host, guest = _socket.socketpair()
    before, channel.fd = channel.fd, guest.fileno()
    for _ in range(times):
        host.send(_MESSAGE)
        attempt.perform(channel.receive(), None)
        host.recv(1000)
        del sys.meta_path[0], sys.modules["_"]
    channel.fd = before
    host.close()
    guest.close()


def fill_gaps() -> None:
    """Use up the holes that imports left in the heap, so a fork's objects share a few pages."""
    for size in range(48, 513, 16):
        in_a_row = last = 0
        # An allocation also writes to its pool's header, so stop on the page that holds that.
        while (in_a_row < 3 or last % _POOL > 48 + 3 * size) and len(_fillers) < 100_000:
            _fillers.append(filler := bytes(size - sys.getsizeof(b"")))
            in_a_row, last = in_a_row + 1 if id(filler) - last == size else 0, id(filler)
