"""Takes this worker's share of the partitions, and hands back what is over it.

Who holds what is only a matter of load. The journal alone keeps two workers apart.
"""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple

from runner.errors import HookrunnerError, Outdated, Unavailable
from runner.store.journal import Checkpoint
from runner.tasks import cancel
from runner.worker.lease import LEASE_SECONDS
from runner.worker.partition import Partition, claim
from runner.worker.parts import WorkerParts
from runner.worker.peers import Peers

log = logging.getLogger(__name__)

_BEAT_SECONDS = 1.0
_AFTER_A_LOST_RACE_SECONDS = 0.05
_AFTER_A_FAILURE_SECONDS = 4


class _Free(NamedTuple):
    """A partition that may be claimed, with its newest checkpoint and that checkpoint's place."""

    number: int
    checkpoint: Checkpoint
    seq: int


class _Sighting(NamedTuple):
    """The place of another worker's newest checkpoint, and when it was first seen."""

    seq: int
    since: float


class Balancer:
    def __init__(self, worker_id: str, parts: WorkerParts, drain_timeout: float) -> None:
        self._worker_id = worker_id
        self._parts = parts
        self._store = parts.store
        self._clock = parts.store.clock
        self._drain_timeout = drain_timeout
        self._held: dict[int, Partition] = {}
        self._moving: dict[int, asyncio.Task[None]] = {}
        self._sightings: dict[int, _Sighting] = {}
        self._changed = asyncio.Event()
        self._peers = Peers(
            worker_id, parts.store.signals("workers"), self._clock, self._changed.set
        )
        self._stopping = False

    @property
    def partitions(self) -> list[Partition]:
        return list(self._held.values())

    def partition_of(self, tenant: str) -> Partition | None:
        """If this worker holds it."""
        return self._held.get(self._store.layout.partition_of(tenant))

    async def start(self) -> None:
        await self._peers.join()
        await self._balance()

    async def keep_balance(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._clock.until_pulse(_BEAT_SECONDS)):
                    await self._changed.wait()
            self._changed.clear()
            if self._parts.backlog.failure is not None:
                await self._give_up_all()
                continue
            await self._peers.say("beats")
            try:
                await self._balance()
            except HookrunnerError as error:
                self._sightings.clear()  # the others could not have renewed their leases either
                log.debug("The partitions cannot be looked at: %s", error)
            except Exception:
                log.exception("The partitions could not be shared out.")

    async def _balance(self) -> None:
        for number, partition in list(self._held.items()):
            if partition.has_ended and number not in self._moving:
                del self._held[number]
        open_before = [partition for partition in self._held.values() if partition.is_open]
        connection = self._store.connection
        end_of_results = await self._store.results.last_seq()
        if connection == self._store.connection:
            for partition in open_before:
                partition.runs.note_end_of_results(end_of_results)
        await self._store.catalog.sync()
        kept = [each for number, each in self._held.items() if number not in self._moving]
        lacking = self._peers.share_of(self._store.layout.partitions) - len(kept)
        if lacking < 0:
            self._give_away(kept, -lacking)
        if lacking > 0 or self._peers.in_doubt:  # in doubt, start to time the others' leases
            free = await self._find_free()
            await asyncio.gather(*map(self._claim, free[: max(0, lacking)]))
        self._parts.metrics.record("partitions", len(self._held))
        self._parts.metrics.record("running", len(self._parts.scheduler.slots))
        self._parts.metrics.record("sandbox_memory_bytes", self._parts.memory.used)

    async def _find_free(self) -> list[_Free]:
        """Those that this worker held before its restart come first."""
        others = set(range(self._store.layout.partitions)) - self._held.keys()
        found = await asyncio.gather(*map(self._if_free, sorted(others)))
        free = [each for each in found if each is not None]
        return sorted(free, key=lambda each: each.checkpoint.worker_id != self._worker_id)

    async def _if_free(self, number: int) -> _Free | None:
        checkpoint, seq = await self._store.journal(number).last()
        now = self._clock.monotonic()
        if number not in self._sightings or self._sightings[number].seq != seq:
            self._sightings[number] = _Sighting(seq, now)
        lapsed = now - self._sightings[number].since > LEASE_SECONDS
        if not checkpoint.owner or checkpoint.worker_id == self._worker_id or lapsed:
            return _Free(number, checkpoint, seq)
        return None

    async def _claim(self, free: _Free) -> None:
        previous = free.checkpoint
        try:
            partition = await claim(free.number, self._parts, previous, free.seq, self._worker_id)
        except (Outdated, Unavailable):
            self._changed.set()
            await asyncio.sleep(_AFTER_A_LOST_RACE_SECONDS)
        else:
            self._held[free.number] = partition

    def _give_away(self, kept: list[Partition], count: int) -> None:
        """Those that will drain soonest, and none with a run that is older than the timeout."""
        now = self._clock.monotonic()

        def load(partition: Partition) -> tuple[float, int]:
            ages = [now - slot.began for slot in partition.slots()]
            return max(ages, default=0), len(ages)

        movable = [each for each in sorted(kept, key=load) if load(each)[0] < self._drain_timeout]
        for partition in movable[:count]:
            self._moving[partition.number] = asyncio.create_task(self._move(partition))

    async def _move(self, partition: Partition) -> None:
        """No run is cut short for the sake of balance. If one takes long, its partition stays."""
        try:
            if await partition.drain(self._drain_timeout):
                await self._leave(partition, self._drain_timeout)
                await self._peers.say("frees")
            elif not self._stopping:
                partition.reopen()
        finally:
            del self._moving[partition.number]

    async def _leave(self, partition: Partition, patience: float) -> None:
        await partition.hand_back(patience)
        self._held.pop(partition.number, None)

    def on_backlog_failure(self) -> None:
        for partition in self._held.values():
            partition.give_up()
        self._changed.set()

    async def _give_up_all(self) -> None:
        """Leave the partitions to other workers, until this one can keep a backlog again."""
        await cancel(self._moving.values())
        self._moving.clear()  # a task that had not begun has not removed itself
        await asyncio.gather(*(self._leave(each, 0) for each in list(self._held.values())))
        await self._peers.say("leaves")
        self._parts.metrics.record("partitions", 0)
        await asyncio.sleep(_AFTER_A_FAILURE_SECONDS)
        self._parts.backlog.try_again()

    def stop_starting(self) -> None:
        self._stopping = True
        for partition in self._held.values():
            partition.stop_starting()

    async def leave_all(self) -> None:
        """Once `keep_balance` has been stopped."""
        self.stop_starting()
        await self._peers.say("leaves")
        deadline = self._clock.monotonic() + self._drain_timeout

        async def leave(partition: Partition) -> None:
            if moving := self._moving.get(partition.number):
                await asyncio.wait([moving])
            if partition.number in self._held:
                await self._leave(partition, max(0, deadline - self._clock.monotonic()))

        await asyncio.gather(*map(leave, list(self._held.values())))
        await self._peers.say("leaves")  # again, so that the others look at what is free now
