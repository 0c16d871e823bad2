"""Keeps each new run's event at hand, which spares the run a trip to the store."""

import marshal
import os
import tempfile
from contextlib import suppress
from operator import attrgetter

from runner.clock import Clock
from runner.model.events import Event

_MAX_MEMORY = 6 << 20
_EVENT_OVERHEAD = 1024
_MAX_FILE_BYTES = 512 << 20
_MAX_FILE_EVENTS = 40_000
_STALE_SECONDS = 600
_fields = attrgetter(*(name for name in Event.__slots__ if not name.startswith("_")))


def _size_of(event: Event) -> int:
    size = _EVENT_OVERHEAD + len(event.body) + sum(map(len, event.headers.values()))
    return size + len(marshal.dumps(event.query)) if event.query else size


class EventCache:
    """The first events stay in memory, and more go to a scratch file. The store has the rest."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._in_memory: dict[str, Event] = {}
        self._memory = 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._in_file: dict[str, tuple[int, int]] = {}
        """The size and the offset of each run's event. The file only grows until it is emptied."""
        self._reuse_file()

    def keep(self, run_id: str, event: Event) -> None:
        size = _size_of(event)
        if self._memory + size <= _MAX_MEMORY:
            self._in_memory[run_id] = event
            self._memory += size
        else:
            self._write(run_id, event)

    def _write(self, run_id: str, event: Event) -> None:
        if self._file_end > self._max_file_bytes or len(self._in_file) >= _MAX_FILE_EVENTS:
            if self._clock.monotonic() - self._file_began < _STALE_SECONDS:
                return
            self.clear()  # what is left may belong to a paused installation
        data = marshal.dumps(_fields(event))
        with suppress(OSError):  # a full disk only makes it slower
            if os.pwrite(self._file.fileno(), data, self._file_end) == len(data):
                self._in_file[run_id] = (len(data), self._file_end)
                self._file_end += len(data)

    def take(self, run_id: str) -> Event | None:
        if (event := self._in_memory.pop(run_id, None)) is not None:
            self._memory -= _size_of(event)
            return event
        if (place := self._in_file.pop(run_id, None)) is None:
            return None
        event = Event(*marshal.loads(os.pread(self._file.fileno(), *place)))
        if not self._in_file:
            self._reuse_file()
        return event

    def clear(self) -> None:
        self._in_memory = {}
        self._memory = 0
        self._in_file = {}
        self._reuse_file()
        self._file.truncate(0)

    def _reuse_file(self) -> None:
        self._file_end = 0
        self._file_began = self._clock.monotonic()
        # The backlog shares this disk, and cannot do without it.
        disk = os.statvfs(self._file.fileno())
        self._max_file_bytes = min(_MAX_FILE_BYTES, disk.f_bavail * disk.f_frsize // 4)

    def close(self) -> None:
        self._file.close()
