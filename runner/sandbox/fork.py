"""The host's end of one fork: its socket and its process. Nothing that it sends is trusted."""

import asyncio
import marshal
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import Protocol

from runner.guest.channel import MAX_ATTACHMENT, MAX_JSON

_UNINTERNED = 2  # a later marshal format has the guest intern names, which copies pages
LOW_PRIORITY = 12
"""Fifty such runs still leave the worker its share, and other programs do not starve them."""


class Listener(Protocol):
    def on_frame(self, text: bytes, attachment: bytes) -> None: ...

    def on_closed(self, garbled: bool) -> None: ...


def framed(value: object) -> bytes:
    data = marshal.dumps(value, _UNINTERNED)  # type: ignore[arg-type]
    return len(data).to_bytes(4) + data


class Fork:
    """`release` is told the process ID once the fork may be reaped, and kills it."""

    def __init__(self, connection: socket.socket, release: Callable[[int], None]) -> None:
        self.pid = 0
        self.deaf = False
        """It ended without reading all that it was sent."""
        self._socket = connection
        self._fd = connection.fileno()
        self._release = release
        self._loop = asyncio.get_running_loop()
        self._listener: Listener | None = None
        self._received = bytearray()
        self._unsent = bytearray()
        self._watched = False
        self._closed = False
        connection.setblocking(False)

    def start(self, job: object, listener: Listener) -> None:
        self._listener = listener
        self.send(job)
        self._watch()

    def _watch(self) -> None:
        if not self._watched:
            self._watched = True
            self._loop.add_reader(self._fd, self._read)

    def send(self, value: object) -> None:
        if self._closed:
            return
        data = framed(value)
        if not self._unsent:
            data = data[self._write(data) :]
            if data:
                self._loop.add_writer(self._fd, self._flush)
        self._unsent += data

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            self.deaf = True
            return len(data)  # the reader reports the end

    def _flush(self) -> None:
        del self._unsent[: self._write(self._unsent)]
        if not self._unsent:
            self._loop.remove_writer(self._fd)

    def _read(self) -> bool:
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return False
        except OSError:
            data, self.deaf = b"", True
        received = self._received
        received += data
        if not self.pid and len(received) >= 4:  # written before any of the app's code ran
            self.pid = int.from_bytes(received[:4])
            del received[:4]
        if self._closed:
            self._dispose()
            return False
        while len(received) >= 8 and self._listener is not None:
            text, attachment = int.from_bytes(received[:4]), int.from_bytes(received[4:8])
            if text > MAX_JSON or attachment > MAX_ATTACHMENT:
                self._listener.on_closed(garbled=True)
                return False
            end = 8 + text + attachment
            if len(received) < end:
                break
            frame = bytes(received[:end])
            del received[:end]
            self._listener.on_frame(frame[8 : 8 + text], frame[8 + text :])
        if not data and self._listener is not None:
            self._listener.on_closed(garbled=False)
        return bool(data)

    def drain(self) -> None:
        """Take what has been sent so far, before a kill."""
        for _ in range(16):
            if self._closed or not self._read():
                return

    def cpu_seconds(self) -> float:
        """By the kernel's count, which a guest cannot forge."""
        try:
            return time.clock_gettime((~self.pid << 3) | 2) if self.pid else 0.0
        except OSError:
            return 0.0

    def wants_cpu(self) -> bool:
        if not self.pid:
            return True
        try:
            with open(f"/proc/{self.pid}/stat", "rb", buffering=0) as status:
                return status.read(128).rpartition(b") ")[2][:1] == b"R"
        except OSError:
            return False

    def lower_priority(self) -> None:
        try:
            if self.pid:
                os.setpriority(os.PRIO_PROCESS, self.pid, LOW_PRIORITY)
        except OSError:
            pass

    def close(self) -> None:
        if self._closed:
            return
        self._closed, self._listener = True, None
        if self._unsent:
            self._loop.remove_writer(self._fd)
        if self.pid:
            self._dispose()
        else:  # it cannot be killed until it has said who it is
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


def kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass
