"""What the partitions of one worker share."""

from dataclasses import dataclass

from runner.runtime.pacing import Paces
from runner.store.backlog import Backlog
from runner.store.connection import Store
from runner.telemetry.metrics import Metrics
from runner.worker.event_cache import EventCache
from runner.worker.memory import MemoryBudget
from runner.worker.scheduler import Scheduler
from runner.worker.timers import Timers


@dataclass(frozen=True, slots=True)
class WorkerParts:
    store: Store
    backlog: Backlog
    event_cache: EventCache
    scheduler: Scheduler
    memory: MemoryBudget
    timers: Timers
    metrics: Metrics
    paces: Paces | None
