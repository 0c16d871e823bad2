"""One partition while this worker holds it, from its claim to its hand-back."""

import asyncio
import logging

from runner.errors import HookrunnerError, Unavailable
from runner.store.calls import Offer
from runner.store.journal import Checkpoint
from runner.store.partitions import Floors, Heard, Wanted
from runner.tasks import cancel, first_failure
from runner.worker.callers import Callers
from runner.worker.checkpointer import Checkpointer
from runner.worker.dispatcher import Dispatcher
from runner.worker.lease import Lease
from runner.worker.parts import WorkerParts
from runner.worker.recovery import Recovery
from runner.worker.runs import PartitionRuns
from runner.worker.slot import Slot
from runner.worker.ticker import Ticker

log = logging.getLogger(__name__)

_HAND_BACK_SECONDS = 3


async def claim(
    number: int, parts: WorkerParts, previous: Checkpoint, seq: int, worker_id: str
) -> "Partition":
    """Raises Outdated if the journal has moved on since `previous`, whose place is `seq`."""
    lease = Lease(parts.store.journal(number), parts.store.clock, previous, seq)
    await lease.claim(worker_id)
    return Partition(number, parts, lease, after_crash=bool(previous.owner))


class Partition:
    """Recovers the partition, and then keeps its dispatcher and its checkpointer going."""

    def __init__(self, number: int, parts: WorkerParts, lease: Lease, after_crash: bool) -> None:
        self.number = number
        self._parts = parts
        self._store = parts.store
        self._lease = lease
        self._checkpointer = Checkpointer(
            number, self._store.journal(number), lease, parts.backlog, self._store.clock
        )
        self.runs = PartitionRuns(number, parts, self._checkpointer, after_crash)
        self.ticker = Ticker(number, parts, self.runs)
        self._recovered = False
        self._draining = False
        self._lost = False
        self._offer: Offer | None = None
        self._is_ending = False
        self._interrupted: set[Slot] = set()
        self._reading = asyncio.create_task(self._read())
        self._serving = asyncio.create_task(self._serve())

    @property
    def is_open(self) -> bool:
        """Whether its runs may start."""
        return self._recovered and not self._draining and not self._lost

    @property
    def has_ended(self) -> bool:
        return self._serving.done()

    async def _read(self) -> None:
        self._offer = await self._store.partitions.offer(self.number, self)
        backlog = self._parts.backlog
        recovered = await Recovery(self._store, backlog, self.number, self._lease.last).run()
        for run in recovered.changed.values():
            self._checkpointer.note(run)
        for run_id in recovered.ended:
            self._checkpointer.note_done(run_id, journaled=True)
        dispatcher = Dispatcher(
            self.number, self._parts, self.runs, self._checkpointer, recovered.marks
        )
        self.runs.begin(recovered.marks, dispatcher.read_to)
        self._checkpointer.begin(dispatcher.marks)
        self._callers = Callers(
            self._parts, self.runs, dispatcher.dispatch_early, self._check_answerable
        )
        # After a loss, a new result could land before the old mark, where no takeover would look.
        await self._checkpointer.flush()
        self._recovered = True
        backlog.release(self.number, lambda lane: self._store.catalog.installed(lane) is None)
        self._parts.timers.look_now()
        tasks = [
            asyncio.create_task(work) for work in (dispatcher.follow(), self.ticker.keep_ticking())
        ]
        try:
            await first_failure(tasks)
        finally:
            await cancel(tasks)

    async def _serve(self) -> None:
        tasks = [self._reading, asyncio.create_task(self._checkpointer.keep_writing())]
        try:
            await first_failure(tasks)
        except HookrunnerError as error:
            log.warning("Partition %d is given up for now: %s", self.number, error)
        except Exception:
            log.exception("Partition %d failed, and will be taken up again.", self.number)
        finally:
            self._is_ending = True
            self.give_up()
            self.runs.drop()  # first, so that a `terminate` starts no more tasks
            await self._interrupt(*tasks)
            self.runs.drop()
            self.runs.gates.close()
            if self._offer is not None:
                await self._offer.withdraw()

    async def _interrupt(self, *others: "asyncio.Task[None]") -> None:
        slots = self.slots()
        self._interrupted.update(slots)
        await _abandon(slots, *others)

    async def _stop_serving(self) -> None:
        """If it is ending already, it is left to clean up."""
        if not self._is_ending:
            self._serving.cancel()
        await asyncio.wait([self._serving])

    def slots(self, tenant: str | None = None) -> list[Slot]:
        """Its runs in flight, or one tenant's."""
        partition_of = self._store.layout.partition_of
        return [
            slot
            for slot in self._parts.scheduler.slots
            if partition_of(slot.run.tenant) == self.number and tenant in (None, slot.run.tenant)
        ]

    # What other processes ask.

    def _check_answerable(self) -> None:
        if not self.is_open or not self._lease.held:
            raise Unavailable("This tenant is moving to another worker. Try again shortly.")

    async def terminate(self, run_id: str) -> bool:
        self._check_answerable()
        return await self._parts.scheduler.terminate(run_id)

    def wake(self, run_id: str) -> None:
        self._check_answerable()
        self._parts.timers.wake(run_id)

    async def retry_now(self, failed_attempts: dict[str, int]) -> list[str]:
        self._check_answerable()
        due = [id for id, attempt in failed_attempts.items() if self.runs.retry_now(id, attempt)]
        await self.runs.flush()  # or a takeover would put them back to their old times
        return due

    async def first_result(self, wanted: Wanted) -> Heard:
        self._check_answerable()
        return await self._callers.first_result(wanted)

    async def erase(self, tenant: str) -> None:
        self._check_answerable()
        await self._store.catalog.sync()
        while slots := self.slots(tenant):
            self.runs.drop(tenant)
            await _abandon(slots)
            await asyncio.sleep(0)  # for the scheduler to free their slots
        await self.runs.erase(tenant)

    def floors(self) -> Floors:
        self._check_answerable()
        cursor = self._lease.last.marks.cursor
        return Floors(cursor, self._parts.backlog.oldest_events(self.number))

    def finished_among(self, seqs: list[int]) -> list[int]:
        self._check_answerable()
        cursor = self._lease.last.marks.cursor
        return [seq for seq in seqs if seq <= cursor and not self._parts.backlog.needs_event(seq)]

    # Leaving.

    def stop_starting(self) -> None:
        self._draining = True

    def reopen(self) -> None:
        self._draining = False
        self._parts.scheduler.reconsider()

    def give_up(self) -> None:
        """Stop at once, with no more checkpoints. It must still be handed back."""
        self._lost = True
        self._lease.let_go()

    async def drain(self, patience: float) -> bool:
        """Start no more runs, and say whether those in flight have ended in time."""
        self.stop_starting()
        tasks = [slot.task for slot in self.slots()]
        if not tasks:
            return True
        _, unfinished = await asyncio.wait(tasks, timeout=patience)
        return not unfinished

    async def hand_back(self, patience: float) -> None:
        """Let the runs in flight end, write everything down, and free the lease."""
        self.stop_starting()
        try:
            await cancel([self._reading])
            if not await self.drain(patience):
                await self._interrupt()
            async with asyncio.timeout(_HAND_BACK_SECONDS):
                if self._recovered and not self._lost:
                    await self._checkpointer.flush()
                await self._stop_serving()
                cut_short = [slot.run for slot in self._interrupted if slot.task.cancelled()]
                await self._lease.hand_back(cut_short)
        except (TimeoutError, HookrunnerError):
            log.warning("Partition %d was not handed back. Its lease will run out.", self.number)
        finally:
            await cancel([self._serving])


async def _abandon(slots: list[Slot], *others: "asyncio.Task[None]") -> None:
    """Stop the work on some runs, with no result."""
    for slot in slots:
        slot.abandon()
    await cancel([*others, *(slot.task for slot in slots)])
