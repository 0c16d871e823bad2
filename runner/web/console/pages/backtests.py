"""The reports of backtests."""

from typing import get_args

from fastapi import Response

from runner.model.fixtures import Verdict
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit

section = Section(
    "Backtests",
    "/backtests",
    "M2.5 8a5.5 5.5 0 1 0 1.8-4L2.5 5.7M2.5 2.5v3.2h3.2M8 5v3l2 1.5",
    needs="read code",
)


@section.get("/backtests")
async def list_backtests(visit: Visit) -> Response:
    page = await visit.do.backtests.page(visit.actor, visit.query("app"), PAGE_SIZE, visit.cursor)
    return visit.show("backtests", page=page, verdicts=get_args(Verdict))


@section.get("/backtests/{id}")
async def show_backtest(visit: Visit) -> Response:
    report = await visit.do.backtests.get(visit.actor, visit.path("id"))
    return visit.show("backtest", report=report, verdicts=get_args(Verdict))
