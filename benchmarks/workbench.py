"""The workbench's calls, timed by a bare HTTP client, one at a time and then 100 callers at once.

A whole lifecycle is: create, start, execute a line of code, add a log, complete and delete. Each
caller does that with a `runner.client` of its own.
"""

import asyncio
import time
from collections import defaultdict
from typing import Any

from benchmarks.keepalive import Connection, connection
from benchmarks.report import Plan, Report
from benchmarks.service import scratch, server_in
from benchmarks.timing import milliseconds, require
from runner.client import AsyncClient
from tests.harness import Server

_TARGETS = {"Create": 20, "Start": 20, "Add a log": 10}


async def time_calls(http: Connection, count: int) -> dict[str, list[float]]:
    samples = defaultdict(list)

    async def timed(name: str, method: str, path: str, body: bytes = b"") -> Any:
        began = time.perf_counter()
        answer = await http.request(method, path, body)
        samples[name].append((time.perf_counter() - began) * 1000)
        return answer

    for _ in range(count):
        path = "/v1/sandboxes/" + (await timed("Create", "POST", "/v1/sandboxes", b"{}"))["id"]
        await timed("Start", "PUT", f"{path}/start")
        await timed("Add a log", "POST", f"{path}/logs", b'{"message": "A line."}')
        await http.request("DELETE", path)
    return samples


async def lifecycle(server: Server, number: int) -> None:
    async with (
        AsyncClient(server.url, server.token, timeout=120) as client,
        client.sandbox() as sandbox,
    ):
        await sandbox.start()
        lines = [line async for line in sandbox.execute(f"print('sum', {number} + 1)")]
        require(f"sum {number + 1}" in str(lines), f"An execution gave {lines}.")
        await sandbox.add_log("A line.")
        require((await sandbox.complete(number)).result == number, "A result was lost.")


async def measure(plan: Plan, report: Report) -> None:
    rounds, wholes, callers = [], [], plan.size(100, 2)
    with scratch() as folder, server_in(folder) as server:
        for _ in range(plan.rounds):
            async with connection(server.url, server.token) as http:
                rounds.append(await time_calls(http, plan.size(200, 3)))
            lifecycles = asyncio.gather(*(lifecycle(server, number) for number in range(callers)))
            wholes.append(await milliseconds(lifecycles) / 1000)
    for name, target in _TARGETS.items():
        report.spread(name, [each[name] for each in rounds], p50_under=target, p99_under=target)
    report.figure(f"{callers} whole lifecycles at once", wholes, "s", under=5)
