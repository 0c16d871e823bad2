"""Stores an event for each tick of one partition's schedules.

A tick's event comes first, and then the note that it was made. A worker that stops between the two
leaves the tick to be made again, and the store drops that copy.
"""

import asyncio
import heapq
import logging
from collections import defaultdict
from typing import NamedTuple

from runner.errors import HookrunnerError, LimitReached
from runner.model import ticks
from runner.model.catalog import Installation
from runner.model.events import event_seq_of
from runner.model.ticks import Progress
from runner.store.collections import SCHEDULES
from runner.store.timetables import timetables_of
from runner.worker.parts import WorkerParts
from runner.worker.runs import PartitionRuns

log = logging.getLogger(__name__)

_AFTER_AN_OUTAGE_SECONDS = 1
_AFTER_A_FAULT_SECONDS = 10
_STALE_ENTRIES = 100


class _Name(NamedTuple):
    tenant: str
    app: str
    schedule: str


class Ticker:
    """Keeps only when to look at each schedule next. A look reads all else afresh."""

    def __init__(self, partition: int, parts: WorkerParts, runs: PartitionRuns) -> None:
        self._partition = partition
        self._parts = parts
        self._store = parts.store
        self._catalog = parts.store.catalog
        self._runs = runs
        self._progress = parts.store.table(SCHEDULES)
        self._looks: dict[_Name, float] = {}
        self._in_order: list[tuple[float, _Name]] = []
        """A heap of the looks. It also has stale ones, which `_looks` no longer agrees with."""
        self._names_by_app = defaultdict[str, set[str]](set)
        """Of every schedule that it has planned, so that it notices one that has gone."""
        self._changed = asyncio.Event()

    def reconsider(self, installation: Installation) -> None:
        """It is new, or its version, its iparams or its pause may have changed."""
        version = self._catalog.version_for(installation)
        current = {schedule.name for schedule in version.manifest.schedule} if version else set()
        known = self._names_by_app[installation.app]
        known |= current
        for schedule in known:
            name = _Name(installation.tenant, installation.app, schedule)
            if schedule in current or name in self._looks:
                self._plan(name, 0)

    def _plan(self, name: _Name, when: float) -> None:
        if name in self._looks and self._looks[name] <= when:
            return
        self._looks[name] = when
        heapq.heappush(self._in_order, (when, name))
        if len(self._in_order) > 2 * len(self._looks) + _STALE_ENTRIES:
            self._in_order = sorted((when, name) for name, when in self._looks.items())
        self._changed.set()

    async def keep_ticking(self) -> None:
        for installation in self._catalog.installations.all():
            if self._store.layout.partition_of(installation.tenant) == self._partition:
                self.reconsider(installation)
        while True:
            name = await self._next_due()
            if (again := await self._look_or_put_off(name)) is not None:
                self._plan(name, again)

    async def _next_due(self) -> _Name:
        clock = self._store.clock
        while True:
            self._changed.clear()
            while self._in_order and self._in_order[0][0] <= clock.now():
                when, name = heapq.heappop(self._in_order)
                if self._looks.get(name) == when:
                    del self._looks[name]
                    return name
            if not self._in_order:
                await self._changed.wait()
                continue
            alarm = clock.set_alarm(self._in_order[0][0], self._changed.set)
            try:
                await self._changed.wait()
            finally:
                alarm.cancel()

    async def _look_or_put_off(self, name: _Name) -> float | None:
        about = {"tenant": name.tenant, "app": name.app}
        try:
            return await self._look(name)
        except LimitReached as error:
            log.warning("The schedule %s is late. %s", name.schedule, error, extra=about)
        except HookrunnerError as error:
            log.debug("The schedule %s is late. %s", name.schedule, error, extra=about)
            return self._store.clock.now() + _AFTER_AN_OUTAGE_SECONDS
        except Exception:
            log.exception("The schedule %s could not tick.", name.schedule, extra=about)
        return self._store.clock.now() + _AFTER_A_FAULT_SECONDS

    async def _look(self, name: _Name) -> float | None:
        """Make the tick that is owed, if one is. Gives when to look again, or None for never."""
        await self._parts.scheduler.let_others_go_first()
        await self._runs.hold_lease()
        await self._catalog.sync_for_delivery()
        installation = self._catalog.installations.get(name.tenant, name.app)
        if installation is None or self._catalog.is_stopped(installation):
            return None
        timetables, live_since = timetables_of(self._store, installation)
        entry = await self._progress.read(ticks.key_of(installation, name.schedule))
        if (timetable := timetables.get(name.schedule)) is None:
            if entry.record is not None and self._is_understood(installation):
                # If it comes back, it is owed nothing from the time between.
                await self._progress.replace(entry, {**entry.record, "rule": ""})
            return None
        running_since = self._catalog.running_since(installation)
        progress = ticks.in_force(entry.record, timetable, installation, live_since, running_since)
        latest = self._store.clock.now() - timetable.offset
        if (at := timetable.last_between(progress["after"], latest)) is not None:
            progress = await self._tick(installation, name.schedule, at, progress)
        if progress != entry.record:
            await self._progress.replace(entry, progress)
        return timetable.next_after(progress["after"]) + timetable.offset

    def _is_understood(self, installation: Installation) -> bool:
        version = self._catalog.version_for(installation)
        return version is not None and not version.unknown_keys

    async def _tick(
        self, installation: Installation, name: str, at: float, progress: Progress
    ) -> Progress:
        unfinished = await self._unfinished_run(installation, name, progress["run_id"])
        event = ticks.tick_event(
            installation, name, at, progress["previous_at"], skipped_for=unfinished
        )
        await self._store.room.for_event(event.tenant, len(event.body))
        await self._runs.hold_lease()
        stored, _ = await self._store.events.append(event)
        if stored.tick is not None and stored.tick["skipped_for"]:
            return {**progress, "after": at}
        run_id = stored.run_id(installation.app)
        return {**progress, "after": at, "previous_at": at, "run_id": run_id}

    async def _unfinished_run(
        self, installation: Installation, name: str, last: str | None
    ) -> str | None:
        """The last tick's event may be stored, and not yet have become a run."""
        tenant = installation.tenant
        if last is not None and event_seq_of(last) > self._runs.read_to(tenant):
            is_stored = await self._store.events.of_run(last, installation.app) is not None
            if is_stored and event_seq_of(last) > self._runs.read_to(tenant):
                return last
        return self._parts.backlog.first_with_key(installation.lane, ticks.order_key_of(name))
