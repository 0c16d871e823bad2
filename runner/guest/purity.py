"""Watches an app's import, and says what keeps it from being done once for many attempts.

An import is *pure* if doing it again would give the same: it reads no clock and no random source,
makes no call, and prints nothing. `c/watch.c` sees what native code reads, and this the rest.
"""

from __future__ import annotations

import os
import sys
import time

from runner.guest import chance, channel, current, fork_hooks, kernel
from runner.guest.timers import TimerWatch
from runner.guest.tracebacks import line_in_app

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

NOT_LOADED = "the library that rewinds did not load"
_MAX_STEPS = 2_000_000
"""Watching so many calls and returns takes most of a second."""

# The layout of `hookrunner_watch`, in words.
_IS_ON = 0
_GIVES_FALSE_ID = 1
_COUNT = 2
_NOTES = 3
_MAX_NOTES = 64

_CLOCK = 1
_RANDOM = 2
_PROCESS_ID = 3
_READINGS = {
    _CLOCK: "reads the clock",
    _RANDOM: "draws a random value",
    _PROCESS_ID: "reads its process ID",
}
_BY_NUMBER = (time.clock_gettime, time.clock_gettime_ns)
_WITH_OPENSSL = ("libcrypto", "_ssl.", "_hashlib.", "_rust.")
"""How the names of the files that hold OpenSSL begin. The last is that of `cryptography`."""
_ACTS = {
    chance.draw.__code__: _READINGS[_RANDOM],
    channel.ask.__code__: "makes a call",
    channel.send.__code__: "prints or logs",
}


def _open_descriptors() -> set[int]:
    found = set()
    for fd in range(channel.MAX_DESCRIPTORS):
        try:
            os.get_inheritable(fd)
        except OSError:
            continue
        found.add(fd)
    return found


def _is_http(fd: int) -> bool:
    links: Any = sys.modules.get("runner.guest.links")
    link = links and links.link_of(fd)
    return bool(link and not link.is_raw)


class Watch:
    """Surrounds an import. With `once`, only what cannot be rewound is an obstacle.

    An import that `is_proven` to be pure is spared the slow part, which follows each step.
    Raises OSError if this process lacks the library.
    """

    def __init__(self, once: bool, is_proven: bool = False) -> None:
        self.obstacle: str | None = None
        self.connections: list[int] = []
        """The descriptors of the HTTP connections that the import has left open."""
        self._once = once
        self._is_proven = is_proven
        self._steps = 0
        address = kernel.address_of("hookrunner_watch")
        self._native = kernel.words_at(address, _NOTES + 2 * _MAX_NOTES)
        self._timers = TimerWatch(self._on_timer)
        self._interpreter = self._files_that_draw_in(lambda: os.urandom(1))
        if not self._interpreter:
            raise OSError("the library does not see what this interpreter reads")
        self.fork_hooks_draw = bool(self._files_that_draw_in(fork_hooks.run))
        """Whether a package renews random state at a fork, which a rewind would undo."""
        self._descriptors = _open_descriptors()
        self._states = chance.states()
        self._ssl: Any = sys.modules.get("ssl")

    def _files_that_draw_in(self, work: Callable[[], object]) -> set[str]:
        self._native[_IS_ON] = True
        work()
        self._native[_IS_ON] = False
        files = self._files_that_read(_RANDOM)
        self._native[_COUNT] = 0
        return files

    def __enter__(self) -> Watch:
        self._native[_GIVES_FALSE_ID] = self._once
        self._native[_IS_ON] = True
        if self._once:
            return self
        if self._ssl is not None:
            self._new_context = self._ssl.SSLContext.__new__
            self._ssl.SSLContext.__new__ = staticmethod(self._new_context_unwatched)
        if not self._is_proven:
            self._timers.start()
            sys.setprofile(self._on_step)
        return self

    def __exit__(self, *_: object) -> None:
        sys.setprofile(None)
        self._timers.stop()
        self._native[_IS_ON] = False
        self._native[_GIVES_FALSE_ID] = False
        if self._ssl is not None and not self._once:
            self._ssl.SSLContext.__new__ = staticmethod(self._new_context)
        left_open = _open_descriptors() - self._descriptors
        self.connections = [fd for fd in left_open if _is_http(fd)]
        found = self._unrenewable() if self._once else self._impurity()
        self.obstacle = self.obstacle or found or self._leftover(left_open)

    def _new_context_unwatched(self, /, *arguments: Any, **named: Any) -> Any:
        """OpenSSL draws keys for its own use. The false ID has each attempt draw anew."""
        was_on = self._native[_IS_ON]
        self._native[_IS_ON] = False
        self._native[_GIVES_FALSE_ID] = was_on
        try:
            return self._new_context(*arguments, **named)
        finally:
            self._native[_GIVES_FALSE_ID] = False
            self._native[_IS_ON] = was_on

    def _on_step(self, frame: FrameType, step: str, function: Any) -> None:
        """Python calls this whenever a function is called or returns."""
        self._steps += 1
        if self._native[_COUNT]:
            act = _READINGS[self._native[_NOTES]]
        elif step == "call" and frame.f_code in _ACTS:
            act = _ACTS[frame.f_code]
        elif step == "c_call" and function in _BY_NUMBER:
            act = _READINGS[_CLOCK]
        elif self._steps > _MAX_STEPS:
            act = "takes too long to be watched"
        else:
            return
        self._note(frame, act)

    def _on_timer(self) -> None:
        self._note(sys._getframe(), _READINGS[_CLOCK])

    def _note(self, frame: FrameType, act: str) -> None:
        self.obstacle = self.obstacle or f"{line_in_app(frame) or 'it'} {act}"
        sys.setprofile(None)

    def _impurity(self) -> str | None:
        if self._native[_COUNT]:
            return f"it {_READINGS[self._native[_NOTES]]}"
        if self.fork_hooks_draw:
            return "one of its packages draws a random value in each new process"
        if chance.states() != self._states:
            return "it draws from a random generator, or seeds one"
        return "it starts a thread" if current.has_started_threads else None

    def _files_that_read(self, reading: int) -> set[str]:
        places = range(_NOTES, _NOTES + 2 * self._native[_COUNT], 2)
        return {
            kernel.text_at(self._native[at + 1]) for at in places if self._native[at] == reading
        }

    def _unrenewable(self) -> str | None:
        """Of native generators, only OpenSSL's is known to draw anew when its process changes."""
        for file in self._files_that_read(_RANDOM) - self._interpreter:
            name = os.path.basename(file)
            if not (name.startswith(_WITH_OPENSSL) and file in self._files_that_read(_PROCESS_ID)):
                return f"{name} keeps random state that cannot be renewed"
        return None

    def _leftover(self, left_open: set[int]) -> str | None:
        """An image holds memory, and nothing that the kernel keeps."""
        if kernel.thread_count() > 1:
            return "it leaves a thread running"
        if len(left_open) > len(self.connections):
            return "it leaves a file or a raw connection open"
        folders = (current.scratch, os.environ.get("TMPDIR", "")) if current.scratch else ()
        if any(os.stat(folder).st_mtime_ns for folder in folders):
            return "it writes to the scratch folder"
        return None
