"""Finds, in a cluster, the process that a fault will hurt."""

import asyncio
from typing import Any

from benchmarks.faults.processes import PARTITIONS
from benchmarks.faults.waiting import until
from runner.service.folder import worker_id_of
from runner.store.journal import Journal
from runner.store.nats.wire import Wire
from tests.harness import Server


async def wait_for_leases(wire: Wire, worker: Server, held: bool) -> None:
    """Until the worker holds some partition, or until it holds none."""
    worker_id = worker_id_of(worker.data)

    async def holds_any() -> bool:
        journals = (Journal(wire, number).last() for number in range(PARTITIONS))
        lasts = await asyncio.gather(*journals)
        return any(last.owner and last.worker_id == worker_id for last, _ in lasts)

    await until(holds_any, lambda holds: holds == held)


async def _group(wire: Wire, stream: str) -> Any:
    return (await wire.api(f"STREAM.INFO.{stream}", timeout=1))["cluster"]


async def leader_of(wire: Wire, stream: str) -> str:
    """Once all the stream's replicas are up to date."""

    def is_whole(group: Any) -> bool:
        return "leader" in group and all(each["current"] for each in group["replicas"])

    return (await until(lambda: _group(wire, stream), is_whole))["leader"]


async def wait_for_successor(wire: Wire, stream: str, leader: str) -> None:
    await until(lambda: _group(wire, stream), lambda group: group.get("leader", leader) != leader)
