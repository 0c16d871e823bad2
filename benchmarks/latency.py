"""Waiting times and idle cost. Each round has a new service, with its embedded NATS server.

A lone event is timed from its send until a NATS subscriber has its result, with a pause before the
next. Ingress takes signed 3 KB webhooks on 32 kept-alive connections, for a tenant with no
installation, so it is timed with indexing and dispatch but with no handler. Start-up runs from the
command to `connection.json`, on a new data folder. Idle cost is taken with one app warm.
"""

import asyncio
import hmac
import time
from collections import defaultdict
from functools import partial

from benchmarks import billing
from benchmarks.keepalive import Connection, connection
from benchmarks.report import Plan, Report
from benchmarks.service import indexed, running, scratch
from benchmarks.timing import milliseconds, require
from benchmarks.traffic import Traffic
from benchmarks.usage import Usage
from runner.store.nats.streams import EVENTS
from tests.harness import Server, hookrunner

_CONNECTIONS = 32
_SECRET = "a-secret-for-this-benchmark"
_FIGURES = {
    "First run after a deploy, on a new service": ("ms", 50),
    "First run after a later deploy": ("ms", 50),
    "Ingress": ("requests/s", None),
    "Start-up": ("s", None),
    "Idle CPU": ("% of a core", 2),
    "Idle memory, PSS": ("MB", 250),
    "Idle memory, RSS": ("MB", 250),
    "`hookrunner run`": ("s", None),
    "`hookrunner check`": ("s", None),
}


async def post_event(http: Connection, tenant: str, correlation_id: str) -> None:
    path = f"/v1/tenants/{tenant}/events/{billing.TYPE}"
    await http.request("POST", path, billing.body(0), {"x-correlation-id": correlation_id})


async def first_run(server: Server, traffic: Traffic, version: int) -> float:
    """The event is sent as soon as the deploy, of code never seen before, has been answered."""
    server.deploy("billing", f"{billing.HANDLER}\nVERSION = {version}\n")
    if version == 0:
        server.client.install("billing", "billing", {})
    return (await traffic.lone_events("billing", 1))[0]


async def idle_cost(server: Server, seconds: float) -> tuple[float, float, float]:
    await indexed(server)
    await asyncio.sleep(1)
    usage = Usage(server.process.pid)
    before, began = sum(usage.cpu_seconds().values()), time.perf_counter()
    await asyncio.sleep(seconds)
    share = (sum(usage.cpu_seconds().values()) - before) / (time.perf_counter() - began)
    return share * 100, sum(usage.pss().values()), sum(usage.rss().values())


async def ingress_rate(server: Server, traffic: Traffic, count: int) -> float:
    server.client.put_source("sender", "github", "github", [_SECRET], rate_limit=1_000_000)
    numbers, before = iter(range(count)), await traffic.last_seq(EVENTS)

    async def send() -> None:
        async with connection(server.url) as http:
            for number in numbers:
                body = b'{"delivery": %d, %s' % (number, billing.body(number)[1:])
                signature = hmac.digest(_SECRET.encode(), body, "sha256").hex()
                headers = {
                    "x-hub-signature-256": f"sha256={signature}",
                    "x-github-event": billing.TYPE,
                    "x-github-delivery": str(number),
                }
                await http.request("POST", "/hooks/sender/github", body, headers)

    took = await milliseconds(asyncio.gather(*(send() for _ in range(_CONNECTIONS))))
    require(await traffic.last_seq(EVENTS) - before == count, "Not every webhook was stored.")
    return count / took * 1000


def command_seconds(*arguments: str) -> float:
    with scratch() as folder:
        (folder / "billing.py").write_text(billing.HANDLER)
        (folder / "event.json").write_bytes(billing.body(0))
        began = time.perf_counter()
        done = hookrunner(*arguments, cwd=folder)
        seconds = time.perf_counter() - began
    require(done.returncode == 0, f"`{arguments[0]}` failed: {done.stdout}{done.stderr}")
    return seconds


async def measure(plan: Plan, report: Report) -> None:
    lone, rounds, count = defaultdict(list), [], plan.size(300, 5)
    for _ in range(plan.rounds):
        began = time.time()
        async with running() as (server, traffic):
            start_up = (server.data / "connection.json").stat().st_mtime - began
            firsts = [await first_run(server, traffic, version) for version in range(2)]
            lone["NATS"].append(await traffic.lone_events("billing", count))
            async with connection(server.url, server.token) as http:
                lone["HTTP"].append(
                    await traffic.lone_events("billing", count, partial(post_event, http))
                )
            idle = await idle_cost(server, plan.size(20))
            ingress = await ingress_rate(server, traffic, plan.size(5000, _CONNECTIONS))
        run = command_seconds("run", "billing.py", "--event", "event.json")
        check = command_seconds("check", "billing.py")
        rounds.append((*firsts, ingress, start_up, *idle, run, check))
    for way, samples in lone.items():
        report.spread(f"A lone event by {way}", samples, p50_under=6, p99_under=15)
    for name, values in zip(_FIGURES, zip(*rounds, strict=True), strict=True):
        unit, under = _FIGURES[name]
        report.figure(name, values, unit, under=under)
