"""Says whether a run that was put back may go on. Being woken only makes a run ask."""

from contextlib import aclosing

from runner.model.manifest import Manifest
from runner.model.runs import PendingRun
from runner.model.waits import DECISION, EVENT, FOR_SETUP, TIME, Wait
from runner.runtime.awaited import AwaitedEvents
from runner.runtime.governance.approvals import Approvals
from runner.sandbox.job import Interruption
from runner.store.connection import Store
from runner.worker.runs import PartitionRuns

_LOOK_SECONDS = 30
"""A decision wakes its run. The run also looks this often, in case that message was lost."""
_SOONEST_SECONDS = 0.02
_LATEST_SECONDS = 1


class Waits:
    def __init__(self, store: Store, approvals: Approvals, awaited: AwaitedEvents) -> None:
        self._store = store
        self._approvals = approvals
        self._awaited = awaited

    async def next_look(self, run: PendingRun, runs: PartitionRuns) -> float | None:
        """When the run should ask again, or None if it may go on now."""
        if run.due is None and run.wait is None:
            return None
        installed = self._store.catalog.installed(run.lane)
        if installed is None:
            return None  # it goes on only to be ended
        now = self._store.clock.now()
        wait = run.wait
        if wait is None or wait.kind == TIME:
            if run.due is not None and run.due > now:
                return run.due
            return await self._next_look_for_rivals(run, runs, now) if run.group else None
        if wait.kind in FOR_SETUP:
            return None  # a gate holds it, if need be
        if wait.kind == DECISION:
            return await self._next_look_at_decision(wait, now)
        if wait.kind == EVENT:
            return await self._next_look_for_event(runs.current(run), installed[1].manifest, runs)
        return now + _LOOK_SECONDS  # only the later release that began this wait can end it

    async def _next_look_at_decision(self, wait: Wait, now: float) -> float | None:
        approval = await self._approvals.get(wait.subject)
        if approval is None or approval.status != "pending":
            return None
        return min(now + _LOOK_SECONDS, approval.expires_at.timestamp())

    async def _next_look_for_rivals(
        self, run: PendingRun, runs: PartitionRuns, now: float
    ) -> float | None:
        """A debounced run goes on only once every event that could replace it has been read."""
        assert run.due is not None
        unread = await self._store.events.next_of(run.tenant, runs.read_to(run.tenant))
        if unread is None or unread.time is None or unread.time >= run.due:
            return None
        return now + min(max(now - run.due, _SOONEST_SECONDS), _LATEST_SECONDS)

    async def _next_look_for_event(
        self, run: PendingRun, manifest: Manifest, runs: PartitionRuns
    ) -> float | None:
        """After one search that finds nothing, the dispatcher watches on the run's behalf."""
        wait = run.wait
        assert wait is not None and wait.until is not None
        is_watched = run.due is not None
        if wait.until <= self._store.clock.now():
            if is_watched:  # so the handler's last search can leave out what has been read
                after = max(wait.after, runs.read_to(run.tenant))
                runs.change(run._replace(wait=wait._replace(after=after)))
            return None
        if is_watched:
            return wait.until
        newest = await self._awaited.newest_of(run.tenant)
        async with aclosing(self._awaited.matching(run.tenant, wait, newest.seq)) as events:
            async for event in events:
                if manifest.may_await(event):
                    return None
        if not runs.was_woken(run):
            searched = wait._replace(after=newest.seq, after_time=newest.time)
            runs.change(run._replace(due=wait.until, wait=searched))
        return wait.until

    async def check_ended_well(self, run: PendingRun) -> None:
        """Raises an Interruption if the run waited for an approval that it did not get."""
        if run.wait is None or run.wait.kind != DECISION:
            return
        approval = await self._approvals.get(run.wait.subject)
        if approval is not None and approval.status == "approved":
            return
        status = approval.status if approval else "expired"
        note = f" {approval.note}" if approval and approval.note else ""
        raise Interruption("policy", f"The approval that it waited for was {status}.{note}")
