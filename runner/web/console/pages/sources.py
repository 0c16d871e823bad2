"""Signed webhook URLs, their secrets, and the deliveries that they refused."""

import asyncio
from operator import attrgetter
from typing import Any

from fastapi import Response

from runner.errors import Conflict, InvalidInput
from runner.ingress.schemes import SCHEMES
from runner.model.catalog import SourceOptions
from runner.model.requests import PutSource, RetireSecrets, RotateSource
from runner.model.units import show_duration
from runner.model.views import SourceView
from runner.operations.source_options import chosen_options
from runner.web.console.display import link, plain
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Form, Visit

section = Section(
    "Sources",
    "/sources",
    "M6.5 9.5l3-3M7 4.5l1-1a3.2 3.2 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 0 1 3.5 8l1-1",
    needs="read a tenant's set-up",
)
_EXACT_OPTIONS = ("prefix", "signs")
"""White space at the end of these counts."""
_OPTIONS = [name for name in SourceOptions.model_fields if name not in _EXACT_OPTIONS]
_SOURCE = "/sources/{tenant}/{name}"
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
    refusals = await sources.refusals(actor, tenant, limit=_RECENT) if tenant else None
    return visit.show(
        "sources",
        page=page,
        tenant=tenant,
        refusals=refusals,
        warnings=warnings[::-1][:_RECENT],
        more_warnings=len(warnings) > _RECENT or any(some.next for some in found),
        schemes=list(SCHEMES),
        options_of=_options_as_typed,
    )


def _options_as_typed(source: SourceView) -> dict[str, str]:
    chosen = chosen_options(source.scheme, source.options)
    for name in chosen.keys() & {"tolerance", "reply_timeout"}:
        chosen[name] = show_duration(chosen[name])
    return {name: plain(value) for name, value in chosen.items()}


def _request_in(visit: Visit, **more: Any) -> PutSource:
    more |= {name: visit.form[name] for name in _EXACT_OPTIONS if visit.field(name)}
    if secret := visit.field("secret"):
        more["secrets"] = [secret]
    return visit.filled(PutSource, "scheme", *_OPTIONS, **more)


@section.post("/sources", again=list_sources)
async def add_source(visit: Visit) -> Response:
    """This form shows nothing of a source that has the name already, so it drops nothing."""
    request = _request_in(visit, keep_options=True)
    source = await visit.do.sources.put(
        visit.actor, visit.base, visit.field("tenant"), visit.field("name"), request
    )
    notice = f"Send webhooks to {source.url}"
    if SCHEMES[source.scheme].secret_is_in_url:
        notice += "?token=, with the secret after it"
    page = link("/sources", tenant=source.tenant)
    if not source.replaced:
        return visit.go(page, notice)
    news = "There was such a source already. Only the new secret works now."
    if kept := sorted(_options_as_typed(source).keys() - request.model_fields_set):
        news += f" The source keeps its {', '.join(kept)}."
    return visit.go(page, f"{news} {notice}", "warn")


@section.get(_SOURCE)
async def show_source(visit: Visit) -> Response:
    tenant = visit.path("tenant")
    visit.actor.require("install", tenant=tenant)
    source = visit.do.sources.get(visit.actor, visit.base, tenant, visit.path("name"))
    if isinstance(visit.problem, Conflict):  # show what is stored, in place of what was typed
        visit.form = Form()
    options = _options_as_typed(source)
    return visit.show("source", source=source, options=options, schemes=list(SCHEMES))


@section.post(_SOURCE, again=show_source)
async def edit_source(visit: Visit) -> Response:
    if visit.field("retype") and not visit.field("secret"):
        raise InvalidInput("Type the new secret again. To keep the old one, reload the page.")
    request = _request_in(visit, revision=visit.form.get("revision"))
    source = await visit.do.sources.put(
        visit.actor, visit.base, visit.path("tenant"), visit.path("name"), request
    )
    notice = "Saved. Only the new secret works." if request.secrets else "Saved."
    return visit.go(link("/sources", tenant=source.tenant), notice)


@section.post(_SOURCE + "/retire")
async def retire_secrets(visit: Visit) -> Response:
    request = visit.filled(RetireSecrets, "revision")
    source = await visit.do.sources.retire(
        visit.actor, visit.base, visit.path("tenant"), visit.path("name"), request
    )
    return visit.go(link("/sources", tenant=source.tenant), "Only the newest secret works now.")


@section.post(_SOURCE + "/rotate")
async def rotate_secret(visit: Visit) -> Response:
    request = visit.filled(RotateSource, "secret")
    source = await visit.do.sources.rotate(
        visit.actor, visit.base, visit.path("tenant"), visit.path("name"), request
    )
    notice = "The new secret works now, and so does the one before it, until you retire that."
    if source.secret_count == 1:
        notice = "That is its secret already."
    return visit.go(link("/sources", tenant=source.tenant), notice)


@section.post(_SOURCE + "/remove")
async def remove_source(visit: Visit) -> Response:
    tenant = visit.path("tenant")
    name = visit.path("name")
    await visit.do.sources.remove(visit.actor, tenant, name)
    return visit.go(link("/sources", tenant=tenant), f"Removed the source {name}.")
