"""What the worker knows of one attempt while it makes it."""

import time
from dataclasses import dataclass, field

from runner.model.catalog import Version
from runner.model.events import Event
from runner.runtime.host import RunHost
from runner.sandbox.job import Job
from runner.worker.partition import Partition
from runner.worker.slot import Slot


@dataclass(slots=True)
class Attempt:
    slot: Slot
    partition: Partition
    event: Event
    started: float = field(default_factory=time.time)
    version: Version | None = None
    job: Job | None = None
    host: RunHost | None = None
    budgets: list[str] = field(default_factory=list)
    start_is_written: bool = False

    async def before_call(self, reaches_outside: bool) -> None:
        """Nothing happens without the lease, and nothing outside that a crash would not count."""
        if reaches_outside and not self.start_is_written:
            await self.partition.ledger.flush()
            self.start_is_written = True
        await self.partition.ledger.hold()
