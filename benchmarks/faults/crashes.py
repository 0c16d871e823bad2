"""Kills and freezes in a fixed order: on a cluster, of the embedded service, and of its NATS."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.faults.load import Load
from benchmarks.faults.processes import service, services, start, wire_to
from benchmarks.faults.report import Report
from benchmarks.faults.senders import by_nats
from benchmarks.faults.victims import leader_of, wait_for_leases, wait_for_successor
from benchmarks.faults.waiting import PATIENCE, within
from benchmarks.faults.workload import set_up, step_installations
from runner.store.nats.streams import EVENTS, JOURNAL, RESULTS
from runner.store.nats.wire import Wire
from tests.harness import Server
from tests.store.direct import Cluster

RESUME_SECONDS = 15


async def _load(stack: AsyncExitStack, server: Server, limit: int, lead: int) -> Load:
    wire = await stack.enter_async_context(wire_to(server.nats_url))
    load = Load(wire, by_nats(wire.client), limit, lead)
    return await stack.enter_async_context(load.running())


class Faults:
    """Each waits until its victim has work, and brings it back afterwards."""

    def __init__(self, cluster: Cluster, wire: Wire) -> None:
        self._cluster = cluster
        self._wire = wire

    async def kill(self, worker: Server, until_replaced: bool) -> None:
        await wait_for_leases(self._wire, worker, True)
        worker.kill()
        if until_replaced:
            await wait_for_leases(self._wire, worker, False)
        await asyncio.to_thread(worker.start)

    async def freeze(self, worker: Server) -> None:
        await wait_for_leases(self._wire, worker, True)
        worker.process.send_signal(signal.SIGSTOP)
        await wait_for_leases(self._wire, worker, False)
        await asyncio.sleep(1)  # so that it wakes to find its runs done by another
        worker.process.send_signal(signal.SIGCONT)

    async def kill_leader(self, stream: str) -> None:
        leader = await leader_of(self._wire, stream)
        self._cluster.kill(leader)
        await wait_for_successor(self._wire, stream, leader)
        await asyncio.to_thread(self._cluster.start, leader)


async def cluster_run(folder: Path, events: int = 10_000, short: bool = False) -> Report:
    """Three NATS nodes, an API process and three workers. `short` has one fault of each kind."""
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder / "nats"))
        [api] = services(folder, "api", 1, cluster.url)
        workers = services(folder, "worker", 3, cluster.url)
        await start(stack, api, *workers)
        set_up(api)
        load = await _load(stack, api, events, lead=events // 10)
        faults = Faults(cluster, load.wire)
        plan: list[Callable[[], Awaitable[None]]] = [
            lambda: faults.kill(workers[0], until_replaced=False),
            lambda: faults.kill_leader(EVENTS),
            lambda: faults.freeze(workers[1]),
            lambda: faults.kill(workers[2], until_replaced=True),
            lambda: faults.kill_leader(JOURNAL),
            lambda: faults.kill_leader(RESULTS),
        ][: 3 if short else None]
        began = time.monotonic()
        for number, fault in enumerate(plan, 1):
            await load.reach(events * number / (len(plan) + 1))
            load.burst(events // 10)
            await fault()
        await load.reach(events)
        seconds = round(time.monotonic() - began)
        for worker in workers:  # so that whatever one still had in hand is published
            await asyncio.to_thread(worker.stop)
        report = await load.check()
        report.figures |= {"faults": len(plan), "seconds": seconds}
        return report


async def _backlog(stack: AsyncExitStack, server: Server, events: int) -> Load:
    """Store nine tenths of the events before any runs, then let a tenth of them end."""
    set_up(server)
    for each in step_installations():
        server.client.pause(*each)
    load = await _load(stack, server, events - events // 10, lead=events)
    if not await within(PATIENCE, lambda: load.sent == load.limit):
        raise TimeoutError(f"Only {load.sent} of {load.limit} events were accepted.")
    resuming = [asyncio.to_thread(server.client.resume, *x) for x in step_installations()]
    await asyncio.gather(*resuming)
    await load.reach(events / 10)
    return load


async def _finish(load: Load, events: int, since: float) -> Report:
    load.limit = events
    await load.reach(events)
    report = await load.check()
    later = [record for record in load.records if record.time > since]
    firsts = {record.tenant: record.time for record in reversed(later)}
    seconds = round(max(firsts.values()) - since, 1)
    report.figures["runs left at the fault"] = sum(record.is_final for record in later)
    report.figures["seconds until work resumed"] = seconds
    if seconds >= RESUME_SECONDS:
        report.problems.append(f"Work did not resume within {RESUME_SECONDS}s.")
    return report


async def restart_run(folder: Path, events: int = 10_000) -> Report:
    """SIGKILL of the service and its own NATS server, in mid-backlog."""
    async with AsyncExitStack() as stack:
        server = service(folder)
        await start(stack, server)
        load = await _backlog(stack, server, events)
        server.kill()
        since = time.time()
        await asyncio.to_thread(server.start)
        return await _finish(load, events, since)


async def outage_run(folder: Path, events: int = 10_000, seconds: float = 60) -> Report:
    """SIGKILL of the only NATS server in mid-backlog, while the service stays up."""
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder / "nats", size=1))
        server = service(folder / "service", nats_url=cluster.url)
        await start(stack, server)
        load = await _backlog(stack, server, events)
        cluster.kill("node0")
        await asyncio.sleep(seconds)
        since = time.time()
        await asyncio.to_thread(cluster.start, "node0")
        return await _finish(load, events, since)
