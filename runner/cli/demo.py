"""`demo`: the whole service in a temporary folder, with the example apps doing their jobs."""

import asyncio
import shlex
import signal
import tempfile
from ipaddress import ip_network
from pathlib import Path

from runner.cli.examples import (
    EXAMPLES,
    TENANT,
    examples_folder,
    faults_in,
    run_examples,
    serve_stand_in,
)
from runner.cli.exit_codes import EXIT_INTERRUPTED
from runner.cli.options import Json
from runner.cli.output import outcome_of, say, show_json, show_table
from runner.cli.trace import show_trace
from runner.client import AsyncClient
from runner.model.base import Page
from runner.model.views import Trace
from runner.service.run import Service, run_until_signalled
from runner.settings import Settings, load_settings

# The demo takes only these from the user's settings, since they describe the machine. Any other
# setting could aim the demo at a store that matters.
_INHERITED_SETTINGS = ("nats_server", "fetch_nats", "allow_missing_layers")
_TOUR_GRACE_SECONDS = 0.5


def _show_results(traces: list[Trace], faults: list[str]) -> None:
    say(f"Deployed {len(EXAMPLES)} apps, installed them for {TENANT}, and sent each an event.\n")
    runs = [run for trace in traces for run in trace.runs]
    show_table(
        Page(items=runs, next=None),
        as_json=False,
        empty="Nothing ran.",
        columns={
            "APP": lambda run: run.app,
            "EVENT": lambda run: run.event_type,
            "STATUS": lambda run: run.status,
            "ATTEMPTS": lambda run: run.attempt,
            "OUTCOME": outcome_of,
        },
    )
    say("\nThe chat was busy, so one run was retried. Its finished step was not repeated:\n")
    show_trace(traces[0])
    say()
    if faults:
        say(("\n".join(faults), "red"))
    else:
        say(("Every result is as expected.", "green"))


def _show_next_steps(url: str, token: str) -> None:
    sample = examples_folder() / "invoice-notifier" / "events" / "invoice_paid.json"
    say("\nConsole: ", (url, "bold"), f"\nToken:   {token}\n\nIn another terminal:")
    say(f"  export HOOKRUNNER_URL={url} HOOKRUNNER_TOKEN={token}")
    say(f"  hookrunner send invoice_paid {shlex.quote(str(sample))} --tenant {TENANT} --wait")
    say("  hookrunner runs\n\n", ("Ctrl-C stops the demo and deletes its data.", "dim"))


async def _tour(service: Service, serve: bool, as_json: bool) -> int:
    """Run the examples, show their results, and return the exit code."""
    url = service.connection["api_url"] or ""
    token = service.connection["token"] or ""
    try:
        async with serve_stand_in() as stand_in, AsyncClient(url, token) as client:
            traces = await run_examples(client, stand_in)
            faults = faults_in(traces)
            if as_json:
                runs = [run for trace in traces for run in trace.runs]
                summary = {"ok": not faults, "faults": faults, "runs": runs, "trace": traces[0]}
                if serve:
                    summary |= {"api_url": url, "token": token}
                show_json(summary)
            else:
                _show_results(traces, faults)
                if serve:
                    _show_next_steps(url, token)
            if serve:
                await service.stopping.wait()
            return 1 if faults else 0
    finally:
        service.stopping.set()


class _Demo(Service):
    """A service that ends the tour before it stops the parts that the tour talks to."""

    tour: "asyncio.Task[int]"

    async def __aexit__(self, *_: object) -> None:
        self.stopping.set()
        await asyncio.wait([self.tour], timeout=_TOUR_GRACE_SECONDS)
        if not self.tour.done():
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
    user_settings = load_settings()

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
            tools=str(examples_folder() / "platform_tools.py"),
            **{name: getattr(user_settings, name) for name in _INHERITED_SETTINGS},
        )
        service = _Demo(settings)
        run_until_signalled(service, start)
    if service.tour.cancelled():
        return EXIT_INTERRUPTED
    return service.tour.result()
