"""Bounds the threads of a snapshot's forks from outside: the kernel asks before it starts each.

`RLIMIT_NPROC` cannot do this. It counts all of a user's processes together, and root's not at all.
"""

import asyncio
import errno
import fcntl
import os
import select
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

from runner.guest.channel import MAX_THREADS
from runner.sandbox.fork import kill

MAX_THREADS_ASKED_FOR = 100_000
"""In one attempt. Each costs the host a little, so a run that asks for more is killed."""

# From linux/seccomp.h.
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_REQUEST_BYTES = 80
_REQUEST_START = struct.Struct("QI")  # its ID, and the thread that asks
_RESPONSE = struct.Struct("QqiI")  # the ID, a value, an error and flags
_LET_IT_CONTINUE = 1


@dataclass
class _Asked:
    """What one fork has asked for."""

    count: int = 0
    starters: set[int] = field(default_factory=set)
    """The threads that were allowed one. Their new ones may not show yet."""


def _status_of(thread: int, name: bytes) -> int:
    with open(f"/proc/{thread}/status", "rb") as status:
        fields = dict(line.split(b":", 1) for line in status)
    return int(fields[name])


def _may_be_starting(process: int, thread: int) -> bool:
    """Whether a thread that was allowed to start another may still be doing so."""
    try:
        with open(f"/proc/{process}/task/{thread}/stat", "rb") as status:
            state = status.read().rpartition(b") ")[2][:1]
    except OSError:
        return False
    return state != b"S"  # starting one never sleeps in this way


class ThreadGate:
    """Answers the kernel for one snapshot. `on_own_thread` is called if that itself wants one."""

    def __init__(self, listener: int, snapshot: int, on_own_thread: Callable[[], None]) -> None:
        self._listener = listener
        self._snapshot = snapshot
        self._on_own_thread = on_own_thread
        self._asked: dict[int, _Asked] = {}
        self._poller = select.poll()
        self._poller.register(listener, select.POLLIN)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(listener, self._answer)

    def _answer(self) -> None:
        events = sum(event for _, event in self._poller.poll(0))
        if not events & select.POLLIN:  # receiving would block
            if events:  # the snapshot and its forks are gone
                self._loop.remove_reader(self._listener)
            return
        request = bytearray(_REQUEST_BYTES)
        try:
            fcntl.ioctl(self._listener, _RECEIVE, request)
            id, thread = _REQUEST_START.unpack_from(request)
            if self._allows(thread):
                response = _RESPONSE.pack(id, 0, 0, _LET_IT_CONTINUE)
            else:
                response = _RESPONSE.pack(id, 0, -errno.EAGAIN, 0)
            fcntl.ioctl(self._listener, _SEND, response)
        except FileNotFoundError:
            pass  # the process was killed as it asked

    def _allows(self, thread: int) -> bool:
        try:
            return self._has_room_for_another(thread)
        except OSError:  # it was killed as it asked
            return False

    def _has_room_for_another(self, thread: int) -> bool:
        process = _status_of(thread, b"Tgid")
        if process == self._snapshot:
            self._on_own_thread()
            return False
        asked = self._asked.setdefault(process, _Asked())
        asked.count += 1
        if asked.count > MAX_THREADS_ASKED_FOR:
            kill(process)
        others = asked.starters - {thread}
        asked.starters = {each for each in others if _may_be_starting(process, each)}
        # Counted after the starters, or a thread that starts in between would be in neither.
        running = _status_of(thread, b"Threads")
        besides_the_first = running - 1 + len(asked.starters)
        if besides_the_first >= MAX_THREADS:
            return False
        asked.starters.add(thread)
        return True

    def forget(self, process: int) -> None:
        self._asked.pop(process, None)

    def close(self) -> None:
        self._loop.remove_reader(self._listener)
        os.close(self._listener)
