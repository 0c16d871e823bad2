"""Lists the events that handlers have emitted for later, and calls one off."""

from contextlib import aclosing
from datetime import UTC, datetime

from runner.errors import Conflict, NotFound
from runner.model.base import Page
from runner.model.names import check_tenant
from runner.model.views import DelayedEvent
from runner.operations.access import Actor
from runner.operations.paging import number_in
from runner.operations.parts import Operation
from runner.store.delayed import Delayed

_MAX_SEARCHED = 20_000
"""For one page, which may therefore be short and still have a next."""
_TOO_LATE_SECONDS = 0.25
"""So near its time, the store may release an event while it is being cancelled."""


def _view(delayed: Delayed) -> DelayedEvent:
    event = delayed.event
    return DelayedEvent(
        event_id=event.id,
        tenant=event.tenant,
        app=event.source.removeprefix("app:"),
        type=event.type,
        due_at=datetime.fromtimestamp(delayed.due, UTC),
        correlation_id=event.correlation_id,
        emitted_by=(event.lineage or {}).get("run", ""),
    )


class DelayedEvents(Operation):
    async def page(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[DelayedEvent]:
        """In the order that they were emitted."""
        actor.require("read", tenant=tenant, app=app)
        tenant = check_tenant(tenant) if tenant else actor.scope.tenant
        items: list[DelayedEvent] = []
        last = number_in(cursor) or 0
        searched = 0
        async with aclosing(self._store.delayed.listed(tenant, last)) as listed:
            async for seq, delayed in listed:
                if len(items) == limit or searched == _MAX_SEARCHED:
                    return Page(items=items, next=str(last))
                view = _view(delayed)
                if app in (None, view.app) and actor.scope.covers(view.tenant, view.app):
                    items.append(view)
                last = seq
                searched += 1
        return Page(items=items, next=None)

    async def cancel(self, actor: Actor, tenant: str, event_id: str) -> None:
        actor.require("install", tenant=tenant)
        delayed = await self._store.delayed.find(check_tenant(tenant), event_id)
        if delayed is None:
            raise NotFound(
                f"{tenant} has no delayed event {event_id[:80]!r}. It may have come due, or have "
                "been cancelled."
            )
        if delayed.due < self._clock.now() + _TOO_LATE_SECONDS:
            raise Conflict("This event is due now, so it is too late to cancel it.")
        await self._store.delayed.cancel(delayed)
        app = _view(delayed).app
        await self._audit(actor, "cancel_event", tenant, app, event_id=event_id)
        if delayed.due < self._clock.now():
            raise Conflict("This event came due as it was cancelled, and may have been sent.")
