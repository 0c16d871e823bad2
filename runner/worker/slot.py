"""A run in the worker's hands."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any

from runner.model.runs import TERMINATED, PendingRun
from runner.sandbox.job import Interruption
from runner.sandbox.supervisor import Supervisor

Work = Callable[["Slot"], Coroutine[Any, Any, None]]


class Slot:
    """Holds one run while it has its turn, with the task that works on it."""

    def __init__(self, run: PendingRun, quiet: bool, began: float, work: Work) -> None:
        self.run = run
        """As it was before its handler started."""
        self.quiet = quiet
        self.began = began
        self._sandbox: Supervisor | None = None
        self._interruptible = False
        self._terminating = False
        self._why: Interruption | None = None
        self._abandoned = False
        # An empty context, since whatever led to this start may be inside another run's span.
        self.task = asyncio.create_task(work(self), context=Context())

    def refresh(self, run: PendingRun) -> None:
        self.run = run

    def watch(self, sandbox: Supervisor) -> None:
        self._sandbox = sandbox

    @property
    def has_sandbox(self) -> bool:
        return self._sandbox is not None

    def wants_cpu(self) -> bool:
        return self._sandbox is None or self._sandbox.wants_cpu()

    def memory(self) -> int | None:
        return None if self._sandbox is None else self._sandbox.memory()

    @property
    def terminating(self) -> bool:
        return self._terminating

    @property
    def termination(self) -> Interruption:
        """What a terminated run ends with."""
        return self._why or Interruption(TERMINATED, "The run was terminated.")

    def terminate(self, why: Interruption | None = None) -> None:
        """Stop the handler if it is running, or keep it from starting."""
        if self._interruptible and not self._terminating:
            self.task.cancel()
        self._terminating = True
        self._why = why

    def abandon(self) -> None:
        """The task is about to be cancelled for good, and must not take that for `terminate`."""
        self._abandoned = True

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """In here, `terminate` raises an Interruption. Outside it cuts nothing short."""
        self._interruptible = True
        try:
            yield
        except asyncio.CancelledError:
            if not self._terminating or self._abandoned or self.task.uncancel():
                raise
            raise self.termination from None
        finally:
            self._interruptible = False
