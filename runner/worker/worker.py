"""A worker: it puts its parts together, and tells them of changes in the catalog."""

import asyncio
import logging
from typing import Any

from runner import machine
from runner.errors import HookrunnerError
from runner.model.catalog import ALL
from runner.model.notices import NONE
from runner.model.runs import Lane
from runner.runtime.accounts.accounts import Accounts
from runner.runtime.context import Services
from runner.runtime.programs import Programs
from runner.settings import Settings, cores
from runner.store.backlog import Backlog
from runner.store.catalog import Shelf, Watcher
from runner.store.connection import Store
from runner.tasks import Tasks, cancel
from runner.telemetry.export import Export
from runner.telemetry.metrics import Metrics
from runner.worker.admission import Admission, concurrency_of
from runner.worker.balancer import Balancer
from runner.worker.event_cache import EventCache
from runner.worker.health import HealthWatch
from runner.worker.hooks import Hooks
from runner.worker.lifecycle import TurnParts, take_turn
from runner.worker.memory import MemoryBudget
from runner.worker.parts import WorkerParts
from runner.worker.reporter import Reporter
from runner.worker.scheduler import Scheduler
from runner.worker.slot import Slot
from runner.worker.timers import Timers
from runner.worker.waits import Waits

log = logging.getLogger(__name__)


def memory_budget_of(settings: Settings) -> int:
    """The other half is for the service itself, its snapshots and NATS."""
    return settings.memory_budget or machine.memory() // 2


class Worker:
    """Runs the events of its share of the partitions. Its ID is the same after a restart."""

    def __init__(
        self,
        worker_id: str,
        store: Store,
        programs: Programs,
        services: Services,
        accounts: Accounts,
        settings: Settings,
        metrics: Metrics,
        export: Export,
    ) -> None:
        self._store = store
        self._programs = programs
        self._max_concurrency = settings.max_concurrency
        clock = store.clock
        backlog = Backlog()
        admission = Admission(settings.max_processes, cores(), clock)
        self._rewinders = programs.executor.rewinders
        memory = MemoryBudget(
            memory_budget_of(settings), clock, self._memory_limit_of, self._rewinders.keep_within
        )
        scheduler = Scheduler(backlog, admission, memory, clock, self._concurrency_of, self._work)
        self._parts = WorkerParts(
            store=store,
            backlog=backlog,
            event_cache=EventCache(clock),
            scheduler=scheduler,
            timers=Timers(backlog, clock),
            memory=memory,
            metrics=metrics,
            paces=services.paces,
        )
        self._turn_parts = TurnParts(
            store=store,
            programs=programs,
            accounts=accounts,
            services=services,
            settings=settings,
            scheduler=scheduler,
            waits=Waits(store, services.governor.approvals, services.awaited),
            reporter=Reporter(store, services.governor.budgets, settings, metrics, export),
            health=HealthWatch(store, settings.hold_after_failures, self._is_ours),
        )
        self._balancer = Balancer(worker_id, self._parts, settings.drain_timeout)
        self._hooks = Hooks(self._turn_parts)
        self._tasks = Tasks()
        backlog.watch_for_failure(self._on_backlog_failure)

    @property
    def trouble(self) -> str | None:
        """What keeps it from working, apart from the store."""
        return self._parts.backlog.failure

    async def start(self) -> None:
        catalog = self._store.catalog
        for shelf, watcher in self._watchers():
            shelf.watch(watcher)
        for version in catalog.versions.all():
            self._warn_if_not_understood(version.app, str(version.number))
        await self._store.calls.offer("warm", self._warm)
        await self._hooks.start()
        await self._balancer.start()
        self._tasks.start(self._balancer.keep_balance())
        self._tasks.start(self._store_delayed_events())

    async def stop(self) -> None:
        """Drain the runs in flight, and hand every partition back."""
        self._balancer.stop_starting()
        await cancel(self._tasks)
        await asyncio.gather(self._hooks.stop(), self._balancer.leave_all())
        await self._turn_parts.health.close()
        for shelf, watcher in self._watchers():
            shelf.unwatch(watcher)
        parts = self._parts
        for part in (parts.scheduler, parts.timers, parts.event_cache, parts.backlog):
            part.close()

    def _watchers(self) -> list[tuple[Shelf[Any], Watcher]]:
        catalog = self._store.catalog
        return [
            (catalog.installations, self._on_installation),
            (catalog.apps, self._on_app),
            (catalog.versions, self._warn_if_not_understood),
            (catalog.secrets, self._on_secret),
            (catalog.grants, self._on_grants),
            (catalog.standings, self._on_standing),
            (catalog.suspensions, self._on_suspension),
        ]

    def _is_ours(self, lane: Lane) -> bool:
        is_installed = self._store.catalog.installed(lane) is not None
        return is_installed and self._balancer.partition_of(lane.tenant) is not None

    def _concurrency_of(self, lane: Lane) -> int:
        partition = self._balancer.partition_of(lane.tenant)
        if partition is None or not partition.is_open:
            return 0
        return concurrency_of(lane, self._store.catalog, self._max_concurrency)

    def _memory_limit_of(self, lane: Lane) -> int:
        installed = self._store.catalog.installed(lane)
        return installed[1].manifest.limits.memory if installed else 0

    def _on_backlog_failure(self) -> None:
        self._parts.scheduler.forget_ready()
        self._parts.event_cache.clear()
        self._balancer.on_backlog_failure()

    async def _work(self, slot: Slot) -> None:
        if partition := self._balancer.partition_of(slot.run.tenant):
            await take_turn(self._turn_parts, slot, partition.runs)

    def _on_installation(self, tenant: str, app: str) -> None:
        self._rewinders.retire(lambda lane: lane.tenant == tenant and lane.app == app)
        if (partition := self._balancer.partition_of(tenant)) is None:
            return
        installation = self._store.catalog.installations.get(tenant, app)
        self._parts.timers.wake_removed(tenant, app, installation.id if installation else None)
        self._parts.scheduler.reconsider(tenant)
        partition.runs.gates.release(app, tenant)
        if installation is not None:
            partition.ticker.reconsider(installation)

    def _on_app(self, _: str, name: str) -> None:
        self._rewinders.retire(lambda lane: lane.app == name)
        catalog = self._store.catalog
        if (app := catalog.app(name)) and (version := catalog.versions.get(name, app.live)):
            self._programs.warm_soon(version)
            if canary := app.canary and catalog.versions.get(name, app.canary.version):
                self._programs.warm_soon(canary)
            if any(each.manifest.schedule for each in catalog.versions.within(name).values()):
                self._reconsider_schedules(name)
        for partition in self._balancer.partitions:
            partition.runs.gates.release(name)
        self._parts.scheduler.reconsider()

    def _on_secret(self, app: str, _: str) -> None:
        self._rewinders.retire(lambda lane: lane.app == app)
        for partition in self._balancer.partitions:
            partition.runs.gates.release_lacking(lambda lane: lane.app == app)

    def _on_grants(self, tenant: str, installation: str) -> None:
        if partition := self._balancer.partition_of(tenant):
            partition.runs.gates.release_lacking(lambda lane: lane.installation == installation)

    def _on_standing(self, tenant: str, installation: str) -> None:
        standing = self._store.catalog.standings.get(tenant, installation)
        partition = self._balancer.partition_of(tenant)
        if partition is not None and not (standing and standing.on_hold):
            partition.runs.gates.probes.release(lambda lane: lane.installation == installation)

    def _on_suspension(self, tenant: str, app: str) -> None:
        if tenant == NONE:
            self._on_app(ALL, app)
        else:
            self._on_installation(tenant, app)

    def _reconsider_schedules(self, app: str) -> None:
        for installation in self._store.catalog.installations.all():
            if installation.app == app and (
                partition := self._balancer.partition_of(installation.tenant)
            ):
                partition.ticker.reconsider(installation)

    def _warn_if_not_understood(self, app: str, number: str) -> None:
        try:
            if version := self._store.catalog.versions.get(app, number):
                version.check_understood()
        except HookrunnerError as error:
            log.error("%s Until then, its runs wait.", error)

    async def _warm(self, request: dict[str, Any], _: object) -> None:
        await self._store.catalog.sync()
        if version := self._store.catalog.versions.get(request["app"], request["version"]):
            await self._programs.warm(version)

    async def _store_delayed_events(self) -> None:
        while True:
            try:
                await self._store.delayed.store_as_they_come_due()
            except Exception as error:
                level = logging.DEBUG if isinstance(error, HookrunnerError) else logging.WARNING
                log.log(level, "Delayed events cannot be read yet: %r", error)
                await asyncio.sleep(1)
