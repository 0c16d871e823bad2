"""Routes for tenants, their installations and their sources."""

from runner.model.base import Page
from runner.model.requests import (
    Authorize,
    Install,
    PutSource,
    PutTenant,
    RetireSecrets,
    RotateSource,
)
from runner.model.sandboxes import Explanation
from runner.model.views import (
    Authorization,
    Disconnected,
    InstallationView,
    RefusedDelivery,
    SourceView,
    SourceWarning,
    TenantView,
)
from runner.web.api.routing import Base, Cursor, Do, Limit, Who, router

routes = router("tenants")
_INSTALLATION = "/tenants/{tenant}/installations/{app}"
_SOURCE = "/tenants/{tenant}/sources/{name}"


@routes.get("/tenants")
async def list_tenants(
    who: Who, do: Do, limit: Limit = 100, cursor: Cursor = None
) -> Page[TenantView]:
    return await do.tenants.page(who, limit, cursor)


@routes.put("/tenants/{tenant}")
async def put_tenant(who: Who, do: Do, tenant: str, body: PutTenant) -> TenantView:
    """Turn recordings on or off."""
    return await do.tenants.set_recording(who, tenant, body.record)


@routes.delete("/tenants/{tenant}", status_code=204)
async def erase_tenant(who: Who, do: Do, tenant: str) -> None:
    """Erase a tenant and all its data."""
    await do.tenants.erase(who, tenant)


@routes.get("/installations")
async def list_installations(
    who: Who,
    do: Do,
    tenant: str | None = None,
    app: str | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[InstallationView]:
    return do.installations.page(who, tenant, app, limit, cursor)


@routes.get("/tenants/{tenant}/installations")
async def list_tenant_installations(
    who: Who, do: Do, tenant: str, limit: Limit = 100, cursor: Cursor = None
) -> Page[InstallationView]:
    return do.installations.page(who, tenant, None, limit, cursor)


@routes.put(_INSTALLATION)
async def install(
    who: Who, do: Do, base: Base, tenant: str, app: str, body: Install | None = None
) -> InstallationView:
    """Create or update an installation. A refusal has `fields`: a message for each iparam."""
    return await do.installations.put(who, base, tenant, app, body or Install())


@routes.get(_INSTALLATION)
async def get_installation(who: Who, do: Do, tenant: str, app: str) -> InstallationView:
    return do.installations.get(who, tenant, app)


@routes.delete(_INSTALLATION, status_code=204)
async def uninstall(who: Who, do: Do, base: Base, tenant: str, app: str) -> None:
    """Its state is wiped, and its unfinished runs are terminated."""
    await do.installations.uninstall(who, base, tenant, app)


@routes.post(_INSTALLATION + "/pause")
async def pause(who: Who, do: Do, tenant: str, app: str) -> InstallationView:
    return await do.installations.set_paused(who, tenant, app, True)


@routes.post(_INSTALLATION + "/resume")
async def resume(who: Who, do: Do, tenant: str, app: str) -> InstallationView:
    return await do.installations.set_paused(who, tenant, app, False)


@routes.get(_INSTALLATION + "/explain")
async def explain_installation(who: Who, do: Do, tenant: str, app: str) -> Explanation:
    """Its effective policy, and where each part came from."""
    return do.installations.explain(who, tenant, app)


@routes.post(_INSTALLATION + "/connections/{name}/authorize")
async def authorize(
    who: Who, do: Do, base: Base, tenant: str, app: str, name: str, body: Authorize | None = None
) -> Authorization:
    """The URL at which the tenant grants access. It works once."""
    return await do.connections.authorize(who, base, tenant, app, name, body or Authorize())


@routes.delete(_INSTALLATION + "/connections/{name}")
async def disconnect(who: Who, do: Do, tenant: str, app: str, name: str) -> Disconnected:
    """Erase its tokens, and revoke them if the provider offers that."""
    return await do.connections.disconnect(who, tenant, app, name)


@routes.get("/sources")
async def list_sources(
    who: Who,
    do: Do,
    base: Base,
    tenant: str | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[SourceView]:
    return do.sources.page(who, base, tenant, limit, cursor)


@routes.get("/tenants/{tenant}/sources")
async def list_tenant_sources(
    who: Who, do: Do, base: Base, tenant: str, limit: Limit = 100, cursor: Cursor = None
) -> Page[SourceView]:
    return do.sources.page(who, base, tenant, limit, cursor)


@routes.put(_SOURCE)
async def put_source(
    who: Who, do: Do, base: Base, tenant: str, name: str, body: PutSource
) -> SourceView:
    return await do.sources.put(who, base, tenant, name, body)


@routes.post(_SOURCE + "/rotate")
async def rotate_source(
    who: Who, do: Do, base: Base, tenant: str, name: str, body: RotateSource
) -> SourceView:
    return await do.sources.rotate(who, base, tenant, name, body)


@routes.post(_SOURCE + "/retire")
async def retire_secrets(
    who: Who, do: Do, base: Base, tenant: str, name: str, body: RetireSecrets | None = None
) -> SourceView:
    """Leave only the newest secret."""
    return await do.sources.retire(who, base, tenant, name, body or RetireSecrets())


@routes.delete(_SOURCE, status_code=204)
async def remove_source(who: Who, do: Do, tenant: str, name: str) -> None:
    await do.sources.remove(who, tenant, name)


@routes.get("/tenants/{tenant}/refusals")
async def list_refusals(
    who: Who,
    do: Do,
    tenant: str,
    source: str | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[RefusedDelivery]:
    """Recent deliveries that were refused, newest first."""
    return await do.sources.refusals(who, tenant, source, limit, cursor)


@routes.get("/tenants/{tenant}/source-warnings")
async def list_source_warnings(
    who: Who,
    do: Do,
    tenant: str,
    source: str | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[SourceWarning]:
    """What was amiss with recent deliveries that were not refused, newest first."""
    return await do.sources.warnings(who, tenant, source, limit, cursor)
