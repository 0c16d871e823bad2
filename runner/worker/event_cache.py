"""Keeps each new run's event at hand, which spares the run a trip to the store."""

import marshal
import os
import tempfile
from operator import attrgetter

from runner.clock import Clock
from runner.model.events import Event

_MAX_BYTES = 512 << 20
_MAX_EVENTS = 100_000
_STALE_SECONDS = 600
_fields = attrgetter(*(name for name in Event.__slots__ if not name.startswith("_")))


class EventCache:
    """A scratch file that only grows until it is emptied. What it lacks is read from the store."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        """The size and the offset of each run's event."""
        self._end = 0
        self._began = self._clock.monotonic()

    def keep(self, run_id: str, event: Event) -> None:
        if self._end > _MAX_BYTES or len(self._places) >= _MAX_EVENTS:
            if self._clock.monotonic() - self._began < _STALE_SECONDS:
                return
            self.clear()  # what is left may belong to a paused installation
        data = marshal.dumps(_fields(event))
        try:
            if os.pwrite(self._file.fileno(), data, self._end) == len(data):
                self._places[run_id] = (len(data), self._end)
                self._end += len(data)
        except OSError:
            pass  # a full disk only makes it slower

    def take(self, run_id: str) -> Event | None:
        if (place := self._places.pop(run_id, None)) is None:
            return None
        event = Event(*marshal.loads(os.pread(self._file.fileno(), *place)))
        if not self._places:
            self._start_over()
        return event

    def clear(self) -> None:
        self._places = {}
        self._start_over()
        self._file.truncate(0)

    def _start_over(self) -> None:
        self._end = 0
        self._began = self._clock.monotonic()

    def close(self) -> None:
        self._file.close()
