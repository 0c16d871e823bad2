"""Holds a handler's calls to what the worker may still do for its run."""

import asyncio

from runner.model.runs import TERMINATED, PendingRun
from runner.runtime.context import Effect, Guard
from runner.sandbox.job import Interruption
from runner.store.connection import Store
from runner.store.erasure import erase_if_removed
from runner.worker.runs import PartitionRuns


def crashed() -> Interruption:
    return Interruption("internal", "The worker stopped during this attempt.")


def removed() -> Interruption:
    return Interruption(TERMINATED, "The installation was removed.")


class RunGuard(Guard):
    """No call is made without the partition's lease, or for an installation that is gone."""

    def __init__(self, store: Store, runs: PartitionRuns, run: PendingRun) -> None:
        self._store = store
        self._runs = runs
        self._run = run
        self._journaled: asyncio.Future[None] | None = None
        self._has_written = False

    async def start(self, quiet: bool) -> None:
        """Mark the run as running, and return once its handler may start.

        A run that will call outside needs its start in the journal by then, so that write begins
        now. A busy tenant's runs also wait for it, which keeps them in step and is cheaper in all.
        """
        if self._runs.start(self._run):
            await self._journal_start()
        elif self._runs.is_likely_to_call(self._run):
            self._journaled = self._runs.flush_soon()
            if not quiet:
                await self._journal_start()
        await self._runs.hold_lease()

    async def before_call(self, effect: Effect) -> None:
        # Journal the start before the first external call, so that a crash uses up an attempt.
        if effect == "outside":
            self._runs.note_outside_call(self._run)
            await self._journal_start()
        await self._runs.hold_lease()
        if self._store.catalog.installed(self._run.lane) is None:
            raise removed()
        if effect == "installation":
            self._has_written = True

    async def before_write(self) -> None:
        await self._runs.hold_lease()

    async def _journal_start(self) -> None:
        self._journaled = self._journaled or self._runs.flush_soon()
        if not self._journaled.done():
            await asyncio.shield(self._journaled)  # other calls of the run may wait for it too

    async def erase_late_writes(self) -> None:
        """A write may have landed after an uninstall that this worker had not yet heard of."""
        if self._has_written:
            await self._runs.until_stored(lambda: erase_if_removed(self._store, self._run.lane))
