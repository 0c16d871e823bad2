"""Routes for what is still to come: waits, delayed events and schedules."""

from runner.model.base import Page
from runner.model.runs import Result
from runner.model.views import DelayedEvent, ScheduleView, StartedRun
from runner.web.api.routing import Cursor, Do, Limit, Who, router

routes = router("pending")


@routes.get("/waits")
async def list_waits(
    who: Who,
    do: Do,
    tenant: str | None = None,
    app: str | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[Result]:
    """The runs that sleep, wait for an event or are debounced, newest first. See `waiting_for`."""
    whose = {"tenant": tenant or None, "app": app or None}
    return await do.history.runs(who, limit, cursor, waiting=True, **whose)


@routes.get("/delayed")
async def list_delayed_events(
    who: Who,
    do: Do,
    tenant: str | None = None,
    app: str | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[DelayedEvent]:
    """Events that are not yet due, in the order that they were emitted."""
    return await do.delayed.page(who, tenant or None, app or None, limit, cursor)


@routes.delete("/tenants/{tenant}/delayed/{event_id}", status_code=204)
async def cancel_delayed_event(who: Who, do: Do, tenant: str, event_id: str) -> None:
    await do.delayed.cancel(who, tenant, event_id)


@routes.get("/schedules")
async def list_schedules(
    who: Who,
    do: Do,
    tenant: str | None = None,
    app: str | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[ScheduleView]:
    return await do.schedules.page(who, tenant or None, app or None, limit, cursor)


@routes.post("/tenants/{tenant}/installations/{app}/schedules/{name}/run", status_code=202)
async def run_schedule(who: Who, do: Do, tenant: str, app: str, name: str) -> StartedRun:
    """Make an extra tick now."""
    return await do.schedules.run_now(who, tenant, app, name)
