"""Lists installations' schedules with their next times, and runs one now."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

from runner.errors import NotFound
from runner.ingress.intake import Intake
from runner.model import ticks
from runner.model.base import Page
from runner.model.catalog import Installation
from runner.model.documents import suggestion
from runner.model.names import digest
from runner.model.schedules import NEXT_TIMES, Schedule
from runner.model.views import ScheduleView, StartedRun
from runner.operations.access import Actor
from runner.operations.installations import Installations
from runner.operations.paging import page_of
from runner.operations.parts import Operation, Parts
from runner.store.collections import SCHEDULES
from runner.store.timetables import timetables_of


class Schedules(Operation):
    def __init__(self, parts: Parts, installations: Installations, intake: Intake) -> None:
        super().__init__(parts)
        self._installations = installations
        self._intake = intake
        self._progress = parts.store.table(SCHEDULES)

    def _of(self, installation: Installation) -> list[Schedule]:
        version = self._catalog.version_for(installation)
        return version.manifest.schedule if version and not version.unknown_keys else []

    async def page(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[ScheduleView]:
        actor.require("read", tenant=tenant, app=app)
        found = (
            (each, schedule)
            for each in self._installations_seen_by(actor, tenant, app)
            for schedule in self._of(each)
        )
        page = page_of(found, _sort_key, limit, cursor)
        views = [await self._view(*each) for each in page.items]
        return Page(items=[view for view in views if view is not None], next=page.next)

    async def _view(self, installation: Installation, schedule: Schedule) -> ScheduleView | None:
        """None if a deploy has just removed it."""
        stored = await self._progress.get(ticks.key_of(installation, schedule.name))
        timetables, live_since = timetables_of(self._store, installation)
        if (timetable := timetables.get(schedule.name)) is None:
            return None
        running_since = self._catalog.running_since(installation)
        is_stopped = self._catalog.is_stopped(installation)
        progress = ticks.in_force(stored, timetable, installation, live_since, running_since)
        after = max(progress["after"], self._clock.now() - timetable.offset)
        times = list(islice(timetable.times_after(after), NEXT_TIMES))
        if (late := timetable.last_between(progress["after"], after)) is not None:
            times = [late, *times[:-1]]
        return ScheduleView(
            tenant=installation.tenant,
            app=installation.app,
            name=schedule.name,
            when=schedule.describe(),
            timezone=timetable.zone,
            paused=is_stopped,
            next=[] if is_stopped else [datetime.fromtimestamp(at, UTC) for at in times],
            offset_seconds=timetable.offset,
            last_run_id=progress["run_id"],
        )

    async def run_now(
        self, actor: Actor, tenant: str, app: str, name: str, once: str = ""
    ) -> StartedRun:
        """An extra tick, which waits for any unfinished one, and moves no other.

        Requests with the same `once` share one tick.
        """
        installation = self._installations.find(actor, "install", tenant, app)
        names = [schedule.name for schedule in self._of(installation)]
        if name not in names:
            raise NotFound(f"{app} has no schedule {name[:80]!r}. {suggestion(name, names)}")
        stored = await self._progress.get(ticks.key_of(installation, name))
        previous_at = stored["previous_at"] if stored else None
        event = ticks.tick_event(installation, name, self._clock.now(), previous_at, by_hand=True)
        await self._intake.check_quota(tenant, len(event.body))
        if once:  # the store drops a second event with one ID
            event = replace(event, id=f"tick_{digest(installation.id, name, once)[:24]}")
        event, _ = await self._store.events.append(event)
        run_id = event.run_id(app)
        await self._audit(actor, "run_schedule", tenant, app, schedule=name, run_id=run_id)
        return StartedRun(run_id=run_id, correlation_id=event.correlation_id)


def _sort_key(pair: tuple[Installation, Schedule]) -> str:
    installation, schedule = pair
    return f"{installation.tenant} {installation.app} {schedule.name}"
