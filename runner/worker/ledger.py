"""Holds one partition's lease, and writes its checkpoints.

A run that starts and ends between two checkpoints is never written: its result is its only
record. Whoever takes over reads the journal, then the results and events that came after it.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from itertools import islice

from runner.errors import HookrunnerError, Outdated
from runner.model.runs import PendingRun
from runner.pulse import until_pulse
from runner.store.journal import Checkpoint, Journal
from runner.worker.scheduler import Scheduler

log = logging.getLogger(__name__)

LEASE_SECONDS = 8.0
"""Other workers take a partition whose journal has stood still this long."""
_TRUSTED_SECONDS = LEASE_SECONDS - 2
_RENEW_SECONDS = 2.0
_GATHER_SECONDS = 0.2
_MAX_RUNS = 1500  # in one checkpoint, which must fit in one message
_TIDY_EVERY = 2000  # rows and checkpoints written


def _clock() -> float:
    """It goes on while the machine is suspended, as the other workers' clocks do."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Ledger:
    """`marks` gives the cursor and the results mark; `acknowledge` is awaited after each write."""

    def __init__(
        self,
        number: int,
        journal: Journal,
        scheduler: Scheduler,
        marks: Callable[[], tuple[int, int]],
        acknowledge: Callable[[int], Awaitable[None]],
    ) -> None:
        self._number, self._journal, self._backlog = number, journal, scheduler.backlog
        self._current = scheduler.current
        self._marks, self._acknowledge = marks, acknowledge
        self.last = Checkpoint()
        self._seq = 0
        self._trusted_until = 0.0
        self._changed: dict[str, PendingRun] = {}
        self._done: list[str] = []
        self._in_flight: dict[str, PendingRun] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._wanted, self._urgent = asyncio.Event(), asyncio.Event()
        self._unchecked = _TIDY_EVERY
        self._rows_written = 0
        self.recovering = True

    async def claim(self, previous: Checkpoint, seq: int, seat: str) -> None:
        """Raises Outdated if the journal has moved on since `previous`."""
        self._seq = seq
        await self._write(
            Checkpoint(secrets.token_hex(8), seat, 0, previous.cursor, previous.results)
        )

    async def _write(self, checkpoint: Checkpoint) -> None:
        sent = _clock()
        self._seq = await self._journal.write(checkpoint, self._seq)
        self._trusted_until = sent + _TRUSTED_SECONDS
        self.last = checkpoint

    @property
    def held(self) -> bool:
        return _clock() < self._trusted_until

    def let_go(self) -> None:
        self._trusted_until = 0

    async def hold(self) -> None:
        """Wait while the lease is in doubt, as after an outage or a freeze."""
        while not self.held:
            await self.flush()

    def note(self, run: PendingRun | None = None) -> None:
        """Something should be in the next checkpoint: this run, or just the cursor."""
        if run is not None:
            self._changed[run.id] = run
        self._wanted.set()
        if len(self._changed) >= _MAX_RUNS:
            self._urgent.set()

    def note_done(self, run: PendingRun, written: bool) -> None:
        self._changed.pop(run.id, None)
        if written or run.id in self._in_flight:
            self._done.append(run.id)
        self._wanted.set()

    def hurry(self) -> None:
        self._wanted.set()
        self._urgent.set()

    async def flush(self) -> None:
        """Return once all that was noted before this call is in the journal."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self.hurry()
        await waiter

    async def keep(self) -> None:
        """Runs until the lease is lost, and then raises Outdated."""
        while True:
            renewal = until_pulse(_RENEW_SECONDS)
            for event, seconds in ((self._wanted, renewal), (self._urgent, _GATHER_SECONDS)):
                try:
                    async with asyncio.timeout(seconds):
                        await event.wait()
                except TimeoutError:
                    break
            await self._checkpoint()
            if self._unchecked >= _TIDY_EVERY and not self.recovering:
                await self._tidy()

    async def _checkpoint(self) -> None:
        self._wanted.clear()
        self._urgent.clear()
        last, waiters = self.last, list[asyncio.Future[None]]()
        checkpoint = Checkpoint(last.owner, last.seat, last.number + 1, last.cursor, last.results)
        if not self.recovering:
            self._in_flight = dict(islice(self._changed.items(), _MAX_RUNS))
            for id in self._in_flight:
                del self._changed[id]
            checkpoint.runs = [run.row() for run in self._in_flight.values()]
            checkpoint.done, self._done = self._done[:5000], self._done[5000:]
            if self._changed or self._done:  # the marks move only once all before them is written
                self.hurry()
            else:
                checkpoint.cursor, checkpoint.results = self._marks()
                waiters, self._waiters = self._waiters, []
        while True:
            try:
                await self._write(checkpoint)
                break
            except Outdated:
                self._trusted_until = 0
                raise
            except HookrunnerError:
                await asyncio.sleep(0.2)
        self._backlog.mark_written(self._in_flight, self._seq)
        self._unchecked += len(self._in_flight) + 10
        self._rows_written += len(self._in_flight) + 10
        self._in_flight = {}
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        await self._acknowledge(checkpoint.cursor)

    async def _tidy(self) -> None:
        """Drop checkpoints that hold nothing current. Old runs that would pin them move forward."""
        self._unchecked = 0
        live = self._backlog.count_written(self._number)
        if self._rows_written > 2 * live + _TIDY_EVERY:
            self._rows_written -= 2 * self._rewrite(_MAX_RUNS) + _TIDY_EVERY // 2
        await self._forget_old()

    def _rewrite(self, count: int) -> int:
        oldest = self._backlog.written_first(self._number, count)
        for id, _ in oldest:
            if id not in self._changed and (run := self._current(id)) is not None:
                self.note(run)
        return len(oldest)

    async def _forget_old(self) -> None:
        if not self.held:
            return  # the backlog may no longer hold this partition's runs
        first = self._backlog.written_first(self._number, 1)
        # A run that ended since the last checkpoint has a result past its mark, so it is safe too.
        try:
            await self._journal.forget_before(first[0][1] if first else self._seq)
        except HookrunnerError as error:
            log.debug("The journal was not trimmed: %s", error)

    async def erase(self, tenant: str) -> None:
        """Leave no mention of a tenant whose runs have left the backlog."""
        self._changed = {id: run for id, run in self._changed.items() if run.tenant != tenant}
        await self.flush()
        self._rewrite(-1)
        await self.flush()
        await self._forget_old()

    async def hand_back(self) -> None:
        """After `flush`, with `keep` stopped. Lets another worker take the partition at once."""
        self.let_go()
        last, seq = await self._journal.last()
        if last.owner == self.last.owner:
            free = Checkpoint("", last.seat, last.number + 1, last.cursor, last.results)
            await self._journal.write(free, seq)
