"""Runs a handler on a sample or a past event, in a sandbox made for the one run."""

from typing import Any

from fastapi import Response

from runner.errors import HookrunnerError
from runner.model.bundles import Bundle
from runner.model.documents import read_json
from runner.model.sandboxes import CreateSandbox, Execute, Finish
from runner.web.console.section import Section
from runner.web.console.visit import Visit, whole_number

section = Section(
    "Playground",
    "/playground",
    "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
    needs="use sandboxes",
)

_CODE = """\
def handler(payload):
    invoice = payload.event["invoice"]
    print("Received", invoice["id"])
    return {"due": invoice["total"] - invoice["paid"]}
"""
_EVENT = """\
{
  "invoice": {
    "id": "inv_1042", "total": 4900, "paid": 1500
  }
}
"""
_SPARE_SECONDS = 60


@section.get("/playground")
async def show_playground(visit: Visit) -> Response:
    return await _show(visit, None)


@section.post("/playground", again=show_playground)
async def run_handler(visit: Visit) -> Response:
    past = visit.field("event_number")
    request = visit.filled(
        Execute,
        "event_number",
        code=visit.form.get("code", ""),
        event=None if past else visit.field("event") or "{}",
        iparams=read_json((visit.field("iparams") or "{}").encode(), "The iparams"),
    )
    hosts = visit.field("hosts").replace(",", " ").split()
    order = visit.filled(
        CreateSandbox,
        task_id="playground",
        timeout=request.timeout + _SPARE_SECONDS,
        policy={"network_mode": "allowlist", "allowed_hosts": hosts} if hosts else {},
    )
    sandboxes, actor = visit.do.sandboxes, visit.actor
    id = (await sandboxes.create(actor, order)).id
    try:
        lines = [line async for line in await visit.do.executions.execute(actor, id, request)]
    except HookrunnerError:
        await sandboxes.delete(actor, id)
        raise
    error = next((line["error"] for line in lines if "error" in line), None)
    await sandboxes.move(
        actor, id, "fail" if error else "complete", Finish(error=error and error[:2000])
    )
    return await _show(visit, {"sandbox": id, "lines": lines, "failed": bool(error)})


async def _show(visit: Visit, outcome: dict[str, Any] | None) -> Response:
    visit.actor.require("use sandboxes")
    values = {"event": _EVENT, "iparams": "{}", "hosts": "", "event_number": visit.query("event")}
    values |= dict(visit.form) if visit.form else {"code": await _first_code(visit)}
    events = await visit.do.history.events(visit.actor, limit=25)
    return visit.show("playground", typed=values, events=events.items, outcome=outcome)


async def _first_code(visit: Visit) -> str:
    """The module that an app calls first, if a link named the app."""
    if (name := visit.query("app")) is None:
        return _CODE
    app = visit.do.apps.get(visit.actor, name)
    number = whole_number(visit.query("version"), "version") or app.version or app.latest
    version = await visit.do.apps.version(visit.actor, name, number)
    module, _, function = version.manifest.subscriptions[0].call.partition(":")
    code = Bundle(version.files or {}, version.manifest).modules[module][1]
    return code if function == "handler" else f"{code}\n\nhandler = {function}\n"
