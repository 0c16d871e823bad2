"""Signed webhook URLs, their secrets, and the deliveries that they refused."""

import asyncio
from operator import attrgetter

from fastapi import Response

from runner.ingress.schemes import SCHEMES
from runner.model.requests import PutSource, RotateSource
from runner.web.console.display import link
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit

section = Section(
    "Sources",
    "/sources",
    "M6.5 9.5l3-3M7 4.5l1-1a3.2 3.2 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 0 1 3.5 8l1-1",
    needs="read a tenant's set-up",
)
_OPTIONS = [name for name in PutSource.model_fields if name not in ("secrets", "prefix")]
_RECENT = 20


@section.get("/sources")
async def list_sources(visit: Visit) -> Response:
    sources = visit.do.sources
    actor = visit.actor
    tenant = visit.query("tenant") or actor.scope.tenant
    page = sources.page(actor, visit.base, tenant, PAGE_SIZE, visit.cursor)
    # With no tenant chosen, the warnings are those of the tenants on this page.
    tenants = [tenant] if tenant else list(dict.fromkeys(each.tenant for each in page.items))
    found = await asyncio.gather(
        *(sources.warnings(actor, each, limit=_RECENT) for each in tenants)
    )
    warnings = sorted((each for some in found for each in some.items), key=attrgetter("time"))
    refusals = (await sources.refusals(actor, tenant, limit=_RECENT)).items if tenant else []
    return visit.show(
        "sources",
        page=page,
        tenant=tenant,
        refusals=refusals,
        warnings=warnings[::-1][:_RECENT],
        schemes=list(SCHEMES),
    )


@section.post("/sources", again=list_sources)
async def put_source(visit: Visit) -> Response:
    prefix = visit.form.get("prefix", "")  # not stripped, since a prefix may end in a space
    request = visit.filled(PutSource, *_OPTIONS, secrets=[visit.field("secret")], prefix=prefix)
    source = await visit.do.sources.put(
        visit.actor, visit.base, visit.field("tenant"), visit.field("name"), request
    )
    notice = f"Send webhooks to {source.url}"
    if SCHEMES[source.scheme].secret_is_in_url:
        notice += "?token=, with the secret after it"
    return visit.go(link("/sources", tenant=source.tenant), notice)


@section.post("/sources/{tenant}/{name}/rotate")
async def rotate_secret(visit: Visit) -> Response:
    request = visit.filled(RotateSource, "secret")
    source = await visit.do.sources.rotate(
        visit.actor, visit.base, visit.path("tenant"), visit.path("name"), request
    )
    notice = "The new secret works now, and so does the one before it."
    return visit.go(link("/sources", tenant=source.tenant), notice)


@section.post("/sources/{tenant}/{name}/remove")
async def remove_source(visit: Visit) -> Response:
    tenant = visit.path("tenant")
    name = visit.path("name")
    await visit.do.sources.remove(visit.actor, tenant, name)
    return visit.go(link("/sources", tenant=tenant), f"Removed the source {name}.")
