"""Runs the example apps against a stand-in for the services that they call, and checks them."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web

from runner.cli.output import brief
from runner.client import AsyncClient
from runner.devtools.local.files import read_iparams
from runner.errors import NotFound
from runner.model.runs import FINAL
from runner.model.views import Trace

TENANT = "acme"
_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Example:
    """An example app, the event that the demo sends it, and the results to expect."""

    app: str
    event_type: str
    """Also the name of the sample's file in the app's events folder."""
    iparams: dict[str, str]
    """What differs from the app's iparams.json. `{url}` stands for the stand-in's URL."""
    results: dict[tuple[str, str], Any]
    """What the event leads to, by app and event type."""


EXAMPLES = (
    Example(
        "invoice-notifier",
        "invoice_paid",
        {"crm_url": "{url}/crm", "chat_webhook": "{url}/chat/billing-channel"},
        {
            ("invoice-notifier", "invoice_paid"): {
                "payment": "pay_1",
                "text": "Blue Harbour Cafe paid 1,249.00 EUR",
            },
            ("dunning", "invoice_paid"): {"settled": "inv_1001"},
        },
    ),
    Example(
        "dunning",
        "payment_failed",
        {"mail_url": "{url}/mail", "wait_hours": "0.0002"},
        {
            ("dunning", "payment_failed"): {"failures": 1, "scheduled": True},
            ("dunning", "reminder_due"): {"mailed": "accounts@blueharbour.example"},
        },
    ),
    Example(
        "pr-triage",
        "pull_request.opened",
        {"api_url": "{url}/github"},
        {("pr-triage", "pull_request.opened"): {"label": "size/M", "welcomed": True}},
    ),
)


def examples_folder() -> Path:
    """The example apps are inside an installed package, and beside the package in a checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "examples"
    return installed if installed.is_dir() else package.parent / "handlers"


@asynccontextmanager
async def serve_stand_in() -> AsyncIterator[str]:
    """Plays the CRM, the chat, the mail service and GitHub. The chat is busy at first."""
    calls = dict.fromkeys(("crm", "chat", "mail", "github"), 0)

    async def answer(request: web.Request) -> web.Response:
        service = request.match_info["service"]
        calls[service] += 1
        if service == "chat" and calls[service] == 1:
            return web.Response(status=429, headers={"Retry-After": "1"})
        if service == "crm":
            return web.json_response({"id": f"pay_{calls['crm']}"})
        return web.json_response({})

    app = web.Application()
    any_service = "|".join(calls)
    app.router.add_post("/{service:" + any_service + "}{rest:.*}", answer)
    server = web.AppRunner(app, access_log=None)
    await server.setup()
    try:
        await web.TCPSite(server, "127.0.0.1", 0).start()
        port = server.addresses[0][1]
        yield f"http://127.0.0.1:{port}"
    finally:
        await server.cleanup()


async def _follow(client: AsyncClient, example: Example) -> Trace:
    """Send the example's event, and wait for all the runs that it should lead to."""
    sample = examples_folder() / example.app / "events" / f"{example.event_type}.json"
    accepted = await client.send(TENANT, example.event_type, sample.read_bytes())
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            trace = await client.trace(accepted.correlation_id)
        except NotFound:
            if time.monotonic() > deadline:
                raise
            continue
        ended = [run for run in trace.runs if run.status in FINAL]
        failed = not all(run.success for run in ended)
        if failed or len(ended) >= len(example.results) or time.monotonic() > deadline:
            return trace


async def run_examples(client: AsyncClient, stand_in: str) -> list[Trace]:
    for example in EXAMPLES:
        folder = examples_folder() / example.app
        await client.deploy(folder)
        changed = {name: text.format(url=stand_in) for name, text in example.iparams.items()}
        iparams = read_iparams(folder / "iparams.json")
        await client.install(TENANT, example.app, iparams, set=changed)
    return await asyncio.gather(*(_follow(client, example) for example in EXAMPLES))


def faults_in(traces: list[Trace]) -> list[str]:
    """A sentence for each result that is missing or is not the expected one."""
    results = {(run.app, run.event_type): run.result for trace in traces for run in trace.runs}
    faults = []
    for example in EXAMPLES:
        for (app, event_type), expected in example.results.items():
            if results.get((app, event_type)) != expected:
                shown = brief(expected, max_length=200)
                faults.append(f"{app} should have answered {event_type} with {shown}.")
    return faults
