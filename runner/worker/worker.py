"""A worker: it takes its share of the partitions, and answers for them."""

import asyncio
import logging
import time
from typing import Any

from nats.aio.subscription import Subscription

from runner.errors import HookrunnerError, Outdated, Unavailable
from runner.pulse import until_pulse
from runner.runtime.programs import Programs
from runner.settings import Settings, cores
from runner.store.connection import Store
from runner.store.journal import Checkpoint, Journal
from runner.tasks import cancel
from runner.telemetry.metrics import Metrics
from runner.worker.attempts import Attempts
from runner.worker.backlog import lane_of
from runner.worker.delayed import follow_delayed
from runner.worker.ledger import LEASE_SECONDS
from runner.worker.partition import Partition, ResultsMark
from runner.worker.peers import Peers
from runner.worker.scheduler import Scheduler
from runner.worker.slot import Slot

log = logging.getLogger(__name__)

_BEAT_SECONDS = 1.0


class Worker:
    """`seat` names this worker, and is the same after a restart."""

    def __init__(
        self,
        seat: str,
        store: Store,
        programs: Programs,
        attempts: Attempts,
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self._seat, self._store, self._programs, self._attempts = seat, store, programs, attempts
        self._settings, self._metrics = settings, metrics
        self._scheduler = Scheduler(settings.max_processes, cores(), self._room, self._work)
        self._mark = ResultsMark()
        self._partitions: dict[int, Partition] = {}
        self._offers: dict[int, Subscription] = {}
        self._leaving: dict[int, asyncio.Task[None]] = {}
        self._standing: dict[int, tuple[int, float]] = {}
        self._changed = asyncio.Event()
        self._peers = Peers(seat, store.wire, self._changed.set)
        self._stopping = False
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        catalog = self._store.catalog
        catalog.installations.watchers.append(self._on_installation)
        catalog.apps.watchers.append(self._on_app)
        await self._store.calls.offer("warm", self._warm)
        await self._peers.join()
        await self._balance()
        self._tasks = [
            asyncio.create_task(self._keep_balance()),
            asyncio.create_task(follow_delayed(self._store)),
        ]

    def _partition_of(self, tenant: str) -> Partition | None:
        return self._partitions.get(self._store.layout.partition_of(tenant))

    def _room(self, tenant: str, app: str) -> int:
        partition, catalog = self._partition_of(tenant), self._store.catalog
        if partition is None or not partition.open:
            return 0
        installation = catalog.installations.get(tenant, app)
        version = installation and catalog.version_for(installation)
        if installation is None or version is None:
            return self._settings.max_concurrency  # its runs only have to be ended
        if installation.paused:
            return 0
        return min(version.manifest.limits.concurrency, self._settings.max_concurrency)

    async def _work(self, slot: Slot) -> None:
        if partition := self._partition_of(slot.run.tenant):
            await self._attempts.make(slot, partition)

    def _on_installation(self, tenant: str, app: str) -> None:
        if self._partition_of(tenant) is not None:
            installation = self._store.catalog.installations.get(tenant, app)
            self._scheduler.backlog.hasten_lane(
                lane_of(tenant, app), installation and installation.id
            )
            self._scheduler.reconsider(lane_of(tenant, app))
            self._scheduler.wake_at(0)

    def _on_app(self, _: str, name: str) -> None:
        catalog = self._store.catalog
        if (app := catalog.app(name)) and (version := catalog.versions.get(name, app.live)):
            self._programs.warm_soon(version)
        self._scheduler.reconsider()

    async def _warm(self, request: dict[str, Any], _: object) -> None:
        await self._store.catalog.sync()
        if version := self._store.catalog.versions.get(request["app"], request["version"]):
            await self._programs.warm(version)

    async def _keep_balance(self) -> None:
        while True:
            try:
                async with asyncio.timeout(until_pulse(_BEAT_SECONDS)):
                    await self._changed.wait()
            except TimeoutError:
                pass
            self._changed.clear()
            await self._peers.say("beats")
            try:
                await self._balance()
            except HookrunnerError as error:
                self._standing.clear()  # the others could not have renewed their leases either
                log.debug("The partitions cannot be looked at: %s", error)
            except Exception:
                log.exception("The partitions could not be shared out.")

    async def _balance(self) -> None:
        """Who holds what is only a matter of load. The journal alone keeps two workers apart."""
        for number, partition in list(self._partitions.items()):
            if partition.task is not None and partition.task.done() and number not in self._leaving:
                await self._forget(number)
        self._mark.seq = max(self._mark.seq, await self._store.results.last_seq())
        await self._store.catalog.sync()
        kept = [each for number, each in self._partitions.items() if number not in self._leaving]
        share = self._peers.share_of(self._store.layout.partitions)
        movable = [each for each in kept if each.longest_run < self._settings.drain_timeout]
        movable.sort(key=lambda each: (each.longest_run, len(each.slots)))
        for partition in movable[: max(0, len(kept) - share)]:
            self._leaving[partition.number] = asyncio.create_task(self._move(partition))
        if len(kept) < share or self._peers.in_doubt:  # in doubt, start timing the leases
            others = [x for x in range(self._store.layout.partitions) if x not in self._partitions]
            free = [x for x in await asyncio.gather(*map(self._if_free, others)) if x is not None]
            free.sort(key=lambda each: each[1].seat != self._seat)
            claims = (self._claim(*each) for each in free[: max(0, share - len(kept))])
            await asyncio.gather(*claims)
        self._metrics.record("partitions", len(self._partitions))
        self._metrics.record("running", len(self._scheduler.active))

    async def _if_free(self, number: int) -> tuple[int, Checkpoint, int] | None:
        checkpoint, seq = await Journal(self._store.wire, number).last()
        if self._standing.get(number, (None,))[0] != seq:
            self._standing[number] = (seq, time.monotonic())
        lapsed = time.monotonic() - self._standing[number][1] > LEASE_SECONDS
        if not checkpoint.owner or checkpoint.seat == self._seat or lapsed:
            return number, checkpoint, seq
        return None

    async def _claim(self, number: int, previous: Checkpoint, seq: int) -> None:
        if not seq:
            previous.results = self._mark.seq
        partition = Partition(number, self._store, self._scheduler, self._mark, self._metrics)
        try:
            await partition.claim(previous, seq, self._seat)
        except (Outdated, Unavailable):
            self._changed.set()
            await asyncio.sleep(0.05)
            return

        async def answer(request: dict[str, Any], _: object) -> Any:
            return await self._answer(partition, request)

        self._partitions[number] = partition
        self._offers[number] = await self._store.calls.offer(f"partition.{number}", answer)

    async def _answer(self, partition: Partition, request: dict[str, Any]) -> Any:
        if not partition.open or not partition.ledger.held:
            raise Unavailable("This tenant is moving to another worker. Try again shortly.")
        match request["do"]:
            case "terminate":
                return await self._scheduler.terminate(request["run_id"])
            case "wake":
                return await self._scheduler.wake(request["run_id"])
            case "erase":
                return await partition.erase(request["tenant"])
            case "floors":
                return partition.floors()
        raise Unavailable("This worker is of an older release. Upgrade it.")

    async def _move(self, partition: Partition) -> None:
        """No run is cut short for the sake of balance, and none holds its partition up for long."""
        try:
            if await partition.drain(self._settings.drain_timeout):
                await self._leave(partition, self._settings.drain_timeout)
                await self._peers.say("frees")
            elif not self._stopping:
                partition.reopen()
        finally:
            del self._leaving[partition.number]

    async def _leave(self, partition: Partition, patience: float) -> None:
        await partition.hand_back(patience)
        await self._forget(partition.number)

    async def _forget(self, number: int) -> None:
        self._partitions.pop(number, None)
        try:
            await self._offers.pop(number).unsubscribe()
        except Exception as error:  # the connection may be gone
            log.debug("A subscription did not end cleanly: %r", error)

    async def stop(self) -> None:
        """Drain the runs in flight, and hand every partition back."""
        self._stopping = True
        for partition in self._partitions.values():
            partition.open = False
        await cancel(self._tasks)
        await self._peers.say("leaves")
        deadline = time.monotonic() + self._settings.drain_timeout

        async def leave(partition: Partition) -> None:
            if moving := self._leaving.get(partition.number):
                await asyncio.wait([moving])
            if partition.number in self._partitions:
                await self._leave(partition, max(0, deadline - time.monotonic()))

        await asyncio.gather(*map(leave, list(self._partitions.values())))
        await self._peers.say("leaves")
        self._store.catalog.installations.watchers.clear()
        self._store.catalog.apps.watchers.clear()
        self._scheduler.close()
