"""Starts warm interpreters, shares them by fingerprint, and hands out forks of them.

`Snapshots.fork(recipe)` is the whole of "restore a snapshot": a faster way replaces only this.
"""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import time
from array import array
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from runner.errors import SetupError
from runner.guest.channel import FORKS_IN_AN_ORDER, SPARE
from runner.model.text import loads
from runner.sandbox import libraries, seccomp
from runner.sandbox.fork import Fork, framed, kill
from runner.sandbox.layers import missing_layers, sandbox_user
from runner.sandbox.libraries import Grant

log = logging.getLogger(__name__)

MAX_SNAPSHOTS = 24
START_SECONDS = 60
_TIDY_SECONDS = 0.002
_REAPS_IN_AN_ORDER = 64
_KNOWN_PACKAGES = {"RestrictedPython", "httpx", "pydantic", "requests", "urllib3"}
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from runner.guest.snapshot import main; main(int(sys.argv[2]))"
)


@dataclass(frozen=True, slots=True)
class Recipe:
    """All that shapes a snapshot, and so its fingerprint."""

    modules: frozenset[str]
    """Loaded in advance."""
    installed: frozenset[str]
    """Packages of the host's own environment that it may read."""
    allowed: frozenset[str]
    hash_seed: int
    packages: str | None = None
    """A folder of an app's dependencies."""
    grants: tuple[Grant, ...] = ()
    """All that any of its runs may be granted. Each run narrows this to its own."""


def _config(recipe: Recipe) -> dict[str, Any]:
    granted, grants = libraries.package_grants(recipe.installed | {"tzdata"})
    folders = list(granted)
    if recipe.packages:
        folders.insert(0, recipe.packages)
        grants.append((recipe.packages, "read"))
    missing = missing_layers()
    filtered = "seccomp" not in missing
    writes = any(mode != "read" for _, mode in recipe.grants)
    # Files that a run shares with the host keep the host's user, so that both can use them.
    user = None if recipe.grants else sandbox_user(path for path, _ in grants)
    return {
        "path": [*libraries.standard_path(), *folders],
        "granted": granted,
        "modules": ["runner.sdk", "math", "itertools", *sorted(recipe.modules)],
        "allowed": recipe.allowed,
        "libraries": [*libraries.standard_grants(), *grants],
        "grants": list(recipe.grants),
        "user": user,
        # A package that we do not know may rely on its after-fork hooks.
        "bare_fork": filtered and not recipe.packages and recipe.installed <= _KNOWN_PACKAGES,
        "landlock": "landlock" not in missing,
        "filter": seccomp.snapshot_filter(writes) if filtered else b"",
        "run_filter": seccomp.run_filter() if filtered else b"",
    }


def _send_order(control: socket.socket, listed: list[int], sockets: list[socket.socket]) -> None:
    numbers = array("i", [each.fileno() for each in sockets])
    attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, numbers)] if sockets else []
    control.sendmsg([array("i", listed)], attached)


class Snapshot:
    def __init__(self, recipe: Recipe) -> None:
        self.used = time.monotonic()
        self.running = 0
        self._loop = asyncio.get_running_loop()
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        self._unordered: list[socket.socket] = []
        self._spare: Fork | None = None
        self._dead: list[int] = []
        self._tidying: asyncio.TimerHandle | None = None
        self._closed = False
        flags = ["-S", "-s", "-P", "-X", "utf8"]
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    *flags,
                    "-c",
                    _BOOT,
                    libraries.RUNNER.parent,
                    str(theirs.fileno()),
                ],
                env={"PYTHONHASHSEED": str(recipe.hash_seed), "TZ": "UTC0", "LD_BIND_NOW": "1"},
                cwd="/",
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the host, which lets runs finish
            )
        if sys.platform == "linux":  # a fork that wakes should not push the host off its core
            with suppress(OSError):
                os.sched_setscheduler(self.process.pid, os.SCHED_BATCH, os.sched_param(0))
        self.ready = asyncio.create_task(self._start(recipe))

    async def _start(self, recipe: Recipe) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                config = await asyncio.to_thread(_config, recipe)
                await self._loop.sock_sendall(self._control, framed(config))
                reply = await self._loop.sock_recv(self._control, 1 << 16)
            if reply[8:] != b'["ready"]':
                raise OSError(loads(reply[8:])[1] if reply else "its interpreter exited")
        except Exception as error:
            self._stop()
            raise SetupError(
                f"The sandbox did not start: {str(error) or 'it took too long'}. "
                "Run `hookrunner doctor`."
            ) from None
        self._loop.add_reader(self._control.fileno(), self._on_exit)
        self._spare = self._order_fork()

    @property
    def alive(self) -> bool:
        return not self._closed

    def _on_exit(self) -> None:
        log.warning("A snapshot died. The next run starts a new one.")
        self.close()

    def fork(self) -> Fork:
        """The spare, if it is there: forking ahead takes that wait out of an event's latency."""
        fork, self._spare = self._spare or self._order_fork(), None
        self.used = time.monotonic()
        self.running += 1
        return fork

    def _order_fork(self) -> Fork:
        """The forks that are asked for in one turn of the loop share an order."""
        ours, theirs = socket.socketpair()
        if not self._unordered:
            self._loop.call_soon(self._send_orders)
        self._unordered.append(theirs)
        return Fork(ours, self._release)

    def _release(self, pid: int) -> None:
        self.running -= 1
        if self._closed:
            if pid and sys.platform != "linux":  # on Linux a fork dies with its snapshot
                kill(pid)
            return
        if pid:
            kill(pid)
            self._dead.append(pid)
        if self._tidying is not None:
            self._tidying.cancel()
        # Not at once: the run's result should have the CPU first, and an order may be coming.
        self._tidying = self._loop.call_later(_TIDY_SECONDS, self._tidy)

    def _tidy(self) -> None:
        self._tidying = None
        if not self._closed:
            self._spare = self._spare or self._order_fork()
            self._send_orders()

    def _send_orders(self) -> None:
        if self._closed:
            return
        while self._unordered or self._dead:
            sockets, dead = self._unordered[:FORKS_IN_AN_ORDER], self._dead[:_REAPS_IN_AN_ORDER]
            # While there is a spare, it is taken before any other is ordered, so it comes last.
            ends_with_spare = self._spare and 0 < len(self._unordered) <= FORKS_IN_AN_ORDER
            try:
                _send_order(self._control, [*dead, SPARE if ends_with_spare else 0], sockets)
            except BlockingIOError:
                self._loop.add_writer(self._control.fileno(), self._on_writable)
                return
            except OSError:
                pass  # the snapshot is gone, and the forks' sockets close unanswered
            del self._unordered[: len(sockets)], self._dead[: len(dead)]
            for each in sockets:
                each.close()

    def _on_writable(self) -> None:
        self._loop.remove_writer(self._control.fileno())
        self._send_orders()

    def close(self) -> None:
        self.ready.cancel()
        self._stop()

    def _stop(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._loop.remove_reader(self._control.fileno())
        self._loop.remove_writer(self._control.fileno())
        if self._spare is not None:
            self._spare.discard()
        self._control.close()  # it reaps its forks, and exits
        while self._unordered:
            self._unordered.pop().close()
        try:
            self.process.wait(0.05 if self.ready.done() else 0)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Snapshots:
    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._snapshots: dict[Recipe, Snapshot] = {}
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return sum(snapshot.alive for snapshot in self._snapshots.values())

    def start(self, recipe: Recipe) -> Snapshot:
        snapshot = self._snapshots.get(recipe)
        if snapshot is None or not snapshot.alive:
            self._evict(room=1)
            snapshot = self._snapshots[recipe] = Snapshot(recipe)
        return snapshot

    async def warm(self, recipe: Recipe) -> Snapshot:
        snapshot = self.start(recipe)
        if not snapshot.ready.done():
            await asyncio.shield(snapshot.ready)
        return snapshot

    async def fork(self, recipe: Recipe) -> Fork:
        snapshot = await self.warm(recipe)
        while not snapshot.alive:  # evicted, or dead, between being ready and this turn
            snapshot = await self.warm(recipe)
        return snapshot.fork()

    def _evict(self, room: int = 0) -> None:
        """Close what has been idle too long, and the least used past the limit."""
        stale = time.monotonic() - self._idle_seconds
        for recipe, snapshot in sorted(self._snapshots.items(), key=lambda item: item[1].used):
            crowded = len(self._snapshots) + room > MAX_SNAPSHOTS
            idle = snapshot.ready.done() and not snapshot.running
            if not snapshot.alive or (idle and (crowded or snapshot.used < stale)):
                self._snapshots.pop(recipe).close()
        if self._timer is not None:
            self._timer.cancel()
        if self._snapshots or room:
            self._timer = asyncio.get_running_loop().call_later(self._idle_seconds / 4, self._evict)

    async def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        snapshots, self._snapshots = list(self._snapshots.values()), {}
        for snapshot in snapshots:
            snapshot.ready.cancel()
        await asyncio.gather(*(snapshot.ready for snapshot in snapshots), return_exceptions=True)
        for snapshot in snapshots:
            snapshot.close()
