"""What `invoke` adds to a lone event by HTTP. The two take turns, on one service and connection.

A lone event is timed until a NATS subscriber has its result, and an invocation until its caller has
the record.
"""

import asyncio
import time
from functools import partial

from benchmarks import billing
from benchmarks.keepalive import Connection, connection
from benchmarks.latency import post_event
from benchmarks.report import Plan, Report, percentile
from benchmarks.service import running
from benchmarks.timing import require

_TURN = 20
_PAUSE_SECONDS = 0.01  # as between lone events
_ROUTE = f"/v1/tenants/billing/installations/billing/invoke/{billing.TYPE}"


async def _invocations(http: Connection, count: int) -> list[float]:
    samples = []
    answer = billing.total(billing.event(0))
    for _ in range(count):
        began = time.perf_counter()
        record = await http.request("POST", _ROUTE, billing.body(0))
        samples.append((time.perf_counter() - began) * 1000)
        require(record["result"] == answer, f"An invocation gave {record}.")
        await asyncio.sleep(_PAUSE_SECONDS)
    return samples


async def measure(plan: Plan, report: Report) -> None:
    turns = plan.size(25)
    lone: list[list[float]] = []
    invoked: list[list[float]] = []
    for _ in range(plan.rounds):
        lone.append([])
        invoked.append([])
        async with running() as (server, traffic), connection(server.url, server.token) as http:
            server.setup("billing", billing.HANDLER)
            await traffic.lone_events("billing", 1)
            for _ in range(turns):
                lone[-1] += await traffic.lone_events("billing", _TURN, partial(post_event, http))
                invoked[-1] += await _invocations(http, _TURN)
    report.spread("A lone event by HTTP", lone)
    report.spread("`invoke`", invoked)
    for rank in (50, 99):
        added = [
            percentile(these, rank) - percentile(those, rank)
            for these, those in zip(invoked, lone, strict=True)
        ]
        report.figure(f"What `invoke` adds, at p{rank}", added, "ms", under=2)
