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

# Python's allocator keeps small objects in pools, each of which holds blocks of one size.
_POOL_BYTES = 16 << 10
_POOL_HEADER_BYTES = 48
_BLOCK_SIZES = range(48, 513, 16)
_ADJACENT_BLOCKS = 3
"""This many allocations in a row, each next to the last, show that a size has no holes left."""
_MAX_FILLERS = 100_000
_fillers: list[bytes] = []


def _message() -> bytes:
    """The made-up job, framed as the host would send it."""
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
    real_fd = channel.fd
    channel.fd = guest.fileno()
    for _ in range(times):
        host.send(_MESSAGE)
        attempt.perform(channel.receive_job(), None)
        host.recv(1000)
        del sys.meta_path[0], sys.modules["_"]  # the made-up app's finder, and its module
    channel.fd = real_fd
    host.close()
    guest.close()


def fill_gaps() -> None:
    """Use up the holes that imports left in the heap, so a fork's objects share a few pages."""
    for size in _BLOCK_SIZES:
        in_a_row = 0
        last_address = 0
        while len(_fillers) < _MAX_FILLERS:
            # An allocation also writes to its pool's header, so stop on the page that holds that.
            near_header = last_address % _POOL_BYTES <= _POOL_HEADER_BYTES + _ADJACENT_BLOCKS * size
            if in_a_row >= _ADJACENT_BLOCKS and near_header:
                break
            filler = bytes(size - sys.getsizeof(b""))
            _fillers.append(filler)
            if id(filler) == last_address + size:
                in_a_row += 1
            else:
                in_a_row = 0
            last_address = id(filler)
