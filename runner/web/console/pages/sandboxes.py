"""The workbench's sandboxes, with their state and logs as they change."""

from fastapi import Response

from runner.model.sandboxes import ACTIVE
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit

section = Section(
    "Sandboxes", "/sandboxes", "M2 3h12v10H2zM4.8 6.2 6.8 8l-2 1.8M8.5 10h2.5", needs="read code"
)


@section.get("/sandboxes")
async def list_sandboxes(visit: Visit) -> Response:
    sandboxes = visit.do.sandboxes
    status = visit.query("status")
    page = await sandboxes.page(visit.actor, status, limit=PAGE_SIZE, cursor=visit.cursor)
    stats = await sandboxes.stats(visit.actor)
    return visit.show("sandboxes", page=page, stats=stats, status=status)


@section.get("/sandboxes/{id}")
async def show_sandbox(visit: Visit) -> Response:
    sandbox = await visit.do.sandboxes.get(visit.actor, visit.path("id"))
    logs = await visit.do.sandboxes.logs(visit.actor, sandbox.id)
    return visit.show("sandbox", sandbox=sandbox, logs=logs.items, active=sandbox.status in ACTIVE)


@section.post("/sandboxes/{id}/delete")
async def delete_sandbox(visit: Visit) -> Response:
    sandbox = await visit.do.sandboxes.delete(visit.actor, visit.path("id"))
    return visit.go(f"/sandboxes/{sandbox.id}", "The sandbox was stopped, and its files removed.")
