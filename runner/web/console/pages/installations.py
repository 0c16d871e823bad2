"""Installations: a form made from the declared iparams, pausing and uninstalling."""

from typing import Any

from fastapi import Response

from runner.errors import Conflict, NotFound
from runner.model.documents import read_json
from runner.model.iparams import Iparam
from runner.model.requests import Install
from runner.model.text import dumps
from runner.model.views import AppView, InstallationView
from runner.web.console.iparam_form import changes_in, fields_of
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Visit, whole_number

section = Section(
    "Installations",
    "/installations",
    "M8 2v7.5M5 6.5l3 3 3-3M2.5 10v3.5h11V10",
    needs="read a tenant's set-up",
)
_ONE = "/installations/{tenant}/{app}"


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


@section.get(_ONE)
async def show_installation(visit: Visit) -> Response:
    return await _show_form(visit, _find(visit))


@section.post("/apps/{app}/install", again=show_new)
async def install(visit: Visit) -> Response:
    tenant, app = visit.field("tenant"), visit.path("app")
    try:
        visit.do.installations.get(visit.actor, tenant, app)
    except NotFound:
        return await _save(visit, tenant, None)
    raise Conflict(f"{app} is already installed for {tenant}. Change it under Installations.")


@section.post(_ONE, again=show_installation)
async def update(visit: Visit) -> Response:
    return await _save(visit, visit.path("tenant"), _find(visit))


@section.post(_ONE + "/pause")
async def set_paused(visit: Visit) -> Response:
    paused = bool(visit.field("paused"))
    done = await visit.do.installations.set_paused(
        visit.actor, visit.path("tenant"), visit.path("app"), paused
    )
    notice = "Paused. Its events wait until you resume it." if paused else "Resumed."
    return visit.go(f"/installations/{done.tenant}/{done.app}", notice)


@section.post(_ONE + "/uninstall")
async def uninstall(visit: Visit) -> Response:
    tenant, app = visit.path("tenant"), visit.path("app")
    await visit.do.installations.uninstall(visit.actor, tenant, app)
    return visit.go("/installations", f"Uninstalled {app} for {tenant}.")


def _find(visit: Visit) -> InstallationView:
    return visit.do.installations.get(visit.actor, visit.path("tenant"), visit.path("app"))


def _pin(visit: Visit, old: InstallationView | None) -> int | None:
    """The version that the form is for; None for the live one."""
    if asked := visit.query("version"):
        return None if asked == "live" else whole_number(asked, "version")
    return old.version if old and old.pinned else None


async def _declared(visit: Visit, app: AppView, pin: int | None) -> dict[str, Iparam] | None:
    """None for a lone file. Whoever may not read old versions gets the live one's fields."""
    if pin is not None and visit.actor.may("read code"):
        version = await visit.do.apps.version(visit.actor, app.name, pin)
        return version.manifest.iparams if "app.toml" in (version.files or ()) else None
    return None if app.lone_file or app.manifest is None else app.manifest.iparams


async def _show_form(visit: Visit, old: InstallationView | None) -> Response:
    app, pin = visit.do.apps.get(visit.actor, visit.path("app")), _pin(visit, old)
    declared, stored = await _declared(visit, app, pin), old.iparams if old else {}
    return visit.show(
        "installation",
        app=app,
        installation=old,
        pin=pin,
        fields=None if declared is None else fields_of(declared, stored, visit.form),
        stored=dumps(stored, indent=2).decode(),
        explanation=old and visit.do.installations.explain(visit.actor, old.tenant, old.app),
    )


async def _save(visit: Visit, tenant: str, old: InstallationView | None) -> Response:
    app, pin = visit.do.apps.get(visit.actor, visit.path("app")), _pin(visit, old)
    declared, stored = await _declared(visit, app, pin), old.iparams if old else {}
    changes: dict[str, Any]
    if declared is None:
        changes = {"iparams": read_json((visit.field("iparams") or "{}").encode(), "The iparams")}
    else:
        if pin is None or visit.actor.may("read code"):  # drop what only other versions declare
            stored = {name: value for name, value in stored.items() if name in declared}
        changes = changes_in(declared, stored, visit.form)
    version = (pin or "live") if visit.query("version") else None
    request = visit.filled(Install, **changes, version=version)
    done = await visit.do.installations.put(visit.actor, tenant, app.name, request)
    notice = "Saved." if old else f"Installed {done.app} for {done.tenant}."
    return visit.go(f"/installations/{done.tenant}/{done.app}", notice)
