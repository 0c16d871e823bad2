"""The events that came in, and their payloads."""

from fastapi import Response

from runner.web.console.highlight import preview
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit, download

section = Section("Events", "/events", "M9 1.5 3 9h4.5L7 14.5 13 7H8.5z")


@section.get("/events")
async def list_events(visit: Visit) -> Response:
    tenant = visit.query("tenant")
    page = await visit.do.history.events(visit.actor, tenant, PAGE_SIZE, visit.cursor)
    return visit.show("events", page=page)


@section.get("/events/{number}")
async def show_event(visit: Visit) -> Response:
    event = await visit.do.history.event(visit.actor, visit.number("number"))
    return visit.show("event", event=event, body=preview(event.body))


@section.get("/events/{number}/body")
async def download_body(visit: Visit) -> Response:
    event = await visit.do.history.event(visit.actor, visit.number("number"))
    return download(event.body, f"event-{event.seq}")
