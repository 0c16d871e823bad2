"""The host's end of one fork: its socket and its process. Nothing that it sends is trusted."""

import asyncio
import marshal
import mmap
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

from runner.guest.channel import MAX_ATTACHMENT, MAX_JSON
from runner.guest.whereabouts import TIME_IS_UP
from runner.sandbox.scratch import Scratch

_UNINTERNED = 2  # a later marshal format has the guest intern names, which copies pages
LOW_PRIORITY = 12
"""The niceness of a slow or background run.

Fifty such runs still leave the worker its share, and other programs do not starve them.
"""
_PID_BYTES = 4
HEADER_BYTES = 8  # the length of a frame's JSON, then that of its attachment
_READ_BYTES = 1 << 16
_READS_TO_DRAIN = 16


class Listener(Protocol):
    """Is given a fork's frames, and told when they end."""

    def on_frame(self, text: bytes, attachment: bytes) -> None: ...

    def on_closed(self, garbled: bool) -> None: ...


def framed(value: object) -> bytes:
    """A value as the guest reads it: marshalled, with its length first."""
    data = marshal.dumps(value, _UNINTERNED)  # type: ignore[arg-type]
    return len(data).to_bytes(4) + data


class Fork:
    """Sends to one fork and reads its frames, without blocking.

    `release` is given the process ID once the fork may be reaped, and kills it. `inherited` is
    the memory that it has from its snapshot, and `scratch` is where its run gets a folder.
    """

    needs_watching = False
    """Whether `lower_priority` must be called again and again."""

    def __init__(
        self,
        connection: socket.socket,
        release: Callable[[int], None],
        inherited: int = 0,
        scratch: Scratch | None = None,
    ) -> None:
        self.scratch = scratch
        self.pid = 0
        """0 until the fork has sent it."""
        self.left_unread = False
        """Whether it ended without reading all that it was sent."""
        self._socket = connection
        self._fd = connection.fileno()
        self._release = release
        self._loop = asyncio.get_running_loop()
        self._listener: Listener | None = None
        self._received = bytearray()
        self._inherited = inherited
        self._unsent = deque[tuple[memoryview, socket.socket | None]]()
        """Bytes, each with the socket that is to go with their first."""
        self.unsent = 0
        """Bytes."""
        self._watched = False
        self._is_lowered = False
        self._closed = False
        connection.setblocking(False)

    def start(self, job: Mapping[str, object], listener: Listener) -> None:
        self._listener = listener
        self.send(job)
        self._watch()

    def _watch(self) -> None:
        if not self._watched:
            self._watched = True
            self._loop.add_reader(self._fd, self._read)

    def send(self, value: object, handed_over: socket.socket | None = None) -> None:
        self.send_bytes(framed(value), handed_over)

    def send_bytes(self, data: bytes, handed_over: socket.socket | None = None) -> None:
        """They are not copied, so many forks can be sent one large body.

        The socket that is `handed_over` goes with them, and is then closed here.
        """
        if self._closed:
            if handed_over is not None:
                handed_over.close()
            return
        written = 0 if self._unsent else self._write(data, handed_over)
        if written == len(data):
            return
        if not self._unsent:
            self._loop.add_writer(self._fd, self._flush)
        self._unsent.append((memoryview(data)[written:], None if written else handed_over))
        self.unsent += len(data) - written

    def unsent_sockets(self) -> int:
        return sum(handed_over is not None for _, handed_over in self._unsent)

    def _write(self, data: bytes | memoryview, handed_over: socket.socket | None) -> int:
        try:
            if handed_over is None:
                return self._socket.send(data)
            written = socket.send_fds(self._socket, [data], [handed_over.fileno()])
        except BlockingIOError:
            return 0
        except OSError:
            self.left_unread = True
            written = len(data)  # the reader reports the end
        if handed_over is not None:
            handed_over.close()
        return written

    def _flush(self) -> None:
        while self._unsent:
            data, handed_over = self._unsent.popleft()
            written = self._write(data, handed_over)
            self.unsent -= written
            if written < len(data):
                self._unsent.appendleft((data[written:], None if written else handed_over))
                return
        self._loop.remove_writer(self._fd)

    def _read(self) -> bool:
        """Read once, and pass on each frame that is whole. Returns whether more may follow."""
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
            self.left_unread = True
        received = self._received
        received += data
        if not self.pid and len(received) >= _PID_BYTES:
            # The ID can be trusted, since the fork wrote it before any of the app's code ran.
            self.pid = int.from_bytes(received[:_PID_BYTES])
            del received[:_PID_BYTES]
        if self._closed:
            self._dispose()
            return False
        while len(received) >= HEADER_BYTES and self._listener is not None:
            text_size = int.from_bytes(received[:4])
            attachment_size = int.from_bytes(received[4:HEADER_BYTES])
            if text_size > MAX_JSON or attachment_size > MAX_ATTACHMENT:
                self._listener.on_closed(garbled=True)
                return False
            text_end = HEADER_BYTES + text_size
            end = text_end + attachment_size
            if len(received) < end:
                break
            frame = bytes(received[:end])
            del received[:end]
            self._listener.on_frame(frame[HEADER_BYTES:text_end], frame[text_end:])
        if not data and self._listener is not None:
            self._listener.on_closed(garbled=False)
        return bool(data)

    def drain(self) -> None:
        """Take what has been sent so far, before a kill."""
        for _ in range(_READS_TO_DRAIN):
            if self._closed or not self._read():
                return

    def ask_where(self) -> None:
        """Tell the run that its time is up. An honest one answers with its line, and exits."""
        with suppress(OSError):
            os.kill(self.pid, TIME_IS_UP)

    def excused_seconds(self) -> float:
        """How much of its time so far counts against no limit."""
        return 0.0

    def cpu_seconds(self) -> float:
        """The CPU time that the fork has used, by the kernel's count, which it cannot forge."""
        if not self.pid:
            return 0.0
        cpu_clock = (~self.pid << 3) | 2  # the ID that clock_getcpuclockid(3) gives on Linux
        try:
            return time.clock_gettime(cpu_clock)
        except OSError:
            return 0.0

    def wants_cpu(self) -> bool:
        """Whether the fork is starting, running or waiting for a core."""
        if not self.pid:
            return True
        try:
            with open(f"/proc/{self.pid}/stat", "rb", buffering=0) as status:
                after_name = status.read(128).rpartition(b") ")[2]  # "pid (name) state ..."
                return after_name.startswith(b"R")
        except OSError:
            return False

    def memory(self) -> int:
        """The bytes that the fork has taken, beyond those that it shares with its snapshot."""
        return max(0, anonymous_memory(self.pid) - self._inherited) if self.pid else 0

    def lower_priority(self) -> None:
        """Of each thread, since on Linux each has its own. Later ones inherit it."""
        if not self.pid or self._is_lowered:
            return
        self._is_lowered = True
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self.pid, LOW_PRIORITY)
            for thread in os.listdir(f"/proc/{self.pid}/task"):
                with suppress(ProcessLookupError):
                    os.setpriority(os.PRIO_PROCESS, int(thread), LOW_PRIORITY)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._listener = None
        if self._unsent:
            self._loop.remove_writer(self._fd)
            for _, handed_over in self._unsent:
                if handed_over is not None:
                    handed_over.close()
        if self.pid:
            self._dispose()
        else:  # it cannot be killed until it has sent its ID, and `_read` then disposes of it
            self._watch()
            self._read()

    def discard(self) -> None:
        """Drop a fork that never got a job. It exits when its socket closes."""
        self._closed = True
        self._socket.close()

    def _dispose(self) -> None:
        if self._watched:
            self._loop.remove_reader(self._fd)
        self._socket.close()
        self._release(self.pid)


def anonymous_memory(pid: int) -> int:
    """What a process holds that no file does. 0 if that cannot be read."""
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as statm:
            _, resident, from_files, *_ = statm.read(128).split()
    except (OSError, ValueError):
        return 0
    return (int(resident) - int(from_files)) * mmap.PAGESIZE


def kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass
