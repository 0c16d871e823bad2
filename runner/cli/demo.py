"""`demo`: the whole service in a temporary folder, with the example apps doing their jobs."""

import asyncio
import shlex
import signal
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from aiohttp import web

from runner.cli.history import show_trace
from runner.cli.options import Json
from runner.cli.output import brief, say, show_json, show_table
from runner.client import AsyncClient
from runner.errors import NotFound
from runner.local.files import read_iparams
from runner.model.base import Page
from runner.model.runs import FINAL
from runner.model.views import Trace
from runner.service.run import Service, run_until_signalled
from runner.settings import Settings, load_settings

TENANT = "acme"
_PATIENCE = 60
# These describe the machine. Any other setting could aim the demo at a store that matters.
_INHERITED = ("nats_server", "fetch_nats", "allow_missing_layers")


@dataclass(frozen=True)
class Example:
    app: str
    type: str
    """Its sample event."""
    iparams: dict[str, str]
    """What differs from its iparams.json. `{url}` is the stand-in's."""
    results: dict[tuple[str, str], Any]
    """What the event leads to, by app and event type."""


_EXAMPLES = (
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


def _examples_folder() -> Path:
    package = Path(__file__).resolve().parent.parent
    return package / "examples" if (package / "examples").is_dir() else package.parent / "handlers"


@asynccontextmanager
async def _stand_in() -> AsyncIterator[str]:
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
    body = (_examples_folder() / example.app / "events" / f"{example.type}.json").read_bytes()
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


async def _run_examples(client: AsyncClient, stand_in: str) -> list[Trace]:
    for example in _EXAMPLES:
        folder = _examples_folder() / example.app
        await client.deploy(folder)
        changed = {name: text.format(url=stand_in) for name, text in example.iparams.items()}
        await client.install(
            TENANT, example.app, read_iparams(folder / "iparams.json"), set=changed
        )
    return await asyncio.gather(*(_follow(client, example) for example in _EXAMPLES))


def _faults(traces: list[Trace]) -> list[str]:
    got = {(run.app, run.event_type): run.result for trace in traces for run in trace.runs}
    return [
        f"{app} should have answered {type} with {brief(result, 200)}."
        for example in _EXAMPLES
        for (app, type), result in example.results.items()
        if got.get((app, type)) != result
    ]


def _show(traces: list[Trace], faults: list[str]) -> None:
    say(f"Deployed {len(_EXAMPLES)} apps, installed them for {TENANT}, and sent each an event.\n")
    show_table(
        Page(items=[run for trace in traces for run in trace.runs], next=None),
        False,
        "Nothing ran.",
        {
            "APP": lambda x: x.app,
            "EVENT": lambda x: x.event_type,
            "STATUS": lambda x: x.status,
            "ATTEMPTS": lambda x: x.attempt,
            "OUTCOME": lambda x: str(x.error) if x.error else x.result,
        },
    )
    say("\nThe chat was busy, so one run was retried. Its finished step was not repeated:\n")
    show_trace(traces[0])
    say()
    say(("\n".join(faults), "red") if faults else ("Every result is as expected.", "green"))


def _invite(url: str, token: str) -> None:
    sample = _examples_folder() / "invoice-notifier" / "events" / "invoice_paid.json"
    say("\nConsole: ", (url, "bold"), f"\nToken:   {token}\n\nIn another terminal:")
    say(f"  export HOOKRUNNER_URL={url} HOOKRUNNER_TOKEN={token}")
    say(f"  hookrunner send invoice_paid {shlex.quote(str(sample))} --tenant {TENANT} --wait")
    say("  hookrunner runs\n\n", ("Ctrl-C stops the demo and deletes its data.", "dim"))


async def _tour(service: Service, serve: bool, as_json: bool) -> int:
    url, token = service.connection["api_url"] or "", service.connection["token"] or ""
    try:
        async with _stand_in() as stand_in, AsyncClient(url, token) as client:
            traces = await _run_examples(client, stand_in)
            faults = _faults(traces)
            if as_json:
                runs = [run for trace in traces for run in trace.runs]
                summary = {"ok": not faults, "faults": faults, "runs": runs, "trace": traces[0]}
                show_json(summary | ({"api_url": url, "token": token} if serve else {}))
            else:
                _show(traces, faults)
                if serve:
                    _invite(url, token)
            if serve:
                await service.stopping.wait()
            return 1 if faults else 0
    finally:
        service.stopping.set()


class _Demo(Service):
    """The tour ends before the parts that it talks to."""

    tour: "asyncio.Task[int]"

    async def __aexit__(self, *_: object) -> None:
        self.stopping.set()
        if (await asyncio.wait([self.tour], timeout=0.5))[1]:
            self.tour.cancel()
            await asyncio.wait([self.tour])
        await super().__aexit__()


def demo(*, serve: bool = False, as_json: Json = False) -> int:
    """Start everything in a temporary folder, run the example apps and show the results.

    Parameters
    ----------
    serve
        Stay up afterwards, to look at the console and send more events.
    """
    own = load_settings()

    def start(_: Service) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, service.stopping.set)
        service.tour = asyncio.create_task(_tour(service, serve, as_json))

    with tempfile.TemporaryDirectory(prefix="hookrunner-demo-") as folder:
        settings = Settings.model_construct(
            data=Path(folder),
            port=0,
            workers=1,
            log_level="warning",
            allow_private_networks=[ip_network("127.0.0.1/32")],
            tools=str(_examples_folder() / "platform_tools.py"),
            **{name: getattr(own, name) for name in _INHERITED},
        )
        service = _Demo(settings)
        run_until_signalled(service, start)
    return 130 if service.tour.cancelled() else service.tour.result()
