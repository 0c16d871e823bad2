"""Runs a handler on a sample or a past event, in a sandbox made for the one run."""

from dataclasses import dataclass
from typing import Any

from fastapi import Response

from runner.errors import HookrunnerError, InvalidInput
from runner.model.bundles import Bundle
from runner.model.documents import read_json
from runner.model.events import event_seq_of
from runner.model.manifest import matches_any
from runner.model.sandboxes import CreateSandbox, Execute, Finish
from runner.model.text import dumps
from runner.model.waits import SUSPENDED
from runner.operations.executions import AppModule
from runner.web.console.opened_app import OpenedApp
from runner.web.console.section import Section
from runner.web.console.visit import Visit, whole_number

section = Section(
    "Playground",
    "/playground",
    "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
    needs="use sandboxes",
)

_SAMPLE_CODE = """\
def handler(payload):
    invoice = payload.event["invoice"]
    print("Received", invoice["id"])
    return {"due": invoice["total"] - invoice["paid"]}
"""
_SAMPLE_EVENT = """\
{
  "invoice": {
    "id": "inv_1042", "total": 4900, "paid": 1500
  }
}
"""
_SPARE_SECONDS = 60
"""How much longer the sandbox may live than its one execution may take."""
_MAX_ERROR_LENGTH = 2000
_RECENT_EVENTS = 25


@dataclass(frozen=True)
class Outcome:
    """What came of running the handler: the ID of its sandbox, and its lines of output."""

    sandbox: str
    lines: list[dict[str, Any]]
    status: str


@section.get("/playground")
async def show_playground(visit: Visit) -> Response:
    visit.actor.require("use sandboxes")
    return await _show(visit, await _opened(visit), None)


@section.post("/playground", again=show_playground)
async def run_handler(visit: Visit) -> Response:
    event = None  # a past event is named by its number instead
    if not visit.field("event_number"):
        event = visit.field("event") or "{}"
    iparams = visit.field("iparams") or "{}"
    request = visit.filled(
        Execute,
        "event_number",
        code=visit.form.get("code", ""),
        event=event,
        iparams=read_json(iparams.encode(), "The iparams"),
    )
    hosts = visit.field("hosts").replace(",", " ").split()
    module = None
    if opened := await _opened(visit):
        module = _module_of(opened, visit.field("call"))
        if visit.field("iparam_hosts"):
            hosts += opened.hosts_in(request.iparams)
    sandbox_request = visit.filled(
        CreateSandbox,
        task_id="playground",
        timeout=request.timeout + _SPARE_SECONDS,
        policy={"network_mode": "allowlist", "allowed_hosts": hosts} if hosts else {},
    )
    sandboxes = visit.do.sandboxes
    actor = visit.actor
    sandbox = await sandboxes.create(actor, sandbox_request)
    try:
        output = await visit.do.executions.execute(actor, sandbox.id, request, module)
        lines = [line async for line in output]
    except HookrunnerError:
        await sandboxes.delete(actor, sandbox.id)
        raise
    fault = next((line for line in lines if "error" in line), None)
    if fault is None or fault["kind"] in SUSPENDED:
        status = fault["kind"] if fault else "completed"
        await sandboxes.move(actor, sandbox.id, "complete", Finish())
    else:
        status = "failed"
        finish = Finish(error=fault["error"][:_MAX_ERROR_LENGTH])
        await sandboxes.move(actor, sandbox.id, "fail", finish)
    return await _show(visit, opened, Outcome(sandbox.id, lines, status))


async def _show(visit: Visit, opened: OpenedApp | None, outcome: Outcome | None) -> Response:
    values = {
        "event": _SAMPLE_EVENT,
        "iparams": "{}",
        "hosts": "",
        "event_number": visit.query("event"),
    }
    if visit.form:
        values |= dict(visit.form)
    elif opened is None:
        values["code"] = _SAMPLE_CODE
    else:
        values["code"] = opened.bundle.files[opened.file]
        values["iparams"] = dumps(opened.example_iparams(), indent=2).decode()
        values["hosts"] = ", ".join(opened.hosts)
        values["iparam_hosts"] = "on"
        values["event_number"] = values["event_number"] or await _last_event_of(visit, opened)
    events = await visit.do.history.events(visit.actor, limit=_RECENT_EVENTS)
    return visit.show(
        "playground", typed=values, events=events.items, outcome=outcome, opened=opened
    )


async def _last_event_of(visit: Visit, opened: OpenedApp) -> str | None:
    """The number of a recent event that the app's first function took. A sample may not suit it."""
    runs = await visit.do.history.runs(visit.actor, _RECENT_EVENTS, app=opened.manifest.name)
    patterns = [pattern for each in opened.manifest.subscriptions[:1] for pattern in each.events]
    for run in runs.items:
        if not run.source.startswith("system:") and matches_any(run.event_type, patterns):
            return str(event_seq_of(run.run_id))
    return None


async def _opened(visit: Visit) -> OpenedApp | None:
    """The app that the address names, if it names one."""
    if (name := visit.query("app")) is None:
        return None
    app = visit.do.apps.get(visit.actor, name)
    number = whole_number(visit.query("version"), "version") or app.version or app.latest
    version = await visit.do.apps.version(visit.actor, name, number)
    return OpenedApp(number, Bundle(version.files or {}, version.manifest), visit.query("file"))


def _module_of(opened: OpenedApp, call: str) -> AppModule:
    types = opened.event_types
    call = call or next(iter(types))
    if call not in types:
        raise InvalidInput(f"The app does not call {call[:80]!r}. Choose one of its functions.")
    return AppModule(opened.manifest.name, opened.version, opened.file, call, types[call])
