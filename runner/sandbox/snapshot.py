"""The host's end of one warm interpreter: it starts it, and orders forks of it."""

import asyncio
import logging
import socket
import subprocess
import sys
import time
from array import array

from runner.errors import SetupError
from runner.guest.channel import FORKS_IN_AN_ORDER, REWINDER, SPARE
from runner.sandbox.fork import Fork, anonymous_memory, kill
from runner.sandbox.launch import Launch
from runner.sandbox.layers import start_advice
from runner.sandbox.recipe import Recipe, config_of, user_of
from runner.sandbox.rewinder import Rewinder
from runner.sandbox.scratch import ScratchRoot

log = logging.getLogger(__name__)

_EXIT_SECONDS = 0.05
_TIDY_SECONDS = 0.002
_BUSY_TIDY_SECONDS = 0.02
_REAPS_IN_AN_ORDER = 64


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
        self.rewinders = 0
        self._loop = asyncio.get_running_loop()
        self._unordered: list[socket.socket] = []
        """The guest's end of the socket of each fork that is wanted, and not yet ordered."""
        self._spare: Fork | None = None
        self._dead: list[int] = []
        """The IDs of killed forks, which the next order has the snapshot reap."""
        self._tidying: asyncio.TimerHandle | None = None
        self._closed = False
        self.memory = 0
        self._scratch: ScratchRoot | None = None
        self._launch = Launch(recipe.hash_seed)
        self.ready = asyncio.create_task(self._start(recipe))

    @property
    def process(self) -> "subprocess.Popen[bytes]":
        return self._launch.process

    @property
    def _control(self) -> socket.socket:
        return self._launch.control

    async def _start(self, recipe: Recipe) -> None:
        try:
            self._scratch = await _scratch_root(recipe)
            root = self._scratch.path if self._scratch else None
            config = await asyncio.to_thread(config_of, recipe, root)
            left_out: set[str] = set()
            while unfit := await self._launch.load(config):
                # That package then loads in each fork, but what it builds on can still load here.
                left_out.add(_package_of(unfit.module))
                wanted = dict.fromkeys([*config["packages"], *unfit.loaded])
                config["packages"] = [name for name in wanted if _package_of(name) not in left_out]
                self._launch.stop(0)
                self._launch = Launch(recipe.hash_seed)
        except Exception as error:
            self._stop()
            raise SetupError(
                f"The sandbox did not start: {str(error) or 'it took too long'}. {start_advice()}"
            ) from None
        self._loop.add_reader(self._control.fileno(), self._on_exit)
        self.memory = anonymous_memory(self.process.pid)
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

    def rewinder(self) -> Rewinder:
        """A fork for many jobs. It has an order of its own, at once. Raises OSError."""
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                _send_order(self._control, [REWINDER], [theirs])
            except OSError:
                ours.close()
                raise
        self.rewinders += 1
        forget = self._launch.forget
        return Rewinder(ours, self._release_rewinder, self.memory, self._scratch, forget)

    def _order_fork(self) -> Fork:
        """Ask for a new fork. Those that are asked for in one turn of the loop share an order."""
        ours, theirs = socket.socketpair()
        if not self._unordered:
            self._loop.call_soon(self._send_orders)
        self._unordered.append(theirs)
        return Fork(ours, self._release, self.memory, self._scratch)

    def _release(self, pid: int) -> None:
        self.running -= 1
        self._kill(pid)

    def _release_rewinder(self, pid: int) -> None:
        self.rewinders -= 1
        self.last_used = time.monotonic()
        self._kill(pid)

    def _kill(self, pid: int) -> None:
        """Kill a fork whose work is over. `pid` is 0 for one that never started."""
        if self._closed:
            if pid and sys.platform != "linux":  # on Linux a fork dies with its snapshot
                kill(pid)
            return
        if pid:
            kill(pid)
            self._dead.append(pid)
            self._launch.forget(pid)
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
        if self._spare is not None:
            self._spare.discard()
        self._drop_unordered()
        self._launch.stop(_EXIT_SECONDS if self.ready.done() else 0)
        if self._scratch is not None:
            self._scratch.close()


def _package_of(module: str) -> str:
    return module.partition(".")[0]


async def _scratch_root(recipe: Recipe) -> ScratchRoot | None:
    if not recipe.has_scratch:
        return None
    user = await asyncio.to_thread(user_of, recipe)
    try:
        return ScratchRoot(user)
    except OSError as error:  # most runs write nothing, and need not fail for this
        log.warning("Runs have no scratch folder, since none can be made: %s", error)
        return None
