"""A marketplace's routes: audiences, consent, suspensions, canaries, notices and usage."""

from typing import Annotated, Literal

from fastapi import Query, Request, Response

from runner.model.base import Page
from runner.model.notices import Notice
from runner.model.requests import Accept, Promote, PutAudience, Suspend
from runner.model.times import Time
from runner.model.usage import Usage, as_csv
from runner.model.views import AppView, Comparison, Deployment, InstallationView
from runner.web.api.routing import Cursor, Do, Limit, Who, content, reply, router

routes = router("marketplace")
_INSTALLATION = "/tenants/{tenant}/installations/{app}"
_MAX_HOURS = 100_000


@routes.put("/apps/{app}/audience")
async def set_audience(who: Who, do: Do, app: str, body: PutAudience) -> AppView:
    """Who may see and install it. A tenant that has it already keeps it."""
    return await do.apps.set_audience(who, app, body)


@routes.post("/apps/{app}/promote")
async def promote(who: Who, do: Do, app: str, body: Promote | None = None) -> Deployment:
    """Make its canary the live version."""
    return await do.rollouts.promote(who, app, body or Promote())


@routes.get("/apps/{app}/canary")
async def compare_canary(who: Who, do: Do, app: str) -> Comparison:
    return await do.canaries.compare(who, app)


@routes.post("/apps/{app}/suspend")
async def suspend_app(who: Who, do: Do, app: str, body: Suspend | None = None) -> AppView:
    return await do.suspensions.of_app(who, app, body.reason if body else "")


@routes.post("/apps/{app}/unsuspend")
async def unsuspend_app(who: Who, do: Do, app: str) -> AppView:
    return await do.suspensions.of_app(who, app, None)


@routes.post(_INSTALLATION + "/suspend")
async def suspend(
    who: Who, do: Do, tenant: str, app: str, body: Suspend | None = None
) -> InstallationView:
    """A pause that the tenant cannot lift, not even by installing again."""
    return await do.suspensions.suspend(who, tenant, app, body.reason if body else "")


@routes.post(_INSTALLATION + "/unsuspend")
async def unsuspend(who: Who, do: Do, tenant: str, app: str) -> InstallationView | None:
    """Null if it has been uninstalled meanwhile."""
    return await do.suspensions.unsuspend(who, tenant, app)


@routes.post(_INSTALLATION + "/accept")
async def accept(
    who: Who, do: Do, tenant: str, app: str, body: Accept | None = None
) -> InstallationView:
    """Accept the live version's `pending_permissions`."""
    return await do.installations.accept(who, tenant, app, body or Accept())


@routes.get("/notices")
async def list_notices(
    who: Who,
    do: Do,
    tenant: str | None = None,
    app: str | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[Notice]:
    return await do.notices.page(who, tenant or None, app or None, limit, cursor)


@routes.get("/usage", response_model=Page[Usage], responses=content("text/csv"))
async def get_usage(
    request: Request,
    who: Who,
    do: Do,
    tenant: str | None = None,
    app: str | None = None,
    since: Time | None = None,
    until: Time | None = None,
    format: Literal["json", "csv"] | None = None,
    limit: Annotated[int, Query(ge=1, le=_MAX_HOURS)] = _MAX_HOURS,
    cursor: Cursor = None,
) -> Response:
    """Each hour that overlaps the span, oldest first. CSV, also by `Accept`, has no pages."""
    items = await do.usage.all(who, tenant or None, app or None, since, until)
    if format == "csv" or (format is None and request.headers.get("accept") == "text/csv"):
        headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return Response(as_csv(items), headers=headers, media_type="text/csv")
    return reply(do.usage.page_of(items, limit, cursor))
