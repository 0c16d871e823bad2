"""The host's end of one warm interpreter: it starts it, and orders forks of it."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import time
from array import array
from contextlib import suppress

from runner.errors import SetupError
from runner.guest.channel import FORKS_IN_AN_ORDER, SPARE
from runner.model.text import loads
from runner.sandbox import libraries
from runner.sandbox.fork import HEADER_BYTES, Fork, anonymous_memory, framed, kill
from runner.sandbox.layers import start_advice
from runner.sandbox.recipe import Recipe, config_of

log = logging.getLogger(__name__)

START_SECONDS = 60
_EXIT_SECONDS = 0.05
_TIDY_SECONDS = 0.002
_BUSY_TIDY_SECONDS = 0.02
_REAPS_IN_AN_ORDER = 64
# LD_BIND_NOW saves each fork the lookup of symbols, and PYTHONCOERCECLOCALE a locale's mappings.
_ENVIRONMENT = {"TZ": "UTC0", "LD_BIND_NOW": "1", "PYTHONCOERCECLOCALE": "0"}
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from runner.guest.snapshot import main; main(int(sys.argv[2]))"
)


def _send_order(control: socket.socket, listed: list[int], sockets: list[socket.socket]) -> None:
    """Send one order, in the form that `guest.snapshot.main` describes."""
    descriptors = array("i", [end.fileno() for end in sockets])
    attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)] if sockets else []
    control.sendmsg([array("i", listed)], attached)


class Snapshot:
    """A warm interpreter's process, with the forks that are to be ordered from it or reaped."""

    def __init__(self, recipe: Recipe) -> None:
        self.last_used = time.monotonic()
        self.running = 0
        self._loop = asyncio.get_running_loop()
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        self._unordered: list[socket.socket] = []
        """The guest's end of the socket of each fork that is wanted, and not yet ordered."""
        self._spare: Fork | None = None
        self._dead: list[int] = []
        """The IDs of killed forks, which the next order has the snapshot reap."""
        self._tidying: asyncio.TimerHandle | None = None
        self._closed = False
        self._memory = 0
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
                env={"PYTHONHASHSEED": str(recipe.hash_seed), **_ENVIRONMENT},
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
                config = await asyncio.to_thread(config_of, recipe)
                await self._loop.sock_sendall(self._control, framed(config))
                reply = await self._loop.sock_recv(self._control, 1 << 16)
            if not reply:
                raise OSError("its interpreter exited")
            frame = reply[HEADER_BYTES:]
            if frame != b'["ready"]':
                reason = loads(frame)[1]  # the frame is ["broken", reason]
                raise OSError(reason)
        except Exception as error:
            self._stop()
            raise SetupError(
                f"The sandbox did not start: {str(error) or 'it took too long'}. {start_advice()}"
            ) from None
        self._loop.add_reader(self._control.fileno(), self._on_exit)
        self._memory = anonymous_memory(self.process.pid)
        self._spare = self._order_fork()

    @property
    def alive(self) -> bool:
        return not self._closed

    def _on_exit(self) -> None:
        log.warning("A snapshot died. The next run starts a new one.")
        self.close()

    def fork(self) -> Fork:
        """A fork for one job: the spare if there is one, so that the event need not wait."""
        fork = self._spare or self._order_fork()
        self._spare = None
        self.last_used = time.monotonic()
        self.running += 1
        return fork

    def _order_fork(self) -> Fork:
        """Ask for a new fork. Those that are asked for in one turn of the loop share an order."""
        ours, theirs = socket.socketpair()
        if not self._unordered:
            self._loop.call_soon(self._send_orders)
        self._unordered.append(theirs)
        return Fork(ours, self._release, self._memory)

    def _release(self, pid: int) -> None:
        """Kill a fork whose run is over. `pid` is 0 for one that never started."""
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
        # Tidying waits, so that the run's result has the CPU first, and an order may be shared.
        wait = _BUSY_TIDY_SECONDS if self.running else _TIDY_SECONDS
        self._tidying = self._loop.call_later(wait, self._tidy)

    def _tidy(self) -> None:
        """Replace the spare, and have the dead forks reaped."""
        self._tidying = None
        if not self._closed:
            self._spare = self._spare or self._order_fork()
            self._send_orders()

    def _send_orders(self) -> None:
        if self._closed:
            return
        while self._unordered or self._dead:
            sockets = self._unordered[:FORKS_IN_AN_ORDER]
            dead = self._dead[:_REAPS_IN_AN_ORDER]
            # A spare is taken before any other fork is ordered, so it comes last. Its rehearsal
            # is extra work, which is worth doing only while nothing else runs.
            has_last_fork = 0 < len(self._unordered) <= FORKS_IN_AN_ORDER
            ends_with_spare = has_last_fork and self._spare is not None
            mark = SPARE if ends_with_spare and not self.running else 0
            try:
                _send_order(self._control, [*dead, mark], sockets)
            except BlockingIOError:
                self._loop.add_writer(self._control.fileno(), self._on_writable)
                return
            except OSError:  # their sockets close unanswered, and those runs try again
                self._drop_unordered()
                return
            del self._unordered[: len(sockets)]
            del self._dead[: len(dead)]
            for end in sockets:
                end.close()

    def _drop_unordered(self) -> None:
        while self._unordered:
            self._unordered.pop().close()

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
        self._control.close()  # the snapshot then reaps its forks, and exits
        self._drop_unordered()
        try:
            self.process.wait(_EXIT_SECONDS if self.ready.done() else 0)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
