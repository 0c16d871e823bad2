"""Notices that Python's timers are read, even by native code that holds one as a function.

The interpreter reads the same clocks for itself, so `c/watch.c` cannot count them. This points each
timer's entry in its module's table of methods at a function of ours, until the first is read.
"""

from __future__ import annotations

import os
import time

from runner.guest import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CLOCKS = ("monotonic", "perf_counter", "process_time", "thread_time")
_TIMERS = [os.times, *(getattr(time, clock + unit) for clock in _CLOCKS for unit in ("", "_ns"))]
_IMPLEMENTATION = 1  # the word of a `PyMethodDef` that follows its name


class TimerWatch:
    def __init__(self, on_read: Callable[[], None]) -> None:
        self._on_read = on_read
        self._replaced: list[tuple[memoryview, int, object]] = []
        """Each entry, what it had, and what must live while it is replaced."""

    def start(self) -> None:
        for timer in _TIMERS:
            [address] = kernel.words_at(id(timer) + object.__basicsize__, 1)
            entry = kernel.words_at(address, 2)
            callback, callback_address = kernel.as_method(self._noting(timer))
            self._replaced.append((entry, entry[_IMPLEMENTATION], callback))
            entry[_IMPLEMENTATION] = callback_address

    def _noting(self, timer: Callable[[], Any]) -> Callable[..., Any]:
        def read(*_: object) -> Any:
            self.stop()
            self._on_read()
            return timer()

        return read

    def stop(self) -> None:
        for entry, implementation, _ in self._replaced:
            entry[_IMPLEMENTATION] = implementation
