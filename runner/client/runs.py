"""The calls about events, runs, logs and traces."""

from datetime import datetime
from typing import Any

from runner.client.calls import Call, call, endpoint, raw
from runner.model import views
from runner.model.base import Page
from runner.model.fixtures import Fixture
from runner.model.runs import Logs, Result
from runner.model.text import dumps


class RunEndpoints:
    @endpoint
    def send(
        self,
        tenant: str,
        type: str,
        event: Any,
        *,
        event_id: str | None = None,
        correlation_id: str | None = None,
        content_type: str = "application/json",
        traceparent: str | None = None,
    ) -> Call[views.Accepted]:
        """Send an event, given as JSON values or as the body's bytes. One `event_id` runs once."""
        body = event if isinstance(event, bytes) else dumps(event)
        return call(views.Accepted, "POST", "/tenants/{}/events/{}", tenant, type).carrying(
            body,
            content_type,
            idempotency_key=event_id,
            x_correlation_id=correlation_id,
            traceparent=traceparent,
        )

    @endpoint
    def invoke(
        self,
        tenant: str,
        app: str,
        type: str,
        event: Any,
        *,
        timeout: float | str | None = None,
        event_id: str | None = None,
        correlation_id: str | None = None,
        content_type: str = "application/json",
        traceparent: str | None = None,
    ) -> Call[Result]:
        """Run one installation at once, and give the record of its one attempt, even a failed one.

        Raises Conflict if the installation is paused, and LimitReached if it is busy.
        """
        body = event if isinstance(event, bytes) else dumps(event)
        request = call(Result, "POST", "/tenants/{}/installations/{}/invoke/{}", tenant, app, type)
        return request.where(timeout=timeout).carrying(
            body,
            content_type,
            idempotency_key=event_id,
            x_correlation_id=correlation_id,
            traceparent=traceparent,
        )

    @endpoint
    def events(
        self, *, tenant: str | None = None, limit: int = 50, cursor: str | None = None
    ) -> Call[Page[views.EventView]]:
        return call(Page[views.EventView], "GET", "/events").where(
            tenant=tenant, limit=limit, cursor=cursor
        )

    @endpoint
    def event_body(self, number: int) -> Call[bytes]:
        return raw("GET", "/events/{}/body", number)

    @endpoint
    def runs(
        self,
        *,
        tenant: str | None = None,
        app: str | None = None,
        status: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        ended_since: datetime | None = None,
        ended_until: datetime | None = None,
        cause: str | None = None,
        not_replayed: bool = False,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Call[Page[Result]]:
        listing = call(Page[Result], "GET", "/runs")
        return listing.where(
            tenant=tenant,
            app=app,
            status=status,
            since=since,
            until=until,
            ended_since=ended_since,
            ended_until=ended_until,
            cause=cause,
            not_replayed=not_replayed or None,
            limit=limit,
            cursor=cursor,
        )

    @endpoint
    def run(self, run_id: str) -> Call[Result]:
        return call(Result, "GET", "/runs/{}", run_id)

    @endpoint
    def logs(
        self,
        *,
        tenant: str | None = None,
        app: str | None = None,
        run_id: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Call[Page[Logs]]:
        return call(Page[Logs], "GET", "/logs").where(
            tenant=tenant, app=app, run_id=run_id, limit=limit, cursor=cursor
        )

    @endpoint
    def trace(
        self, id: str, *, tenant: str | None = None, event_id: str | None = None
    ) -> Call[views.Trace]:
        """Events with their runs and logs, found by a correlation, event, run or trace ID."""
        return call(views.Trace, "GET", "/traces/{}", id).where(tenant=tenant, event_id=event_id)

    @endpoint
    def overview(self, *, seconds: int = 3600, causes: int | None = None) -> Call[views.Overview]:
        return call(views.Overview, "GET", "/overview").where(seconds=seconds, causes=causes)

    @endpoint
    def replay(
        self,
        run_id: str,
        *,
        fresh: bool = False,
        event: str | None = None,
        expected_replays: int | None = None,
    ) -> Call[views.Replayed]:
        """Run a finished run again. `event` is a body to use in place of the stored one.

        Raises Conflict if `expected_replays` is given, and the run has another number of them.
        """
        return call(views.Replayed, "POST", "/runs/{}/replay", run_id).sending(
            fresh=fresh, event=event, expected_replays=expected_replays
        )

    @endpoint
    def replay_many(
        self, /, *, dry_run: bool = False, fresh: bool = False, **filters: Any
    ) -> Call[views.Replays]:
        """Run again the finished runs that match.

        `filters` are the fields of `POST /v1/replays`, such as `run_ids` or `tenant`.
        """
        return call(views.Replays, "POST", "/replays").sending(
            dry_run=dry_run, fresh=fresh, **filters
        )

    @endpoint
    def retry_now(self, /, **filters: Any) -> Call[views.Retries]:
        """Start now the next attempt of the runs that wait for one.

        `filters` are the fields of `POST /v1/retries`, such as `run_ids` or `app`.
        """
        return call(views.Retries, "POST", "/retries").sending(**filters)

    @endpoint
    def terminate(self, run_id: str) -> Call[Result]:
        return call(Result, "POST", "/runs/{}/terminate", run_id)

    @endpoint
    def fixture(self, run_id: str, *, attempt: int | None = None) -> Call[Fixture]:
        return call(Fixture, "GET", "/runs/{}/fixture", run_id).where(attempt=attempt)
