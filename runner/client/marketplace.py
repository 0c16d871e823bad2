"""The calls about audiences, consent, suspensions, canaries, notices and usage."""

from datetime import datetime

from runner.client.calls import Call, call, endpoint, raw
from runner.model import views
from runner.model.base import Page
from runner.model.notices import Notice
from runner.model.text import dumps, loads
from runner.model.usage import Usage

_INSTALLATION = "/tenants/{}/installations/{}"


class MarketplaceEndpoints:
    @endpoint
    def set_audience(self, app: str, tenants: list[str] | None) -> Call[views.AppView]:
        """None is everyone."""
        request = call(views.AppView, "PUT", "/apps/{}/audience", app)
        return request.carrying(dumps({"tenants": tenants}))

    @endpoint
    def promote(self, app: str, *, force: bool = False) -> Call[views.Deployment]:
        return call(views.Deployment, "POST", "/apps/{}/promote", app).sending(force=force)

    @endpoint
    def compare_canary(self, app: str) -> Call[views.Comparison]:
        return call(views.Comparison, "GET", "/apps/{}/canary", app)

    @endpoint
    def suspend_app(self, app: str, *, reason: str = "") -> Call[views.AppView]:
        return call(views.AppView, "POST", "/apps/{}/suspend", app).sending(reason=reason)

    @endpoint
    def unsuspend_app(self, app: str) -> Call[views.AppView]:
        return call(views.AppView, "POST", "/apps/{}/unsuspend", app)

    @endpoint
    def suspend(self, tenant: str, app: str, *, reason: str = "") -> Call[views.InstallationView]:
        request = call(views.InstallationView, "POST", _INSTALLATION + "/suspend", tenant, app)
        return request.sending(reason=reason)

    @endpoint
    def unsuspend(self, tenant: str, app: str) -> Call[views.InstallationView | None]:
        """None if it has been uninstalled meanwhile."""
        reply = raw("POST", _INSTALLATION + "/unsuspend", tenant, app).then(loads)
        return reply.then(lambda fields: fields and views.InstallationView.model_validate(fields))

    @endpoint
    def accept(
        self, tenant: str, app: str, *, version: int | None = None
    ) -> Call[views.InstallationView]:
        """With `version`, nothing is accepted if another has gone live meanwhile."""
        request = call(views.InstallationView, "POST", _INSTALLATION + "/accept", tenant, app)
        return request.sending(version=version)

    @endpoint
    def notices(
        self,
        *,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Call[Page[Notice]]:
        listing = call(Page[Notice], "GET", "/notices")
        return listing.where(tenant=tenant, app=app, limit=limit, cursor=cursor)

    @endpoint
    def usage(
        self,
        *,
        tenant: str | None = None,
        app: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Call[Page[Usage]]:
        return call(Page[Usage], "GET", "/usage").where(
            tenant=tenant, app=app, since=since, until=until, limit=limit, cursor=cursor
        )
