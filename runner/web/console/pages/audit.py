"""Who changed what, and when."""

from fastapi import Response

from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit

section = Section(
    "Audit log",
    "/audit",
    "M3.5 2h9v12h-9zM6 5.5h4M6 8h4M6 10.5h2",
    needs="read the service's set-up",
)


@section.get("/audit")
async def list_entries(visit: Visit) -> Response:
    page = await visit.do.audit.page(visit.actor, visit.query("tenant"), PAGE_SIZE, visit.cursor)
    return visit.show("audit", page=page)
