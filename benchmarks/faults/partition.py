"""One node of three is cut off from the other two, and keeps an API process and the only worker."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.faults.load import Load
from benchmarks.faults.processes import Supervisor, services, start, wire_to
from benchmarks.faults.report import Report
from benchmarks.faults.senders import by_webhook
from benchmarks.faults.waiting import HEAL_SECONDS, meanwhile
from benchmarks.faults.workload import PROBE, ROUND, TENANTS, Sent, set_up
from tests.harness import Server
from tests.store.network import RelayedCluster

_PROBE_TIMEOUT = 1
"""Kubernetes' default. A probe that takes longer has failed."""
_ELECTION_SECONDS = 5
"""A refusal that is over sooner than this may pass between two probes."""


class Look(NamedTuple):
    began: float
    ended: float
    is_good: bool


async def _keep_looking(look: Callable[[], Awaitable[bool]], looks: list[Look]) -> None:
    while True:
        began = time.monotonic()
        is_good = await look()
        looks.append(Look(began, time.monotonic(), is_good))
        await asyncio.sleep(0.25)


async def _is_ready(http: httpx.AsyncClient, api: Server) -> bool:
    try:
        return (await http.get(f"{api.url}/readyz")).status_code == 200
    except httpx.TransportError:
        return False


def _judge_readiness(deliveries: list[Look], probes: list[Look]) -> Report:
    refusals = [look for look in deliveries if not look.is_good]
    if not refusals:
        return Report({"seconds of refused webhooks": 0})
    began = refusals[0].began
    ended = refusals[-1].ended
    answers = [look.is_good for look in probes if began < look.ended and look.began < ended]
    report = Report()
    report.figures["seconds of refused webhooks"] = round(ended - began, 1)
    report.figures["/readyz said 200 meanwhile"] = f"{sum(answers)} of {len(answers)} times"
    if ended - began > _ELECTION_SECONDS and all(answers):
        report.problems.append("/readyz said 200 all the while that webhooks were refused.")
    return report


async def partition_run(folder: Path) -> Report:
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(RelayedCluster(folder / "nats"))
        [api] = services(folder, "api", 1, cluster.url)
        [worker] = services(folder, "worker", 1, cluster.url)
        await start(stack, api, worker)
        node = min(cluster.nodes_of(api))
        await asyncio.to_thread(cluster.move_to, worker, node)
        await asyncio.to_thread(cluster.wait_until_whole)
        set_up(api)
        majority = ",".join(cluster.url_of(name) for name in cluster.ports if name != node)
        wire = await stack.enter_async_context(wire_to(majority))
        webhooks = await stack.enter_async_context(by_webhook(api))
        http = httpx.AsyncClient(timeout=_PROBE_TIMEOUT, trust_env=False)
        await stack.enter_async_context(http)
        supervisor = Supervisor([api, worker])
        await stack.enter_async_context(meanwhile(supervisor.watch()))
        load = Load(wire, webhooks, limit=3 * ROUND, lead=ROUND // 4)
        await stack.enter_async_context(load.running())
        await load.reach(ROUND)
        numbers = count()

        async def deliver() -> bool:
            return await load.offer(Sent(TENANTS[0], PROBE, f"look-{next(numbers)}"))

        deliveries: list[Look] = []
        probes: list[Look] = []
        report = Report()
        if any(cluster.nodes_of(server) != {node} for server in (api, worker)):
            raise RuntimeError(f"A process left {node} before the cut.")
        with cluster.cut_off(node):
            cut_at = time.monotonic()
            async with meanwhile(
                _keep_looking(deliver, deliveries),
                _keep_looking(partial(_is_ready, http, api), probes),
            ):
                has_resumed = await load.probe(webhooks, HEAL_SECONDS)
            if has_resumed:
                report.figures["seconds until work resumed"] = round(time.monotonic() - cut_at, 1)
            else:
                report.problems.append(f"Work did not resume within {HEAL_SECONDS}s of the cut.")
            if (hearers := await asyncio.to_thread(cluster.hearers_of, node)) != {node}:
                raise RuntimeError(f"What was sent to {node} during its cut reached {hearers}.")
            if has_resumed and (left := await load.catch_up()):
                report.problems.append(f"{left} events stood still while the cut lasted.")
        await load.reach(load.limit)
        report.figures["exits that nobody caused"] = supervisor.exits
        return report + _judge_readiness(deliveries, probes) + await load.check()
