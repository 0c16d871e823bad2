"""Routes for events, runs, logs and traces."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Path, Query, Request, Response
from fastapi.responses import StreamingResponse

from runner.errors import HookrunnerError
from runner.model.base import Page
from runner.model.fixtures import Fixture
from runner.model.requests import Replay, ReplayMany, RunFilter
from runner.model.runs import Logs, Result, Status
from runner.model.text import dumps
from runner.model.times import Time
from runner.model.views import EventView, Overview, Replayed, Replays, Retries, Trace
from runner.operations.overviews import CAUSES_SHOWN, MAX_CAUSES
from runner.web.api.routing import DOWNLOAD, Cursor, Do, Limit, Who, bearer_token, content, router

routes = router("runs")
_RECHECK_SECONDS = 5
_MAX_EVENT_NUMBER = 2**53
_HOUR = 3600
_DAY = 24 * _HOUR


@routes.get("/events")
async def list_events(
    who: Who, do: Do, tenant: str | None = None, limit: Limit = 50, cursor: Cursor = None
) -> Page[EventView]:
    return await do.history.events(who, tenant, limit, cursor)


@routes.get(
    "/events/{number}/body", response_class=Response, responses=content("application/octet-stream")
)
async def get_event_body(
    who: Who, do: Do, number: Annotated[int, Path(ge=1, le=_MAX_EVENT_NUMBER)]
) -> Response:
    """The exact bytes."""
    event = await do.history.event(who, number)
    return Response(event.body, headers=DOWNLOAD, media_type="application/octet-stream")


@routes.get("/runs")
async def list_runs(
    who: Who,
    do: Do,
    tenant: str | None = None,
    app: str | None = None,
    status: Status | None = None,
    since: Time | None = None,
    until: Time | None = None,
    ended_since: Time | None = None,
    ended_until: Time | None = None,
    cause: str | None = None,
    not_replayed: bool = False,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[Result]:
    """Each run as its latest record, newest first.

    `since` and `until` go by a run's event, and the other two by the end of its last attempt.
    """
    return await do.history.runs(
        who,
        limit,
        cursor,
        tenant=tenant or None,
        app=app or None,
        status=status,
        since=since,
        until=until,
        ended_since=ended_since,
        ended_until=ended_until,
        cause=cause or None,
        not_replayed=not_replayed,
    )


@routes.get("/runs/{id}")
async def get_run(who: Who, do: Do, id: str) -> Result:
    return await do.history.run(who, id)


@routes.post("/runs/{id}/replay", status_code=202)
async def replay_run(who: Who, do: Do, id: str, body: Replay | None = None) -> Replayed:
    return await do.replays.replay(who, id, body or Replay())


@routes.post("/replays")
async def replay_runs(who: Who, do: Do, body: ReplayMany) -> Replays:
    """Replay the runs that are named, or else those that fit the filter."""
    return await do.replays.replay_many(who, body)


@routes.post("/retries")
async def retry_runs(who: Who, do: Do, body: RunFilter) -> Retries:
    """Start now the next attempt of the runs that are named, or else of those that fit."""
    return await do.runs.retry_now(who, body)


@routes.post("/runs/{id}/terminate")
async def terminate_run(who: Who, do: Do, id: str) -> Result:
    return await do.runs.terminate(who, id)


@routes.get("/runs/{id}/fixture")
async def get_fixture(who: Who, do: Do, id: str, attempt: int | None = None) -> Fixture:
    """All that is needed to play an attempt back, with stand-ins for secrets."""
    return await do.backtests.fixture(who, id, attempt)


@routes.get("/logs")
async def list_logs(
    who: Who,
    do: Do,
    tenant: str | None = None,
    app: str | None = None,
    run_id: str | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[Logs]:
    return await do.logs.page(who, tenant, app, run_id, limit, cursor)


@routes.get("/traces/{correlation_id:path}")
async def get_trace(
    who: Who, do: Do, correlation_id: str, tenant: str | None = None, event_id: str | None = None
) -> Trace:
    """An event, run or trace ID works too. The event that `event_id` names is never cut off."""
    return await do.traces.get(who, correlation_id, tenant or None, event_id or None)


@routes.get("/overview")
async def get_overview(
    who: Who,
    do: Do,
    seconds: Annotated[int, Query(ge=_HOUR, le=90 * _DAY)] = _HOUR,
    causes: Annotated[int, Query(ge=1, le=MAX_CAUSES)] = CAUSES_SHOWN,
) -> Overview:
    return await do.overviews.get(who, seconds, causes)


@routes.get("/stream", response_class=Response, responses=content("text/event-stream"))
async def stream(
    request: Request,
    who: Who,
    do: Do,
    tenant: str | None = None,
    app: str | None = None,
    last_event_id: Annotated[str | None, Header()] = None,
) -> Response:
    """Server-sent `result` and `log` events, from now or from `Last-Event-ID`."""
    batches = await do.logs.follow(who, tenant, app, last_event_id)

    async def lines() -> AsyncIterator[bytes]:
        checked_at = time.monotonic()
        yield b": connected\n\n"
        try:
            async for batch in batches:
                if request.app.state.stopping.is_set():
                    return
                # The token may have been revoked since it was last checked.
                if batch or time.monotonic() - checked_at > _RECHECK_SECONDS:
                    await do.authenticate(bearer_token(request))
                    checked_at = time.monotonic()
                    if not batch:
                        yield b": alive\n\n"
                for kind, position, record in batch:
                    head = f"event: {kind}\nid: {position}\ndata: ".encode()
                    yield head + dumps(record) + b"\n\n"
        except HookrunnerError:
            return  # the client gets the error as a status when it reconnects

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(lines(), headers=headers, media_type="text/event-stream")
