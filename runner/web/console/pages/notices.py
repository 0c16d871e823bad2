"""What has begun to fail, has recovered, or needs someone."""

from fastapi import Response

from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit

section = Section("Notices", "/notices", "M4 11V7a4 4 0 0 1 8 0v4l1.5 1.5h-11zM6.5 14.5h3")


@section.get("/notices")
async def list_notices(visit: Visit) -> Response:
    whose = (visit.query("tenant"), visit.query("app"))
    page = await visit.do.notices.page(visit.actor, *whose, PAGE_SIZE, visit.cursor)
    return visit.show("notices", page=page)
