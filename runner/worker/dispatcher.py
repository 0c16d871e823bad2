"""Reads one partition's events in stored order, and makes the runs that each calls for.

The runs go to `runs.py`.
"""

import asyncio
import logging
from dataclasses import replace

from runner.errors import HookrunnerError, NotFound, Unavailable
from runner.model.events import Event
from runner.model.runs import PendingRun
from runner.store import events
from runner.store.connection import Store
from runner.store.journal import Marks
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

    async def _add_runs(self, event: Event, is_repeat: bool) -> bool:
        """False if the event has been dispatched before."""
        if not self._is_new(event):
            return False
        runs = [] if is_repeat else await runs_for(self._store, event)
        if not self._is_new(event):  # while a body was fetched, it may have been read ahead
            return False
        self._runs.add(event, runs)
        if event.seq > self._newest_event.seq:
            self._newest_event = event.place
        self._parts.metrics.record("events", 1)
        if not runs:
            about = {"correlation_id": event.correlation_id, "tenant": event.tenant}
            why = "it is a duplicate" if is_repeat else "no installation subscribes"
            log.debug("Nothing runs for %s: %s.", event.type, why, extra=about)
        return True

    def _is_new(self, event: Event) -> bool:
        if self._connection != self._store.connection:
            raise Unavailable("The store may have lost this event since it was delivered.")
        return event.seq > self._cursor and not self._read_ahead.has_read(event)


async def runs_for(store: Store, event: Event) -> list[PendingRun]:
    """One for each installation that subscribes. The catalog must be synced since the event."""
    runs = []
    for installation in list(store.catalog.installations.within(event.tenant).values()):
        app = installation.app
        version = store.catalog.version_for(installation)
        if version is None or not installation.was_there_for(event):
            continue
        if event.replay is not None and event.replay["app"] != app:
            continue
        if not version.subscriptions_are_understood:
            # The event may be the app's, and in any key's order. A worker that can tell ends the
            # run if it is not. Until then these runs wait, and then they go one at a time.
            runs.append(PendingRun(event.run_id(app), event.tenant, app, installation.id, "unread"))
            continue
        if event.blob and version.manifest.looks_into_events:
            event = await _with_body(store, event)
        subscription = version.manifest.subscription_for(event)
        if subscription is not None or event.replay is not None:  # a replay always gets an answer
            key = subscription.order_key(event) if subscription else None
            runs.append(PendingRun(event.run_id(app), event.tenant, app, installation.id, key))
    event.forget_parsed()
    return runs


async def _with_body(store: Store, event: Event) -> Event:
    try:
        return await store.events.fetch_body(event)
    except NotFound:  # an unreadable body passes every `match`, so its runs can report the loss
        return replace(event, blob="", body=b"?", content_type="")
