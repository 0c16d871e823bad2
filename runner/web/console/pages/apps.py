"""Apps: their versions, their source, what each asks for, and rollback."""

from typing import Any

from fastapi import Response

from runner.errors import Conflict, InvalidInput
from runner.model.documents import read_json
from runner.model.manifest import Manifest
from runner.model.permissions import new_uses_of_credentials
from runner.model.requests import Promote, PutAudience, PutSecret, Rollback, Suspend
from runner.model.views import Deployment
from runner.web.console.display import counted
from runner.web.console.section import Section
from runner.web.console.visit import PAGE_SIZE, Form, Visit, whole_number

section = Section("Apps", "/apps", "M8 1.8 2.5 4.8v6.4l5.5 3 5.5-3V4.8zM2.5 4.8 8 8l5.5-3.2M8 8v6")
_VERSIONS_PER_PAGE = 10


@section.get("/apps")
async def list_apps(visit: Visit) -> Response:
    return visit.show("apps", page=visit.do.apps.page(visit.actor, PAGE_SIZE, visit.cursor))


@section.get("/apps/{name}")
async def show_app(visit: Visit) -> Response:
    apps = visit.do.apps
    actor = visit.actor
    app = apps.get(actor, visit.path("name"))
    if not actor.may("read code", app=app.name):
        about = _about(app.manifest)
        return visit.show(
            "app", app=app, **about, version=None, page=None, secrets=[], compared=None
        )
    number = whole_number(visit.query("version"), "version") or app.version or app.latest
    version = await apps.version(actor, app.name, number)
    return visit.show(
        "app",
        app=app,
        **_about(version.manifest),
        secrets=visit.do.secrets.page(actor, app.name).items,
        version=version,
        file=_file_to_show(version.files or {}, visit.query("file")),
        compared=await visit.do.canaries.compare(actor, app.name) if app.canary else None,
        page=await apps.versions(actor, app.name, _VERSIONS_PER_PAGE, visit.cursor),
    )


def _about(manifest: Manifest | None) -> dict[str, Any]:
    uses = new_uses_of_credentials(Manifest(name=manifest.name), manifest) if manifest else []
    return {"manifest": manifest, "credentials": uses}


def _file_to_show(files: dict[str, str], asked_for: str | None) -> str:
    """The file that was asked for, or else handler.py, or else the first."""
    if asked_for is not None and asked_for in files:
        return asked_for
    if "handler.py" in files:
        return "handler.py"
    return next(iter(files), "")


@section.post("/apps/{name}/rollback", again=show_app)
async def roll_back(visit: Visit) -> Response:
    request = visit.filled(Rollback, "version", "force")
    return _released(
        visit, await visit.do.deploys.rollback(visit.actor, visit.path("name"), request)
    )


def _released(visit: Visit, done: Deployment) -> Response:
    caveats = list(done.warnings)
    if done.held:
        caveats.append(f"Left on an older version: {counted(len(done.held), 'installation')}.")
    if done.awaiting_consent:
        caveats.append(f"{counted(done.awaiting_consent, 'tenant')} must accept it first.")
    if done.missing_secrets:
        caveats.append(f"Its runs wait for the secrets {', '.join(done.missing_secrets)}.")
    notice = " ".join([f"Version {done.version} is live.", *caveats])
    return visit.go(f"/apps/{done.app}", notice, "warn" if caveats else "good")


@section.post("/apps/{name}/secrets", again=show_app)
async def set_secret(visit: Visit) -> Response:
    request = visit.filled(PutSecret, value=visit.form.get("value", ""))
    done = await visit.do.secrets.put(visit.actor, visit.path("name"), visit.field("name"), request)
    return visit.go(f"/apps/{done.app}", f"{done.name} is set.")


@section.post("/apps/{name}/secrets/remove", again=show_app)
async def remove_secret(visit: Visit) -> Response:
    app = visit.path("name")
    await visit.do.secrets.remove(visit.actor, app, visit.field("name"))
    return visit.go(f"/apps/{app}", f"Removed {visit.field('name')}.")


@section.post("/apps/{name}/promote", again=show_app)
async def promote(visit: Visit) -> Response:
    request = visit.filled(Promote, "force")
    return _released(
        visit, await visit.do.rollouts.promote(visit.actor, visit.path("name"), request)
    )


@section.post("/apps/{name}/audience", again=show_app)
async def set_audience(visit: Visit) -> Response:
    tenants = visit.field("tenants").replace(",", " ").split()
    is_for_everyone = visit.field("audience") == "everyone"
    read: dict[str, Any] = {}
    if "was" in visit.form:
        read["was"] = read_json(visit.field("was").encode(), "The form")
    request = visit.filled(PutAudience, tenants=None if is_for_everyone else tenants, **read)
    if is_for_everyone and not set(tenants) <= set(request.was or ()):
        raise InvalidInput('To give it to the tenants that you typed, choose "Only these tenants".')
    try:
        app = await visit.do.apps.set_audience(visit.actor, visit.path("name"), request)
    except Conflict:
        visit.form = Form()  # so that the page shows the audience as it is now
        raise
    whom = "everyone" if app.audience is None else counted(len(app.audience), "tenant")
    return visit.go(f"/apps/{app.name}", f"It is for {whom}.")


@section.post("/apps/{name}/suspend")
async def set_suspended(visit: Visit) -> Response:
    reason = None if visit.field("lift") else visit.filled(Suspend, "reason").reason
    app = await visit.do.suspensions.of_app(visit.actor, visit.path("name"), reason)
    notice = "It is suspended. Its events wait." if app.suspended else "The suspension is lifted."
    return visit.go(f"/apps/{app.name}", notice)
