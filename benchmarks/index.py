"""The index with a million runs: its rebuild, lookups by correlation ID, and lists and charts.

The history is written while no service runs, and the index is deleted. The whole service then
starts, and is given a lone event every quarter second until the index has caught up, which is
timed once. The history spans minutes rather than weeks, so the charts have few points to sum.
"""

import asyncio
import random
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import urlencode

from benchmarks import billing, fleet, history
from benchmarks.keepalive import Connection, connection
from benchmarks.report import Plan, Report
from benchmarks.service import indexed, lone_nats, scratch, server_in
from benchmarks.timing import milliseconds, require
from benchmarks.traffic import Traffic, connect
from runner.store.nats.streams import EVENTS
from tests.harness import Server

_REBUILD_SECONDS = 1800
_LISTS = (
    "/runs",
    "/runs?tenant=tenant-7",
    "/runs?app=app-7",
    "/runs?tenant=tenant-7&app=app-7",
    "/runs?status=completed",
    "/runs?status=failed",
    "/runs?status=failed&tenant=tenant-7",
    "/runs?status=failed&app=app-7",
    "/runs?status=retrying",
    "/runs?{until}",
    "/events",
    "/events?tenant=tenant-7",
    "/logs",
    "/logs?tenant=tenant-7",
    "/logs?app=app-7",
    "/overview",
    "/overview?seconds=1209600",
    "/apps",
    "/installations",
    "/tenants",
    "/sources",
    "/tokens",
    "/audit",
    "/approvals",
    "/budgets",
    "/backtests",
    "/sandboxes",
)


def _events_indexed(server: Server) -> int:
    """Read from the file, since asking the API would slow the rebuild. Events are taken in last."""
    uri = (server.data / "index" / "index.sqlite").as_uri() + "?mode=ro"
    with closing(sqlite3.connect(uri, uri=True)) as db:
        row = db.execute("SELECT value FROM marks WHERE name = ?", [EVENTS]).fetchone()
    return row[0] if row else 0


async def rebuild(server: Server, traffic: Traffic, count: int, report: Report) -> None:
    began = time.perf_counter()
    waits = await traffic.lone_events("live", 1)
    while _events_indexed(server) < count:
        require(time.perf_counter() - began < _REBUILD_SECONDS, "The rebuild does not end.")
        await asyncio.sleep(0.25)
        waits += await traffic.lone_events("live", 1)
    report.figure(f"Rebuild of {count:,} runs", [time.perf_counter() - began], "s")
    report.figure("The first event after that start", waits[:1], "ms")
    if waits[1:]:
        report.spread("A lone event during the rebuild", [waits[1:]])
    require(not await indexed(server), "The history has unfinished runs.")
    require(await traffic.last_seq() == count + len(waits), "A worker ran some of the history.")
    size = sum(file.stat().st_size for file in (server.data / "index").iterdir())
    report.figure("The index on disk", [size / 1e6], "MB")


async def look_up(http: Connection, number: int) -> None:
    id = history.correlation_id(number)
    trace = await http.request("GET", f"/v1/traces/{id}")
    require([run["correlation_id"] for run in trace["runs"]] == [id], f"Run {number} is missing.")


async def query(http: Connection, count: int, midway: datetime, plan: Plan, report: Report) -> None:
    chance, rounds = random.Random(0), []
    for _ in range(plan.rounds):
        numbers = chance.choices(range(count), k=plan.size(500, 10))
        rounds.append([await milliseconds(look_up(http, number)) for number in numbers])
    report.spread("Lookup by correlation ID", rounds, p99_under=20)
    for route in _LISTS:
        path = "/v1" + route.format(until=urlencode({"until": midway.isoformat()}))
        times = [await milliseconds(http.request("GET", path)) for _ in range(plan.rounds)]
        report.figure(f"`/v1{route.format(until='until=…')}`", times, "ms", under=200)


async def measure(plan: Plan, report: Report) -> None:
    count = plan.size(1_000_000, history.TENANTS)
    installations = [*map(history.installation, range(history.TENANTS)), ("live", "app-0")]
    with scratch() as folder:
        async with lone_nats(folder) as url, connect(url) as traffic:
            with server_in(folder, nats_url=url, role="api") as server:
                await fleet.deploy(server, {app for _, app in installations}, billing.HANDLER)
                await fleet.install(server, installations)
            began = datetime.now(UTC)
            await history.write(traffic, count)
            midway = began + (datetime.now(UTC) - began) / 2
            shutil.rmtree(server.data / "index")
            with server_in(folder, nats_url=url) as server:
                await rebuild(server, traffic, count, report)
                async with connection(server.url, server.token) as http:
                    await query(http, count, midway, plan, report)
