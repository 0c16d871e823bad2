"""Some tenants' handlers hold many of a worker's 256 slots. The others must still get theirs."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from benchmarks.faults import history
from benchmarks.faults.history import Record
from benchmarks.faults.processes import service, start, wire_to
from benchmarks.faults.report import Report
from benchmarks.faults.waiting import HEAL_SECONDS, changes, within
from runner.store.nats.wire import Wire
from tests.harness import StandIn
from tests.worker.gate import NETWORK, Gate

_HANGS = """
import httpx

def handler(payload):
    httpx.post("{url}", json=dict(hold=True), timeout=300)
"""
_SLEEPS = "import time\ndef handler(payload): time.sleep(payload.event)"
_LIMITS = '[limits]\ntimeout = "300s"\nconcurrency = 32\n'
_OTHER = "other"
_SHARE_SECONDS = 4
_START_SECONDS = 1


class Crowd:
    """Tenants whose runs hang on one service that never answers, and one other tenant."""

    def __init__(self, wire: Wire, dead: StandIn) -> None:
        self._wire = wire
        self._dead = dead

    @property
    def hanging(self) -> int:
        return len(self._dead.requests)

    async def send(self, tenant: str, count: int, event: float = 0) -> None:
        subject = f"hooks.events.{tenant}.test"
        body = json.dumps(event).encode()
        await asyncio.gather(*(self._wire.append(subject, body) for _ in range(count)))

    async def settle(self) -> None:
        """Wait until no more runs come to hang."""
        await within(HEAL_SECONDS, lambda: self.hanging)
        while await changes(lambda: self.hanging, 3):
            pass

    async def run_other(self, count: int, sleep: float, patience: float) -> list[Record]:
        """The other tenant's completed runs. There are fewer than `count` if the time ran out."""
        began = time.time()
        await self.send(_OTHER, count, sleep)
        while True:
            await asyncio.sleep(0.25)
            records = [x for x in await history.records(self._wire) if x.tenant == _OTHER]
            completed = [x for x in records if x.status == "completed" and x.time > began]
            if len(completed) == count or time.time() - began > patience:
                return completed


@asynccontextmanager
async def _crowd(folder: Path, tenants: list[str]) -> AsyncIterator[Crowd]:
    async with AsyncExitStack() as stack:
        dead = stack.enter_context(Gate())
        server = service(folder, max_processes=256)
        await start(stack, server)
        server.deploy("hangs", _HANGS.format(url=dead.url), NETWORK + _LIMITS)
        for tenant in tenants:
            server.client.install(tenant, "hangs")
        server.setup(_OTHER, _SLEEPS)
        server.run(_OTHER, 0)  # so that its snapshot is there
        yield Crowd(await stack.enter_async_context(wire_to(server.nats_url)), dead)


async def _fair_share(folder: Path) -> Report:
    tenants = [f"slow{number}" for number in range(5)]
    async with _crowd(folder, tenants) as crowd:
        for tenant in tenants:
            await crowd.send(tenant, 32)
        await crowd.settle()
        report = Report({"slots held": crowd.hanging})
        if crowd.hanging < 160:
            report.problems.append("The slow tenants did not get their 160 slots.")
        began = time.time()
        completed = await crowd.run_other(40, sleep=0.5, patience=HEAL_SECONDS)
    if len(completed) < 40:
        report.problems.append(f"Only {len(completed)} of 40 runs ended in {HEAL_SECONDS}s.")
        return report
    seconds = completed[-1].time - began
    report.figures["seconds for the sixth's 40 runs"] = round(seconds, 1)
    if seconds >= _SHARE_SECONDS:
        report.problems.append(f"The sixth tenant took {_SHARE_SECONDS}s or more.")
    return report


async def _dead_service(folder: Path, together: bool) -> Report:
    tenants = [f"hung{number}" for number in range(64)]
    async with _crowd(folder, tenants) as crowd:
        if together:
            await asyncio.gather(*(crowd.send(tenant, 4) for tenant in tenants))
        else:
            for tenant in tenants:
                wanted = crowd.hanging + 4
                await crowd.send(tenant, 4)
                await within(0.5, lambda wanted=wanted: crowd.hanging >= wanted)
        await crowd.settle()
        report = Report({"slots held": crowd.hanging})
        if crowd.hanging < len(tenants):
            report.problems.append("Some of the 64 tenants got no slot at all.")
        waits = []
        for _ in range(5):
            began = time.time()
            completed = await crowd.run_other(1, sleep=0, patience=10)
            if not completed:
                report.problems.append("The quiet tenant's run did not start in 10s.")
                return report
            waits.append(completed[0].started - began)
    report.figures["the quiet tenant's longest wait, seconds"] = round(max(waits), 3)
    if max(waits) >= _START_SECONDS:
        report.problems.append(f"The quiet tenant waited for {_START_SECONDS}s or more.")
    return report


async def slots_run(folder: Path) -> Report:
    report = Report()
    report.include("five slow", await _fair_share(folder / "share"))
    report.include("64 together", await _dead_service(folder / "together", together=True))
    report.include("64 in turn", await _dead_service(folder / "in-turn", together=False))
    return report
