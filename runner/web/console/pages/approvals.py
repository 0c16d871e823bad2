"""What waits for a person's decision, and what has been decided."""

from typing import get_args

from fastapi import Response

from runner.model.governance import ApprovalStatus
from runner.model.requests import Decide
from runner.model.text import dumps
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit, download

section = Section(
    "Approvals",
    "/approvals",
    "M8 1.8 2.8 3.6V8c0 3 2.2 5 5.2 6.2C11 13 13.2 11 13.2 8V3.6zM5.8 8l1.6 1.6 2.8-3",
)


@section.get("/approvals")
async def list_approvals(visit: Visit) -> Response:
    status = visit.query("status") or "pending"
    # New requests join at the end, where they move no button.
    page = await visit.do.approvals.page(
        visit.actor, status, PAGE_SIZE, visit.cursor, newest_first=status != "pending"
    )
    return visit.show("approvals", page=page, status=status, statuses=get_args(ApprovalStatus))


@section.get("/approvals/{id}")
async def show_approval(visit: Visit) -> Response:
    approval = await visit.do.approvals.get(visit.actor, visit.path("id"))
    return visit.show("approval", approval=approval)


@section.post("/approvals/{id}", again=show_approval)
async def decide(visit: Visit) -> Response:
    approved = visit.field("decision") == "approve"
    note = visit.filled(Decide, "note").note
    approval = await visit.do.approvals.decide(visit.actor, visit.path("id"), approved, note)
    page = f"/approvals/{approval.id}"
    if approval.caveat:
        return visit.go(page, f"The decision is recorded. {approval.caveat}", "warn")
    return visit.go(page, "Approved." if approved else "Denied.")


@section.get("/approvals/{id}/arguments")
async def download_arguments(visit: Visit) -> Response:
    approval = await visit.do.approvals.get(visit.actor, visit.path("id"))
    return download(dumps(approval.context, indent=2), "arguments.json")
