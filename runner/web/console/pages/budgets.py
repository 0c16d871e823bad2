"""Budgets: what each allows, and what remains."""

from fastapi import Response

from runner.model.requests import PutBudget
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Form, Visit

section = Section(
    "Budgets", "/budgets", "M2 4h12v9H2zM2 7h12M10.5 10.2h1", needs="read a tenant's set-up"
)


@section.get("/budgets")
async def list_budgets(visit: Visit) -> Response:
    page = await visit.do.budgets.page(visit.actor, PAGE_SIZE, visit.cursor)
    return visit.show("budgets", page=page)


@section.post("/budgets", again=list_budgets)
async def add_budget(visit: Visit) -> Response:
    request = visit.filled(PutBudget, "limit", "tenant", "app", "period", exists=False)
    return await _put(visit, visit.field("id"), request)


async def _list_with_a_blank_form(visit: Visit) -> Response:
    visit.form = Form()  # a refused limit is not meant for the form that adds a budget
    return await list_budgets(visit)


@section.post("/budgets/limit", again=_list_with_a_blank_form)
async def set_limit(visit: Visit) -> Response:
    request = visit.filled(PutBudget, "limit", exists=True)
    return await _put(visit, visit.form.get("id", ""), request)


async def _put(visit: Visit, id: str, request: PutBudget) -> Response:
    budget = await visit.do.budgets.put(visit.actor, id, request)
    notice = " ".join([f"The limit of {budget.id} is {budget.limit:,f}.", *budget.warnings])
    return visit.go("/budgets", notice, "warn" if budget.warnings else "good")


@section.post("/budgets/delete")
async def delete_budget(visit: Visit) -> Response:
    await visit.do.budgets.delete(visit.actor, visit.form.get("id", ""))
    return visit.go("/budgets", "The budget was deleted.")
