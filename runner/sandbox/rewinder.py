"""The host's end of a fork that makes many attempts. `guest/rewinding.py` is the other end.

Its word that it has rewound is not trusted with anything but its own installation's next attempt.
"""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from runner.guest.messages import Life
from runner.model.text import loads
from runner.sandbox.fork import Fork, Listener, anonymous_memory
from runner.sandbox.image_files import proc_files, sealed_file
from runner.sandbox.job import Job
from runner.sandbox.job_message import LARGE_BODY, PARSED_EVENT_FACTOR, cpu_limit_of
from runner.sandbox.kept_scratch import KeptScratch
from runner.sandbox.scratch import ScratchRoot

LIFE_CPU_SECONDS = 60
"""What the kernel lets a process use, beyond one attempt's limit. It is then replaced."""
_OPENING_SECONDS = 1.0
"""Watching the import and taking the image count against no limit, for up to this long."""
_PROMPT_CPU_SECONDS = 0.05
_START_SECONDS = 5
_COPYING_SECONDS = 0.002
"""For copying pages back after the result. What is left then is done in the next attempt."""
_REWOUND = b'["rewound"]'
_IMAGED = b'["imaged",'
_BLOCK_BYTES = 512


class Rewinder(Fork):
    """To a supervisor it is a fork. But `close` only pauses one that has rewound, and `end` kills.

    It hears its own frames first, and passes on those of the attempt that is running. Any other
    frame ends it.
    """

    needs_watching = True

    def __init__(
        self,
        connection: socket.socket,
        release: Callable[[int], None],
        inherited: int,
        scratch: ScratchRoot | None,
        forget_threads: Callable[[int], None],
    ) -> None:
        self._kept_scratch = KeptScratch(scratch) if scratch else None
        super().__init__(connection, release, inherited, self._kept_scratch)
        self.on_end: Callable[[], None] | None = None
        """Is called if it ends while it is paused."""
        self.attempts = 0
        self.is_paused = False
        self.obstacle: str | None = None
        """Why it has no image."""
        self.import_effects: object = None
        """What the host of its first attempt learned during the import."""
        self.held = inherited
        """Its bytes of memory, when they were last measured."""
        self.measured_at = 0.0
        self._forget_threads = forget_threads
        self._image = -1
        self._stopping: asyncio.TimerHandle | None = None
        self._attempt: Listener | None = None
        self._first_job: Mapping[str, object] | None = None
        """Until the image is taken."""
        self._frames_since_rewound: int | None = None
        """From an honest fork exactly one follows, which ends the attempt."""
        self._first_priority: int | None = None
        self._cpu_before = 0.0
        self._excused = 0.0
        self._opened_at = time.monotonic()
        self._opening_seconds = 0.0

    async def open(self, job: Job, imports_first: bool, is_proven: bool) -> None:
        """Give the new process what an image takes. Raises OSError.

        `is_proven` says that a process just like it has rewound.
        """
        self._is_proven = is_proven
        self._job = job
        self.imports_first = imports_first
        self._most_memory = job.memory + PARSED_EVENT_FACTOR * LARGE_BODY
        self._most_cpu = cpu_limit_of(job) + LIFE_CPU_SECONDS
        async with asyncio.timeout(_START_SECONDS):
            self.pid = int.from_bytes(await self._loop.sock_recv(self._socket, 4))
        if not self.pid:
            raise ConnectionError("the fork did not start")
        with proc_files(self.pid) as descriptors:
            pages = int(os.pread(descriptors[-1], 64, 0).split()[0])
            self._image = sealed_file(pages * os.sysconf("SC_PAGESIZE") + self._most_memory)
            socket.send_fds(self._socket, [b"\0"], [self._image, *descriptors])

    def is_opening(self) -> bool:
        """Whether it is new, and has no image yet."""
        has_no_image = not self.attempts or self._first_job is not None
        return has_no_image and time.monotonic() - self._opened_at < _OPENING_SECONDS

    def has_cpu_for(self, job: Job) -> bool:
        return self._cpu_before + cpu_limit_of(job) + 2 < self._most_cpu

    def start(self, job: Mapping[str, object], listener: Listener) -> None:
        self._attempt = listener
        self._frames_since_rewound = None
        self.attempts += 1
        if self.is_paused:
            self.is_paused = False
            self.send({**job, "code": b""})
            if not self._call_off_stop():
                self._signal(signal.SIGCONT)
            return
        self._first_job = job
        self._excused = _OPENING_SECONDS
        life: Life = {
            "imports_first": self.imports_first,
            "is_proven": self._is_proven,
            "most_memory": self._most_memory,
            "most_cpu": self._most_cpu,
        }
        super().start({**job, "body": b"", "meta": {}, **life}, self)

    def on_frame(self, text: bytes, attachment: bytes) -> None:
        attempt = self._attempt
        if attempt is None:
            self._end_unasked()
        elif self._first_job is not None and text.startswith(_IMAGED):
            self._on_imaged(text)
        elif self._frames_since_rewound is not None:
            self._frames_since_rewound += 1
            attempt.on_frame(text, attachment)
        elif text == _REWOUND and self._first_job is None:
            self._frames_since_rewound = 0
        else:
            attempt.on_frame(text, attachment)

    def _on_imaged(self, text: bytes) -> None:
        assert self._first_job is not None
        obstacle: Any = "its report could not be read"
        with suppress(ValueError, RecursionError):
            _, obstacle = loads(text)
        self.obstacle = None if obstacle is None else str(obstacle)[:200]
        self._opening_seconds = time.monotonic() - self._opened_at
        self._excused = min(self._opening_seconds, _OPENING_SECONDS)
        self._first_priority = self._priority()
        if self.obstacle is None:
            self._inherited = 0  # the image's file has all that it had from its snapshot
            if self._job.import_heir is not None:
                self.import_effects = self._job.import_heir.import_effects()
        self.send({**self._first_job, "code": b""})
        self._first_job = None
        del self._job  # which holds an event

    def on_closed(self, garbled: bool) -> None:
        self._frames_since_rewound = None
        if self._attempt is None:
            self._end_unasked()
        else:
            self._attempt.on_closed(garbled)

    def _end_unasked(self) -> None:
        self.end()
        if self.on_end is not None:
            self.on_end()

    def excused_seconds(self) -> float:
        return self._excused

    def cpu_seconds(self) -> float:
        """Of the attempt that is running."""
        return max(0.0, super().cpu_seconds() - self._cpu_before)

    def lower_priority(self) -> None:
        """It cannot be raised again, so it is lowered only for an attempt that takes the CPU."""
        if self.cpu_seconds() - self._excused > _PROMPT_CPU_SECONDS:
            super().lower_priority()

    def is_slower_than_needed(self, cpu_seconds: float) -> bool:
        """Whether its priority was lowered, and its last attempt gave no cause for that."""
        is_cheap_to_replace = self._opening_seconds < _OPENING_SECONDS
        return self._is_lowered and is_cheap_to_replace and cpu_seconds <= _PROMPT_CPU_SECONDS

    def measure(self) -> None:
        """While it is paused."""
        self.measured_at = time.monotonic()
        self._inherited = anonymous_memory(self.pid)
        self.held = self._inherited + os.fstat(self._image).st_blocks * _BLOCK_BYTES

    def close(self) -> None:
        """The attempt is over."""
        self._attempt = None
        self._call_off_stop()
        if self._frames_since_rewound != 1 or self.unsent or self._received or self._closed:
            self.end()
            return
        self._stopping = self._loop.call_later(_COPYING_SECONDS, self._stop)
        self.is_paused = True
        self._excused = 0.0
        self._cpu_before = super().cpu_seconds()
        self._forget_threads(self.pid)

    def _stop(self) -> None:
        self._stopping = None
        self._signal(signal.SIGSTOP)

    def _call_off_stop(self) -> bool:
        """Gives whether one was still to come."""
        if self._stopping is None:
            return False
        self._stopping.cancel()
        self._stopping = None
        return True

    @property
    def is_reusable(self) -> bool:
        has_clean_scratch = self._kept_scratch is None or self._kept_scratch.is_as_new
        has_own_priority = self._is_lowered or self._priority() == self._first_priority
        return self.is_paused and has_clean_scratch and has_own_priority

    def _priority(self) -> int | None:
        """An attempt can lower it, and cannot read it."""
        try:
            return os.getpriority(os.PRIO_PROCESS, self.pid)
        except OSError:
            return None

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):  # its socket then closes
            os.kill(self.pid, number)

    def end(self) -> None:
        self.is_paused = False
        self._call_off_stop()
        super().close()
        if self._kept_scratch is not None:
            self._kept_scratch.end(self.pid)
        if self._image >= 0:
            os.close(self._image)
            self._image = -1
