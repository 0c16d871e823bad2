"""The life of a fork that makes many attempts for one installation, and rewinds after each.

The host first sends the descriptors that an image takes, and then a job with no event, which is the
*opening*. The fork takes its image, says so, and then gets one job after another.
"""

from __future__ import annotations

import os
import sys
import time
from resource import RLIMIT_AS, RLIMIT_CPU, setrlimit

from runner.guest import attempt, chance, channel, fork_hooks, image, kernel, threads
from runner.guest.purity import NOT_LOADED, Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

    from runner.guest.messages import JobMessage, OpeningMessage, SnapshotConfig

_FRAME_SLOTS = 17_000


class _Life:
    """What lasts from one attempt to the next, since it is in the image."""

    def __init__(self, snapshot: SnapshotConfig) -> None:
        self._snapshot = snapshot
        self._descriptors = channel.receive_descriptors(1 + len(channel.PROC_FILES))
        self._opening: OpeningMessage = channel.receive()
        self._module: ModuleType | None = None
        self._connections: list[int] = []
        self._has_image = False
        self._needs_fork_hooks = False
        most = snapshot["size"] + self._opening["most_memory"] + image.ROOM + attempt.RESERVE
        self._reserve = (most, most)

    def live(self) -> None:
        attempt.enter(self._opening, self._snapshot)
        self._limit(self._opening, room=0)
        ending = channel.framed(*attempt.ending_of(self._attempt, self._reserve))
        if self._has_image and _is_left_alone() and channel.has_read_all_answers():
            image.rewind(ending)
        channel.write(ending)

    def _limit(self, job: JobMessage, room: int) -> None:
        """A hard limit can never be raised, so those are for the whole life."""
        most_cpu = self._opening["most_cpu"]
        cpu = job["cpu"] + int(time.process_time()) + 1
        setrlimit(RLIMIT_CPU, (min(cpu, most_cpu), most_cpu))
        setrlimit(RLIMIT_AS, (self._snapshot["size"] + job["memory"] + room, self._reserve[1]))

    def _attempt(self) -> tuple[Any, bytes]:
        """The first attempt runs all of this. Each later one begins inside `_open`."""
        app = attempt.open_app(self._opening)
        self._open(app)
        job: JobMessage = channel.receive_job()
        self._limit(job, room=image.ROOM if self._has_image else 0)
        if self._connections:
            _hang_up(self._connections)
        if self._has_image:
            self._renew(job)
        payload = attempt.payload_of(job)
        module = self._module or attempt.import_for(app, job)
        return attempt.encoded(attempt.call(module, job, payload))

    def _open(self, app: Any) -> None:
        """Import the app if the host says to, and take the image. The attempt needs neither."""
        try:
            watch = Watch("import_once" in self._opening, self._opening["is_proven"])
            self._cpu_before = _word_named("hookrunner_cpu_before")
            self._own_cpu_before = _word_named("hookrunner_own_cpu_before")
        except OSError:
            channel.send(["imaged", NOT_LOADED])
            return
        self._needs_fork_hooks = watch.fork_hooks_draw or not self._opening["imports_first"]
        if self._opening["imports_first"]:
            with watch:
                self._module = attempt.import_for(app, self._opening)
        obstacle = watch.obstacle
        if obstacle is None:
            self._connections = watch.connections
            for fd in self._connections:
                os.close(fd)
            self._limit(self._opening, room=image.ROOM)
            try:
                self._has_image = True
                if image.mark(self._descriptors):
                    return
            except OSError:
                self._has_image = False
                obstacle = "its image could not be taken"
        channel.send(["imaged", obstacle])

    def _renew(self, job: JobMessage) -> None:
        """Make this attempt look like a new fork to the packages, with a seed of its own."""
        if self._needs_fork_hooks:
            fork_hooks.run()
        chance.seed(job["seed"])
        self._cpu_before[0] = time.process_time_ns()
        self._own_cpu_before[0] = time.thread_time_ns()


def _word_named(symbol: str) -> memoryview:
    """A variable of the library. Raises OSError if it was built from other source."""
    return kernel.words_at(kernel.address_of(symbol), 1)


def _hang_up(connections: list[int]) -> None:
    """The import's HTTP client then finds that its server has closed these, and connects anew."""
    closed = sys.modules["runner.guest.links"].placeholder()
    for fd in set(connections) - {closed}:
        os.dup2(closed, fd, inheritable=False)
    if closed not in connections:
        os.close(closed)


def _is_left_alone() -> bool:
    """Whether this is the only thread, once idle pools have ended."""
    try:
        threads.end_idle_pools()
        return not threads.others()
    except MemoryError:
        return False  # the attempt's ending must still be sent


def serve(snapshot: SnapshotConfig) -> None:
    _Life(snapshot).live()


# Python maps memory for its frames in chunks, and unmaps each as soon as it is empty. A frame this
# large gets a chunk with as much again to spare, so that the calls beneath it need no mapping.
serve.__code__ = serve.__code__.replace(co_stacksize=_FRAME_SLOTS)
