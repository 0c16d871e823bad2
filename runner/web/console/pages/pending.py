"""What is still to come: waiting runs, delayed events and schedules."""

from typing import Any

from fastapi import Response

from runner.model.names import new_id
from runner.web.console.display import link
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit

section = Section("Pending", "/pending", "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12zM8 4.8V8l2.2 1.4")


def _filters(visit: Visit) -> dict[str, Any]:
    whose = {"tenant": visit.query("tenant"), "app": visit.query("app")}
    return {**whose, "limit": PAGE_SIZE, "cursor": visit.cursor}


@section.get("/pending")
async def list_waits(visit: Visit) -> Response:
    page = await visit.do.history.runs(visit.actor, waiting=True, **_filters(visit))
    return visit.show("pending", tab="/pending", page=page)


@section.get("/pending/delayed")
async def list_delayed_events(visit: Visit) -> Response:
    page = await visit.do.delayed.page(visit.actor, **_filters(visit))
    return visit.show("pending", tab="/pending/delayed", page=page)


@section.get("/pending/schedules")
async def list_schedules(visit: Visit) -> Response:
    page = await visit.do.schedules.page(visit.actor, **_filters(visit))
    return visit.show("pending", tab="/pending/schedules", page=page, once=new_id("form"))


@section.post("/pending/delayed/cancel", again=list_delayed_events)
async def cancel_delayed_event(visit: Visit) -> Response:
    await visit.do.delayed.cancel(visit.actor, visit.field("tenant"), visit.field("event_id"))
    return visit.go("/pending/delayed", "The event is cancelled.")


@section.post("/pending/schedules/run", again=list_schedules)
async def run_schedule(visit: Visit) -> Response:
    names = (visit.field("tenant"), visit.field("app"))
    started = await visit.do.schedules.run_now(
        visit.actor, *names, visit.field("name"), visit.field("once")
    )
    trace = link("/trace", id=started.correlation_id)
    installation = visit.do.installations.get(visit.actor, *names)
    return visit.go_if_it_runs(trace, "An extra tick is queued.", installation)
