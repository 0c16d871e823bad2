"""The list of runs, and replaying, retrying and terminating them."""

from typing import Any, get_args

from fastapi import Response

from runner.model.base import Input
from runner.model.documents import validated
from runner.model.requests import Number, Replay, ReplayMany, RunFilter
from runner.model.runs import Status
from runner.model.times import Time
from runner.operations.replays import AlreadyReplayed
from runner.web.console.display import counted, link
from runner.web.console.pages import traces
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit, redirect, whole_number

section = Section("Runs", "/runs", "M4.5 2.8v10.4L13 8z")
section.get("/trace")(traces.show_trace)
section.get("/runs/{id}/result")(traces.download_result)
section.get("/runs/{id}/reply")(traces.show_reply)

_FILTER_FIELDS = ("tenant", "app", "version", "since", "until", "ended_since", "ended_until")


class Filters(Input):
    """What the list of runs can be narrowed by."""

    tenant: str | None
    app: str | None
    status: Status | None
    cause: str | None
    version: Number | None
    since: Time | None
    until: Time | None
    ended_since: Time | None
    not_replayed: bool | None


@section.get("/runs")
async def list_runs(visit: Visit) -> Response:
    given = {name: visit.query(name) for name in Filters.model_fields}
    # `query` strips its value, but a cause is matched to the letter and may end in a space.
    given["cause"] = visit.request.query_params.get("cause") or None
    filters = validated(Filters, given, "The filter")
    history = visit.do.history
    conditions: dict[str, Any] = dict(filters)
    page = await history.runs(visit.actor, PAGE_SIZE, visit.cursor, **conditions)
    to_start_again = None
    if filters.status in ("failed", "retrying"):
        to_start_again = await history.tally(visit.actor, **conditions | {"not_replayed": True})
    return visit.show(
        "runs",
        page=page,
        given=given,
        filters=filters,
        statuses=get_args(Status),
        to_start_again=to_start_again,
    )


@section.post("/runs/{id}/replay")
async def replay_run(visit: Visit) -> Response:
    id = visit.path("id")
    request = visit.filled(Replay, "fresh", "expected_replays")
    try:
        replayed = await visit.do.replays.replay(visit.actor, id, request)
    except AlreadyReplayed as error:
        return visit.go(link("/trace", id=id), error.message, "warn")
    return visit.go(link("/trace", id=id), f"Replayed as {replayed.run_id}.")


@section.post("/runs/{id}/terminate")
async def terminate_run(visit: Visit) -> Response:
    run = await visit.do.runs.terminate(visit.actor, visit.path("id"))
    trace = link("/trace", id=run.run_id)
    if run.status != "terminated":
        return visit.go(trace, f"The run had {run.status} before it could be stopped.", "warn")
    return visit.go(trace, "The run was terminated.")


@section.post("/runs/{id}/retry")
async def retry_run(visit: Visit) -> Response:
    id = visit.path("id")
    attempt = whole_number(visit.field("attempt"), "attempt")
    done = await visit.do.runs.retry_now(
        visit.actor, visit.filled(RunFilter, run_ids=[id]), attempt
    )
    if not done.retried:
        return visit.go(link("/trace", id=id), "It no longer waits for that retry.", "warn")
    if done.stopped:
        return visit.go(link("/trace", id=id), "It is due, once its installation goes on.", "warn")
    return visit.go(link("/trace", id=id), "Its next attempt is due now.")


@section.post("/retries")
async def retry_runs(visit: Visit) -> Response:
    request = visit.filled(RunFilter, *_FILTER_FIELDS, cause=visit.form.get("cause") or None)
    done = await visit.do.runs.retry_now(visit.actor, request)
    runs = link("/runs", tenant=request.tenant, app=request.app)
    if not done.retried:
        return visit.go(runs, "Nothing was retried: those runs no longer wait for a retry.", "warn")
    if done.stopped:
        waiting = f"{len(done.stopped):,} of them must wait until their installation goes on."
        return visit.go(runs, f"Due now: {counted(len(done.retried), 'run')}. {waiting}", "warn")
    return visit.go(runs, f"Retrying {counted(len(done.retried), 'run')} now.")


@section.post("/replays")
async def replay_runs(visit: Visit) -> Response:
    request = visit.filled(ReplayMany, *_FILTER_FIELDS, cause=visit.form.get("cause") or None)
    progress = await visit.do.background_replays.start(visit.actor, request)
    return redirect(visit.request, f"/replays/{progress.id}")


@section.get("/replays/{id}")
async def show_progress(visit: Visit) -> Response:
    progress = await visit.do.background_replays.get(visit.actor, visit.path("id"))
    return visit.show("replays", progress=progress)
