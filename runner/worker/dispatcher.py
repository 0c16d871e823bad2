"""Reads one partition's events in stored order, and makes the runs that each calls for.

The runs go to `runs.py`.
"""

import asyncio
import logging
from dataclasses import replace

from runner.errors import HookrunnerError, NotFound, Unavailable
from runner.model.catalog import Installation
from runner.model.events import LIFECYCLE_SOURCE, Event, event_seq_of
from runner.model.manifest import Subscription
from runner.model.runs import PendingRun
from runner.model.ticks import order_key_of
from runner.store import events
from runner.store.backlog import Backlog
from runner.store.connection import Store
from runner.store.journal import Marks
from runner.store.partitions import Wanted
from runner.worker.checkpointer import Checkpointer
from runner.worker.parts import WorkerParts
from runner.worker.read_ahead import ReadAhead
from runner.worker.runs import PartitionRuns

log = logging.getLogger(__name__)

_EVENTS_BETWEEN_YIELDS = 16
_RETRY_SECONDS = 0.5


class Dispatcher:
    """Every event up to its `cursor` has become runs.

    So have a few past it, if `read_ahead.py` has let a quiet tenant pass another's burst.
    """

    def __init__(
        self,
        partition: int,
        parts: WorkerParts,
        runs: PartitionRuns,
        checkpointer: Checkpointer,
        recovered: Marks,
    ) -> None:
        self._partition = partition
        self._parts = parts
        self._store = parts.store
        self._runs = runs
        self._checkpointer = checkpointer
        self._cursor = recovered.cursor
        self._newest_event = recovered.newest_event
        self._connection = 0
        """The one over which the consumer reads."""
        self._read_ahead = ReadAhead(
            parts.store.events, partition, lambda: self._cursor, self._dispatch_ahead
        )

    def marks(self) -> Marks:
        results = self._read_ahead.hold_back(self._runs.results_mark())
        return Marks(self._cursor, results, self._newest_event, self._runs.newest_result)

    def read_to(self, tenant: str) -> int:
        return max(self._cursor, self._read_ahead.last_read(tenant))

    async def follow(self) -> None:
        """At any doubt, such as a gap in its deliveries, the consumer is replaced by a new one."""
        while True:
            try:
                await self._consume()
            except Exception as error:
                level = logging.DEBUG if isinstance(error, HookrunnerError) else logging.WARNING
                log.log(level, "Reading partition %d again: %r", self._partition, error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _consume(self) -> None:
        await self._runs.hold_lease()
        self._connection = self._store.connection
        async with self._store.events.consumer(self._partition, self._cursor) as consumer:
            try:
                while True:
                    batch = await consumer.next_batch()
                    await self._dispatch([events.decode(each) for each in batch.messages])
                    self._read_ahead.set_behind(batch.behind)
            finally:
                self._read_ahead.set_behind(0)

    async def _dispatch(self, batch: list[Event]) -> None:
        await self._store.catalog.sync_for_delivery()
        repeats = await self._store.events.repeats_among(batch)
        for count, event in enumerate(batch, 1):
            await self._add_runs(event, event.seq in repeats)
            self._cursor = max(self._cursor, event.seq)
            if count % _EVENTS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        self._checkpointer.note_cursor()

    async def _dispatch_ahead(self, batch: list[Event]) -> None:
        """These are one tenant's next events, and the cursor stays where it is."""
        await self._store.catalog.sync_for_delivery()
        repeats = await self._store.events.repeats_among(batch)
        for event in batch:
            if await self._add_runs(event, event.seq in repeats):
                self._read_ahead.note_read(event, self._runs.end_of_results)

    async def dispatch_early(self, wanted: Wanted, only_to_end: bool) -> None:
        """Makes one run that someone waits for, however many events lie before its own.

        A run with an order key or a debounce depends on those events, so it is left to its turn,
        unless the caller will end it at once.
        """
        if self._runs.is_dispatched(wanted.tenant, event_seq_of(wanted.run_id)):
            return
        event = await self._store.events.of_run(wanted.run_id, wanted.app)
        if event is None or await self._store.events.repeats_among([event]):
            return
        await self._store.catalog.sync_for_delivery()
        for run in await runs_for(self._store, event):
            is_free = only_to_end or (run.key is None and run.group is None)
            is_new = self._is_new(event) and event.seq not in self._runs.early
            if run.id == wanted.run_id and is_free and is_new:
                self._runs.early[event.seq] = run.id
                self._runs.add(event, [run])
                self._read_ahead.note_past_cursor(event, self._runs.end_of_results)
                self._note_newest(event)

    def _note_newest(self, event: Event) -> None:
        if event.seq > self._newest_event.seq:
            self._newest_event = event.place

    async def _add_runs(self, event: Event, is_repeat: bool) -> bool:
        """False if the event has been dispatched before."""
        if not self._is_new(event):
            return False
        runs = [] if is_repeat else await runs_for(self._store, event)
        whole = await for_matching(self._store, self._parts.backlog, event) if event.blob else event
        if not self._is_new(event):  # while a body was fetched, it may have been read ahead
            return False
        made_early = self._runs.early.pop(event.seq, None)
        self._runs.add(event, [run for run in runs if run.id != made_early])
        self._runs.wake_awaiting(whole)
        self._note_newest(event)
        self._parts.metrics.record("events", 1)
        if not runs:
            about = {"correlation_id": event.correlation_id, "tenant": event.tenant}
            why = "it is a duplicate" if is_repeat else "no installation subscribes"
            log.debug("Nothing runs for %s: %s.", event.type, why, extra=about)
        return True

    def _is_new(self, event: Event) -> bool:
        if self._connection != self._store.connection:
            raise Unavailable("The store may have lost this event since it was delivered.")
        return event.seq > self.read_to(event.tenant)


async def runs_for(store: Store, event: Event) -> list[PendingRun]:
    """One for each installation that subscribes. The catalog must be synced since the event."""
    runs = []
    for installation in list(store.catalog.installations.within(event.tenant).values()):
        app = installation.app
        version = store.catalog.version_for(installation)
        if version is None or not installation.was_there_for(event):
            continue
        if not _is_for(installation, event):
            continue
        run = PendingRun(event.run_id(app), event.tenant, app, installation.id)
        if event.tick is not None:
            runs.append(_as_a_tick(run, event))
            continue
        if not version.subscriptions_are_understood:
            # The event may be the app's, and in any key's order. A worker that can tell ends the
            # run if it is not. Until then these runs wait, and then they go one at a time.
            runs.append(run._replace(key="unread"))
            continue
        if event.blob and version.manifest.looks_into_events:
            event = await with_body(store, event)
        subscription = version.manifest.subscription_for(event)
        if subscription is not None:
            runs.append(_as_subscribed(run, event, subscription))
        elif event.is_for_one_run:  # whoever asked for it always gets an answer
            runs.append(run)
    event.forget_parsed()
    return runs


def _is_for(installation: Installation, event: Event) -> bool:
    """A replay, an invocation and a tick are for one installation. `hooks.py` runs a hook."""
    if event.source == LIFECYCLE_SOURCE:
        return False
    if event.replay is not None:
        return bool(event.replay["app"] == installation.app)
    if event.invocation is not None:
        return bool(event.invocation["installation"] == installation.id)
    return event.tick is None or event.tick["installation"] == installation.id


def _as_a_tick(run: PendingRun, event: Event) -> PendingRun:
    assert event.tick is not None
    if event.tick["skipped_for"] and event.replay is None:
        return run._replace(yields_to=event.tick["skipped_for"])
    return run._replace(key=order_key_of(event.type))


def _as_subscribed(run: PendingRun, event: Event, subscription: Subscription) -> PendingRun:
    if subscription.order_by is not None:
        run = run._replace(key=subscription.order_key(event))
    debounce = subscription.debounce
    if debounce is None or event.is_for_one_run:
        return run
    if (group := subscription.debounce_group(event)) is None:
        return run
    came = event.stored_at
    return run._replace(group=group, due=came + debounce.wait, deadline=came + debounce.longest)


async def for_matching(store: Store, backlog: Backlog, event: Event) -> Event:
    """The event with its body, if that is large and a run waits for one of its type."""
    if event.blob and backlog.awaited_paths(event):
        return await with_body(store, event)
    return event


async def with_body(store: Store, event: Event) -> Event:
    try:
        return await store.events.fetch_body(event)
    except NotFound:  # an unreadable body passes every `match`, so its runs can report the loss
        return replace(event, blob="", body=b"?", content_type="")
