"""Installations: a form made from the declared iparams, pausing and uninstalling."""

from typing import Any, Literal

from fastapi import Response

from runner.errors import Conflict
from runner.model.catalog import Version
from runner.model.documents import read_json
from runner.model.names import digest, new_id
from runner.model.permissions import in_plain_words
from runner.model.queries import Query
from runner.model.requests import Accept, Authorize, Install, Suspend
from runner.model.text import dumps
from runner.model.views import InstallationView
from runner.operations.sending import event_sent_by
from runner.web.console.display import link
from runner.web.console.iparam_form import changes_in, sections_of
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Form, Visit, redirect, whole_number

section = Section(
    "Installations",
    "/installations",
    "M8 2v7.5M5 6.5l3 3 3-3M2.5 10v3.5h11V10",
    needs="read a tenant's set-up",
)
_INSTALLATION = "/installations/{tenant}/{app}"


@section.get("/installations")
async def list_installations(visit: Visit) -> Response:
    page = visit.do.installations.page(
        visit.actor, visit.query("tenant"), visit.query("app"), PAGE_SIZE, visit.cursor
    )
    return visit.show("installations", page=page)


@section.get("/apps/{app}/install")
async def show_new(visit: Visit) -> Response:
    visit.actor.require("install", tenant=visit.actor.scope.test_tenant)
    return await _show_form(visit, None)


@section.get(_INSTALLATION)
async def show_installation(visit: Visit) -> Response:
    return await _show_form(visit, _find(visit))


@section.post("/apps/{app}/install", again=show_new)
async def install(visit: Visit) -> Response:
    return await _save(visit, visit.field("tenant"), None)


@section.post(_INSTALLATION, again=show_installation)
async def update(visit: Visit) -> Response:
    return await _save(visit, visit.path("tenant"), _find(visit))


@section.post(_INSTALLATION + "/pause")
async def set_paused(visit: Visit) -> Response:
    paused = bool(visit.field("paused"))
    done = await visit.do.installations.set_paused(
        visit.actor, visit.path("tenant"), visit.path("app"), paused
    )
    page = f"/installations/{done.tenant}/{done.app}"
    if paused:
        return visit.go(page, "Paused. Its events wait until you resume it.")
    return visit.go_if_it_runs(page, "Resumed.", done)


@section.post(_INSTALLATION + "/uninstall")
async def uninstall(visit: Visit) -> Response:
    tenant = visit.path("tenant")
    app = visit.path("app")
    await visit.do.installations.uninstall(visit.actor, visit.base, tenant, app)
    listing = link("/installations", tenant=visit.actor.scope.test_tenant)
    return visit.go(listing, f"Uninstalled {app} for {tenant}.")


@section.post(_INSTALLATION + "/accept", again=show_installation)
async def accept(visit: Visit) -> Response:
    request = visit.filled(Accept, "version")
    names = (visit.path("tenant"), visit.path("app"))
    done = await visit.do.installations.accept(visit.actor, *names, request)
    page = f"/installations/{done.tenant}/{done.app}"
    if done.unfit_for:
        notice = f"Accepted, but it stays on version {done.version} until its iparams fit."
        return visit.go(page, notice, "warn")
    return visit.go(page, f"Accepted. It is on version {done.version}.")


@section.post(_INSTALLATION + "/invoke", again=show_installation)
async def invoke(visit: Visit) -> Response:
    tenant = visit.path("tenant")
    app = visit.path("app")
    visit.actor.require("send", tenant=tenant, app=app)
    body = (visit.field("event") or "{}").encode()
    read_json(body, "The event")
    # The same form, sent twice as by a double click, runs once.
    headers = {"idempotency-key": digest(visit.field("once"), visit.field("type"), body.decode())}
    event = event_sent_by(visit.actor, tenant, visit.field("type"), body, headers, Query())
    result = await visit.do.answers.invoke(visit.actor, app, event, None)
    return redirect(visit.request, link("/trace", id=result.run_id))


@section.post(_INSTALLATION + "/suspend")
async def set_suspended(visit: Visit) -> Response:
    tenant = visit.path("tenant")
    app = visit.path("app")
    if visit.field("lift"):
        done = await visit.do.suspensions.unsuspend(visit.actor, tenant, app)
        page = f"/installations/{tenant}/{app}" if done else "/installations"
        notice = "The suspension is lifted."
        if done and done.suspended:
            return visit.go(page, "The whole app is still suspended, so its events wait.", "warn")
        return visit.go_if_it_runs(page, notice, done) if done else visit.go(page, notice)
    reason = visit.filled(Suspend, "reason").reason
    await visit.do.suspensions.suspend(visit.actor, tenant, app, reason)
    return visit.go(f"/installations/{tenant}/{app}", "It is suspended. Its events wait.")


@section.post(_INSTALLATION + "/connect")
async def connect(visit: Visit) -> Response:
    names = (visit.path("tenant"), visit.path("app"), visit.field("name"))
    begun = await visit.do.connections.authorize(visit.actor, visit.base, *names, Authorize())
    # Our content security policy keeps a form from being redirected to another site.
    response = visit.show("leaving", url=begun.url)
    response.headers["Refresh"] = f"0; url={begun.url}"
    return response


@section.post(_INSTALLATION + "/disconnect")
async def disconnect(visit: Visit) -> Response:
    tenant = visit.path("tenant")
    app = visit.path("app")
    done = await visit.do.connections.disconnect(visit.actor, tenant, app, visit.field("name"))
    return visit.go(
        f"/installations/{tenant}/{app}", done.detail, "good" if done.revoked else "warn"
    )


def _find(visit: Visit) -> InstallationView:
    return visit.do.installations.get(visit.actor, visit.path("tenant"), visit.path("app"))


def _asked_version(visit: Visit) -> int | Literal["live"] | None:
    """None leaves any pin as it is."""
    asked = visit.query("version")
    return "live" if asked == "live" else whole_number(asked, "version") or None


def _version(visit: Visit, old: InstallationView | None) -> Version:
    tenant = old.tenant if old else None
    asked = _asked_version(visit)
    return visit.do.installations.version_to_fit(visit.actor, tenant, visit.path("app"), asked)


async def _show_form(visit: Visit, old: InstallationView | None) -> Response:
    app = visit.do.apps.get(visit.actor, visit.path("app"))
    version = _version(visit, old)
    declared = version.declared
    stored = old.iparams if old else {}
    faults = visit.problem.details.get("fields", {}) if visit.problem else {}
    # The page has other forms, whose refusal must not blank these fields.
    form = Form() if visit.request.url.path.endswith(("/accept", "/invoke")) else visit.form
    revision = old.revision if old else ""
    if not isinstance(visit.problem, Conflict):  # one that was not told yet must still be
        revision = form.get("revision", revision)
    explanation = None
    if old is not None:
        explanation = visit.do.installations.explain(visit.actor, old.tenant, old.app)
    return visit.show(
        "installation",
        once=new_id("form"),
        app=app,
        installation=old,
        pin=_asked_version(visit),
        shown=version.number,
        title=version.manifest.title or app.name,
        permissions=in_plain_words(version.manifest),
        sections=None if declared is None else sections_of(declared, stored, form, faults),
        revision=revision,
        stored=dumps(stored, indent=2).decode(),
        explanation=explanation,
    )


async def _save(visit: Visit, tenant: str, old: InstallationView | None) -> Response:
    version = _version(visit, old)
    if visit.field("shown") not in ("", str(version.number)):
        raise Conflict(
            f"Nothing was saved: this is now the form of version {version.number}. "
            "Read what it asks for, and save again."
        )
    changes: dict[str, Any]
    if version.declared is None:
        text = visit.field("iparams") or "{}"
        changes = {"iparams": read_json(text.encode(), "The iparams")}
    else:
        changes = {"change": changes_in(version.declared, old.iparams if old else {}, visit.form)}
    revision = visit.form.get("revision") if old else ""
    request = visit.filled(Install, **changes, version=_asked_version(visit), revision=revision)
    done = await visit.do.installations.put(
        visit.actor, visit.base, tenant, visit.path("app"), request
    )
    page = f"/installations/{done.tenant}/{done.app}"
    if old is None:
        return visit.go_if_it_runs(page, f"Installed {done.app} for {done.tenant}.", done)
    if old.version != done.version:
        return visit.go(page, f"Saved. It is now on version {done.version}.")
    return visit.go(page, "Saved.")
