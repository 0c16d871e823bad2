"""The cost of 100,000 waiting runs and 10,000 schedules. Then a vendor's rate, and a backfill.

Half of the runs sleep for a month, and half wait for an event. Each of 10,000 tenants has a daily
schedule. A timer's lateness runs from when it was due until its handler is running.
"""

import asyncio
import statistics
import threading
import time
from collections import deque
from datetime import UTC, datetime, timedelta
from typing import Any

from benchmarks import billing, fleet
from benchmarks.latency import idle_cost
from benchmarks.report import Plan, Report
from benchmarks.service import running, scratch
from benchmarks.timing import reach, require
from benchmarks.traffic import Traffic, connect
from benchmarks.usage import SERVICE, Usage
from runner.model.text import dumps, loads
from runner.store.nats.streams import RESULTS
from tests.harness import Server, StandIn

_TENANTS = [f"waiter-{number}" for number in range(100)]
_WAITER = """
import time
from runner.sdk import sleep, step, wait_for
def handler(payload):
    number = payload.event["number"]
    if payload.meta.type == "nap":
        due = step("due", lambda: time.time() + 2)
        sleep("nap", due - time.time())
        return time.time() - due
    if number % 2:
        sleep("a month", "30d")
    return wait_for("payment", "paid", {"number": number}, timeout="30d")
"""
_WAITER_MANIFEST = 'waits_for = ["paid"]\n[[on]]\nevents = ["wait", "nap"]'
_TICKED = """
import time
from datetime import datetime
def handler(payload):
    return time.time() - datetime.fromisoformat(payload.event["scheduled_at"]).timestamp()
"""
_VENDOR = '[iparams.url]\ntype = "url"\n[[network]]\niparam = "url"\n'
_CALLER = "import httpx\ndef handler(payload): httpx.get(payload.iparams['url']).raise_for_status()"
_BACKFILL = """
import httpx
from runner.sdk import sleep, state, step
def read_pages(payload, first):
    for page in range(first, min(first + 50, payload.event)):
        httpx.get(payload.iparams["url"]).json()
    return page + 1 if page + 1 < payload.event else None
def handler(payload):
    key = payload.meta.event_id
    page = state.get(key, 0)
    while page := step(f"from {page}", lambda: read_pages(payload, page)):
        state.set(key, page, ttl="7d")
        sleep(f"before {page}", 0)
"""


def _worker_megabytes(server: Server) -> float:
    """On a machine of under six cores, the one worker shares its process with the API."""
    return Usage(server.process.pid).rss()[SERVICE]


async def _completed(traffic: Traffic, tenant: str, count: int) -> list[Any]:
    await reach(lambda: traffic.count(tenant), count)
    messages = traffic.wire.scan(RESULTS, f"hooks.results.{tenant}.*.completed")
    return [loads(message.data)["result"] async for message in messages]


async def _lateness(server: Server, traffic: Traffic, count: int, report: Report) -> None:
    server.client.install("napper", "waiter", {})
    server.setup("ticked", _TICKED, '[[schedule]]\nname = "poll"\nevery = "1s"')
    for number in range(count):
        await traffic.fill([("napper", "nap", dumps({"number": number}))])
        await asyncio.sleep(0.1)
    for name, tenant, least in (("A sleep", "napper", count), ("A tick", "ticked", count // 10)):
        seconds = await _completed(traffic, tenant, least)
        report.spread(f"{name} is late by", [[each * 1000 for each in seconds]])
    server.client.uninstall("ticked", "ticked")


async def _lone_event(traffic: Traffic, plan: Plan) -> float:
    return statistics.median(await traffic.lone_events("billing", plan.size(300, 20)))


async def _holding(plan: Plan, report: Report) -> None:
    runs, schedules = plan.size(100_000, 100), plan.size(10_000)
    async with running() as (server, traffic):
        server.setup("billing", billing.HANDLER)
        server.deploy("waiter", _WAITER, _WAITER_MANIFEST)
        hour = (datetime.now(UTC) + timedelta(hours=12)).hour
        server.deploy("daily", _TICKED, f'[[schedule]]\nname = "digest"\ncron = "0 {hour} * * *"')
        await _lone_event(traffic, plan)
        lone_before = await _lone_event(traffic, plan)
        report.figure("Idle CPU, with none", [(await idle_cost(server, plan.size(20)))[0]], "%")
        memory_before = _worker_megabytes(server)

        await fleet.install(server, ((f"t{number}", "daily") for number in range(schedules)))
        await fleet.install(server, ((tenant, "waiter") for tenant in _TENANTS))
        await traffic.fill(
            (_TENANTS[number % len(_TENANTS)], "wait", dumps({"number": number}))
            for number in range(runs)
        )
        before = await traffic.last_seq() - await traffic.count(status="waiting")

        async def waiting() -> int:
            return await traffic.last_seq() - before

        await reach(waiting, runs - 1)
        await asyncio.sleep(plan.size(30))
        require(await traffic.count(status="waiting") == runs, "Not every run is waiting.")
        cpu = (await idle_cost(server, plan.size(40)))[0]
        report.figure("Idle CPU", [cpu], "% of a core", under=5)
        growth = _worker_megabytes(server) - memory_before
        report.figure("The service's growth", [growth], "MB", under=100)
        lone = await _lone_event(traffic, plan)
        report.figure("A lone event, p50", [lone], "ms")
        report.figure("A lone event, beside none waiting", [lone / lone_before], "times", under=1.5)
        await _lateness(server, traffic, plan.size(300, 20), report)
        await traffic.fill([(_TENANTS[0], "paid", b'{"number": 0}')])
        woken = await _completed(traffic, _TENANTS[0], 1)
        require(woken == [{"number": 0}], f"A payment ended these waits: {woken}")


class _TenASecond:
    """A vendor that answers 429 to any call past ten in a second."""

    def __init__(self) -> None:
        self._times = deque([0.0] * 10, 10)
        self._lock = threading.Lock()

    def __call__(self, request: object) -> tuple[int, Any, dict[str, int]]:
        with self._lock:
            if time.monotonic() - self._times[0] < 1:
                return 429, {}, {"Retry-After": 1}
            self._times.append(time.monotonic())
            return 200, {}, {}


async def _paced(server: Server, traffic: Traffic, count: int, report: Report) -> None:
    with StandIn(_TenASecond()) as vendor:
        server.setup("paced", _CALLER, _VENDOR + 'rate = "10/s"', {"url": vendor.url})
        began = time.monotonic()
        await traffic.fill([("paced", "test", b"{}")] * count)
        await _completed(traffic, "paced", count)
    report.figure(f"{count} events to a vendor of 10/s", [time.monotonic() - began], "s")
    refused = 1 - count / len(vendor.requests)
    report.figure("Calls that it refused", [refused * 100], "%", under=1)


async def _backfills(server: Server, traffic: Traffic, pages: int, report: Report) -> None:
    with StandIn(lambda _: (200, list(range(100)))) as vendor:
        server.setup("backfill", _BACKFILL, _VENDOR, {"url": vendor.url})
        for done, size in enumerate((pages, 4 * pages), 1):
            began = time.monotonic()
            await traffic.fill([("backfill", "test", dumps(size))])
            while await traffic.count("backfill") < done:
                require(time.monotonic() - began < 600, "The backfill does not end.")
                await asyncio.sleep(0.05)
            report.figure(f"A backfill of {size * 100:,} records", [time.monotonic() - began], "s")
        require(len(vendor.requests) == 5 * pages, "A page was read twice, or never.")


async def measure(plan: Plan, report: Report) -> None:
    await _holding(plan, report)
    with scratch() as folder, Server(folder) as server:
        async with connect(server.nats_url) as traffic:
            await _paced(server, traffic, plan.size(900, 20), report)
            await _backfills(server, traffic, plan.size(1000), report)
