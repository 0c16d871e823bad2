"""Starts a snapshot's interpreter, and follows it until it is ready to fork."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from runner.guest.channel import MAX_JSON
from runner.guest.messages import SnapshotConfig
from runner.model.text import loads
from runner.sandbox import libraries
from runner.sandbox.fork import HEADER_BYTES, framed
from runner.sandbox.layers import REWINDING_LIBRARY, rewinding_problem
from runner.sandbox.threads import ThreadGate

START_SECONDS = 60
# LD_BIND_NOW saves each fork the lookup of symbols, and PYTHONCOERCECLOCALE a locale's mappings.
# With MALLOC_ARENA_MAX, a thread does not take 64 MiB of the run's address space for a heap.
# With no rseq, the kernel does not write to memory that a rewind would then take back.
_ENVIRONMENT = {
    "TZ": "UTC0",
    "LD_BIND_NOW": "1",
    "PYTHONCOERCECLOCALE": "0",
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.pthread.rseq=0",
}
_FLAGS = ("-S", "-s", "-P", "-X", "utf8")
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from runner.guest.snapshot import main; main(*map(int, sys.argv[2:]))"
)


@dataclass(frozen=True)
class Unfit:
    """A module that raised, crashed or started a thread as a snapshot loaded it."""

    module: str
    loaded: list[str]
    """The other packages that had loaded by then, if it raised."""


class Launch:
    """One interpreter's process, with its socket, and the gate on its forks' threads."""

    def __init__(self, hash_seed: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._gate: ThreadGate | None = None
        self.control, theirs = socket.socketpair()
        self.control.setblocking(False)
        with theirs, ExitStack() as files:
            environment = {"PYTHONHASHSEED": str(hash_seed), **_ENVIRONMENT}
            passed = [theirs.fileno()]
            if rewinding_problem() is None:
                # By its descriptor, since LD_PRELOAD would split a path at a space or a colon.
                passed.append(files.enter_context(REWINDING_LIBRARY.open("rb")).fileno())
                environment["LD_PRELOAD"] = f"/proc/self/fd/{passed[-1]}"
            arguments = (str(libraries.RUNNER.parent), *map(str, passed))
            self.process = subprocess.Popen(
                [sys.executable, *_FLAGS, "-c", _BOOT, *arguments],
                env=environment,
                cwd="/",
                pass_fds=passed,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the host, which lets runs finish
            )
        if sys.platform == "linux":  # a fork that wakes should not push the host off its core
            with suppress(OSError):
                os.sched_setscheduler(self.process.pid, os.SCHED_BATCH, os.sched_param(0))

    async def load(self, config: SnapshotConfig) -> Unfit | None:
        """Gives None once it is ready. Raises if it fails, other than for one of its packages."""
        unfit = None
        async with asyncio.timeout(START_SECONDS):
            await self._loop.sock_sendall(self.control, framed(config))
            while True:
                match await self._receive():
                    case ["ready"]:
                        return None
                    case ["threads"]:
                        pass
                    case ["loading", str(module), list(loaded)] if module in config["packages"]:
                        unfit = Unfit(module, loaded)
                    case ["broken", reason]:
                        raise OSError(reason)
                    case _ if unfit is not None:
                        return unfit
                    case _:
                        raise OSError("its interpreter exited")

    async def _receive(self) -> Any:
        """The next frame, or None at the end."""
        header = await self._read(HEADER_BYTES)
        text = await self._read(min(int.from_bytes(header[:4]), MAX_JSON))
        return loads(text) if text else None

    async def _read(self, size: int) -> bytes:
        """Gives nothing if the socket closes first."""
        data = b""
        while len(data) < size:
            try:
                part, descriptors, _, _ = socket.recv_fds(self.control, size - len(data), 1)
            except BlockingIOError:
                await self._readable()
                continue
            except ConnectionError:
                return b""
            for listener in descriptors:
                os.set_inheritable(listener, False)
                self._gate = ThreadGate(listener, self.process.pid, self.process.kill)
            if not part:
                return b""
            data += part
        return data

    async def _readable(self) -> None:
        readable = asyncio.Event()
        fd = self.control.fileno()
        self._loop.add_reader(fd, readable.set)
        try:
            await readable.wait()
        finally:
            if self.control.fileno() == fd:  # else `stop` has removed it, and the number is free
                self._loop.remove_reader(fd)

    def forget(self, fork: int) -> None:
        if self._gate is not None:
            self._gate.forget(fork)

    def stop(self, patience: float) -> None:
        """Once its socket closes, a snapshot reaps its forks and exits."""
        if self.control.fileno() < 0:
            return
        self._loop.remove_reader(self.control.fileno())
        self._loop.remove_writer(self.control.fileno())
        self.control.close()
        if self._gate is not None:
            self._gate.close()
        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
