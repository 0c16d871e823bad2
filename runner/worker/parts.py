"""What the partitions of one worker share."""

from dataclasses import dataclass

from runner.store.backlog import Backlog
from runner.store.connection import Store
from runner.telemetry.metrics import Metrics
from runner.worker.event_cache import EventCache
from runner.worker.scheduler import Scheduler
from runner.worker.timers import Timers


class NewestResult:
    """The place of the newest result that this worker knows to be stored."""

    def __init__(self) -> None:
        self._seq = 0

    @property
    def seq(self) -> int:
        return self._seq

    def advance(self, seq: int) -> None:
        self._seq = max(self._seq, seq)


@dataclass(frozen=True, slots=True)
class WorkerParts:
    store: Store
    backlog: Backlog
    event_cache: EventCache
    scheduler: Scheduler
    timers: Timers
    newest_result: NewestResult
    metrics: Metrics
