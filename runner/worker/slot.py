"""A run in the worker's hands."""

import asyncio
from dataclasses import dataclass

from runner.model.runs import PendingRun
from runner.sandbox.supervisor import Supervisor


@dataclass(slots=True, eq=False)
class Slot:
    run: PendingRun
    quiet: bool
    began: float
    task: "asyncio.Task[None] | None" = None
    supervisor: Supervisor | None = None
    executing: bool = False
    """Whether cancelling the task only stops the handler, and cuts no publish short."""
    terminate: bool = False
    may_make_way: bool = True
    """Not if the next run's budget check should see what this one cost."""
    made_way: bool = False
    """Its handler has ended, and another may run in its place while its result is stored."""

    def wants_cpu(self) -> bool:
        return self.supervisor is None or self.supervisor.wants_cpu()
