"""Gathers the changes to one partition's runs, and writes them to its journal as checkpoints.

A run that starts and ends between two checkpoints is never written: its result is its only
record. Whoever takes over reads the journal, then the results and events that came after it.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from runner.clock import Clock
from runner.errors import HookrunnerError, Outdated, Unavailable
from runner.model.runs import PendingRun
from runner.store.backlog import Backlog
from runner.store.journal import LONGEST_ROW, Checkpoint, Journal, Marks, size_of
from runner.worker.lease import Lease

log = logging.getLogger(__name__)

_RENEW_SECONDS = 2.0
_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 0.2
# A checkpoint must fit in one message.
_MAX_RUNS = 1500
_MAX_DONE = 5000
# The journal's size is counted in rows.
_ROWS_OF_AN_EMPTY_CHECKPOINT = 10
_ROWS_BETWEEN_TIDYING = 2000
HISTORY_SECONDS = 150
"""How far back a recovery can go after a power loss. NATS syncs every two minutes by default."""


class Checkpointer:
    def __init__(
        self, partition: int, journal: Journal, lease: Lease, backlog: Backlog, clock: Clock
    ) -> None:
        self._partition = partition
        self._journal = journal
        self._lease = lease
        self._backlog = backlog
        self._clock = clock
        self._marks: Callable[[], Marks] | None = None
        self._has_marked = False
        """Until it has, the marks are the last holder's, and may count on writes that were lost."""
        self._changed: dict[str, PendingRun] = {}
        self._done: list[str] = []
        self._being_written: dict[str, PendingRun] = {}
        self._flushes: list[asyncio.Future[None]] = []
        self._wanted = asyncio.Event()
        self._urgent = asyncio.Event()
        self._rows_since_tidying = _ROWS_BETWEEN_TIDYING
        self._rows_in_journal = 0
        self._history = deque[tuple[float, int]]()
        """When the journal was tidied, and the first checkpoint that was needed then."""

    def begin(self, marks: Callable[[], Marks]) -> None:
        """Until this is called, at the end of recovery, checkpoints only renew the lease."""
        self._marks = marks
        self._wanted.set()

    def note(self, run: PendingRun) -> None:
        self._changed[run.id] = run
        self._wanted.set()
        if len(self._changed) >= _MAX_RUNS:
            self._urgent.set()

    def note_done(self, run_id: str, journaled: bool) -> None:
        self._changed.pop(run_id, None)
        if journaled or run_id in self._being_written:
            self._done.append(run_id)
        self._wanted.set()

    def note_cursor(self) -> None:
        self._wanted.set()

    def _hurry(self) -> None:
        self._wanted.set()
        self._urgent.set()

    async def flush(self) -> None:
        """Return once all that was noted before this call is in the journal."""
        await self.flush_soon()

    def flush_soon(self) -> "asyncio.Future[None]":
        flushed = asyncio.get_running_loop().create_future()
        self._flushes.append(flushed)
        self._hurry()
        return flushed

    async def hold_lease(self) -> None:
        """Wait while the lease is in doubt. If it turns out lost, the caller is cancelled."""
        while not self._lease.held:
            await self.flush()

    async def keep_writing(self) -> None:
        """Raises Outdated once the lease is lost, and Unavailable if a new recovery is needed."""
        while True:
            if await _is_set_within(self._wanted, self._clock.until_pulse(_RENEW_SECONDS)):
                await _is_set_within(self._urgent, _GATHER_SECONDS)
            self._wanted.clear()
            self._urgent.clear()
            if self._marks is None:
                await self._write(self._lease.renewal())
                continue
            await self._write_changes(self._marks())
            if self._rows_since_tidying >= _ROWS_BETWEEN_TIDYING:
                await self._tidy()

    async def _write_changes(self, marks: Marks) -> None:
        self._being_written = self._take_changed()
        checkpoint = self._lease.renewal()._replace(
            runs=list(self._being_written.values()), done=self._done[:_MAX_DONE]
        )
        del self._done[:_MAX_DONE]
        flushes = []
        if self._changed or self._done:  # the marks move once every change before them is written
            if self._has_marked:
                before = checkpoint.marks
                marks = marks._replace(cursor=before.cursor, results=before.results)
                checkpoint = checkpoint._replace(marks=marks)
            self._hurry()
        else:
            self._has_marked = True
            checkpoint = checkpoint._replace(marks=marks, first=self._first_needed())
            flushes = self._flushes
            self._flushes = []
        await self._write(checkpoint)
        self._backlog.mark_written(self._being_written, self._lease.seq)
        self._being_written = {}
        for flushed in flushes:
            if not flushed.done():
                flushed.set_result(None)

    def _take_changed(self) -> dict[str, PendingRun]:
        taken = {}
        room = _MAX_RUNS * LONGEST_ROW
        for id, run in self._changed.items():
            room -= size_of(run)
            if room < 0:
                break
            taken[id] = run
        for id in taken:
            del self._changed[id]
        return taken

    async def _write(self, checkpoint: Checkpoint) -> None:
        while True:
            await self._check_for_losses()
            self._backlog.check()
            try:
                await self._lease.write(checkpoint)
                break
            except Outdated:
                raise
            except HookrunnerError:
                await asyncio.sleep(_RETRY_SECONDS)
        rows = len(checkpoint.runs) + _ROWS_OF_AN_EMPTY_CHECKPOINT
        self._rows_since_tidying += rows
        self._rows_in_journal += rows

    async def _check_for_losses(self) -> None:
        """After a reconnect, nothing goes on until the store is seen to hold what we remember."""
        while self._lease.has_reconnected:
            if self._marks is None:
                raise Unavailable("The connection to NATS broke during its recovery.")
            connection = self._journal.connection
            try:
                lost = await self._journal.losses(self._marks())
                if not lost and self._has_marked:
                    # A result that was on its way may have moved the marks past a loss.
                    lost = await self._journal.losses(self._lease.last.marks)
            except HookrunnerError:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if lost:
                raise Unavailable(f"{' and '.join(lost)} came back without the last writes.")
            self._lease.trust_connection(connection)

    async def _tidy(self) -> None:
        """Drop the checkpoints that have held nothing current for a while.

        A run that has waited long would keep all the checkpoints since its own. So while most of
        the journal is out of date, the runs that were written longest ago are written again.
        """
        self._rows_since_tidying = 0
        current_rows = self._backlog.count_written(self._partition)
        if self._rows_in_journal > 2 * current_rows + _ROWS_BETWEEN_TIDYING:
            rewritten = self._write_again(_MAX_RUNS)
            # An estimate of what that frees: their old rows, and the stale rows among them.
            self._rows_in_journal -= 2 * rewritten + _ROWS_BETWEEN_TIDYING // 2
        now = self._clock.monotonic()
        self._history.append((now, self._lease.last.first))
        first_kept = 0
        while self._history[0][0] < now - HISTORY_SECONDS:
            _, first_kept = self._history.popleft()
        if first_kept:
            await self._forget_before(first_kept)

    def _write_again(self, count: int | None) -> int:
        oldest = self._backlog.written_first(self._partition, count)
        for id, _ in oldest:
            if id not in self._changed and (run := self._backlog.get(id)) is not None:
                self.note(run)
        return len(oldest)

    def _first_needed(self) -> int:
        # A run that has ended since the last checkpoint has a result past that checkpoint's mark,
        # so a takeover does not need its row.
        oldest = self._backlog.written_first(self._partition, 1)
        return oldest[0][1] if oldest else self._lease.seq

    async def _forget_before(self, first_needed: int) -> None:
        if not self._lease.held:
            return  # the backlog may no longer hold this partition's runs
        try:
            await self._journal.forget_before(first_needed)
        except HookrunnerError as error:
            log.debug("The journal was not trimmed: %s", error)

    async def erase(self, tenant: str) -> None:
        """Leave no mention of a tenant whose runs have left the backlog."""
        self._changed = {id: run for id, run in self._changed.items() if run.tenant != tenant}
        await self.flush()
        self._write_again(count=None)
        await self.flush()
        await self._forget_before(self._first_needed())


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False
