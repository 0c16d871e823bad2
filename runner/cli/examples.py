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
_PATIENCE = 60


@dataclass(frozen=True)
class Example:
    app: str
    type: str
    """Its sample event."""
    iparams: dict[str, str]
    """What differs from its iparams.json. `{url}` is the stand-in's."""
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
    package = Path(__file__).resolve().parent.parent
    return package / "examples" if (package / "examples").is_dir() else package.parent / "handlers"


@asynccontextmanager
async def serve_stand_in() -> AsyncIterator[str]:
    """Plays the CRM, the chat, the mail service and GitHub. The chat is busy at first."""
    calls = dict.fromkeys(("crm", "chat", "mail", "github"), 0)

    async def answer(request: web.Request) -> web.Response:
        service = request.match_info["service"]
        calls[service] += 1
        if (service, calls[service]) == ("chat", 1):
            return web.Response(status=429, headers={"Retry-After": "1"})
        return web.json_response({"id": f"pay_{calls['crm']}"} if service == "crm" else {})

    app = web.Application()
    app.router.add_post(f"/{{service:{'|'.join(calls)}}}{{rest:.*}}", answer)
    server = web.AppRunner(app, access_log=None)
    await server.setup()
    try:
        await web.TCPSite(server, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{server.addresses[0][1]}"
    finally:
        await server.cleanup()


async def _follow(client: AsyncClient, example: Example) -> Trace:
    """Send its event, and wait for all that it should lead to."""
    body = (examples_folder() / example.app / "events" / f"{example.type}.json").read_bytes()
    accepted = await client.send(TENANT, example.type, body)
    deadline = time.monotonic() + _PATIENCE
    while True:
        await asyncio.sleep(0.05)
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
        await client.install(
            TENANT, example.app, read_iparams(folder / "iparams.json"), set=changed
        )
    return await asyncio.gather(*(_follow(client, example) for example in EXAMPLES))


def faults_in(traces: list[Trace]) -> list[str]:
    got = {(run.app, run.event_type): run.result for trace in traces for run in trace.runs}
    return [
        f"{app} should have answered {type} with {brief(result, 200)}."
        for example in EXAMPLES
        for (app, type), result in example.results.items()
        if got.get((app, type)) != result
    ]
