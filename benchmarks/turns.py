"""This build's throughput beside another's: `python -m benchmarks.turns OTHER_CHECKOUT`.

Each build drains a backlog of its own, filled as in `peers`. A shared machine's speed drifts by a
tenth within seconds, which would hide a difference of a few percent. So the two services take
turns of half a second, and one is suspended while the other runs. Both use this environment's
packages.
"""

import argparse
import asyncio
import signal
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvloop

from benchmarks import billing
from benchmarks.jobs import PLAIN, TYPICAL, Job
from benchmarks.peers import fill_backlog
from benchmarks.report import Plan, Report, ratios
from benchmarks.service import lone_nats, scratch, server_in
from benchmarks.timing import reach, require
from benchmarks.traffic import Traffic, connect
from benchmarks.vendor import vendor
from tests.harness import ROOT, Server

_JOBS = {"plain": PLAIN, "typical": TYPICAL}
_TURN_SECONDS = 0.5


@dataclass
class Drain:
    """A suspended service, and how long it has run since its first result."""

    server: Server
    traffic: Traffic
    events: int
    done_at_start: int
    seconds: float = 0
    finished: bool = False

    async def take_turn(self) -> None:
        began = time.perf_counter()
        self.server.process.send_signal(signal.SIGCONT)
        with suppress(TimeoutError):
            async with asyncio.timeout(_TURN_SECONDS):
                await reach(self.traffic.last_seq, self.events)
                self.finished = True
        self.server.process.send_signal(signal.SIGSTOP)
        self.seconds += time.perf_counter() - began
        require(self.seconds < 600, f"The backlog does not drain.\n{self.server.log[-2000:]}")

    @property
    def rate(self) -> float:
        return (self.events - self.done_at_start) / self.seconds


@asynccontextmanager
async def _suspended(server: Server, traffic: Traffic, events: int) -> AsyncIterator[Drain]:
    """Starts the service, and stops it at its first result. On leaving, all results are checked."""
    with server:
        await reach(traffic.last_seq, 1, poll=0.01)
        server.process.send_signal(signal.SIGSTOP)
        try:
            done = await traffic.last_seq()
            require(done < events, "The queue was empty at the first look. Raise --events.")
            yield Drain(server, traffic, events, done)
        finally:
            server.process.send_signal(signal.SIGCONT)
    await traffic.verify(0, billing.answers(events))


async def rates_of(checkouts: list[Path], job: Job, events: int) -> dict[Path, float]:
    async with AsyncExitStack() as stack:
        # Fill every backlog first: a service that is suspended for long loses its leases.
        module = job.module(stack.enter_context(vendor()))
        filled = {}
        for checkout in checkouts:
            env = {"PYTHONPATH": str(checkout)}
            folder = stack.enter_context(scratch())
            url = await stack.enter_async_context(lone_nats(folder))
            traffic = await stack.enter_async_context(connect(url))
            api = server_in(folder, nats_url=url, role="api", env=env)
            await fill_backlog(api, traffic, events, module, job.manifest)
            filled[checkout] = (server_in(folder, nats_url=url, env=env), traffic)
        drains = {}
        for checkout, (server, traffic) in filled.items():
            drains[checkout] = await stack.enter_async_context(_suspended(server, traffic, events))
        while unfinished := [drain for drain in drains.values() if not drain.finished]:
            for drain in unfinished:
                await drain.take_turn()
    return {checkout: drain.rate for checkout, drain in drains.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.turns", description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout of the other build")
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="9 by default")
    parser.add_argument("--events", type=int, default=8000, metavar="N", help="8000 by default")
    parser.add_argument("--job", choices=_JOBS, default="plain", help="plain by default")
    options = parser.parse_args()
    here = ROOT.resolve()
    other = options.other.resolve()
    if other == here or not (other / "runner" / "__main__.py").exists():
        parser.error(f"{other} is not another checkout of Hookrunner")
    job = _JOBS[options.job]
    report = Report(Plan(options.events / job.events, options.rounds), file=None)
    report.part = "turns"
    ours = []
    theirs = []
    for number in range(options.rounds):
        order = [other, here] if number % 2 else [here, other]
        rates = uvloop.run(rates_of(order, job, options.events))
        ours.append(rates[here])
        theirs.append(rates[other])
        print(f"this {rates[here]:.0f}/s, the other {rates[other]:.0f}/s", file=sys.stderr)
    report.begin()
    report.figure("This build against the other", ratios(ours, theirs), "times", at_least=0.95)


if __name__ == "__main__":
    main()
