"""Installations: a form made from the declared iparams, pausing and uninstalling."""

from typing import Any

from fastapi import Response

from runner.errors import Conflict, NotFound
from runner.model.documents import read_json
from runner.model.iparams import Iparam
from runner.model.requests import Authorize, Install
from runner.model.text import dumps
from runner.model.views import AppView, InstallationView
from runner.web.console.iparam_form import changes_in, sections_of
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit, whole_number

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
    visit.actor.require("install")
    return await _show_form(visit, None)


@section.get(_INSTALLATION)
async def show_installation(visit: Visit) -> Response:
    return await _show_form(visit, _find(visit))


@section.post("/apps/{app}/install", again=show_new)
async def install(visit: Visit) -> Response:
    tenant = visit.field("tenant")
    app = visit.path("app")
    try:
        visit.do.installations.get(visit.actor, tenant, app)
    except NotFound:
        return await _save(visit, tenant, None)
    raise Conflict(f"{app} is already installed for {tenant}. Change it under Installations.")


@section.post(_INSTALLATION, again=show_installation)
async def update(visit: Visit) -> Response:
    return await _save(visit, visit.path("tenant"), _find(visit))


@section.post(_INSTALLATION + "/pause")
async def set_paused(visit: Visit) -> Response:
    paused = bool(visit.field("paused"))
    done = await visit.do.installations.set_paused(
        visit.actor, visit.path("tenant"), visit.path("app"), paused
    )
    notice = "Paused. Its events wait until you resume it." if paused else "Resumed."
    return visit.go(f"/installations/{done.tenant}/{done.app}", notice)


@section.post(_INSTALLATION + "/uninstall")
async def uninstall(visit: Visit) -> Response:
    tenant = visit.path("tenant")
    app = visit.path("app")
    await visit.do.installations.uninstall(visit.actor, visit.base, tenant, app)
    return visit.go("/installations", f"Uninstalled {app} for {tenant}.")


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
    return visit.go(f"/installations/{tenant}/{app}", done.detail)


def _find(visit: Visit) -> InstallationView:
    return visit.do.installations.get(visit.actor, visit.path("tenant"), visit.path("app"))


def _pin(visit: Visit, old: InstallationView | None) -> int | None:
    """The version that the form is for; None for the live one."""
    if asked := visit.query("version"):
        return None if asked == "live" else whole_number(asked, "version")
    return old.version if old and old.pinned else None


async def _declared(visit: Visit, app: AppView, pin: int | None) -> dict[str, Iparam] | None:
    """The iparams that the form's version declares, or None for a lone file, with no app.toml.

    Someone who may not read old versions gets those of the live one.
    """
    if pin is not None and visit.actor.may("read code"):
        version = await visit.do.apps.version(visit.actor, app.name, pin)
        has_manifest = "app.toml" in (version.files or ())
        return version.manifest.iparams if has_manifest else None
    if app.lone_file or app.manifest is None:
        return None
    return app.manifest.iparams


async def _show_form(visit: Visit, old: InstallationView | None) -> Response:
    app = visit.do.apps.get(visit.actor, visit.path("app"))
    pin = _pin(visit, old)
    declared = await _declared(visit, app, pin)
    stored = old.iparams if old else {}
    faults = visit.problem.details.get("fields", {}) if visit.problem else {}
    explanation = None
    if old is not None:
        explanation = visit.do.installations.explain(visit.actor, old.tenant, old.app)
    return visit.show(
        "installation",
        app=app,
        installation=old,
        pin=pin,
        sections=None if declared is None else sections_of(declared, stored, visit.form, faults),
        stored=dumps(stored, indent=2).decode(),
        explanation=explanation,
    )


async def _save(visit: Visit, tenant: str, old: InstallationView | None) -> Response:
    app = visit.do.apps.get(visit.actor, visit.path("app"))
    pin = _pin(visit, old)
    declared = await _declared(visit, app, pin)
    stored = old.iparams if old else {}
    changes: dict[str, Any]
    if declared is None:
        text = visit.field("iparams") or "{}"
        changes = {"iparams": read_json(text.encode(), "The iparams")}
    else:
        # Drop the values that only other versions declare, unless `declared` is just the live
        # version's, standing in for a pinned one that the actor may not read.
        if pin is None or visit.actor.may("read code"):
            stored = {name: value for name, value in stored.items() if name in declared}
        changes = changes_in(declared, stored, visit.form)
    version = None  # leaves the pin as it is
    if visit.query("version"):
        version = pin or "live"
    request = visit.filled(Install, **changes, version=version)
    done = await visit.do.installations.put(visit.actor, visit.base, tenant, app.name, request)
    notice = "Saved." if old else f"Installed {done.app} for {done.tenant}."
    return visit.go(f"/installations/{done.tenant}/{done.app}", notice)
