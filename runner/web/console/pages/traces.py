"""The trace of one ID, and what its rows open to. Its routes are in the section of runs."""

import time

from fastapi import Response

from runner.errors import NotFound
from runner.model.recordings import body_of
from runner.model.runs import FINAL
from runner.model.text import dumps
from runner.model.views import InstallationView, Trace
from runner.model.waits import SUSPENDED
from runner.web.console.highlight import preview
from runner.web.console.visit import Visit, download, whole_number
from runner.web.console.waterfall import Waterfall

_TROUBLED = ("failed", "terminated", "retrying", *SUSPENDED)


async def show_trace(visit: Visit) -> Response:
    id = visit.query("id") or ""
    event_id = visit.request.query_params.get("event_id") or None
    try:
        trace = await visit.do.traces.get(visit.actor, id, visit.query("tenant"), event_id)
    except NotFound as error:
        visit.problem = error
        return visit.show("no_trace", id=id)
    waterfall = Waterfall(trace, time.time(), id)
    runs = [row.result for row in waterfall.rows if row.kind == "run" and row.result]
    held_up = [run for run in runs if run.status in _TROUBLED or run.waiting_for]
    has_unfinished_run = any(run.status not in FINAL for run in runs)
    has_waiting_event = any(event.status == "waiting" for event in trace.events)
    return visit.show(
        "trace",
        id=id,
        trace=trace,
        waterfall=waterfall,
        first=trace.leading_events()[0],
        tenants=list(dict.fromkeys(event.tenant for event in trace.leading_events())),
        # A run that has been replayed is its replay's business, unless it was asked for.
        troubled=[run for run in held_up if not run.replayed_as or run.run_id == id],
        unsettled=has_unfinished_run or has_waiting_event,
        paused=_paused(visit, trace),
        final=FINAL,
    )


def _paused(visit: Visit, trace: Trace) -> list[InstallationView]:
    """The paused installations that the trace's runs are waiting for."""
    if not visit.actor.may("read a tenant's set-up"):
        return []
    unfinished = {(run.tenant, run.app) for run in trace.runs if run.status not in FINAL}
    paused = []
    for tenant, app in sorted(unfinished):
        try:
            installation = visit.do.installations.get(visit.actor, tenant, app)
        except NotFound:
            continue  # it was uninstalled, and the run is about to end
        if installation.paused or installation.suspended or installation.on_hold:
            paused.append(installation)
    return paused


async def download_result(visit: Visit) -> Response:
    run = await visit.do.history.run(visit.actor, visit.path("id"))
    return download(dumps(run.result), f"{run.run_id}.json")


async def show_reply(visit: Visit) -> Response:
    id = visit.path("id")
    line = whole_number(visit.query("line"), "line") or 0
    reply = await visit.do.call_replies.get(visit.actor, id, visit.query("attempt") or "", line)
    return visit.show("reply", id=id, reply=reply, body=preview(body_of(reply)))
