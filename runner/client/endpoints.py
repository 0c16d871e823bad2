"""The calls about apps, tenants and runs."""

from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from runner.client.calls import Call, call, delete, endpoint, raw
from runner.local.files import read_app
from runner.model import views
from runner.model.base import Page
from runner.model.fixtures import Backtest, Fixture
from runner.model.runs import Logs, Result
from runner.model.sandboxes import Explanation
from runner.model.text import dumps

App = str | PathLike[str] | dict[str, str]
"""The path of a file or a folder, or the files themselves by name."""
_INSTALLATION, _SOURCE = "/tenants/{}/installations/{}", "/tenants/{}/sources/{}"


def _files(app: App) -> dict[str, str]:
    return app if isinstance(app, dict) else read_app(Path(app))


class Endpoints:
    @endpoint
    def deploy(self, app: App, *, force: bool = False) -> Call[views.Deployment]:
        return call(views.Deployment, "POST", "/apps").sending(files=_files(app), force=force)

    @endpoint
    def rollback(
        self, app: str, *, version: int | None = None, force: bool = False
    ) -> Call[views.Deployment]:
        return call(views.Deployment, "POST", "/apps/{}/rollback", app).sending(
            version=version, force=force
        )

    @endpoint
    def apps(self, *, limit: int = 100, cursor: str | None = None) -> Call[Page[views.AppView]]:
        return call(Page[views.AppView], "GET", "/apps").where(limit=limit, cursor=cursor)

    @endpoint
    def app(self, name: str) -> Call[views.AppView]:
        return call(views.AppView, "GET", "/apps/{}", name)

    @endpoint
    def versions(
        self, app: str, *, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[views.VersionView]]:
        return call(Page[views.VersionView], "GET", "/apps/{}/versions", app).where(
            limit=limit, cursor=cursor
        )

    @endpoint
    def version(self, app: str, number: int) -> Call[views.VersionView]:
        return call(views.VersionView, "GET", "/apps/{}/versions/{}", app, number)

    @endpoint
    def delete_app(self, name: str, *, force: bool = False) -> Call[None]:
        return delete("/apps/{}", name).where(force=force)

    @endpoint
    def start_backtest(self, app: App, runs: int) -> Call[Backtest]:
        return call(Backtest, "POST", "/backtests").sending(files=_files(app), runs=runs)

    @endpoint
    def backtest(self, id: str) -> Call[Backtest]:
        return call(Backtest, "GET", "/backtests/{}", id)

    @endpoint
    def backtests(
        self, *, app: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[Backtest]]:
        return call(Page[Backtest], "GET", "/backtests").where(app=app, limit=limit, cursor=cursor)

    @endpoint
    def install(
        self,
        tenant: str,
        app: str,
        iparams: dict[str, Any] | None = None,
        *,
        set: dict[str, str] | None = None,
        version: int | Literal["live"] | None = None,
    ) -> Call[views.InstallationView]:
        """`iparams` replaces them all but the secrets; `set` changes some, from text."""
        return call(views.InstallationView, "PUT", _INSTALLATION, tenant, app).sending(
            iparams=iparams, set=set, version=version
        )

    @endpoint
    def uninstall(self, tenant: str, app: str) -> Call[None]:
        return delete(_INSTALLATION, tenant, app)

    @endpoint
    def installation(self, tenant: str, app: str) -> Call[views.InstallationView]:
        return call(views.InstallationView, "GET", _INSTALLATION, tenant, app)

    @endpoint
    def installations(
        self,
        *,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Call[Page[views.InstallationView]]:
        listing = call(Page[views.InstallationView], "GET", "/installations")
        return listing.where(tenant=tenant, app=app, limit=limit, cursor=cursor)

    @endpoint
    def pause(self, tenant: str, app: str) -> Call[views.InstallationView]:
        return call(views.InstallationView, "POST", _INSTALLATION + "/pause", tenant, app)

    @endpoint
    def resume(self, tenant: str, app: str) -> Call[views.InstallationView]:
        return call(views.InstallationView, "POST", _INSTALLATION + "/resume", tenant, app)

    @endpoint
    def explain_installation(self, tenant: str, app: str) -> Call[Explanation]:
        return call(Explanation, "GET", _INSTALLATION + "/explain", tenant, app)

    @endpoint
    def put_source(
        self, /, tenant: str, name: str, scheme: str, secrets: list[str], **options: Any
    ) -> Call[views.SourceView]:
        return call(views.SourceView, "PUT", _SOURCE, tenant, name).sending(
            scheme=scheme, secrets=secrets, **options
        )

    @endpoint
    def rotate_source(
        self, tenant: str, name: str, secret: str, *, keep: int = 1
    ) -> Call[views.SourceView]:
        return call(views.SourceView, "POST", _SOURCE + "/rotate", tenant, name).sending(
            secret=secret, keep=keep
        )

    @endpoint
    def remove_source(self, tenant: str, name: str) -> Call[None]:
        return delete(_SOURCE, tenant, name)

    @endpoint
    def sources(
        self, *, tenant: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[views.SourceView]]:
        return call(Page[views.SourceView], "GET", "/sources").where(
            tenant=tenant, limit=limit, cursor=cursor
        )

    @endpoint
    def refusals(
        self, tenant: str, *, source: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[views.RefusedDelivery]]:
        listing = call(Page[views.RefusedDelivery], "GET", "/tenants/{}/refusals", tenant)
        return listing.where(source=source, limit=limit, cursor=cursor)

    @endpoint
    def tenants(
        self, *, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[views.TenantView]]:
        return call(Page[views.TenantView], "GET", "/tenants").where(limit=limit, cursor=cursor)

    @endpoint
    def set_recording(self, tenant: str, record: bool) -> Call[views.TenantView]:
        return call(views.TenantView, "PUT", "/tenants/{}", tenant).sending(record=record)

    @endpoint
    def erase_tenant(self, tenant: str) -> Call[None]:
        return delete("/tenants/{}", tenant)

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
        """`event` is JSON values, or the body's bytes. One `event_id` runs once."""
        return call(views.Accepted, "POST", "/tenants/{}/events/{}", tenant, type).carrying(
            event if isinstance(event, bytes) else dumps(event),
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
            limit=limit,
            cursor=cursor,
        )

    @endpoint
    def run(self, id: str) -> Call[Result]:
        return call(Result, "GET", "/runs/{}", id)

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
    def trace(self, id: str) -> Call[views.Trace]:
        """By a correlation, event, run or trace ID."""
        return call(views.Trace, "GET", "/traces/{}", id)

    @endpoint
    def overview(self, *, seconds: int = 3600) -> Call[views.Overview]:
        return call(views.Overview, "GET", "/overview").where(seconds=seconds)

    @endpoint
    def replay(
        self, run_id: str, *, fresh: bool = False, event: str | None = None
    ) -> Call[views.Replayed]:
        """`event` is a body to use in place of the stored one."""
        return call(views.Replayed, "POST", "/runs/{}/replay", run_id).sending(
            fresh=fresh, event=event
        )

    @endpoint
    def replay_many(
        self, /, *, dry_run: bool = False, fresh: bool = False, **filters: Any
    ) -> Call[views.Replays]:
        """`filters` are the fields of `POST /v1/replays`, such as `run_ids` or `tenant`."""
        return call(views.Replays, "POST", "/replays").sending(
            dry_run=dry_run, fresh=fresh, **filters
        )

    @endpoint
    def terminate(self, run_id: str) -> Call[Result]:
        return call(Result, "POST", "/runs/{}/terminate", run_id)

    @endpoint
    def fixture(self, run_id: str, *, attempt: int | None = None) -> Call[Fixture]:
        return call(Fixture, "GET", "/runs/{}/fixture", run_id).where(attempt=attempt)
