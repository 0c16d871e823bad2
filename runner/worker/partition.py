"""One partition while this worker holds it: its recovery, its events and its runs."""

import asyncio
import logging
import time
from dataclasses import replace
from functools import partial
from typing import Any

from runner.errors import HookrunnerError, NotFound, Outdated, Unavailable
from runner.model.events import Event, event_seq_of
from runner.model.runs import FINAL, PendingRun, Result
from runner.store import events, results
from runner.store.connection import Store
from runner.store.journal import Checkpoint, Journal
from runner.store.nats.streams import EVENTS, RESULT_WINDOW
from runner.store.nats.wire import Message
from runner.tasks import cancel
from runner.telemetry.metrics import Metrics
from runner.worker.consumer import EventFeed
from runner.worker.dispatch import runs_for
from runner.worker.ledger import Ledger
from runner.worker.overtaking import Overtaking
from runner.worker.scheduler import Scheduler
from runner.worker.slot import Slot

log = logging.getLogger(__name__)

_CAREFUL_STARTS = 500
_EVENTS_IN_A_TURN = 16


class ResultsMark:
    """The newest result that this worker knows to be stored."""

    seq = 0


class Partition:
    def __init__(
        self, number: int, store: Store, scheduler: Scheduler, mark: ResultsMark, metrics: Metrics
    ) -> None:
        self.number, self._store, self._scheduler = number, store, scheduler
        self._backlog, self._mark, self._metrics = scheduler.backlog, mark, metrics
        self._journal = Journal(store.wire, number)
        self._overtaking = Overtaking(store.wire, number, partial(self._dispatch, ahead=True))
        self._feed = EventFeed(store, number, self._dispatch, self._overtaking.watch)
        self.ledger = Ledger(number, self._journal, scheduler, self._marks, self._feed.acknowledge)
        self.spool, self.bunch = scheduler.backlog.spool, scheduler.bunch
        self.open = False
        """Whether runs may start."""
        self.careful_starts = 0
        """After a crash, starts are written first, so a run that kills its worker is counted."""
        self.slots: set[Slot] = set()
        self._cursor = 0
        self._publishing: dict[str, int] = {}
        self._reading: asyncio.Task[None] | None = None
        self.task: asyncio.Task[None] | None = None

    async def claim(self, previous: Checkpoint, seq: int, seat: str) -> None:
        await self.ledger.claim(previous, seq, seat)
        self._cursor = previous.cursor
        self.careful_starts = _CAREFUL_STARTS if previous.owner else 0
        self.task = asyncio.create_task(self._serve())

    async def _serve(self) -> None:
        tasks = [asyncio.create_task(self.ledger.keep()), asyncio.create_task(self._read())]
        self._reading = tasks[1]
        try:
            while not any(task.done() and not task.cancelled() for task in tasks):
                await asyncio.wait(
                    [x for x in tasks if not x.done()], return_when="FIRST_COMPLETED"
                )
            await next(task for task in tasks if task.done() and not task.cancelled())
        except Outdated:
            log.warning("Another worker has taken partition %d.", self.number)
        except HookrunnerError as error:
            log.warning("Partition %d is given up for now: %s", self.number, error)
        except Exception:
            log.exception("Partition %d failed, and will be taken up again.", self.number)
        finally:
            self.open = False
            self.ledger.let_go()
            self._backlog.drop(self.number)  # first, so that a `terminate` starts no more tasks
            await self._cancel([*tasks, *self._tasks_of(None)])
            self._backlog.drop(self.number)

    def _tasks_of(self, tenant: str | None) -> list["asyncio.Task[None]"]:
        held = self._store.layout.partition_of
        return [
            slot.task
            for slot in self._scheduler.active.values()
            if slot.task
            and tenant in (None, slot.run.tenant)
            and held(slot.run.tenant) == self.number
        ]

    async def _cancel(self, tasks: list["asyncio.Task[None]"]) -> None:
        for slot in self.slots:
            slot.terminate = slot.terminate and slot.task not in tasks
        await cancel(tasks)

    async def _read(self) -> None:
        await self._recover()
        await self._feed.follow(lambda: self._cursor)

    async def _recover(self) -> None:
        """The journal, then whatever happened after its last checkpoint."""
        store, horizon = self._store, self._cursor
        async for checkpoint, seq in self._journal.read():
            runs = [PendingRun(*row) for row in checkpoint.runs]
            self._backlog.restore(self.number, runs, seq)
            self._backlog.discard(checkpoint.done)
            horizon = max([horizon, *(event_seq_of(run.id) for run in runs)])
        later: dict[str, Result] = {}
        async for message in store.results.since(self.ledger.last.results):
            ours = store.layout.partition_of(message.subject.split(".")[2]) == self.number
            if ours and results.NOTES in message.headers:
                result = results.decode(message).result.model_copy(update={"result": None})
                if result.run_id not in later or later[result.run_id].status not in FINAL:
                    later[result.run_id] = result
                horizon = max(horizon, event_seq_of(result.run_id))
        await store.catalog.sync()
        if horizon > self._cursor:
            await self._reread(horizon)
        for id, result in later.items():
            self._apply(id, result)
        lanes = self._backlog.release(self.number)
        for lane in lanes:
            installation = store.catalog.installations.get(*lane.split("/"))
            if installation is None:
                self._backlog.hasten_lane(lane, None)
        self.ledger.recovering, self.open = False, True
        self.ledger.note()
        self._scheduler.reconsider()
        self._scheduler.wake_at(0)

    async def _reread(self, horizon: int) -> None:
        subject = events.partition_subject(self.number)
        async for message in self._store.wire.scan(EVENTS, subject, self._cursor + 1):
            if message.seq > horizon:
                break
            for run in await self._runs_for(events.decode(message)):
                if self._backlog.get(run.id) is None:
                    self._backlog.restore(self.number, [run], None)
                    self.ledger.note(run)
            self._cursor = message.seq

    def _apply(self, id: str, result: Result) -> None:
        if (run := self._backlog.get(id)) is None:
            return
        if result.status in FINAL:
            self._backlog.discard([id])
            self.ledger.note_done(run, written=True)
        elif result.attempt >= run.attempt:
            run.follow(result)
            self._backlog.amend(run)
            self.ledger.note(run)

    async def _runs_for(self, event: Event) -> list[PendingRun]:
        try:
            return await runs_for(self._store, event)
        except NotFound:  # its large body is gone: match on the rest, and let the runs say so
            unreadable = replace(event, blob="", body=b"?", content_type="")
            return await runs_for(self._store, unreadable)

    async def _dispatch(self, messages: list[Message], ahead: bool = False) -> None:
        """With `ahead`, these are one tenant's next events, and the cursor stays where it is."""
        await self._store.catalog.sync_for_delivery()
        for count, message in enumerate(messages, 1):
            event = events.decode(message)
            runs = await self._runs_for(event) if self._is_new(event) else []
            if self._is_new(event):  # asked again, since fetching a body lets the other reader in
                self._add(event, runs)
                if ahead:
                    self._overtaking.note_read(event.tenant, event.seq, self._mark.seq)
            if not ahead:
                self._cursor = max(self._cursor, event.seq)
            if count % _EVENTS_IN_A_TURN == 0:
                await asyncio.sleep(0)
        self.ledger.note()

    def _is_new(self, event: Event) -> bool:
        return event.seq > self._cursor and not self._overtaking.has_read(event.tenant, event.seq)

    def _add(self, event: Event, runs: list[PendingRun]) -> None:
        for run in runs:
            self.spool.keep(run.id, event)
            self._backlog.add(self.number, run)
            self.ledger.note(run)
        if not runs:
            about = {"correlation_id": event.correlation_id, "tenant": event.tenant}
            log.debug("No installation subscribes to %s.", event.type, extra=about)
        self._metrics.record("events", 1)

    def _marks(self) -> tuple[int, int]:
        known = min(self._publishing.values(), default=self._mark.seq)
        known = self._overtaking.results_mark(self._cursor, known)
        return self._cursor, max(known, self.ledger.last.results)

    async def settle(
        self, run: PendingRun, result: Result, notes: dict[str, Any], traceparent: str
    ) -> None:
        """Publishing the result is the one step that commits an attempt."""
        mark = self._publishing[run.id] = self._mark.seq
        began, seq = asyncio.get_running_loop().time(), None
        try:
            while seq is None:
                await self.ledger.hold()
                try:
                    if asyncio.get_running_loop().time() - began > RESULT_WINDOW / 4:
                        seq = await self._store.results.find(result, mark)
                    seq = seq or await self._store.results.publish(result, notes, traceparent)
                except Unavailable:
                    await asyncio.sleep(0.25)
        except Exception:  # a cancelled publish may have landed, so it goes on holding the mark
            del self._publishing[run.id]
            raise
        del self._publishing[run.id]
        self._mark.seq = max(self._mark.seq, seq)
        if result.status in FINAL:
            self.finish(run)
        else:
            run.follow(result)
            self.postpone(run, run.due or 0)

    def finish(self, run: PendingRun) -> None:
        self.ledger.note_done(run, self._backlog.remove(run))

    def postpone(self, run: PendingRun, until: float) -> None:
        self._backlog.put_back(run, until)
        self.ledger.note(run)
        self._scheduler.wake_at(until)

    async def erase(self, tenant: str) -> None:
        """End a tenant's runs with no result. Its installations are already gone."""
        await self._store.catalog.sync()
        while tasks := self._tasks_of(tenant):
            ids = [slot.run.id for slot in self.slots if slot.run.tenant == tenant]
            self._backlog.drop(self.number, tenant)
            await self._cancel(tasks)
            for id in ids:
                self._publishing.pop(id, None)
            await asyncio.sleep(0)
        self._backlog.drop(self.number, tenant)
        await self.ledger.erase(tenant)

    def floors(self) -> dict[str, Any]:
        """Retention must keep all after the cursor, and each tenant's events from its floor."""
        return {
            "cursor": self.ledger.last.cursor,
            "floors": self._backlog.oldest_events(self.number),
        }

    @property
    def longest_run(self) -> float:
        """Seconds that the oldest run in flight has taken."""
        return max((time.monotonic() - slot.began for slot in self.slots), default=0)

    async def drain(self, patience: float) -> bool:
        """Start no more runs, and say whether those in flight have ended."""
        self.open = False
        if tasks := self._tasks_of(None):
            return not (await asyncio.wait(tasks, timeout=patience))[1]
        return True

    def reopen(self) -> None:
        self.open = self.task is not None and not self.task.done() and not self.ledger.recovering
        self._scheduler.reconsider()

    async def hand_back(self, patience: float) -> None:
        """Let the runs in flight end, write everything down, and free the lease."""
        assert self.task is not None
        self.open = False
        try:
            if self._reading is not None:
                await self._cancel([self._reading])
            if not await self.drain(patience):
                await self._cancel(self._tasks_of(None))
            async with asyncio.timeout(3):
                if not self.ledger.recovering and not self.task.done():
                    await self.ledger.flush()
                await self._cancel([self.task])
                await self.ledger.hand_back()
        except (TimeoutError, HookrunnerError):
            log.warning("Partition %d was not handed back. Its lease will run out.", self.number)
        finally:
            await self._cancel([self.task])
