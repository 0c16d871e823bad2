"""Says whether a run that was put back may go on. Being woken only makes a run ask."""

from runner.model.runs import PendingRun
from runner.model.waits import DECISION, EVENT, TIME, Wait
from runner.runtime.governance.approvals import Approvals
from runner.sandbox.job import Interruption
from runner.store.connection import Store

_LOOK_SECONDS = 30
"""A decision wakes its run. The run also looks this often, in case that message was lost."""


class Waits:
    def __init__(self, store: Store, approvals: Approvals) -> None:
        self._store = store
        self._approvals = approvals

    async def next_look(self, run: PendingRun) -> float | None:
        """When the run should ask again, or None if it may go on now."""
        if run.due is None and run.wait is None:
            return None
        if self._store.catalog.installed(run.lane) is None:
            return None  # it goes on only to be ended
        now = self._store.clock.now()
        wait = run.wait
        if wait is None or wait.kind == TIME:
            return run.due if run.due is not None and run.due > now else None
        if wait.kind == DECISION:
            return await self._next_look_at_decision(wait, now)
        if wait.kind == EVENT:
            return await self._next_look_for_event(run.tenant, wait, now)
        return now + _LOOK_SECONDS  # only the later release that began this wait can end it

    async def _next_look_at_decision(self, wait: Wait, now: float) -> float | None:
        approval = await self._approvals.get(wait.subject)
        if approval is None or approval.status != "pending":
            return None
        return min(now + _LOOK_SECONDS, approval.expires_at.timestamp())

    async def _next_look_for_event(self, tenant: str, wait: Wait, now: float) -> float | None:
        """The dispatcher wakes the run when such an event comes, so it need not keep looking."""
        if wait.until is not None and wait.until <= now:
            return None
        async for event in self._store.events.of_tenant(tenant, wait.after):
            if event.type == wait.subject:
                return None
        return wait.until or float("inf")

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
