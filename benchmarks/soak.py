"""Looks for leaks over 500,000 billing events of 20 tenants, run once whatever the rounds.

The queue is topped up so that it never runs dry, nor grows long. After each tenth it is left to
empty, and the processes are read at rest. Growth is the slope of a line through all readings but
the first, which ends the warm-up. Every event has an ID, which NATS remembers for deduplication.
"""

import statistics
import time
from collections import defaultdict

from benchmarks import billing, fleet
from benchmarks.report import Plan, Report
from benchmarks.service import indexed, running
from benchmarks.timing import reach, require
from benchmarks.traffic import Traffic, invoices
from benchmarks.usage import NATS, SERVICE, SNAPSHOTS, Usage

_EVENTS, _READINGS, _BATCH = 500_000, 10, 1000
_TENANTS = [f"tenant-{number}" for number in range(20)]


async def _run(traffic: Traffic, done: int, goal: int) -> None:
    for sent in range(done, goal, _BATCH):
        await reach(traffic.last_seq, sent - _BATCH)
        await traffic.fill(invoices(_TENANTS, min(_BATCH, goal - sent)))
    await reach(traffic.last_seq, goal)


def _read(usage: Usage) -> dict[tuple[str, str], float]:
    """By name and unit."""
    rss, descriptors = usage.rss(), usage.descriptors()
    return {
        **{(f"{kind} RSS", "MB"): rss[kind] for kind in (SERVICE, NATS, SNAPSHOTS)},
        (f"{SERVICE} descriptors", ""): descriptors[SERVICE],
        ("descriptors in all", ""): sum(descriptors.values()),
        ("processes", ""): usage.counts().total(),
    }


async def measure(plan: Plan, report: Report) -> None:
    stride = plan.size(_EVENTS // _READINGS)
    marks = range(stride, stride * _READINGS + 1, stride)
    rates, series = [], defaultdict(list)
    async with running() as (server, traffic):
        await fleet.deploy(server, ["billing"], billing.HANDLER)
        await fleet.install(server, ((tenant, "billing") for tenant in _TENANTS))
        for mark in marks:
            began = time.perf_counter()
            await _run(traffic, mark - stride, mark)
            rates.append(stride / (time.perf_counter() - began))
            await indexed(server)
            reading = _read(Usage(server.process.pid))
            for key, value in reading.items():
                series[key].append(value)
            facts = (
                f"{name} {value:.0f} {unit}".strip() for (name, unit), value in reading.items()
            )
            report.note(f"After {mark:,} events", f"{rates[-1]:,.0f} events/s, {', '.join(facts)}")
        require(await traffic.count() == marks[-1], "Not every run was completed.")
    report.figure("Throughput of each tenth", rates, "events/s")
    for (name, unit), values in series.items():
        slope = statistics.linear_regression(marks[1:], values[1:]).slope
        report.figure(f"Growth in 100,000 events: {name}", [slope * 100_000], unit)
