"""The calls about tenants, their installations and their sources."""

from typing import Any, Literal

from runner.client.calls import Call, call, delete, endpoint
from runner.model import views
from runner.model.base import Page
from runner.model.sandboxes import Explanation

_INSTALLATION = "/tenants/{}/installations/{}"
_CONNECTION = _INSTALLATION + "/connections/{}"
_SOURCE = "/tenants/{}/sources/{}"


class TenantEndpoints:
    @endpoint
    def install(
        self,
        tenant: str,
        app: str,
        iparams: dict[str, Any] | None = None,
        *,
        set: dict[str, str] | None = None,
        version: int | Literal["live"] | None = None,
        change: dict[str, Any] | None = None,
        revision: str | None = None,
    ) -> Call[views.InstallationView]:
        """Create or update an installation.

        `iparams` replaces all its iparams but the secrets. `change` changes some, and `set` does
        so from text. With the `revision` that was read, a change since then raises Conflict.
        """
        return call(views.InstallationView, "PUT", _INSTALLATION, tenant, app).sending(
            iparams=iparams, set=set, version=version, change=change, revision=revision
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
    def authorize(
        self, tenant: str, app: str, connection: str, *, return_url: str | None = None
    ) -> Call[views.Authorization]:
        """The URL to send the tenant's browser to."""
        path = _CONNECTION + "/authorize"
        request = call(views.Authorization, "POST", path, tenant, app, connection)
        return request.sending(return_url=return_url)

    @endpoint
    def disconnect(self, tenant: str, app: str, connection: str) -> Call[views.Disconnected]:
        return call(views.Disconnected, "DELETE", _CONNECTION, tenant, app, connection)

    @endpoint
    def explain_installation(self, tenant: str, app: str) -> Call[Explanation]:
        return call(Explanation, "GET", _INSTALLATION + "/explain", tenant, app)

    @endpoint
    def put_source(
        self, /, tenant: str, name: str, scheme: str, secrets: list[str] | None, **options: Any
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
    def retire_secrets(
        self, tenant: str, name: str, *, revision: str | None = None
    ) -> Call[views.SourceView]:
        """Leave only a source's newest secret."""
        request = call(views.SourceView, "POST", _SOURCE + "/retire", tenant, name)
        return request.sending(revision=revision)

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
    def source_warnings(
        self, tenant: str, *, source: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[views.SourceWarning]]:
        listing = call(Page[views.SourceWarning], "GET", "/tenants/{}/source-warnings", tenant)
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
