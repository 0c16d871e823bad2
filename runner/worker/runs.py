"""One partition's unfinished runs. A change goes to the backlog, and into the next checkpoint.

The backlog is the queue: it tells `scheduler.py` of each run that becomes ready.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from runner.errors import Unavailable
from runner.model.events import Event
from runner.model.places import Receipt
from runner.model.runs import FINAL, PendingRun, Result
from runner.store.collections import THROTTLES
from runner.store.journal import Marks
from runner.store.results import SAFE_TO_REPEAT_SECONDS, Notes, StoredAttempt, message_id
from runner.worker.arrivals import debounced, woken_by
from runner.worker.checkpointer import Checkpointer
from runner.worker.gates import Gates
from runner.worker.parts import WorkerParts

T = TypeVar("T")

_CAREFUL_STARTS = 500
_STARTS_AFTER_A_CALL = 16
_MAX_CALLING = 10_000
_RETRY_SECONDS = 0.25


class PartitionRuns:
    """Adds, starts, commits and puts back runs.

    `after_crash` says that the partition's last holder did not hand it back.
    """

    def __init__(
        self, number: int, parts: WorkerParts, checkpointer: Checkpointer, after_crash: bool
    ) -> None:
        self._number = number
        self._parts = parts
        self._backlog = parts.backlog
        self._checkpointer = checkpointer
        self._careful_starts = _CAREFUL_STARTS if after_crash else 0
        self._calling: dict[str, int] = {}
        """For each app that has called outside of late: how many more starts are expected to."""
        self._publishing: dict[str, tuple[str, int]] = {}
        """For each run whose result is on its way: its tenant, and the newest result before."""
        self.end_of_results = 0
        """The place of the newest result, of any partition, that is known to be stored."""
        self.newest_result = Receipt()
        """Of this partition."""
        self.read_to: Callable[[str], int] = lambda tenant: 0
        """The last of a tenant's events that is known to have been dispatched."""
        self.early: dict[int, str] = {}
        """For each later event, the one run that has been made of it ahead of its turn."""
        self._listeners: dict[str, list[asyncio.Future[Result]]] = {}
        store = parts.store
        self.gates = Gates(
            parts.backlog, store.table(THROTTLES), parts.paces, store.clock, self._listeners
        )

    def begin(self, recovered: Marks, read_to: Callable[[str], int]) -> None:
        self.read_to = read_to
        self.end_of_results = recovered.results
        self.newest_result = recovered.newest_result

    def note_end_of_results(self, seq: int) -> None:
        self.end_of_results = max(self.end_of_results, seq)

    def is_dispatched(self, tenant: str, seq: int) -> bool:
        return seq <= self.read_to(tenant) or seq in self.early

    @contextmanager
    def next_result(self, run_id: str) -> Iterator[asyncio.Future[Result]]:
        """Gives a future for the run's next result, which is done once that is stored."""
        listener: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        listeners = self._listeners.setdefault(run_id, [])
        listeners.append(listener)
        try:
            yield listener
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[run_id]

    def add(self, event: Event, runs: list[PendingRun]) -> None:
        """The runs of a new event."""
        self._backlog.check()
        for run in runs:
            if run.group is not None:
                run, replaced = debounced(self._backlog, run, event)
                if replaced is not None:
                    self._change_and_wake(replaced)
            self._backlog.add(self._number, run)
            self._checkpointer.note(run)
            if run.due is None:
                self._parts.event_cache.keep(run.id, event)
            else:
                self._parts.timers.expect(run.due)

    def wake_awaiting(self, event: Event) -> None:
        """The change is journaled with the cursor, so no takeover misses the event."""
        for run in woken_by(self._backlog, event):
            self._change_and_wake(run)

    def retry_now(self, run_id: str, failed_attempt: int) -> bool:
        """The attempt is named, so that asking twice does not use up two."""
        run = self._backlog.get(run_id)
        if run is None or run.status != "retrying" or run.shown_attempt != failed_attempt:
            return False
        now = self._parts.store.clock.now()
        if run.due is None or run.due <= now:
            return False
        self._change_and_wake(run._replace(due=now))
        return True

    def _change_and_wake(self, run: PendingRun) -> None:
        self.change(run)
        self._parts.timers.wake(run.id)

    def change(self, run: PendingRun) -> None:
        self._backlog.update(run)
        self._checkpointer.note(run)

    def current(self, run: PendingRun) -> PendingRun:
        """An event may have changed it since it was taken."""
        return self._backlog.get(run.id) or run

    def was_woken(self, run: PendingRun) -> bool:
        return self._backlog.was_woken(run.id)

    async def event_of(self, run: PendingRun) -> Event | None:
        cached = self._parts.event_cache.take(run.id)
        return cached or await self._parts.store.events.of_run(run.id, run.app)

    def start(self, run: PendingRun) -> bool:
        """Mark a run as running. Says whether that must be in the journal before its handler is.

        It must for the first starts after a crash, so that a run which kills its worker is counted.
        """
        self.change(run.started())
        if not self._careful_starts:
            return False
        self._careful_starts -= 1
        return True

    def note_outside_call(self, run: PendingRun) -> None:
        if len(self._calling) >= _MAX_CALLING:
            self._calling.clear()
        self._calling[run.app] = _STARTS_AFTER_A_CALL

    def is_likely_to_call(self, run: PendingRun) -> bool:
        """Whether a run that has just started is expected to call outside. Ask once for each."""
        starts_left = self._calling.pop(run.app, 0)
        if starts_left > 1:
            self._calling[run.app] = starts_left - 1
        return starts_left > 0

    async def commit(self, run: PendingRun, result: Result, notes: Notes, traceparent: str) -> None:
        """Publish a result, which is the one step that commits an attempt, and act on it."""
        receipt = await self._publish(run, result, notes, traceparent)
        for listener in self._listeners.get(run.id, ()):
            if not listener.done():
                listener.set_result(result)
        if result.status in FINAL:
            self.finish(run)
            return
        run = StoredAttempt(result, notes, receipt).applied_to(run)
        self.change(run)
        self.put_back(run, run.due or 0)

    async def _publish(
        self, run: PendingRun, result: Result, notes: Notes, traceparent: str
    ) -> Receipt:
        results = self._parts.store.results
        record = await results.prepare(result)
        clock = self._parts.store.clock
        began = clock.monotonic()
        known_before = self.end_of_results

        async def publish_once() -> int:
            may_be_doubled = clock.monotonic() - began > SAFE_TO_REPEAT_SECONDS
            if may_be_doubled and (landed := await results.find(result, notes, known_before)):
                return landed
            return await results.publish(result, notes, traceparent, record)

        self._publishing[run.id] = (run.tenant, known_before)
        try:
            seq = await self.until_stored(publish_once)
        except Exception:
            # Not on cancellation: the result may then be stored, and `results_mark` must stay
            # before it, so that the next holder finds it.
            del self._publishing[run.id]
            raise
        del self._publishing[run.id]
        receipt = Receipt(seq, message_id(result, notes))
        self.note_end_of_results(seq)
        self.newest_result = max(self.newest_result, receipt)
        return receipt

    def finish(self, run: PendingRun) -> None:
        self._checkpointer.note_done(run.id, journaled=self._backlog.remove(run))

    def put_back(self, run: PendingRun, until: float) -> None:
        self._parts.timers.put_back(run.id, until)

    def results_mark(self) -> int:
        """Every result of these runs up to this place has been acted on."""
        marks = (mark for _, mark in self._publishing.values())
        return min(marks, default=self.end_of_results)

    def drop(self, tenant: str | None = None) -> None:
        """Forget all the runs, or one tenant's, with no result."""
        with suppress(Unavailable):  # a backlog that fails forgets them too
            if self._backlog.drop(self._number, tenant):
                self._parts.event_cache.clear()

    async def erase(self, tenant: str) -> None:
        """Leave no trace of a tenant, none of whose runs is in flight."""
        self.drop(tenant)
        self._publishing = {id: each for id, each in self._publishing.items() if each[0] != tenant}
        await self._checkpointer.erase(tenant)

    def hold_lease(self) -> Awaitable[None]:
        return self._checkpointer.hold_lease()

    def flush_soon(self) -> "asyncio.Future[None]":
        return self._checkpointer.flush_soon()

    def flush(self) -> Awaitable[None]:
        return self._checkpointer.flush()

    async def until_stored(self, write: Callable[[], Awaitable[T]]) -> T:
        """Repeat a write through an outage, for as long as this worker has the partition."""
        while True:
            await self.hold_lease()
            try:
                return await write()
            except Unavailable:
                await asyncio.sleep(_RETRY_SECONDS)
