"""Serves those who wait for a run's first result: `invoke`, and a sender that wants a reply.

The run is an ordinary one, and keeps its limits. It only goes to the front of its line.
"""

import asyncio
from collections.abc import Awaitable, Callable

from runner.model.events import event_seq_of
from runner.model.runs import BUSY, PAUSED, PendingRun, Result
from runner.sandbox.job import Interruption
from runner.store.partitions import ELSEWHERE, Heard, Wanted
from runner.worker.guard import crashed
from runner.worker.parts import WorkerParts
from runner.worker.runs import PartitionRuns

_HEAD_START_SECONDS = 0.005
"""With no backlog the run starts by itself within this time, and to help would only cost CPU."""
_PATIENCE_SECONDS = 0.5
"""How long a run may stand first in line before its installation counts as busy."""
_LOOK_SECONDS = 0.05
_BUSY = (
    "The run could not start at once: the installation is at its `concurrency`, its throttle or a "
    "vendor's rate, an earlier event may have the same order key, or the worker is full."
)


def _has_a_result(run: PendingRun) -> bool:
    return run.attempt > 1 or run.waits > 0


class Callers:
    """For one partition. `check_open` raises once its runs may no longer start here."""

    def __init__(
        self,
        parts: WorkerParts,
        runs: PartitionRuns,
        dispatch_early: Callable[[Wanted, bool], Awaitable[None]],
        check_open: Callable[[], None],
    ) -> None:
        self._parts = parts
        self._runs = runs
        self._dispatch_early = dispatch_early
        self._check_open = check_open

    async def first_result(self, wanted: Wanted) -> Heard:
        run = self._parts.backlog.get(wanted.run_id)
        if self._is_past(wanted, run):
            return Heard(ELSEWHERE)
        began = self._parts.store.clock.monotonic()
        with self._runs.next_result(wanted.run_id) as result:
            await asyncio.wait([result], timeout=_HEAD_START_SECONDS)
            if not result.done():
                await self._dispatch_early(wanted, False)
            try:
                return await self._follow(wanted, result, began)
            finally:
                self._parts.scheduler.stop_hurrying(wanted.run_id)

    def _is_past(self, wanted: Wanted, run: PendingRun | None) -> bool:
        """Whether the run has had its first result, or will never have one."""
        return self._is_dispatched(wanted) if run is None else _has_a_result(run)

    def _is_dispatched(self, wanted: Wanted) -> bool:
        return self._runs.is_dispatched(wanted.tenant, event_seq_of(wanted.run_id))

    async def _follow(self, wanted: Wanted, result: asyncio.Future[Result], began: float) -> Heard:
        scheduler = self._parts.scheduler
        while not result.done():
            waited = self._parts.store.clock.monotonic() - began
            has_waited = waited >= min(_PATIENCE_SECONDS, wanted.seconds)
            if has_waited and not self._is_dispatched(wanted):  # its key keeps it behind a burst
                if not wanted.or_never:
                    return Heard(BUSY)
                await self._dispatch_early(wanted, True)
            run = self._parts.backlog.get(wanted.run_id)
            is_running = scheduler.is_running(wanted.run_id)
            if not is_running:
                self._check_open()
            if self._is_past(wanted, run):
                return Heard(ELSEWHERE)
            if run is not None and not is_running:
                obstacle = self._obstacle(run, has_waited)
                if obstacle is None:
                    scheduler.hurry(run)
                elif wanted.or_never:
                    # After a crash, nobody can say that the handler did not run.
                    has_crashed = run.status == "running"
                    scheduler.end_unstarted(run.id, crashed() if has_crashed else obstacle)
                    await asyncio.wait([result], timeout=_LOOK_SECONDS)
                    continue
                else:
                    return Heard(obstacle.fault.kind)
            if waited >= wanted.seconds:
                return Heard("running" if is_running else "queued")
            await asyncio.wait([result], timeout=min(_LOOK_SECONDS, wanted.seconds - waited))
        return Heard(result.result().status, result.result())

    def _obstacle(self, run: PendingRun, has_waited: bool) -> Interruption | None:
        catalog = self._parts.store.catalog
        if (installed := catalog.installed(run.lane)) is not None:
            installation, _ = installed
            standing = catalog.standings.get(run.tenant, run.installation)
            if catalog.suspension_of(run.tenant, run.app) is not None:
                return Interruption(PAUSED, "The operator has suspended this installation.")
            if installation.paused:
                return Interruption(PAUSED, "This installation is paused. Resume it.")
            if standing is not None and standing.on_hold:
                return Interruption(PAUSED, "This installation is on hold, as it fails. Resume it.")
        return Interruption(BUSY, _BUSY) if has_waited else None
