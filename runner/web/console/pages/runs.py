"""The list of runs, the trace of one ID, and replaying and terminating."""

import time
from typing import get_args

from fastapi import Response

from runner.errors import NotFound
from runner.model.base import Input
from runner.model.documents import validated
from runner.model.requests import Number, Replay, ReplayMany
from runner.model.runs import FINAL, Status
from runner.model.text import dumps
from runner.model.times import Time
from runner.model.views import InstallationView, Trace
from runner.model.waits import SUSPENDED
from runner.web.console.display import counted, link
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit, download
from runner.web.console.waterfall import Waterfall

section = Section("Runs", "/runs", "M4.5 2.8v10.4L13 8z")
_TROUBLED = ("failed", "terminated", "retrying", *SUSPENDED)


class Filters(Input):
    """What the list of runs can be narrowed by."""

    tenant: str | None
    app: str | None
    status: Status | None
    cause: str | None
    version: Number | None
    since: Time | None
    until: Time | None


@section.get("/runs")
async def list_runs(visit: Visit) -> Response:
    given = {name: visit.query(name) for name in Filters.model_fields}
    # `query` strips its value, but a cause is matched to the letter and may end in a space.
    given["cause"] = visit.request.query_params.get("cause") or None
    filters = validated(Filters, given, "The filter")
    parsed: dict[str, float | None] = {"version": filters.version}
    if filters.since:
        parsed["since"] = filters.since.timestamp()
    if filters.until:
        parsed["until"] = filters.until.timestamp()
    page = await visit.do.history.runs(visit.actor, PAGE_SIZE, visit.cursor, **(given | parsed))
    return visit.show("runs", page=page, given=given, filters=filters, statuses=get_args(Status))


@section.get("/trace")
async def show_trace(visit: Visit) -> Response:
    id = visit.query("id") or ""
    try:
        trace = await visit.do.history.trace(visit.actor, id)
    except NotFound as error:
        visit.problem = error
        return visit.show("no_trace", id=id)
    replayed = {event.replay_of for event in trace.events}
    held_up = [run for run in trace.runs if run.status in _TROUBLED or run.waiting_for]
    troubled = [run for run in held_up if run.run_id not in replayed]
    has_unfinished_run = any(run.status not in FINAL for run in trace.runs)
    has_waiting_event = any(event.status == "waiting" for event in trace.events)
    return visit.show(
        "trace",
        id=id,
        trace=trace,
        waterfall=Waterfall(trace, time.time(), id),
        replayed=replayed,
        troubled=troubled,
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


@section.get("/runs/{id}/result")
async def download_result(visit: Visit) -> Response:
    run = await visit.do.history.run(visit.actor, visit.path("id"))
    return download(dumps(run.result), f"{run.run_id}.json")


@section.post("/runs/{id}/replay")
async def replay_run(visit: Visit) -> Response:
    id = visit.path("id")
    replayed = await visit.do.runs.replay(visit.actor, id, visit.filled(Replay, "fresh"))
    return visit.go(link("/trace", id=id), f"Replayed as {replayed.run_id}.")


@section.post("/runs/{id}/terminate")
async def terminate_run(visit: Visit) -> Response:
    run = await visit.do.runs.terminate(visit.actor, visit.path("id"))
    return visit.go(link("/trace", id=run.run_id), "The run was terminated.")


@section.post("/replays")
async def replay_runs(visit: Visit) -> Response:
    # A cause is matched to the letter, and may end in a space.
    cause = visit.form.get("cause") or None
    request = visit.filled(ReplayMany, "tenant", "app", "version", "since", "until", cause=cause)
    done = await visit.do.runs.replay_many(visit.actor, request)
    notice = f"Replayed {counted(len(done.replayed), 'run')}."
    if done.skipped:
        first_reason = next(iter(done.skipped.values()))
        notice += f" Skipped {len(done.skipped):,}: {first_reason}"
    return visit.go(link("/runs", tenant=request.tenant, app=request.app), notice)
