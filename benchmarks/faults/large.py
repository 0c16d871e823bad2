"""One 24 MB event goes to 40 installations, while another tenant sends small ones."""

import asyncio
import json
import re
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import httpx

from benchmarks.faults import history
from benchmarks.faults.history import Record
from benchmarks.faults.processes import services, start, wire_to
from benchmarks.faults.report import Report
from benchmarks.faults.waiting import meanwhile, until
from runner.store.nats.wire import Wire
from tests.harness import Server
from tests.store.direct import Cluster, free_ports

_SIZE = 24_000_000
_INSTALLATIONS = 40
_MOST_FETCHES = 1.5
_MOST_GROWTH_MB = 300
_HANDLER = "def handler(payload): return len(payload.event['text'])"
_MANIFEST = '[retry]\nattempts = 3\nfirst_delay = "1s"\n'


def _megabytes(server: Server, field: str) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    [kibibytes] = re.findall(rf"{field}:\s+(\d+)", status)
    return int(kibibytes) * 1024 / 1e6


async def _records_at_the_end(wire: Wire, event_ids: set[str], runs: int) -> list[Record]:
    async def look() -> list[Record]:
        await asyncio.sleep(1)  # these reads count among the server's bytes out
        return [x for x in await history.records(wire) if x.event_id in event_ids]

    return await until(look, lambda records: sum(x.is_final for x in records) >= runs)


def _check_runs(records: list[Record]) -> Report:
    good = [x for x in records if (x.status, x.attempt, x.result) == ("completed", 1, _SIZE)]
    report = Report({"completed at their first attempt": f"{len(good)} of {_INSTALLATIONS}"})
    for record in records:
        if record not in good:
            why = record.error_message or f"it gave {record.result}"
            report.problems.append(
                f"{record} is {record.status} at attempt {record.attempt}: {why}"
            )
    return report


async def large_run(folder: Path) -> Report:
    [monitor] = free_ports(1)
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder / "nats", 1, http=f"127.0.0.1:{monitor}"))
        [api] = services(folder, "api", 1, cluster.url)
        [worker] = services(folder, "worker", 1, cluster.url)
        await start(stack, api, worker)
        for number in range(_INSTALLATIONS):
            api.deploy(f"app{number}", _HANDLER, _MANIFEST)
            api.client.install("large", f"app{number}")
        api.client.install("small", "app0")
        wire = await stack.enter_async_context(wire_to(cluster.url))
        http = await stack.enter_async_context(httpx.AsyncClient(timeout=60, trust_env=False))
        answers: Counter[int] = Counter()
        small_ids: set[str] = set()

        async def send(tenant: str, id: str, size: int) -> int:
            url = f"{api.url}/v1/tenants/{tenant}/events/test"
            headers = {"authorization": f"Bearer {api.token}", "idempotency-key": id}
            headers["content-type"] = "application/json"
            body = json.dumps({"text": "x" * size})
            status = (await http.post(url, content=body, headers=headers)).status_code
            answers[status] += 1
            return status

        async def send_small_ones() -> None:
            while True:
                id = f"small-{answers.total()}"
                if await send("small", id, 10) == 202:
                    small_ids.add(id)
                await asyncio.sleep(0.2)

        async def nats_figures() -> dict[str, int]:
            return (await http.get(f"http://127.0.0.1:{monitor}/varz")).json()

        await send("large", "warm", 10)  # so that no app's first start counts as growth
        await _records_at_the_end(wire, {"warm"}, _INSTALLATIONS)
        before = await nats_figures()
        resident = _megabytes(worker, "VmRSS")
        began = time.monotonic()
        async with meanwhile(send_small_ones()):
            await send("large", "large", _SIZE)
            records = await _records_at_the_end(wire, {"large"}, _INSTALLATIONS)
        seconds = time.monotonic() - began
        after = await nats_figures()
        growth = _megabytes(worker, "VmHWM") - resident
        small = await _records_at_the_end(wire, small_ids, len(small_ids))

    fetches = (after["out_bytes"] - before["out_bytes"]) / _SIZE
    slow_consumers = (folder / "nats" / "node0.log").read_text().count("Slow Consumer")
    report = _check_runs(records)
    report.figures["seconds"] = round(seconds, 1)
    report.figures["answers to senders"] = dict(answers)
    report.figures["slow consumers"] = slow_consumers
    report.figures["bytes out of NATS, in bodies"] = round(fetches, 2)
    report.figures["the worker's peak growth, MB"] = round(growth)
    if set(answers) != {202}:
        report.problems.append("A sender was refused.")
    if any(record.status != "completed" for record in small):
        report.problems.append("A small event's attempt did not complete.")
    if slow_consumers:
        report.problems.append("NATS logged a slow consumer.")
    if fetches > _MOST_FETCHES:
        report.problems.append("The body was fetched more than once.")
    if growth >= _MOST_GROWTH_MB:
        report.problems.append(f"The worker grew by {_MOST_GROWTH_MB} MB or more.")
    return report
