"""What a quiet tenant waits, from publish to result, while others have a backlog.

Each case has a new service and two quiet tenants, which take turns: one shares a partition with a
busy tenant, and one is in another if any is free. The backlog is checked after every few samples,
and a case fails if it was not there throughout. A busy handler sleeps, or spins, for a second.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from benchmarks import billing, fleet
from benchmarks.report import Plan, Report
from benchmarks.service import indexed, running
from benchmarks.timing import reach, require
from benchmarks.traffic import Traffic, invoices
from runner.store.nats.streams import EVENTS
from tests.harness import Server

_SAME, _OTHER = "same partition", "another partition"
_SAMPLES, _AT_A_TIME = 100, 20
_MARGIN = 10_000  # over twice what can be worked off between two checks
_BUSY_HANDLERS = {
    "sleep": "import time\n\ndef handler(payload):\n    time.sleep(1)\n",
    "spin": (
        "import time\n\ndef handler(payload):\n    end = time.monotonic() + 1\n"
        "    while time.monotonic() < end:\n        pass\n"
    ),
}
_RETRYING = "from runner.sdk import Retry\n\ndef handler(payload):\n    raise Retry(after=3600)\n"


class Case:
    def __init__(self, server: Server, traffic: Traffic, quiet: dict[str, str]) -> None:
        self.server, self.traffic, self.quiet = server, traffic, quiet

    async def queue(self, busy: list[str], count: int) -> None:
        """Returns once these events have all become runs, and the runs are being worked off."""
        client, traffic = self.server.client, self.traffic

        async def done() -> int:
            return sum([await traffic.count(tenant) for tenant in busy])

        async def runs() -> int:
            return sum((await indexed(self.server)).values()) + await traffic.count()

        for tenant in busy:  # paused, the backlog builds sooner
            client.pause(tenant, "busy")
        goal = await traffic.last_seq(EVENTS) + count
        await traffic.fill(invoices(busy, count))
        await reach(runs, goal, poll=1)
        before = await done()
        for tenant in busy:
            client.resume(tenant, "busy")
        await reach(done, before + len(busy))

    async def sample(
        self, plan: Plan, check: Callable[[], Awaitable[None]]
    ) -> dict[str, list[list[float]]]:
        """Each quiet tenant's milliseconds, by round."""
        rounds, count = defaultdict(list), plan.size(_SAMPLES, 5)
        await check()
        for _ in range(plan.rounds):
            for place, tenant in self.quiet.items():
                samples: list[float] = []
                for done in range(0, count, _AT_A_TIME):
                    samples += await self.traffic.lone_events(tenant, min(_AT_A_TIME, count - done))
                    await check()
                rounds[place].append(samples)
        return rounds


@asynccontextmanager
async def _case(busy: list[str], code: str) -> AsyncIterator[Case]:
    async with running() as (server, traffic):
        layout = await traffic.layout()
        taken, quiet = {layout.partition_of(tenant) for tenant in busy}, {}
        for name in (f"quiet-{number}" for number in range(1000)):
            quiet.setdefault(_SAME if layout.partition_of(name) in taken else _OTHER, name)
        await fleet.deploy(server, ["busy"], code)
        await fleet.deploy(server, ["quiet"], billing.HANDLER)
        await fleet.install(server, ((tenant, "busy") for tenant in busy))
        await fleet.install(server, ((tenant, "quiet") for tenant in quiet.values()))
        for tenant in quiet.values():
            await traffic.lone_events(tenant, 1)
        yield Case(server, traffic, quiet)


def _show(report: Report, name: str, rounds: dict[str, list[list[float]]], target: float) -> None:
    for place, samples in rounds.items():
        report.spread(f"{name}, {place}", samples, p99_under=target)


async def behind_one_tenant(plan: Plan, report: Report) -> None:
    least, margin, sent = plan.size(100_000), plan.size(_MARGIN, 500), 0
    async with _case(["busy"], billing.HANDLER) as case:
        traffic = case.traffic

        async def waiting() -> int:
            return sent - await traffic.count("busy")

        async def top_up() -> None:
            nonlocal sent
            more = least + 2 * margin - await waiting()
            await case.queue(["busy"], more)
            sent += more

        async def check() -> None:
            require(await waiting() >= least, "The backlog ran down while it was being measured.")
            if await waiting() < least + margin // 2:
                await top_up()

        await top_up()
        rounds = await case.sample(plan, check)
        queued = (await indexed(case.server)).get("queued", 0)
        require(queued >= least, f"The service reports only {queued:,} queued runs.")
    _show(report, f"One tenant has {least:,} runs waiting", rounds, 100)


async def behind_a_burst(plan: Plan, report: Report) -> None:
    """Sent while the other tenant's events are still unread, so it is timed once."""
    count = plan.size(10_000)
    async with _case(["busy"], billing.HANDLER) as case:
        await case.traffic.fill(invoices(["busy"], count))
        waits = await asyncio.gather(*(case.traffic.lone_events(x, 1) for x in case.quiet.values()))
    for place, wait in zip(case.quiet, waits, strict=True):
        report.figure(f"Right behind a burst of {count:,} events, {place}", wait, "ms")


async def among_busy_tenants(plan: Plan, report: Report, habit: str) -> None:
    busy = [f"busy-{number}" for number in range(plan.size(50, 2))]
    each = plan.size(200, 100) * plan.rounds
    async with _case(busy, _BUSY_HANDLERS[habit]) as case:
        traffic = case.traffic

        async def check() -> None:
            done = [await traffic.count(tenant) for tenant in busy]
            require(max(done) < each * 0.9, "A busy tenant is running out of work.")

        await case.queue(busy, each * len(busy))
        rounds = await case.sample(plan, check)
    _show(report, f"{len(busy)} busy tenants {habit}", rounds, 250)


async def beside_retries(plan: Plan, report: Report) -> None:
    count = plan.size(5000)
    async with _case(["busy"], _RETRYING) as case:

        async def check() -> None:
            attempts = await case.traffic.count("busy", "*")
            require(attempts == count, f"{attempts:,} attempts were made, for {count:,} runs.")

        await case.traffic.fill(invoices(["busy"], count))
        await reach(case.traffic.last_seq, len(case.quiet) + count)
        await indexed(case.server)
        rounds = await case.sample(plan, check)
        retrying = (await indexed(case.server)).get("retrying", 0)
        require(retrying == count, f"The service reports {retrying:,} retries, not {count:,}.")
    _show(report, f"{count:,} retries wait", rounds, 15)  # as for a lone event: nobody is delayed


async def measure(plan: Plan, report: Report) -> None:
    await behind_one_tenant(plan, report)
    await behind_a_burst(plan, report)
    for habit in _BUSY_HANDLERS:
        await among_busy_tenants(plan, report, habit)
    await beside_retries(plan, report)
