"""Throughput as one service grows to 10,000 installations, each in its own tenant, of 1,000 apps.

A burst of billing events is dealt out across all the installations. Every app has run once before,
and that first pass is reported apart. A second service, which keeps one installation, takes turns
with the growing one at every step, and gets a burst of the same length. It reuses no process, since
none of many installations is busy enough for that.
"""

import time

from benchmarks import billing, fleet
from benchmarks.report import Plan, Report, ratios
from benchmarks.service import indexed, running
from benchmarks.traffic import Traffic, invoices
from benchmarks.usage import SERVICE, Usage
from tests.harness import Server

_STEPS = (100, 1000, 10_000)
_APPS = 1000
_EVENTS = 4000  # or one for each installation, if that is more


def _tenants(count: int) -> list[str]:
    return [f"tenant-{number}" for number in range(count)]


async def _grow(server: Server, had: int, wanted: int, apps: int) -> None:
    await fleet.deploy(server, (f"app-{n}" for n in range(had, min(wanted, apps))), billing.HANDLER)
    await fleet.install(server, ((f"tenant-{n}", f"app-{n % apps}") for n in range(had, wanted)))


async def _rate(server: Server, traffic: Traffic, tenants: list[str], events: int) -> float:
    rate = await traffic.burst(invoices(tenants, events), billing.answers(events))
    await indexed(server)  # so that no work is left over for the next turn
    return rate


async def measure(plan: Plan, report: Report) -> None:
    steps = sorted({plan.size(step, 2) for step in _STEPS})
    apps, events = plan.size(_APPS), plan.size(_EVENTS, 100)
    async with (
        running() as (server, traffic),
        running(reuse_processes="false") as (single, single_traffic),
    ):
        await _grow(single, 0, 1, apps)
        await single_traffic.lone_events("tenant-0", 1)
        for had, step in zip((0, *steps), steps, strict=False):
            began, tenants = time.perf_counter(), _tenants(step)
            await _grow(server, had, step, apps)
            report.figure(f"Growing to {step:,} installations", [time.perf_counter() - began], "s")
            if new := tenants[had:apps]:
                first_pass = await _rate(server, traffic, new, max(len(new), 100))
                report.figure(f"The first runs of {len(new):,} apps", [first_pass], "events/s")
            many, one, count = [], [], max(events, step)
            for _ in range(plan.rounds):
                many.append(await _rate(server, traffic, tenants, count))
                one.append(await _rate(single, single_traffic, _tenants(1), count))
            report.figure(f"{step:,} installations of {min(step, apps):,} apps", many, "events/s")
            shares = [100 * share for share in ratios(many, one)]
            target = 80 if step == steps[-1] else None
            report.figure(f"{step:,} installations against one", shares, "%", at_least=target)
        memory = Usage(server.process.pid).rss()[SERVICE]
    report.figure(f"The service process with {steps[-1]:,} installations, RSS", [memory], "MB")
